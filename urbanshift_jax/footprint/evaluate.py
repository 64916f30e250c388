"""Calibrating on validation people, and scoring on test people."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from urbanshift_jax.footprint import figures, metrics
from urbanshift_jax.footprint.baselines import BASELINES
from urbanshift_jax.footprint.data import Data
from urbanshift_jax.footprint.examples import cut_examples, outside_share, visitors
from urbanshift_jax.footprint.metrics import Tally, Thresholds
from urbanshift_jax.footprint.predict import Forecast, crowd_outputs
from urbanshift_jax.footprint.predictor import Predictor, Windows
from urbanshift_jax.footprint.study import FootprintStudy
from urbanshift_jax.report.content import Section
from urbanshift_jax.report.figures import reliability_figure
from urbanshift_jax.evaluation.bootstrap import Comparison, compare
from urbanshift_jax.evaluation.calibration import fit_platt, reliability
from urbanshift_jax.task import Outcome

LIKELY = 0.01
"""Calibration is judged on cells at least this probable. The rest are so many that any model would look perfect."""


def tally(
    predictor: Predictor, study: FootprintStudy, data: Data, who: np.ndarray, also: Callable[[Windows], Any] = id
) -> dict[str, Tally]:
    """The model's and each baseline's cells of the people `who`. Each batch goes to `also` too."""
    tallies = {method: Tally(len(who)) for method in ("model", *BASELINES)}
    for windows in predictor.windows(data, cut_examples(data, who, data.event), study.training, baselines=True):
        also(windows)
        for method, counts in tallies.items():
            counts.add(windows.scores[method], windows.known, windows.visited, windows.missed)
    return tallies


def calibrate(predictor: Predictor, study: FootprintStudy, data: Data, who: np.ndarray) -> Predictor:
    """Fit the probabilities, and every method's thresholds, to the validation people `who`."""
    tallies = tally(predictor, study, data, who)
    thresholds = {method: Thresholds.choose(counts) for method, counts in tallies.items()}
    return replace(predictor, calibration=fit_platt(*tallies["model"].cases()), thresholds=thresholds)


def evaluate(predictor: Predictor, study: FootprintStudy, data: Data, who: np.ndarray) -> Outcome:
    """Score the model and the baselines on the test people `who`."""
    forecast = Forecast(predictor, study, data, who)
    tallies = tally(predictor, study, data, who, forecast.add)
    scores = {method: metrics.summarise(counts, predictor.thresholds[method]) for method, counts in tallies.items()}
    comparisons = _compare(tallies, predictor.thresholds, len(who)) if "average_precision" in scores["model"] else []

    observed = visitors(data, data.event, data.event + data.horizon, who)
    tables, maps, crowds = crowd_outputs(data.city, {"observed": observed, "expected": forecast.crowd.visitors})
    sections = [
        figures.ranking_section({method: counts.curve() for method, counts in tallies.items()}),
        figures.people_section(forecast.panels, data.city.grid.cell_m, observed=True),
        crowds,
    ]
    logits, visited, counts = tallies["model"].cases()
    likely = (probability := predictor.probability(logits)) >= LIKELY
    if likely.any():
        curve = reliability(probability[likely], visited[likely], counts[likely])
        scores["model"]["calibration_error"] = curve.error
        text = f"Cells with a probability of at least {LIKELY}, after calibration on the validation people."
        sections.append(Section("Calibration", text, figure=reliability_figure({"model": curve})))

    window, missed = predictor.config.window, tallies["model"].missed.sum()
    protocol = {
        "event": str(study.event),
        "days_before": data.event,
        "days_after": data.horizon,
        "cell_metres": data.city.grid.cell_m,
        "grid": data.city.grid.shape,
        "window": window,
        "test_people": len(who),
        "visits_before_outside_window": outside_share(data, who, window),
        "cells_after_outside_window": float(missed / (missed + counts @ visited)),
        "pooling": "over all cells of the test people's windows; thresholds are the best for F1 on validation people",
    }
    notes = [
        f"{protocol['visits_before_outside_window']:.1%} of these people's visits before the event, and "
        f"{protocol['cells_after_outside_window']:.1%} of the cells that they visited after it, lie outside their "
        f"{window} × {window} windows. The `city_` scores count those cells as misses.",
        *predictor.cautions(data),
    ]
    tables = {"predictions": forecast.table(labelled=True)} | tables
    finding = _finding(scores, comparisons, len(who))
    return Outcome(finding, {"test": scores}, comparisons, protocol, tables, maps, sections, notes)


def _compare(tallies: Mapping[str, Tally], thresholds: Mapping[str, Thresholds], people: int) -> list[Comparison]:
    def drawn_f1(cells: np.ndarray, drawn: np.ndarray) -> float:
        return metrics.f1(np.tensordot(drawn, cells, 1))

    scorers: dict[str, dict[str, Any]] = defaultdict(dict)
    for method, counts in tallies.items():
        scorers["average_precision"][method] = counts.curve().average_precision
        scorers["f1"][method] = partial(drawn_f1, metrics.confusion(counts, thresholds[method].overall).sum(1))
    groups = len(tallies["model"].missed)
    units = "people" if groups == people else f"people, in {groups} groups"
    return [
        comparison
        for metric, methods in scorers.items()
        for comparison in compare(methods, groups, group="test", metric=metric, units=units)
    ]


def _finding(scores: Mapping[str, Mapping[str, float]], comparisons: list[Comparison], people: int) -> str:
    if not comparisons:
        return f"None of the {people:,} test people visited a cell of their window, so there is nothing to rank."
    best = min((one for one in comparisons if one.metric == "average_precision"), key=lambda one: one.difference)
    ours, theirs = (scores[method]["average_precision"] for method in ("model", best.baseline))
    verdict = "beats" if best.difference > 0 else "loses to" if best.difference < 0 else "ties with"
    doubt = "; the difference is within the sampling error" if best.low <= 0 <= best.high else ""
    return (
        f"On {people:,} test people, the model {verdict} the best baseline ({BASELINES[best.baseline]}), with an "
        f"average precision of {ours:.3f} against {theirs:.3f}{doubt}."
    )
