"""Scores of the three classes, from confusion counts, so that a bootstrap over blocks is a matrix product."""

import numpy as np
from jaxtyping import Float, Int

from urbanshift_jax.evaluation.calibration import Reliability, reliability
from urbanshift_jax.landuse.config import CLASSES


def confusion(
    observed: Int[np.ndarray, " cases"], predicted: Int[np.ndarray, " cases"], unit: Int[np.ndarray, " cases"]
) -> Float[np.ndarray, "units observed predicted"]:
    """How often each class was taken for each, in every unit (a block, or a fold)."""
    counts = np.zeros((unit.max() + 1, len(CLASSES), len(CLASSES)))
    np.add.at(counts, (unit, observed, predicted), 1)
    return counts


def class_scores(counts: Float[np.ndarray, "observed predicted"]) -> dict[str, float]:
    """Means over the classes that were observed or predicted. A class that was never predicted has precision 0.

    >>> round(class_scores(np.array([[2, 0, 0], [0, 0, 0], [2, 0, 4]]))["macro_f1"], 3)
    0.733
    """
    hits = counts.diagonal()
    observed = counts.sum(1)
    predicted = counts.sum(0)
    used = observed + predicted > 0

    def mean(totals: np.ndarray) -> float:
        return float((hits / np.where(totals > 0, totals, 1))[used].mean())

    return {
        "macro_f1": mean((observed + predicted) / 2),
        "precision": mean(predicted),
        "recall": mean(observed),
        "accuracy": float(hits.sum() / counts.sum()),
    }


def best_prior_weight(balanced: Float[np.ndarray, "cases 3"], prior: np.ndarray, probabilities: np.ndarray) -> float:
    """The t, from 0 to 1, for which the classes argmax(`balanced` + t log `prior`) have the highest expected macro F1.

    At 0 all classes are taken to be equally common, and at 1 as common as they are. The expectation is under the
    calibrated `probabilities`: the labels themselves would make the choice noisy.
    """

    def expected(weight: float) -> float:
        chosen = np.eye(len(CLASSES))[(balanced + weight * np.log(prior)).argmax(1)]
        return class_scores(probabilities.T @ chosen)["macro_f1"]

    return float(max(np.arange(11) / 10, key=expected))


def class_reliability(probabilities: Float[np.ndarray, "cases 3"], observed: Int[np.ndarray, " cases"]) -> Reliability:
    """Every class's probability against whether that class came about."""
    return reliability(probabilities, np.eye(len(CLASSES))[observed])
