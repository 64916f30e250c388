"""Activity's answers, in words and figures."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from urbanshift_jax.activity import figures
from urbanshift_jax.activity.config import VARIANTS, ActivityConfig
from urbanshift_jax.activity.data.city import LEAD_IN, City
from urbanshift_jax.activity.data.drivers import Drivers
from urbanshift_jax.activity.data.places import CLOSED_AFTER, Irregular
from urbanshift_jax.activity.data.splits import Data
from urbanshift_jax.activity.evaluate import CityEvaluation, Evaluation
from urbanshift_jax.activity.forecast import CityForecast, Forecast
from urbanshift_jax.activity.rollout import INTERVAL
from urbanshift_jax.activity.scenario import Response
from urbanshift_jax.activity.study import ActivityStudy
from urbanshift_jax.evaluation.verdict import covers_too_little, judge
from urbanshift_jax.report.content import Section
from urbanshift_jax.report.prose import NOT_CAUSAL, against_baseline, beyond_training, first_few
from urbanshift_jax.task import Commentary

_CURVES = "All cells: the median of the sampled paths, and their 90% interval."


def describe(study: ActivityStudy, data: Data) -> list[Section]:
    """Each city's grid, and its days and cell-days in each part."""
    rows = []
    splits = {split.city.name: split for split in data.splits}
    tests = {test.city.name: test for test in data.tests}
    for city in data.cities:
        split = splits.get(city.name)
        visits = city.visits[LEAD_IN:]
        calendar = city.drivers.calendar
        rows.append(
            {
                "city": city.name,
                "grid": "{} × {}".format(*city.grid.shape),
                "inhabited cells": len(city.cells),
                "observed": f"{np.mean(~np.isnan(visits)):.1%}",
                "zeros": f"{np.mean(visits == 0):.1%}",
                "training days": len(split.train) if split else 0,
                "validation days": len(split.validation) if split else 0,
                "test cell-days": tests[city.name].scored.sum() if city.test else 0,
                "holidays of": "-".join(filter(None, (calendar.country, calendar.subdivision))) or "none",
            }
        )
    text = f"Cells are geohashes of {study.precision} characters. Observed and zeros are shares of all cell-days."
    notes = [note for city in data.cities for note in _places(city, city.register.irregular())]
    return [Section("Cities", " ".join([text, *notes]), table=pd.DataFrame(rows))]


def evaluation(results: Evaluation) -> Commentary:
    """The verdict in each city, with its curves and maps."""
    if not results.cities:
        return Commentary(
            finding="No city has a `test` period, so nothing is scored. Give one as [2020-11-01, 2021-01-31]."
        )
    days = results.protocol["rollout"]["days"]
    verdicts = []
    warnings = []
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
        warnings += _shortfalls(results, name, days)
        notes += beyond_training(one.departures, name) + _other_cities(one)
        notes += _absurd(one.test.city, one.test.city.register.irregular())
        if one.test.new_cells:
            notes.append(
                f"{name}: {one.test.new_cells} cells have their first visit during the test, and are not scored."
            )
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
    return Commentary(finding=" ".join([finding, *warnings]), notes=notes, sections=sections)


def _shortfalls(results: Evaluation, name: str, days: int) -> list[str]:
    """A city's roll-out that loses, and its intervals that cover too little."""
    model = results.scores[name]["model"]
    sentences = []
    if "rollout_mae" in model:
        verdict = judge(results.scores, results.comparisons, group=name, metric="rollout_mae", higher_is_better=False)
        if verdict.model_score > verdict.baseline_score:
            sentences.append(f"Over {_count(days, 'day')} in {name}, it {against_baseline(verdict, spec=',.1f')}.")
    for metric, ahead in (("coverage", "one day ahead"), ("rollout_coverage", f"over {_count(days, 'day')}")):
        if metric in model and covers_too_little(model[metric], INTERVAL[1] - INTERVAL[0]):
            sentences.append(f"In {name}, its 90% intervals cover only {model[metric]:.0%} of observations {ahead}.")
    return sentences


def _other_cities(one: CityEvaluation) -> list[str]:
    """Why training periods that share the test's dates were not taken for this city's."""
    name = one.test.city.name
    if any(not other.by_content for other in one.overlaps):
        return [
            f"{name}: the run knows its training cities only by name, and was trained on some of these dates. If this "
            "is one of them renamed, the scores are too good. Train again to have that checked."
        ]
    if any(other.name == name for other in one.overlaps):
        return [
            f"{name}: the run was trained on other counts under this name and dates, so this is taken for another city."
        ]
    return []


def forecast(results: Forecast) -> Commentary:
    """Each city's total, and its map."""
    totals = []
    sections = []
    for one in results.cities:
        city = one.horizon.city
        totals.append(f"{one.mean:,.0f} visits a day in {city.name} from {one.horizon.dates[0]:%Y-%m-%d}")
        by_cell = partial(figures.maps, city, one.maps, "Forecast visits a day")
        sections.append(Section(f"{city.name}: the coming days", _CURVES, figure=partial(figures.paths, one)))
        sections.append(Section(f"{city.name}: the forecast by cell", figure=by_cell))
    finding = f"Over {_count(results.protocol['days'], 'day')}, the model forecasts {'; '.join(totals)}."
    return _commentary([finding], [], sections, results.cities)


