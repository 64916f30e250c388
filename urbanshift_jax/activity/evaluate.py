"""Scores on test days, one day ahead and rolled out, with the same cell-days for every method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from urbanshift_jax.activity.baselines import SIMPLE, Baseline, fit_trees, repeat_last_week
from urbanshift_jax.activity.data.splits import Data, Holdout
from urbanshift_jax.activity.forecast import Overlap
from urbanshift_jax.activity.predictor import ActivityPredictor
from urbanshift_jax.activity.rollout import INTERVAL, centred, interval
from urbanshift_jax.activity.study import ActivityStudy, Rollout
from urbanshift_jax.errors import require
from urbanshift_jax.evaluation.bootstrap import Comparison, compare
from urbanshift_jax.evaluation.ranges import Departure
from urbanshift_jax.scoring import masked
from urbanshift_jax.task import Results

_LEVELS = (np.arange(30) + 0.5) / 30
"""Evenly spaced quantiles stand in for samples, one day ahead. They include both ends of `INTERVAL`."""


@dataclass(frozen=True, kw_only=True)
class OneDay:
    """A city's test, one day ahead. `coverage` is that of central intervals, by their stated level."""

    scores: dict[str, dict[str, float]]
    comparisons: list[Comparison]
    forecasts: dict[str, np.ndarray]
    predictions: pd.DataFrame
    coverage: pd.Series


@dataclass(frozen=True, kw_only=True)
class Backtest:
    """A city's test, rolled out from a number of `starts`. `by_day` has each method's MAE by days ahead."""

    scores: dict[str, dict[str, float]]
    comparisons: list[Comparison]
    starts: int
    by_day: dict[str, list[float]]


@dataclass(frozen=True, kw_only=True)
class CityEvaluation:
    """One city's test. It has no `backtest` if it is too short."""

    test: Holdout
    one_day: OneDay
    backtest: Backtest | None
    departures: Sequence[Departure]
    overlaps: Sequence[Overlap]


@dataclass(frozen=True, kw_only=True)
class Evaluation(Results):
    """What scoring finds."""

    cities: Sequence[CityEvaluation] = ()


def evaluate(predictor: ActivityPredictor, study: ActivityStudy, data: Data) -> Evaluation:
    """Score each test period. The trees are among the baselines if this study has a training period for them."""
    predictor.check(study)
    if not data.tests:
        return Evaluation()
    overlaps = [_overlaps(predictor, test) for test in data.tests]
    baselines = dict(SIMPLE)
    if data.splits:
        baselines["trees"] = fit_trees(data.splits)
    cities = [
        CityEvaluation(
            test=test,
            one_day=one_day(predictor, test, baselines),
            backtest=backtest(predictor, test, study.rollout),
            departures=predictor.departures(test.city.drivers.on(test.city.dates)[test.days]),
            overlaps=others,
        )
        for test, others in zip(data.tests, overlaps, strict=True)
    ]

    scores: dict[str, dict[str, dict[str, float]]] = {}
    comparisons = []
    for one in cities:
        methods = scores.setdefault(one.test.city.name, {})
        for part in (one.one_day, one.backtest) if one.backtest else (one.one_day,):
            comparisons += part.comparisons
            for method, metrics in part.scores.items():
                methods.setdefault(method, {}).update(metrics)
    maps = [one.test.city.map(one.one_day.predictions, ["observed", "predicted"]) for one in cities]
    return Evaluation(
        scores=scores,
        comparisons=comparisons,
        protocol={
            "scored": "one day ahead, on cell-days that are observed, as are the days 1, 2 and 7 before them",
            "units": "visits; wape and mape in percent; mape leaves out zeros",
            "validation": "every fifth week of each training period, counted from its end",
            "precision": study.precision,
            "rollout": study.rollout.model_dump(),
            "periods": {
                name: keys.model_dump(mode="json", include={"train", "test"}, exclude_none=True)
                for name, keys in sorted(study.cities.items())
            },
        },
        tables={"predictions": pd.concat([one.one_day.predictions for one in cities], ignore_index=True)},
        maps={"predictions": pd.concat(maps, ignore_index=True)},
        cities=cities,
    )


def _overlaps(predictor: ActivityPredictor, test: Holdout) -> list[Overlap]:
    """The training periods of other cities that share dates with the test. The city's own are refused."""
    first, last = test.city.dates[test.days[[0, -1]]].date
    overlaps = predictor.overlaps(test.city, first, last)
    for one in overlaps:
        require(
            not one.same_city,
            f"`cities.{test.city.name}.test` overlaps the days that the run was trained on, {one.period[0]} to "
            f"{one.period[1]}, "
            + (
                f"and its counts are those of {one.name} then. Test other days."
                if one.by_content
                else "in a city of this name. Test other days or, if this is another city, give it another name."
            ),
        )
    return overlaps


