"""A city's grid and its places, whether the tables give coordinates or cell numbers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from urbanshift_jax import limits
from urbanshift_jax.geo import Grid


@dataclass(frozen=True)
class NumberedGrid:
    """The grid of tables that number their own cells. Rows follow `y`, and columns follow `x`."""

    rows: int
    columns: int
    first_y: int
    first_x: int
    cell_m: float

    def __post_init__(self) -> None:
        limits.check("grid side", max(self.shape), "The grid of `x` and `y`")
        limits.check("grid cells", self.rows * self.columns, "The grid of `x` and `y`")

    @classmethod
    def fit(cls, y: np.ndarray, x: np.ndarray, cell_m: float) -> Self:
        """The smallest grid that holds these cells."""
        return cls(int(np.ptp(y)) + 1, int(np.ptp(x)) + 1, first_y=int(y.min()), first_x=int(x.min()), cell_m=cell_m)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    def cell(self, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's row and column; both are -1 outside the grid."""
        row = np.asarray(y) - self.first_y
        column = np.asarray(x) - self.first_x
        inside = within(np.stack([row, column], -1), self.shape)
        return np.where(inside, row, -1), np.where(inside, column, -1)

    def sql(self, y: str, x: str) -> tuple[str, str]:
        """The row and column as DuckDB expressions of the named columns."""
        return f"({y}::BIGINT - ({self.first_y}))", f"({x}::BIGINT - ({self.first_x}))"


@dataclass(frozen=True)
class City:
    """A grid, and how many places of each category stand in each cell, as (rows, columns, categories)."""

    grid: Grid | NumberedGrid
    categories: tuple[str, ...]
    places: np.ndarray

    @property
    def context(self) -> np.ndarray:
        """Each cell's shares of places by category; zeros where it has no places."""
        return shares(self.places)

    def positions(self, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Cells as (cells, 2), in the terms that `grid.cell` takes, so that another grid can find them again."""
        if isinstance(self.grid, NumberedGrid):
            return np.stack([row + self.grid.first_y, column + self.grid.first_x], -1)
        return np.stack(self.grid.centres(row, column), -1)

    def locate(self, row: np.ndarray, column: np.ndarray) -> pd.DataFrame:
        """Cells by `row` and `column`, and in the user's own terms: their centres' `lat`, `lon`, or their `x`, `y`."""
        first, second = self.positions(row, column).round(6).T
        own = {"x": second, "y": first} if isinstance(self.grid, NumberedGrid) else {"lat": first, "lon": second}
        return pd.DataFrame({"row": row, "column": column} | own)


def shares(counts: np.ndarray) -> np.ndarray:
    """Float32 shares along the last axis, or zeros where there is nothing to share."""
    total = counts.sum(-1, keepdims=True)
    return (counts / np.where(total > 0, total, 1)).astype(np.float32, copy=False)


def within(cells: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Which of the rows and columns (..., 2) lie on a grid of this shape."""
    row, column = np.unstack(cells, axis=-1)
    return (row >= 0) & (row < shape[0]) & (column >= 0) & (column < shape[1])
