"""Scores on test days, one day ahead and rolled out, with the same cell-days for every method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from urbanshift_jax.activity import figures
from urbanshift_jax.activity.baselines import SIMPLE, Baseline, repeat_last_week
from urbanshift_jax.activity.data import City, for_testing
from urbanshift_jax.activity.forecast import INTERVAL, Forecaster
from urbanshift_jax.activity.study import Rollout
from urbanshift_jax.report.content import Section
from urbanshift_jax.scoring import masked
from urbanshift_jax.evaluation.bootstrap import Comparison, compare
from urbanshift_jax.task import Outcome

_LEVELS = (np.arange(30) + 0.5) / 30
"""Evenly spaced quantiles stand in for samples, one day ahead. They include both ends of `INTERVAL`."""


def errors(truth: np.ndarray, forecast: np.ndarray) -> dict[str, float]:
    """MAE in visits and percentage errors, with the cell-days that they are over. NaN in `truth` is not scored."""
    mae, mape = masked.mae(truth, forecast), masked.mape(truth, forecast)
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


@dataclass
class Scored:
    """One city's test, as it is gathered."""

    city: City
    scores: dict[str, dict[str, float]]
    comparisons: list[Comparison]
    predictions: pd.DataFrame
    sections: list[Section]
    notes: list[str]


