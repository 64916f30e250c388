"""Scoring the model and the baselines on the test people."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from urbanshift_jax.errors import require
from urbanshift_jax.evaluation.bootstrap import Comparison, Score, compare
from urbanshift_jax.evaluation.calibration import Reliability, reliability
from urbanshift_jax.footprint import metrics
from urbanshift_jax.footprint.baselines import BASELINES
from urbanshift_jax.footprint.data.features import cut_examples, outside_share
from urbanshift_jax.footprint.data.splits import require_whole_labels, split_people
from urbanshift_jax.footprint.data.visits import Data
from urbanshift_jax.footprint.forecast import Answer, Crowd, Footprints, crowd_outputs, suppress
from urbanshift_jax.footprint.metrics import Curve, Tally, Thresholds
from urbanshift_jax.footprint.predictor import FootprintPredictor, cohort
from urbanshift_jax.footprint.study import FootprintStudy
from urbanshift_jax.task import Results

LIKELY = 0.01
"""Calibration is judged on cells at least this probable. The rest are so many that any model would look perfect."""


@dataclass(frozen=True, kw_only=True)
class Evaluation(Answer):
    """Scores, with each method's precision and recall, and the model's calibration if any cell is `LIKELY`."""

    curves: Mapping[str, Curve]
    calibration: Reliability | None


def evaluate(predictor: FootprintPredictor, study: FootprintStudy, data: Data) -> Evaluation | Results:
    """Score the test people who were seen both before and after the event. With none, the results are empty."""
    metadata = predictor.metadata
    window = metadata.model.window
    test = split_people(data, study.split).labelled(data).test
    if not len(test):
        return Results()
    require_whole_labels(data)
    if metadata.cohort == cohort(study, data):
        trained = split_people(data, metadata.split)
        known = np.isin(test, np.append(trained.train, trained.validation)).sum()
        require(not known, f"The run was trained on {known:,} of these test people. Keep the [split] that it had.")

    examples = cut_examples(data, test, data.event)
    crowd = Crowd(data.city, window)
    footprints = Footprints(test, study.min_probability, labelled=True)
    tallies = {method: Tally(len(test)) for method in ("model", *BASELINES)}
    for windows in predictor.windows(data, examples, baselines=True):
        crowd.add(windows)
        footprints.add(windows)
        for method, tally in tallies.items():
            tally.add(windows.scores[method], windows.known, windows.visited, windows.missed)
    scores = {method: metrics.summarise(tally, metadata.thresholds[method]) for method, tally in tallies.items()}

    logits, visited, counts = tallies["model"].cases()
    probability = predictor.probability(logits)
    likely = probability >= LIKELY
    calibration = reliability(probability[likely], visited[likely], counts[likely]) if likely.any() else None
    if calibration:
        scores["model"]["calibration_error"] = calibration.error

    missed = tallies["model"].missed.sum()
    protocol = {
        "event": str(study.event),
        "days_before": data.event,
        "days_after": data.horizon,
        "cell_metres": data.city.grid.cell_m,
        "grid": data.city.grid.shape,
        "window": window,
        "test_people": len(test),
        "visits_before_outside_window": outside_share(data, examples, window),
        "cells_after_outside_window": float(missed / (missed + counts @ visited)),
        "pooling": "over all cells of the test people's windows; thresholds are the best for F1 on validation people",
    }
    observed = data.visitors(data.event, data.event + data.horizon, test)
    crowds = {"observed": suppress(observed), "expected": suppress(crowd.visitors)}
    tables, maps = crowd_outputs(data.city, crowds)
    return Evaluation(
        scores={"test": scores},
        comparisons=_compare(tallies, metadata.thresholds, len(test)) if visited.any() else [],
        protocol=protocol | metadata.people,
        tables={"predictions": footprints.table(data)} | tables,
        maps=maps,
        personal=["predictions"],
        cell_m=data.city.grid.cell_m,
        crowds=crowds,
        panels=footprints.panels(),
        novelty=predictor.novelty(data),
        curves={method: tally.curve() for method, tally in tallies.items()},
        calibration=calibration,
    )


def _compare(tallies: Mapping[str, Tally], thresholds: Mapping[str, Thresholds], people: int) -> list[Comparison]:
    def f1(cells: np.ndarray, drawn: np.ndarray) -> float:
        return metrics.f1(np.tensordot(drawn, cells, 1))

    scorers: dict[str, dict[str, Score]] = {"average_precision": {}, "f1": {}}
    for method, tally in tallies.items():
        scorers["average_precision"][method] = tally.curve().average_precision
        scorers["f1"][method] = partial(f1, metrics.confusion(tally, thresholds[method].overall).sum(1))
    groups = len(tallies["model"].missed)
    units = "people" if groups == people else f"people, in {groups} groups"
    return [
        comparison
        for metric, methods in scorers.items()
        for comparison in compare(methods, groups, group="test", metric=metric, units=units)
    ]
