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
from urbanshift_jax.footprint.forecast import FEWEST_PEOPLE, Answer, Footprints, cell_outputs, suppress
from urbanshift_jax.footprint.metrics import Curve, Tally, Thresholds
from urbanshift_jax.footprint.predictor import FootprintPredictor
from urbanshift_jax.footprint.study import FootprintStudy
from urbanshift_jax.footprint.totals import Totals
from urbanshift_jax.task import Results

LIKELY = 0.01
"""Calibration is judged on cells at least this probable. The rest are so many that any model would look perfect."""
MOST_LEFT_OUT = 0.02
"""If more of the test people trained the model, the split is another, and some who did may have gone unrecognised."""


@dataclass(frozen=True, kw_only=True)
class Evaluation(Answer):
    """Scores, with each method's precision and recall, and the model's calibration if any cell is `LIKELY`."""

    curves: Mapping[str, Curve]
    calibration: Reliability | None


def evaluate(predictor: FootprintPredictor, study: FootprintStudy, data: Data) -> Evaluation | Results:
    """Rank the cells of the test people who were seen after the event too, and total the visitors of them all.

    If none was seen, the results are empty.
    """
    metadata = predictor.metadata
    window = metadata.model.window
    candidates = split_people(data, study.split).test
    if not data.has_label[candidates].any():
        return Results()
    require_whole_labels(data)
    known = predictor.recognised(study, data, candidates)
    everyone = np.setdiff1d(candidates, known)
    test = everyone[data.has_label[everyone]]
    require(
        len(test) and len(known) <= MOST_LEFT_OUT * len(candidates),
        f"The run was trained on {len(known):,} of these test people. Keep the ids and the [split] that it had.",
    )

    who = everyone if metadata.totals else test
    examples = cut_examples(data, who, data.event)
    novelty = predictor.novelty(study, data)
    totals = predictor.totals(data, novelty)
    footprints = Footprints(test, study.min_probability, labelled=True)
    tallies = {method: Tally(len(test)) for method in ("model", *BASELINES)}
    for windows in predictor.windows(data, examples, baselines=True):
        totals.add(windows)
        labelled = windows.take(data.has_label[windows.person])
        footprints.add(labelled)
        for method, tally in tallies.items():
            tally.add(labelled.scores[method], labelled.known, labelled.visited, labelled.missed)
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
        "days_before": data.days_before,
        "days_after": data.horizon,
        "cell_metres": data.city.grid.cell_m,
        "grid": data.city.grid.shape,
        "window": window,
        "test_people": len(test),
        "people_in_totals": len(who),
        "training_people_left_out": len(known),
        "visits_before_outside_window": outside_share(data, cut_examples(data, test, data.event), window),
        "cells_after_outside_window": float(missed / (missed + counts @ visited)),
        "pooling": "over all cells of the test people's windows; thresholds are the best for F1 on validation people",
    }
    observed = data.visitors(data.event, data.event + data.horizon, who)
    earlier = data.visitors(data.event - data.horizon, data.event, who)
    if metadata.totals:
        scores["model"] |= _score_totals(totals, observed, earlier)
    columns = {"observed": suppress(observed)} | totals.cells().suppressed()
    tables, maps = cell_outputs(data.city, columns)
    return Evaluation(
        scores={"test": scores},
        comparisons=_compare(tallies, metadata.thresholds, len(test)) if visited.any() else [],
        protocol=protocol | metadata.people,
        tables={"predictions": footprints.table(data)} | tables,
        maps=maps,
        personal=["predictions"],
        cell_m=data.city.grid.cell_m,
        crowds={name: columns[name] for name in ("observed", "expected")},
        panels=footprints.panels(),
        novelty=novelty,
        people=len(who),
        total=totals.city(),
        curves={method: tally.curve() for method, tally in tallies.items()},
        calibration=calibration,
    )


def _score_totals(totals: Totals, observed: np.ndarray, earlier: np.ndarray) -> dict[str, float]:
    """The model's map of visitors, and that of as many days before the event, against the observed one."""
    scores = {f"total_{name}": value for name, value in totals.city()._asdict().items()}
    scores["total_observed"] = observed.sum()
    for name, cells in {"cell_rmse": totals.visitors, "earlier_cell_rmse": earlier}.items():
        scores[name] = np.sqrt(((cells - observed) ** 2).mean())
    mean, low, high = totals.cells()
    if (shown := mean >= FEWEST_PEOPLE).any():
        scores["cell_coverage"] = ((observed >= low) & (observed <= high))[shown].mean()
    return {name: float(value) for name, value in scores.items()}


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
