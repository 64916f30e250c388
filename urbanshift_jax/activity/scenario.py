"""Schedules of policies and cases, rolled out beside the base case on the same noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import compress

import numpy as np
import pandas as pd

from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data.features import CASES, DRIVERS
from urbanshift_jax.activity.data.splits import Data
from urbanshift_jax.activity.forecast import CityForecast, Horizon
from urbanshift_jax.activity.predictor import ActivityPredictor
from urbanshift_jax.activity.rollout import centred, interval
from urbanshift_jax.activity.study import ActivityScenario, ActivityStudy, Change
from urbanshift_jax.errors import require
from urbanshift_jax.task import Results


@dataclass(frozen=True, kw_only=True)
class Response(Results):
    """What a scenario finds, and the model that it asked."""

    cities: Sequence[CityForecast]
    model: ActivityConfig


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


def run(predictor: ActivityPredictor, study: ActivityStudy, data: Data, scenario: ActivityScenario) -> Response:
    """The base case, each schedule and their difference, in the scenario's city or else in every city.

    A change of a driver to which the model learned no response is left out. With nothing else, a schedule is blank.
    """
    predictor.check(study)
    cities = [city for city in data.cities if scenario.city in (None, city.name)]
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
        central, sampled = predictor.roll_out(horizon.city, origins, drivers, scenario.samples, scenario.seed)
        base = central[0]
        cases = centred(sampled, base, like=sampled[:, 0])
        paths = {"base": cases[:, 0]}
        differences = {}
        for index, name in enumerate(schedules, start=1):
            changed = list(compress(DRIVERS, (drivers[index] != drivers[0]).any(axis=0)))
            left_out = [driver for driver in changed if driver in predictor.metadata.unlearned]
            answered = left_out != changed or not changed
            case = cases[:, index] if answered else np.full_like(paths["base"], np.nan)
            table, difference = _by_cell_day(horizon, base, case - paths["base"])
            cells = horizon.city.map(table, ["base", "scenario", "difference"])
            for part in (table, cells):
                part.insert(1, "schedule", name)
            tables.append(table)
            maps.append(cells)
            summary = _summary(horizon, base, paths["base"], case)
            summaries.append({"city": city.name, "schedule": name, **summary, "left_out": " ".join(left_out)})
            if answered:
                paths[name] = case
                differences[name] = difference
        shown.append(CityForecast.of(predictor, horizon, base, drivers, paths, differences))
    return Response(
        protocol={"days": scenario.days, "samples": scenario.samples, "seed": scenario.seed},
        tables={"scenario": pd.concat(tables, ignore_index=True), "summary": pd.DataFrame(summaries)},
        maps={"scenario": pd.concat(maps, ignore_index=True)},
        cities=shown,
        model=predictor.metadata.model,
    )


def _by_cell_day(horizon: Horizon, base: np.ndarray, differences: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """The table of the paths' `differences` from the base case's, and their median (days, cells)."""
    median = np.median(differences, axis=0)
    low, high = interval(differences)
    scenario = np.maximum(base + median, 0)
    return horizon.table(base=base, scenario=scenario, difference=median, low=low, high=high), median


def _summary(horizon: Horizon, base: np.ndarray, base_paths: np.ndarray, paths: np.ndarray) -> dict[str, float]:
    """Visits a day, and the median and interval of the percentage by which each path differs from the base case's."""
    before = horizon.totals(base_paths).mean(axis=1)
    after = np.nan if np.isnan(paths).all() else horizon.totals(paths).mean(axis=1)
    percents = 100 * (after - before) / np.maximum(before, 1e-9)
    percent = np.median(percents)
    low, high = interval(percents)
    mean = horizon.totals(base).mean()
    difference = mean * percent / 100
    return {
        "base": mean,
        "scenario": mean + difference,
        "difference": difference,
        "percent": percent,
        "low": low,
        "high": high,
    }