def one_day(predictor: ActivityPredictor, test: Holdout, baselines: Mapping[str, Baseline]) -> OneDay:
    """Forecast each test day from the days before it."""
    truth = test.truth
    predicted, quantiles = predictor.next_day(test.city, test.days, _LEVELS)
    low, high = (quantiles[abs(_LEVELS - level).argmin()] for level in INTERVAL)
    forecasts = {"model": predicted} | {name: baseline(test.city, test.days) for name, baseline in baselines.items()}
    scores = {name: errors(truth, forecast) for name, forecast in forecasts.items()}
    scores["model"]["crps"] = masked.crps(truth, quantiles).value
    scores["model"]["coverage"] = masked.coverage(truth, low, high).value
    columns = {"observed": truth, "predicted": predicted, "low": low, "high": high}
    coverage = {
        1 - 2 * level: masked.coverage(truth, quantiles[index], quantiles[-1 - index]).value
        for index, level in enumerate(_LEVELS[: len(_LEVELS) // 2 - 1])
    }
    return OneDay(
        scores=scores,
        comparisons=_by_week(truth, forecasts, (test.days - test.days[0]) // 7, test.city.name, "mae"),
        forecasts=forecasts,
        predictions=test.city.table(test.city.dates[test.days], columns)[test.scored.ravel()],
        coverage=pd.Series(coverage),
    )


def backtest(predictor: ActivityPredictor, test: Holdout, rollout: Rollout) -> Backtest | None:
    """Roll out from every seventh test day, under the cases and policies that happened."""
    city = test.city
    origins = test.origins(rollout.days)
    repeated = repeat_last_week(city, origins, rollout.days)
    truth = np.where(np.isnan(repeated), np.nan, city.visits[origins[:, None] + np.arange(rollout.days)])
    if np.isnan(truth).all():
        return None
    span = origins[:, None] + np.arange(-predictor.metadata.model.history, rollout.days)
    central, samples = predictor.roll_out(city, origins, city.drivers.on(city.dates)[span], rollout.samples)
    samples = centred(samples, central)
    truth[np.isnan(central)] = np.nan
    if np.isnan(truth).all():
        return None
    forecasts = {"model": central, "last_week": repeated}
    scores = {name: {"rollout_mae": masked.mae(truth, forecast).value} for name, forecast in forecasts.items()}
    scores["model"]["rollout_crps"] = masked.crps(truth, samples).value
    scores["model"]["rollout_coverage"] = masked.coverage(truth, *interval(samples)).value
    return Backtest(
        scores=scores,
        comparisons=_by_week(truth, forecasts, origins, city.name, "rollout_mae"),
        starts=len(origins),
        by_day={
            name: [masked.mae(truth[:, day], forecast[:, day]).value for day in range(rollout.days)]
            for name, forecast in forecasts.items()
        },
    )


def errors(truth: np.ndarray, forecast: np.ndarray) -> dict[str, float]:
    """MAE in visits and percentage errors, with the cell-days that they are over. NaN in `truth` is not scored."""
    mae = masked.mae(truth, forecast)
    mape = masked.mape(truth, forecast)
    scores = {"mae": mae.value, "wape": masked.wape(truth, forecast).value, "mape": mape.value}
    scores |= {"cell_days": mae.entries, "mape_cell_days": mape.entries}
    return {name: value for name, value in scores.items() if not np.isnan(value)}


def _by_week(
    truth: np.ndarray, forecasts: Mapping[str, np.ndarray], week: np.ndarray, city: str, metric: str
) -> list[Comparison]:
    """Paired intervals of the MAE. `week` numbers the first axis; with fewer than three weeks there is none."""
    weeks, week = np.unique(week, return_inverse=True)
    if len(weeks) < 3:
        return []
    inner = tuple(range(1, truth.ndim))
    counts = np.bincount(week, (~np.isnan(truth)).sum(axis=inner))
    sums = {name: np.bincount(week, np.nansum(abs(f - truth), inner, float)) for name, f in forecasts.items()}
    scores = {name: lambda drawn, s=s: float(drawn @ s / max(drawn @ counts, 1)) for name, s in sums.items()}
    return compare(scores, len(weeks), group=city, metric=metric, units="weeks")
