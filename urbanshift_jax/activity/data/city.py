"""A city's daily maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

import numpy as np
import pandas as pd

from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data.drivers import Drivers
from urbanshift_jax.activity.data.layout import lay_out
from urbanshift_jax.activity.step import Series
from urbanshift_jax.errors import require
from urbanshift_jax.geo import GeohashGrid

LEAD_IN = 56
"""Unobserved days put before a city's first, so that every day has the longest history behind it."""

MAX_TOKENS = 50_000


@dataclass(frozen=True)
class City:
    """A city's visits (days, cells) on consecutive `dates`, NaN where unobserved. `cells` holds rows and columns."""

    name: str
    grid: GeohashGrid
    cells: np.ndarray
    dates: pd.DatetimeIndex
    visits: np.ndarray
    drivers: Drivers
    train: tuple[date, date] | None = None
    test: tuple[date, date] | None = None

    def day(self, when: date) -> int:
        """The index of a date, which may lie outside `dates`."""
        return when.toordinal() - self.dates[0].toordinal()

    def within(self, period: tuple[date, date]) -> np.ndarray:
        """The indices of the period's days that lie in `dates`, after the lead-in."""
        return np.arange(max(self.day(period[0]), LEAD_IN), min(self.day(period[1]) + 1, len(self.dates)))

    def inhabited_before(self, day: int) -> Self:
        """The city with only the cells that had a visit before `day`, on the smallest grid that holds them."""
        kept = (self.visits[:day] > 0).any(axis=0)
        require(kept.any(), f"{self.name} has no visits before {self.dates[0] + pd.Timedelta(days=day):%Y-%m-%d}.")
        corner = self.cells[kept].min(axis=0)
        cells = self.cells[kept] - corner
        rows, columns = (cells.max(axis=0) + 1).tolist()
        south, west = corner.tolist()
        grid = replace(self.grid, rows=rows, columns=columns, south=self.grid.south + south, west=self.grid.west + west)
        return replace(self, grid=grid, cells=cells, visits=self.visits[:, kept])

    def observed(self, days: np.ndarray, lags: tuple[int, ...]) -> np.ndarray:
        """Which cell-days (days, cells) are observed, as are the days `lags` before them."""
        return np.all([~np.isnan(self.visits[days - lag]) for lag in (0, *lags)], axis=0)

    def series(self, config: ActivityConfig) -> Series:
        """The arrays that go to the device."""
        count = self.grid.rows * self.grid.columns if config.whole_map else len(self.cells)
        remedy = 'Use `model.tokens = "inhabited"`, or' if config.tokens == "all" else "Use"
        require(
            count <= MAX_TOKENS,
            f"{self.name} has {count:,} cells to attend to; the limit is {MAX_TOKENS:,}. {remedy} a lower `precision`.",
        )
        return Series(self.visits, self.drivers.on(self.dates), lay_out(self.cells, self.grid.shape, config))

    @property
    def names(self) -> np.ndarray:
        """Each cell's geohash."""
        return self.grid.names(*self.cells.T)

    def table(self, dates: pd.DatetimeIndex, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """Arrays (days, cells) as the columns of a table, after `city`, `date` and `cell`."""
        keys = {
            "city": self.name,
            "date": dates.strftime("%Y-%m-%d").repeat(len(self.cells)),
            "cell": np.tile(self.names, len(dates)),
        }
        return pd.DataFrame(keys | {name: values.ravel() for name, values in columns.items()})

    def map(self, table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
        """The mean of `columns` for each cell in `table`, with its polygon."""
        shapes = pd.Series(self.grid.polygons(*self.cells.T), self.names)
        means = table.groupby(["city", "cell"], as_index=False)[list(columns)].mean()
        return means.assign(geometry=means["cell"].map(shapes))
