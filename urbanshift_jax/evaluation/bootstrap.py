"""Paired bootstrap intervals: both methods are scored on the same resampled people, weeks or blocks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

type Score = Callable[[np.ndarray], float]
"""A method's score, given how many times each unit was drawn."""


@dataclass(frozen=True)
class Comparison:
    """The model's score minus a baseline's, with its 95% interval over resampled `units`."""

    group: str
    metric: str
    baseline: str
    difference: float
    low: float
    high: float
    units: str


def compare(
    scores: Mapping[str, Score], count: int, *, group: str, metric: str, units: str, draws: int = 1000
) -> list[Comparison]:
    """Compare `scores["model"]` with every other method, over `count` units. Undefined draws (NaN) are left out.

    >>> errors = {"model": np.array([1.0, 2.0, 3.0]), "naive": np.array([2.0, 3.0, 4.0])}
    >>> scores = {name: lambda drawn, e=e: float(drawn @ e / 3) for name, e in errors.items()}
    >>> (result,) = compare(scores, 3, group="test", metric="mae", units="weeks")
    >>> round(result.low, 6), round(result.high, 6)
    (-1.0, -1.0)
    """
    random = np.random.default_rng(0)
    samples = [
        np.ones(count),
        *(np.bincount(random.integers(count, size=count), minlength=count) for _ in range(draws)),
    ]
    values = {name: np.array([score(drawn) for drawn in samples]) for name, score in scores.items()}
    model = values.pop("model")
    comparisons = []
    for name, baseline in values.items():
        gaps = model - baseline
        low, high = np.nanquantile(gaps[1:], [0.025, 0.975])
        comparisons.append(Comparison(group, metric, name, float(gaps[0]), float(low), float(high), units))
    return comparisons
