"""What is kept of people's windows as they pass: each person's likely cells, and the visitors in each cell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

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


class Novelty(NamedTuple):
    """How a study differs from the training data. `silent_days` run from its last ping to the event."""

    categories: list[str]
    departures: list[Departure]
    silent_days: int


@dataclass(frozen=True, kw_only=True)
class Answer(Results):
    """What every report shows.

    Attributes:
        crowds: Named maps of visitors, suppressed.
        panels: Named windows of a few people, each (people, window, window).
    """

    cell_m: float
    crowds: Mapping[str, np.ndarray]
    panels: Mapping[str, np.ndarray]
    novelty: Novelty


@dataclass(frozen=True, kw_only=True)
class Forecast(Answer):
    """The cells that `people` are expected to visit in the `days` from `event`, and visited as many days earlier."""

    event: str
    days: int
    people: int
    expected: float
    earlier: float


class Crowd:
    """The sum of people's probabilities in each cell of the city, which is its expected number of visitors."""

    def __init__(self, city: City, window: int) -> None:
        self._padded = np.zeros(np.add(city.grid.shape, 2 * window))
        self.visitors = self._padded[window:-window, window:-window]

    def add(self, windows: Windows) -> None:
        """Count these people in."""
        window = windows.probability.shape[1]
        for (row, column), probability in zip(windows.origins + window, windows.probability, strict=True):
            self._padded[row : row + window, column : column + window] += probability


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


def cell_outputs(city: City, shown: np.ndarray, values: pd.DataFrame) -> tuple[dict, dict]:
    """`cells.csv` and, where the city has coordinates, `cells.geojson`, with the `values` of the `shown` cells."""
    row, column = np.nonzero(shown)
    table = city.locate(row, column).join(values)
    maps = {"cells": table.assign(geometry=city.grid.polygons(row, column))} if isinstance(city.grid, Grid) else {}
    return {"cells": table}, maps


def crowd_outputs(city: City, crowds: Mapping[str, np.ndarray]) -> tuple[dict, dict]:
    """`cell_outputs` of suppressed maps, in the cells where any has a value."""
    shown = np.logical_or.reduce([np.isfinite(cells) for cells in crowds.values()])
    return cell_outputs(city, shown, pd.DataFrame({name: cells[shown] for name, cells in crowds.items()}))
