"""Scores pooled over people's cells, from histograms whose size does not grow with the number of people."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

BINS = 8192
PER_UNIT = 256
"""Bins in one unit of a logit. Scores closer than that count as tied; bin 0 is −∞, which is never predicted."""
EDGES = np.append(-np.inf, (np.arange(1, BINS) - BINS // 2) / PER_UNIT)
MAX_GROUPS = 500
"""Beyond this many people, the bootstrap draws random groups of them."""


class Tally:
    """One method's cells, counted by group of people, visited before or not, visited after or not, and score.

    Attributes:
        missed: Each group's visited cells that lie outside its windows.
    """

    def __init__(self, people: int) -> None:
        self.counts = np.zeros((min(people, MAX_GROUPS), 2, 2, BINS), np.int32)
        self.missed = np.zeros(len(self.counts), np.int64)
        self._added = 0

    def add(self, scores: np.ndarray, known: np.ndarray, visited: np.ndarray, missed: np.ndarray) -> None:
        """Count some people's windows (people, window, window), and their numbers of missed cells."""
        if np.isnan(scores).any():
            raise ValueError("A score is NaN, so no metric can be given.")
        bins = np.clip(np.floor(scores * PER_UNIT) + BINS // 2, 1, BINS - 1).astype(np.int32) * (scores > -np.inf)
        for codes, outside in zip(bins + BINS * (2 * known + visited), missed, strict=True):
            group = self._added % len(self.counts)
            self.counts[group] += np.bincount(codes.ravel(), minlength=4 * BINS).reshape(2, 2, BINS)
            self.missed[group] += outside
            self._added += 1

    def curve(self, *, new: bool = False, city: bool = False) -> Curve:
        """Over all cells or only those `new` to the person; with `city`, cells outside the windows count as misses."""
        counts = self.counts[:, 0] if new else self.counts.sum(1, dtype=np.int32)
        above = np.cumsum(counts[..., ::-1], -1)
        # Precision and recall are needed only where a visited cell lies.
        steps = np.flatnonzero(counts[:, 1, ::-1].any(0))
        hits = above[:, 1, steps].astype(float)
        visited = above[:, 1, -1] + city * self.missed
        return Curve(thresholds=EDGES[::-1][steps], hits=hits, marked=hits + above[:, 0, steps], visited=visited)

    def cases(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The finite scores that occur, whether the cell was visited, and the number of such cells."""
        counts = self.counts.sum((0, 1))[:, 1:]
        visited, index = np.nonzero(counts)
        return EDGES[1:][index] + 0.5 / PER_UNIT, visited, counts[visited, index]


class Curve(NamedTuple):
    """At falling `thresholds`, each group's `hits` among its `marked` cells, and its total of `visited` cells."""

    thresholds: np.ndarray
    hits: np.ndarray
    marked: np.ndarray
    visited: np.ndarray

    def precision_and_recall(self, drawn: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """At each threshold, with each group counted `drawn` times."""
        drawn = np.ones(len(self.visited)) if drawn is None else drawn.astype(float)
        hits = drawn @ self.hits
        return hits / np.maximum(drawn @ self.marked, 1), hits / (drawn @ self.visited or np.nan)

    def average_precision(self, drawn: np.ndarray | None = None) -> float:
        """The step-wise area under the curve, as scikit-learn defines it; NaN if no cell was visited."""
        precision, recall = self.precision_and_recall(drawn)
        return float(precision @ np.diff(recall, prepend=0)) if self.visited.any() else np.nan

    def best_threshold(self) -> float:
        """The threshold with the highest F1; if there is nothing to choose from, even odds."""
        f1 = np.where(np.isfinite(self.thresholds), self.hits.sum(0) / (self.marked.sum(0) + self.visited.sum()), 0)
        return float(self.thresholds[f1.argmax()]) if f1.any() else 0.0


@dataclass(frozen=True)
class Thresholds:
    """The scores from which a cell is predicted: among all cells, and when only new cells are asked for."""

    overall: float
    new: float

    @classmethod
    def choose(cls, tally: Tally) -> Self:
        """The best for F1 on these (validation) people."""
        return cls(tally.curve().best_threshold(), tally.curve(new=True).best_threshold())


def confusion(tally: Tally, threshold: float) -> np.ndarray:
    """Cells as (groups, visited before, visited after, predicted)."""
    first = np.searchsorted(EDGES, threshold)
    return np.stack([tally.counts[..., :first].sum(-1), tally.counts[..., first:].sum(-1)], -1)


def f1(cells: np.ndarray, missed: int = 0) -> float:
    """F1 of a confusion matrix (visited, predicted)."""
    return _ratio(2 * cells[1, 1], cells[1].sum() + cells[:, 1].sum() + missed)


def summarise(tally: Tally, thresholds: Thresholds) -> dict[str, float]:
    """Every metric that is defined on these cells.

    The three recalls are eq. 7–9 as written, on which marking every cell scores 1. The three pixel accuracies are what
    the paper's Table 1 behaves like, on which marking no cell scores nearly 1.
    """
    new, known = confusion(tally, thresholds.overall).sum(0)
    cells = new + known
    parts = {"": cells, "known_": known, "new_": new}
    scores = {
        "average_precision": tally.curve().average_precision(),
        "f1": f1(cells),
        "new_average_precision": tally.curve(new=True).average_precision(),
        "new_f1": f1(confusion(tally, thresholds.new).sum(0)[0]),
        "precision": _ratio(cells[1, 1], cells[:, 1].sum()),
        "iou": _ratio(cells[1, 1], cells.sum() - cells[0, 0]),
        "city_average_precision": tally.curve(city=True).average_precision(),
        "city_f1": f1(cells, int(tally.missed.sum())),
        **{f"{name}recall": _ratio(part[1, 1], part[1].sum()) for name, part in parts.items()},
        **{f"{name}pixel_accuracy": _ratio(part.trace(), part.sum()) for name, part in parts.items()},
    }
    return {name: value for name, value in scores.items() if np.isfinite(value)}


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan
