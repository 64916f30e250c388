"""Schedules of policies and cases, rolled out beside the base case on the same noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from urbanshift_jax.activity.config import VARIANTS
from urbanshift_jax.activity.data.city import City
from urbanshift_jax.activity.data.features import CASES, DRIVERS
from urbanshift_jax.activity.forecast import CityForecast, Curve, Horizon, total
from urbanshift_jax.activity.predictor import ActivityPredictor
from urbanshift_jax.activity.rollout import interval
from urbanshift_jax.activity.study import ActivityScenario, ActivityStudy, Change
from urbanshift_jax.errors import require
from urbanshift_jax.evaluation.cases import side_by_side
from urbanshift_jax.task import Results


@dataclass(frozen=True, kw_only=True)
class Response(Results):
    """What a scenario finds. `unseen` names the drivers that the model's variant does not see."""

    cities: Sequence[CityForecast]
    unseen: Sequence[str]


def apply(changes: Sequence[Change], horizon: Horizon, name: str) -> np.ndarray:
    """The horizon's drivers, with each change laid over those before it."""
    drivers = horizon.drivers.copy()
    dates = horizon.dates

    def number(day: int | date) -> int:
        return day if isinstance(day, int) else (day - dates[0].date()).days + 1

    for change in changes:
        first = number(change.start)
        last = number(change.end or len(dates))
        require(
            1 <= first <= min(last, len(dates)),
            f"A change in `schedules.{name}` starts on {change.start}. It must start by its end, and within the "
            f"{len(dates)} days from {dates[0]:%Y-%m-%d} that are rolled out for {horizon.city.name}.",
        )
        days = drivers[-len(dates) :][first - 1 : last]
        given = change.policies | ({} if change.new_cases is None else {"new_cases": change.new_cases})
        for driver, value in given.items():
            days[:, DRIVERS.index(driver)] = value
        days[:, CASES] *= change.case_factor
    return drivers


def run(
    predictor: ActivityPredictor, study: ActivityStudy, data: Sequence[City], scenario: ActivityScenario
) -> Response:
    """The base case, each schedule and their difference, in the scenario's city or else in every city."""
    predictor.check(study)
    cities = [city for city in data if scenario.city in (None, city.name)]
    require(cities, f"The scenario's `city` is {scenario.city!r}, but the study has {', '.join(study.cities)}.")
    schedules = scenario.schedules or {"unchanged": ()}
    tables = []
    maps = []
    summaries = []
    shown = []
    for city in cities:
        horizon = Horizon.of(city, predictor.metadata.model.history, scenario.days, scenario.start)
        drivers = np.stack([horizon.drivers, *(apply(changes, horizon, name) for name, changes in schedules.items())])
        origins = np.full(len(drivers), horizon.origin)
        central, paths = predictor.roll_out(horizon.city, origins, drivers, scenario.samples, scenario.seed)
        # The base case is `predict`'s. Paths with no noise respond unlike real ones, so effects come from the samples.
        means = paths.mean(axis=0)
        central = np.maximum(central[0] + (central[0] + 1) / (means[0] + 1) * (means - means[0]), 0)
        totals = total(central)
        sampled = total(paths)
        for index, name in enumerate(schedules, start=1):
            low, high = interval(paths[:, index] - paths[:, 0])
            table = horizon.table(base=central[0], scenario=central[index], low=low, high=high)
            cases = side_by_side(table["base"], table["scenario"])
            table = pd.concat([table[["city", "date", "cell"]], cases, table[["low", "high"]]], axis=1)
            cells = horizon.city.map(table, list(cases))
            for part in (table, cells):
                part.insert(1, "schedule", name)
            tables.append(table)
            maps.append(cells)
            summary = _summary(totals[[0, index]], sampled[:, [0, index]])
            summaries.append({"city": city.name, "schedule": name} | summary)
        shown.append(
            CityForecast(
                horizon=horizon,
                curves={
                    name: Curve(totals[i], *interval(sampled[:, i])) for i, name in enumerate(["base", *schedules])
                },
                maps=dict(zip(schedules, (central[1:] - central[0]).mean(axis=1), strict=True)),
                departures=predictor.departures(drivers[:, -scenario.days :]),
            )
        )
    return Response(
        protocol={"days": scenario.days, "samples": scenario.samples, "seed": scenario.seed},
        tables={"scenario": pd.concat(tables, ignore_index=True), "summary": pd.DataFrame(summaries)},
        maps={"scenario": pd.concat(maps, ignore_index=True)},
        cities=shown,
        unseen=VARIANTS[predictor.metadata.model.variant],
    )


def _summary(totals: np.ndarray, sampled: np.ndarray) -> dict[str, float]:
    """From the daily totals (2, days) of the base case and of one schedule, and their samples (samples, 2, days)."""

    def percent(base: np.ndarray, changed: np.ndarray) -> np.ndarray:
        return 100 * (changed - base) / np.maximum(base, 1e-9)

    base, changed = totals.mean(axis=1)
    low, high = interval(percent(*sampled.mean(axis=2).T))
    values = {"base": base, "scenario": changed, "difference": changed - base, "percent": percent(base, changed)}
    return {name: float(value) for name, value in (values | {"low": low, "high": high}).items()}
