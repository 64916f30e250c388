"""The values that training saw, and the inputs that lie beyond them."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike


class Range(NamedTuple):
    """The least and the greatest value of an input."""

    low: float
    high: float

    @property
    def varied(self) -> bool:
        """Whether there was more than one value, without which no response to the input can have been learned."""
        return self.low < self.high

    def holds(self, other: Self) -> bool:
        """Whether all of `other` lies within this range."""
        return self.low <= other.low and other.high <= self.high


class Departure(NamedTuple):
    """An input that is unlike the training data."""

    name: str
    trained: Range
    found: Range


def ranges_of(inputs: Mapping[str, ArrayLike]) -> dict[str, Range]:
    """Of each input's finite values. An input with none is left out."""
    finite = {name: np.ma.masked_invalid(values).compressed() for name, values in inputs.items()}
    return {name: Range(float(values.min()), float(values.max())) for name, values in finite.items() if values.size}


def departures(
    trained: Mapping[str, Range], found: Mapping[str, Range], tolerated: Mapping[str, Range] = frozendict()
) -> list[Departure]:
    """The inputs that leave their `trained` range, or the wider one that is `tolerated` for them.

    >>> departures({"C1": Range(0, 2), "cases": Range(0, 9)}, ranges_of({"C1": [3], "cases": [12]}),
    ...            tolerated={"cases": Range(0, 18)})
    [Departure(name='C1', trained=Range(low=0, high=2), found=Range(low=3.0, high=3.0))]
    """
    return [
        Departure(name, seen, found[name])
        for name, seen in trained.items()
        if name in found and not tolerated.get(name, seen).holds(found[name])
    ]
