"""Knowing a city's training days again by their counts, whatever the city and its places are called."""

from collections.abc import Iterator

import numpy as np

from urbanshift_jax.activity.data.city import City
from urbanshift_jax.evaluation.fingerprints import fingerprints

_STORED_CELLS = 32
_SOUGHT_CELLS = 512
"""How many cells' weeks are hashed for each day of training, and for each day that is looked up."""

_DISTINCT_COUNTS = 4
"""A week with fewer different counts might be another city's by chance."""


def of_training(city: City, days: np.ndarray) -> np.ndarray:
    """The hashes that a run stores of these days."""
    return fingerprints(_records(city, days, _STORED_CELLS))


def recognised(stored: np.ndarray, city: City, days: np.ndarray) -> bool:
    """Whether any of these days is among those `stored`."""
    return bool(np.isin(fingerprints(_records(city, days, _SOUGHT_CELLS)), stored).any())


def _records(city: City, days: np.ndarray, cells: int) -> Iterator[np.ndarray]:
    """With each date, its whole map, and the week up to it in some cells, which outlasts the removal of others."""
    random = np.random.default_rng(0)
    centres = np.column_stack(city.grid.centres(*city.cells.T))
    for day in days:
        date = city.dates[day].toordinal()
        visited = city.visits[day] > 0
        if visited.any():
            yield np.concatenate([[date], city.visits[day, visited], centres[visited].ravel()])
        weeks = city.visits[day - 7 : day + 1, random.permutation(np.flatnonzero(visited))[:cells]].T
        distinct = 1 + (np.diff(np.sort(weeks)) > 0).sum(axis=1)
        yield from np.insert(weeks[distinct >= _DISTINCT_COUNTS].astype(float), 0, date, axis=1)
