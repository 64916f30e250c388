"""Probabilities that mean what they say: fitting them on validation data, and checking them on test data.

Where `weights` is given, each entry stands for that many cases, so a histogram can be passed in place of its cases.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import optimize, special


class Reliability(NamedTuple):
    """For each bin of probability that has cases: the mean forecast, the observed frequency and the count."""

    forecast: np.ndarray
    observed: np.ndarray
    count: np.ndarray  # type: ignore[assignment]  # It hides the tuple's method.

    @property
    def error(self) -> float:
        """The expected calibration error: the mean gap between forecast and frequency, over cases."""
        return float(np.average(np.abs(self.forecast - self.observed), weights=self.count))


def reliability(probabilities: ArrayLike, outcomes: ArrayLike, weights: ArrayLike = 1.0, bins: int = 10) -> Reliability:
    """How often events happened (`outcomes`, 0 or 1), in equal bins of their forecast probability.

    >>> round(reliability([0.9, 0.9, 0.1, 0.1], [1, 0, 0, 0]).error, 6)
    0.25
    """
    probability, outcome, weight = _flat(probabilities, outcomes, weights)
    index = np.minimum((probability * bins).astype(int), bins - 1)
    count, forecast, observed = (np.bincount(index, weight * x, bins) for x in (1, probability, outcome))
    used = count > 0
    return Reliability(forecast[used] / count[used], observed[used] / count[used], count[used])


def fit_platt(logits: ArrayLike, outcomes: ArrayLike, weights: ArrayLike = 1.0) -> tuple[float, float]:
    """The slope and offset for which `sigmoid(slope * logits + offset)` best fits the outcomes.

    The slope is positive, so the ranking is kept. Platt's softened targets keep the fit finite on separable data.
    """
    logit, outcome, weight = _flat(logits, outcomes, weights)
    positives, negatives = weight @ outcome, weight @ (1 - outcome)
    target = outcome * (positives + 1) / (positives + 2) + (1 - outcome) / (negatives + 2)

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = line[0] * logit + line[1]
        residual = weight * (special.expit(scaled) - target)
        return weight @ (np.logaddexp(0, scaled) - target * scaled), np.array([residual @ logit, residual.sum()])

    slope, offset = optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=[(1e-3, None), (None, None)]).x
    return float(slope), float(offset)


def fit_temperature(logits: ArrayLike, labels: ArrayLike) -> float:
    """The temperature, from 0.05 to 20, for which `softmax(logits / temperature)` (cases, classes) best fits."""
    scores = np.asarray(logits, float)

    def loss(log_temperature: float) -> float:
        chances = special.log_softmax(scores / np.exp(log_temperature), axis=1)
        return -chances[np.arange(len(scores)), np.asarray(labels)].sum()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-np.log(20), np.log(20))).x))


def _flat(*arrays: ArrayLike) -> list[np.ndarray]:
    return [array.ravel().astype(float) for array in np.broadcast_arrays(*arrays)]