def score_city(forecaster: Forecaster, whole: City, baselines: Mapping[str, Baseline]) -> Scored:
    """One day ahead, over the city's test period."""
    city, days, scored = for_testing(whole)
    truth = np.where(scored, city.visits[days], np.nan)
    predicted, quantiles = forecaster.next_day(city, days, _LEVELS)
    low, high = (quantiles[abs(_LEVELS - level).argmin()] for level in INTERVAL)
    forecasts = {"model": predicted} | {name: baseline(city, days) for name, baseline in baselines.items()}
    scores = {name: errors(truth, forecast) for name, forecast in forecasts.items()}
    scores["model"] |= {
        "crps": masked.crps(truth, quantiles).value,
        "coverage": masked.coverage(truth, low, high).value,
    }

    columns = {"observed": truth, "predicted": predicted, "low": low, "high": high}
    predictions = by_cell_day(city, city.dates[days], columns)[scored.ravel()]
    stated = 2 * np.arange(1, 15) / 30 + 1 / 30
    covered = [masked.coverage(truth, quantiles[14 - k], quantiles[15 + k]).value for k in range(1, 15)]
    sections = [
        Section(
            f"{city.name}: one day ahead",
            f"The 90% intervals cover {scores['model']['coverage']:.1%} of {scored.sum():,} observed cell-days.",
            figure=figures.one_step(city.dates[days], truth, forecasts, stated, covered),
        ),
        Section(f"{city.name}: where it errs", figure=figures.error_maps(city, truth, predicted)),
    ]
    notes = forecaster.warnings(city.name, city.drivers.on(city.dates[days]))
    if late := len(whole.inhabited_before(days[-1] + 1).cells) - len(city.cells):
        notes.append(f"{city.name}: {late} cells have their first visit during the test, and are not scored.")
    return Scored(
        city, scores, _by_week(truth, forecasts, (days - days[0]) // 7, city.name, "mae"), predictions, sections, notes
    )


def origins_in(days: np.ndarray, rollout: Rollout) -> np.ndarray:
    """Every seventh of the test's `days` from which a whole roll-out fits."""
    return np.arange(days[0], days[-1] - rollout.days + 2, 7)


def add_rollout(result: Scored, forecaster: Forecaster, rollout: Rollout) -> None:
    """Roll out from every seventh test day, under the cases and policies that happened."""
    city, days, _ = for_testing(result.city)
    origins = origins_in(days, rollout)
    repeated = repeat_last_week(city, origins, rollout.days)
    truth = np.where(np.isnan(repeated), np.nan, city.visits[origins[:, None] + np.arange(rollout.days)])
    if np.isnan(truth).all():
        result.notes.append(f"{city.name}: the test is too short for a roll-out of {rollout.days} days.")
        return
    span = origins[:, None] + np.arange(-forecaster.model.config.history, rollout.days)
    central, samples = forecaster.roll_out(city, origins, city.drivers.on(city.dates)[span], rollout.samples)
    forecasts = {"model": central, "last_week": repeated}
    for name, forecast in forecasts.items():
        result.scores[name]["rollout_mae"] = masked.mae(truth, forecast).value
    covered = masked.coverage(truth, *interval(samples)).value
    result.scores["model"] |= {"rollout_crps": masked.crps(truth, samples).value, "rollout_coverage": covered}
    result.comparisons += _by_week(truth, forecasts, origins, city.name, "rollout_mae")
    by_day = {
        name: [masked.mae(truth[:, day], forecast[:, day]).value for day in range(rollout.days)]
        for name, forecast in forecasts.items()
    }
    text = (
        f"From {len(origins)} starts a week apart, each forecast is fed back in, under the cases and policies that "
        f"happened. The 90% intervals cover {covered:.1%} of observations."
    )
    result.sections.append(Section(f"{city.name}: {rollout.days} days ahead", text, figure=figures.horizon(by_day)))


def interval(samples: np.ndarray) -> np.ndarray:
    """The low and high ends of the 90% interval. Weibull's positions keep its coverage right with few samples."""
    return np.quantile(samples, INTERVAL, axis=0, method="weibull").astype(np.float32)


def by_cell_day(city: City, dates: pd.DatetimeIndex, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Arrays (days, cells) as the columns of a table, after `city`, `date` and `cell`."""
    names = city.names
    keys = {
        "city": city.name,
        "date": dates.strftime("%Y-%m-%d").repeat(len(names)),
        "cell": np.tile(names, len(dates)),
    }
    return pd.DataFrame(keys | {name: values.ravel() for name, values in columns.items()})


def by_cell(city: City, table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """The mean of `columns` for each of the city's cells in `table`, with its polygon."""
    shapes = pd.Series(city.grid.polygons(*city.cells.T), city.names)
    means = table.groupby(["city", "cell"], as_index=False)[list(columns)].mean()
    return means.assign(geometry=means["cell"].map(shapes))


def score(forecaster: Forecaster, cities: Sequence[City], rollout: Rollout, trees: Baseline | None = None) -> Outcome:
    """Score every city that has a test period."""
    baselines = SIMPLE | ({"trees": trees} if trees else {})
    results = [score_city(forecaster, city, baselines) for city in cities if city.test]
    if not results:
        return Outcome("The model is trained. No city has a `test` period, so nothing is scored.")
    for result in results:
        add_rollout(result, forecaster, rollout)
    cells = [by_cell(result.city, result.predictions, ("observed", "predicted")) for result in results]
    return Outcome(
        finding=_finding({result.city.name: result.scores for result in results}),
        scores={result.city.name: result.scores for result in results},
        comparisons=[comparison for result in results for comparison in result.comparisons],
        protocol={
            "scored": "one day ahead, on cell-days that are observed, as are the days 1, 2 and 7 before them",
            "units": "visits; wape and mape in percent; mape leaves out zeros",
            "validation": "every fifth week of each training period, counted from its end",
            "precision": forecaster.precision,
            "rollout": rollout.model_dump(),
            "periods": {
                city.name: {
                    key: [str(day) for day in period] for key in ("train", "test") if (period := getattr(city, key))
                }
                for city in cities
            },
        },
        tables={"predictions": pd.concat([result.predictions for result in results], ignore_index=True)},
        maps={"predictions": pd.concat(cells, ignore_index=True)},
        sections=[section for result in results for section in result.sections],
        notes=[note for result in results for note in result.notes],
    )


def _finding(scores: Mapping[str, Mapping[str, Mapping[str, float]]]) -> str:
    parts = []
    for city, methods in scores.items():
        model = methods["model"]["mae"]
        best, name = min((values["mae"], name.replace("_", " ")) for name, values in methods.items() if name != "model")
        verdict = "beats the best baseline" if model < best else "does not beat the baseline"
        parts.append(f"in {city} {verdict}, {name} ({model:,.1f} against {best:,.1f})")
    return f"By mean absolute error in visits one day ahead, the model {'; '.join(parts)}."
