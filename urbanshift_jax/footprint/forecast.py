"""What is kept of people's windows as they pass: each person's likely cells, and the visitors in each cell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from urbanshift_jax.evaluation.ranges import Departure
from urbanshift_jax.footprint.data.city import City
from urbanshift_jax.footprint.data.visits import Data
from urbanshift_jax.geo import Grid
from urbanshift_jax.task import Results

FEWEST_PEOPLE = 5
PANELS = 4
FAINT = 0.02
"""Panels leave out less likely cells, whose pattern would trace the city's streets and edge round the home."""


class Windows(NamedTuple):
    """A batch of people's windows.

    Attributes:
        person: Indices into `Data.ids`.
        origins: The city's row and column at each window's first cell.
        known, visited: The cells visited before the event, and after it.
        missed: How many cells each person visited after the event outside their window.
        scores: The model's logits, which are −∞ beyond the city's edge; and the baselines' scores, if asked for.
        probability, predicted: The model's, calibrated; and whether it passes the threshold.
    """

    person: np.ndarray
    origins: np.ndarray
    known: np.ndarray
    visited: np.ndarray
    missed: np.ndarray
    scores: dict[str, np.ndarray]
    probability: np.ndarray
    predicted: np.ndarray

    def take(self, keep: np.ndarray) -> Windows:
        """The people where `keep` holds."""
        return jax.tree.map(lambda values: values[keep], self)


class Estimate(NamedTuple):
    """Visitors, with the 95% interval of the number that will be observed. A run of format 1 gives no interval."""

    expected: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None

    def suppressed(self) -> dict[str, np.ndarray]:
        """Its maps by name. An interval goes with its estimate."""
        hidden = self.expected < FEWEST_PEOPLE
        maps = {name: cells for name, cells in self._asdict().items() if cells is not None}
        return {name: suppress(np.where(hidden, 0, cells)) for name, cells in maps.items()}


class Novelty(NamedTuple):
    """How a study stands to the training data.

    Attributes:
        categories: Those that training did not see.
        silent_days: From the last recorded day to the event.
        known_people: How many trained or validated the model, if the event is no later than the days it learned from.
        areas: Whether the areas' responses apply, as they do at the event of training.
    """

    categories: list[str]
    departures: list[Departure]
    silent_days: int
    known_people: int
    areas: bool


@dataclass(frozen=True, kw_only=True)
class Answer(Results):
    """What every report shows.

    Attributes:
        crowds: Named maps of visitors, suppressed.
        panels: Named windows of a few people, each (people, window, window).
        people, total: How many people the crowds are of, and the cells that they visit in all.
    """

    cell_m: float
    crowds: Mapping[str, np.ndarray]
    panels: Mapping[str, np.ndarray]
    novelty: Novelty
    people: int
    total: Estimate


@dataclass(frozen=True, kw_only=True)
class Forecast(Answer):
    """Of the `days` from `event`. `earlier` is the cells that the people visited in the `earlier_days` before it."""

    event: str
    days: int
    earlier: float
    earlier_days: int


class Crowd:
    """People's windows, summed in each cell of the city. Their probabilities sum to its expected visitors."""

    def __init__(self, city: City, window: int) -> None:
        self._padded = np.zeros(np.add(city.grid.shape, 2 * window))
        self.visitors = self._padded[window:-window, window:-window]

    def add(self, origins: np.ndarray, windows: np.ndarray) -> None:
        """Count in these windows (people, window, window)."""
        side = windows.shape[1]
        for (row, column), window in zip(origins + side, windows, strict=True):
            self._padded[row : row + side, column : column + side] += window


class Footprints:
    """The cells of the people `who` that are predicted or have the `least` probability, and a few whole windows."""

    def __init__(self, who: np.ndarray, least: float, *, labelled: bool) -> None:
        self._least = least
        self._labelled = labelled
        self._shown = np.random.default_rng(0).permutation(who)[:PANELS]
        self._rows: list[dict[str, np.ndarray]] = []
        self._panels: list[dict[str, np.ndarray]] = []

    def add(self, windows: Windows) -> None:
        """Keep these people's."""
        at = np.nonzero(windows.predicted | (windows.probability >= self._least))
        row, column = windows.origins[at[0]].T + np.array(at[1:], np.int32)
        marks = {"predicted": windows.predicted, "visited_before": windows.known}
        panels = {"before": windows.known}
        if self._labelled:
            marks["observed"] = panels["observed after"] = windows.visited
        panels["predicted"] = windows.probability
        cells = {"person": windows.person[at[0]], "row": row, "column": column, "probability": windows.probability[at]}
        self._rows.append(cells | {name: mark[at].astype(np.int8) for name, mark in marks.items()})
        shown = np.isin(windows.person, self._shown)
        self._panels.append({name: values[shown] for name, values in panels.items()})

    def table(self, data: Data) -> pd.DataFrame:
        """`predictions.csv`."""
        columns = _joined(self._rows)
        where = data.city.locate(columns["row"], columns["column"])
        return pd.DataFrame(columns | {"person": pd.Index(data.ids, dtype="str").take(columns["person"]), **where})

    def panels(self) -> dict[str, np.ndarray]:
        """`Answer.panels`, of people drawn at random."""
        return _joined(self._panels)


def _joined(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def suppress(people: np.ndarray) -> np.ndarray:
    """A map of people, with NaN where they are too few to show."""
    return np.where(people >= FEWEST_PEOPLE, people, np.nan)


def cell_outputs(city: City, columns: Mapping[str, np.ndarray]) -> tuple[dict, dict]:
    """`cells.csv` and, where the city has coordinates, `cells.geojson`: every cell that is not suppressed."""
    row, column = np.nonzero(np.logical_or.reduce([np.isfinite(cells) for cells in columns.values()]))
    table = city.locate(row, column).assign(**{name: cells[row, column] for name, cells in columns.items()})
    maps = {"cells": table.assign(geometry=city.grid.polygons(row, column))} if isinstance(city.grid, Grid) else {}
    return {"cells": table}, maps