def response(results: Response) -> Commentary:
    """Each schedule's effect on each city's total, and its map."""
    summary = results.tables["summary"]
    text = (
        "Visits a day. Low and high bound 90% of the sampled percentages, and leave out doubt about the model itself."
    )
    sections = [Section("Schedules", text, table=summary)]
    for one in results.cities:
        city = one.horizon.city
        sections.append(Section(f"{city.name}: visits", _CURVES, figure=partial(figures.paths, one)))
        if one.maps:
            by_cell = partial(figures.maps, city, one.maps, "Change in visits a day", diverging=True)
            sections.append(Section(f"{city.name}: the difference by cell", figure=by_cell))

    effects = "; ".join(
        f"{row.percent:+.1f}% ({row.low:+.1f} to {row.high:+.1f}) under {row.schedule} in {row.city}"
        for row in summary.dropna().itertuples()
    )
    days = _count(results.protocol["days"], "day")
    sentences = [f"Over {days}, the model's forecast of visits changes by {effects}."] if effects else []
    for row in summary[summary["left_out"] != ""].itertuples():
        reason = _unlearned(row.left_out.split(), results.model)
        outcome = "has no figure" if np.isnan(row.percent) else "leaves out part of its changes"
        sentences.append(f"The schedule {row.schedule} in {row.city} {outcome}: {reason}.")
    notes = [NOT_CAUSAL]
    if hidden := VARIANTS[results.model.variant]:
        notes.append(f"This variant of the model does not see {' and '.join(hidden)}.")
    return _commentary(sentences, notes, sections, results.cities)


def _unlearned(drivers: Sequence[str], model: ActivityConfig) -> str:
    hidden = ", ".join(name for name in drivers if model.is_blind_to(name))
    constant = ", ".join(name for name in drivers if not model.is_blind_to(name))
    reasons = [
        hidden and f"this variant of the model does not see {hidden}",
        constant and f"{constant} never varied in training",
    ]
    return " and ".join(filter(None, reasons))


def _commentary(
    sentences: list[str], notes: list[str], sections: Sequence[Section], cities: Sequence[CityForecast]
) -> Commentary:
    """An answer, with what each city's forecast assumed and lacked."""
    for one in cities:
        notes += _notes(one)
        for overlap in one.overlaps:
            if overlap.same_city:
                inside = f"lie inside the training period, {overlap.period[0]} to {overlap.period[1]}"
                sentences.append(f"In {one.horizon.city.name}, days that are forecast {inside}.")
                notes.append(
                    f"{one.horizon.city.name}: the model has seen the days that {inside}, so they are no test of it."
                )
    return Commentary(finding=" ".join(sentences), notes=notes, sections=sections)


def _notes(one: CityForecast) -> list[str]:
    horizon = one.horizon
    city = horizon.city
    history = len(horizon.history)
    notes = [_assumptions(city.drivers, horizon.history.index[0], horizon.dates[-1])]
    if one.held:
        notes.append(
            f"the model learned no response to {', '.join(one.held)}, so what its tables change is held as it was."
        )
    active = horizon.history.notna().any().to_numpy()
    if dormant := np.count_nonzero(~active):
        notes.append(f"{dormant} cells, unobserved for {history} days, have no forecast.")
    if (lacking := ~horizon.expected[:, active]).any():
        weekdays = ", ".join(horizon.dates[lacking.any(axis=1)].day_name().unique())
        notes.append(
            f"{lacking.any(axis=0).sum()} cells have no rows on {weekdays}, and so no forecast for those days."
        )
    if (known := horizon.history.notna().any(axis=1).sum()) < history:
        notes.append(f"only {known} of the {history} days before the forecast are observed.")
    if not city.drivers.calendar.country:
        notes.append("no `country` is given, so public holidays are taken for ordinary days.")
    notes = [f"{city.name}: {note}" for note in notes]
    return notes + _places(city, horizon.irregular) + beyond_training(one.departures, city.name)


def _places(city: City, irregular: Irregular) -> list[str]:
    """The rows that were set aside, and the places that are silent, closed or moved."""
    kinds = {
        "lacking the latest rows, which is taken for an outage": irregular.silent,
        f"left out, with no rows for over {CLOSED_AFTER} days": irregular.closed,
        "moved to another cell, and counted only there": irregular.moved,
    }
    notes = [
        f"{city.name}: {_count(len(names), 'place')} {kind}: {first_few(names)}."
        for kind, names in kinds.items()
        if names
    ]
    if city.stray_rows:
        notes.append(
            f"{city.name}: {_count(city.stray_rows, 'row')} left out, dated apart from the rest ({city.span})."
        )
    return notes + _absurd(city, irregular)


def _absurd(city: City, irregular: Irregular) -> list[str]:
    latest = irregular.absurd[::-1]
    listed = first_few(f"{row.visits:,.0f} at {row.place} on {row.date}" for row in latest.itertuples())
    note = (
        f"{city.name}: the model sets aside {_count(len(latest), 'reading')} far above all else at the place: {listed}."
    )
    return [note] if len(latest) else []


def _assumptions(drivers: Drivers, first: pd.Timestamp, last: pd.Timestamp) -> str:
    """Where the cases and policies from the `first` day to the `last` come from."""
    cases = "cases are as in their table" if len(drivers.cases) else "there is no table of cases"
    policies = "policies are as in their table" if len(drivers.policies) else "there is no table of policies"
    if first < (start := drivers.cases.index.min()):
        cases = f"cases are zero before {start:%Y-%m-%d}, and then as in their table"
    if first < (start := drivers.policies.index.min()):
        policies = f"there is no measure before {start:%Y-%m-%d}, and then policies are as in their table"
    if last > (end := drivers.cases.index.max()):
        cases += f" to {end:%Y-%m-%d}, then stay at its last week's mean, {drivers.final_cases:,.0f} a day"
    if last > (end := drivers.policies.index.max()):
        levels = ", ".join(f"{name} {level:g}" for name, level in drivers.policies.iloc[-1].items())
        policies += f" to {end:%Y-%m-%d}, then stay at {levels}"
    return f"{cases}; {policies}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
