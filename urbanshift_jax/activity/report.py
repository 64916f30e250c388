"""Activity's answers, in words and figures."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from urbanshift_jax.activity.data.city import LEAD_IN, City
from urbanshift_jax.activity.data.drivers import Drivers
from urbanshift_jax.activity.data.splits import for_testing, for_training
from urbanshift_jax.activity.evaluate import Evaluation
from urbanshift_jax.activity.forecast import CityForecast, Forecast
from urbanshift_jax.activity.scenario import Response
from urbanshift_jax.activity.study import ActivityStudy
from urbanshift_jax.evaluation.verdict import judge
from urbanshift_jax.report.content import Section
from urbanshift_jax.report.prose import NOT_CAUSAL, against_baseline, beyond_training
from urbanshift_jax.task import Commentary
lazy from urbanshift_jax.activity import figures


def describe(study: ActivityStudy, data: Sequence[City]) -> list[Section]:
    """Each city's grid, and its days and cell-days in each part."""
    rows = []
    for city in data:
        split = city.train and for_training(city)
        visits = city.visits[LEAD_IN:]
        rows.append(
            {
                "city": city.name,
                "grid": "{} × {}".format(*city.grid.shape),
                "inhabited cells": np.count_nonzero((visits > 0).any(axis=0)),
                "observed": f"{np.mean(~np.isnan(visits)):.1%}",
                "zeros": f"{np.mean(visits == 0):.1%}",
                "training days": len(split.train) if split else 0,
                "validation days": len(split.validation) if split else 0,
                "test cell-days": for_testing(city).scored.sum() if city.test else 0,
                "holidays of": city.drivers.country or "none",
            }
        )
    text = f"Cells are geohashes of {study.precision} characters. Observed and zeros are shares of all cell-days."
    return [Section("Cities", text, table=pd.DataFrame(rows))]


def evaluation(results: Evaluation) -> Commentary:
    """The verdict in each city, with its curves and maps."""
    if not results.cities:
        return Commentary(
            finding="No city has a `test` period, so nothing is scored. Give one as [2020-11-01, 2021-01-31]."
        )
    days = results.protocol["rollout"]["days"]
    verdicts = []
    sections = []
    notes = []
    for one in results.cities:
        name = one.test.city.name
        model = results.scores[name]["model"]
        verdict = judge(results.scores, results.comparisons, group=name, metric="mae", higher_is_better=False)
        verdicts.append(f"in {name} {against_baseline(verdict, spec=',.1f')}")
        text = f"The 90% intervals cover {model['coverage']:.1%} of {model['cell_days']:,} observed cell-days."
        sections.append(Section(f"{name}: one day ahead", text, figure=partial(figures.one_step, one)))
        sections.append(Section(f"{name}: where it errs", figure=partial(figures.error_maps, one)))
        notes += beyond_training(one.departures, name)
        if one.new_cells:
            notes.append(f"{name}: {one.new_cells} cells have their first visit during the test, and are not scored.")
        if not one.backtest:
            notes.append(f"{name}: the test is too short for a roll-out of {days} days.")
            continue
        text = (
            f"From {one.backtest.starts} starts a week apart, each forecast is fed back in, under the cases and "
            f"policies that happened. The 90% intervals cover {model['rollout_coverage']:.1%} of observations."
        )
        sections.append(
            Section(f"{name}: {days} days ahead", text, figure=partial(figures.by_day, one.backtest.by_day))
        )
    finding = f"By mean absolute error in visits one day ahead, the model {'; '.join(verdicts)}."
    return Commentary(finding=finding, notes=notes, sections=sections)


def forecast(results: Forecast) -> Commentary:
    """Each city's total, and its map."""
    totals = []
    sections = []
    for one in results.cities:
        city = one.horizon.city
        mean = one.curves["forecast"].estimate.mean()
        totals.append(f"{mean:,.0f} visits a day in {city.name} from {one.horizon.dates[0]:%Y-%m-%d}")
        curves = partial(figures.paths, one)
        by_cell = partial(figures.maps, city, one.maps, "Forecast visits a day")
        sections.append(Section(f"{city.name}: the coming days", "All cells, with a 90% interval.", figure=curves))
        sections.append(Section(f"{city.name}: the forecast by cell", figure=by_cell))
    return Commentary(
        finding=f"Over {_count(results.protocol['days'], 'day')}, the model forecasts {'; '.join(totals)}.",
        notes=[note for one in results.cities for note in _notes(one)],
        sections=sections,
    )


def response(results: Response) -> Commentary:
    """Each schedule's effect on each city's total, and its map."""
    summary = results.tables["summary"]
    text = (
        "Visits a day. Low and high bound 90% of the sampled percentages, and leave out doubt about the model itself."
    )
    sections = [Section("Schedules", text, table=summary)]
    notes = [NOT_CAUSAL]
    if results.unseen:
        notes.append(f"This variant of the model does not see {' and '.join(results.unseen)}.")
    for one in results.cities:
        city = one.horizon.city
        curves = partial(figures.paths, one)
        by_cell = partial(figures.maps, city, one.maps, "Change in visits a day", diverging=True)
        sections.append(Section(f"{city.name}: visits", "All cells, with 90% intervals.", figure=curves))
        sections.append(Section(f"{city.name}: the difference by cell", figure=by_cell))
        notes += _notes(one)
    effects = "; ".join(f"{row.percent:+.1f}% under {row.schedule} in {row.city}" for row in summary.itertuples())
    finding = f"Over {_count(results.protocol['days'], 'day')}, the model's forecast of visits changes by {effects}."
    return Commentary(finding=finding, notes=notes, sections=sections)


def _notes(one: CityForecast) -> list[str]:
    """What a city's forecast assumed, and what it lacked."""
    horizon = one.horizon
    name = horizon.city.name
    history = len(horizon.history)
    notes = [f"{name}: {_assumptions(horizon.city.drivers, horizon.dates[-1])}"]
    if dormant := np.count_nonzero(~horizon.active):
        notes.append(f"{name}: {dormant} cells, unobserved for {history} days, have no forecast.")
    if (known := horizon.history.notna().any(axis=1).sum()) < history:
        notes.append(f"{name}: only {known} of the {history} days before the forecast are observed.")
    return notes + beyond_training(one.departures, name)


def _assumptions(drivers: Drivers, last: pd.Timestamp) -> str:
    """Where the cases and policies up to the `last` day come from."""
    cases = "cases are as in their table" if len(drivers.cases) else "there is no table of cases"
    policies = "policies are as in their table" if len(drivers.policies) else "there is no table of policies"
    if last > (end := drivers.cases.index.max()):
        cases += f" to {end:%Y-%m-%d}, then stay at its last week's mean, {drivers.final_cases:,.0f} a day"
    if last > (end := drivers.policies.index.max()):
        levels = ", ".join(f"{name} {level:g}" for name, level in drivers.policies.iloc[-1].items())
        policies += f" to {end:%Y-%m-%d}, then stay at {levels}"
    return f"{cases}; {policies}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
