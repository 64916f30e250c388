"""A city's daily maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data.drivers import Drivers
from urbanshift_jax.activity.data.layout import Layout, lay_out
from urbanshift_jax.activity.data.places import CLOSED_AFTER, Places, Register
from urbanshift_jax.activity.study import Period
from urbanshift_jax.errors import require
from urbanshift_jax.geo import GeohashGrid, near

LEAD_IN = 56
"""Unobserved days put before a city's first, so that every day has the longest history behind it."""

MAX_CELL_DAYS = 50_000_000
MAX_TOKENS = 50_000


class History(NamedTuple):
    """What forecasts from some origins start from.

    Attributes:
        visits: (origins, days, cells), NaN where unknown.
        expected: Whether a cell gets a forecast on each of the seven days from the origin: (origins, 7, cells).
    """

    visits: np.ndarray
    expected: np.ndarray


@dataclass(frozen=True, kw_only=True)
class City:
    """A city's places on consecutive `dates`, and its inhabited `cells`, each a row and a column of the `grid`.

    Attributes:
        rows: As they were read. `places` are those that lie in the city and belong to its dates.
        stray_rows: How many lay apart from the rest in time.
    """

    name: str
    rows: Places
    places: Places
    stray_rows: int
    grid: GeohashGrid
    cells: np.ndarray
    dates: pd.DatetimeIndex
    drivers: Drivers
    train: Period | None
    test: Period | None

    @classmethod
    def of(
        cls, name: str, rows: Places, precision: int, drivers: Drivers, train: Period | None, test: Period | None
    ) -> Self:
        """The city that these rows alone describe, on the smallest grid that holds the cells with a visit."""
        require(rows.visits.any(), f"{name} has no visits in the days that are asked for.")
        counts = np.bincount(rows.area[rows.site], minlength=len(rows.lat))
        close = counts > 0
        close[close] = near(rows.lat[close], rows.lon[close], counts[close])
        in_city = rows if counts[close].sum() == len(rows.day) else rows.rows(close[rows.area[rows.site]])
        places = in_city.without_strays()
        inhabited = np.bincount(places.area[places.site], places.visits, len(counts)) > 0
        require(inhabited.any(), f"{name} has no visits in the days that are asked for.")
        grid = GeohashGrid.fit(rows.lat[inhabited], rows.lon[inhabited], precision, counts[inhabited])
        cells = np.unique(np.column_stack(grid.cell(rows.lat[inhabited], rows.lon[inhabited])), axis=0)
        dates = pd.date_range(date.fromordinal(places.day[0] - LEAD_IN), date.fromordinal(places.day[-1]))
        require(
            len(dates) * len(cells) <= MAX_CELL_DAYS,
            f"{name} visits has {len(cells):,} cells on {len(dates) - LEAD_IN:,} days; the limit is "
            f"{MAX_CELL_DAYS:,} cell-days. Use a lower `precision`, or fewer days.",
        )
        return cls(
            name=name,
            rows=rows,
            places=places,
            stray_rows=len(in_city.day) - len(places.day),
            grid=grid,
            cells=cells[cells[:, 0] >= 0],
            dates=dates,
            drivers=drivers,
            train=train,
            test=test,
        )

    def before(self, when: date, hidden: Period | None = None) -> Self:
        """The city as if its table ended on the day before, and lacked the `hidden` days."""
        rows = self.rows.between(0, when.toordinal())
        if hidden:
            rows = rows.rows((rows.day < hidden[0].toordinal()) | (rows.day > hidden[1].toordinal()))
        if len(rows.day) == len(self.rows.day):
            return self
        return self.of(self.name, rows, self.grid.precision, self.drivers, self.train, self.test)

    def day(self, when: date) -> int:
        """The index of a date, which may lie outside `dates`."""
        return when.toordinal() - self.dates[0].toordinal()

    def within(self, period: Period) -> np.ndarray:
        """The indices of the period's days that lie in `dates`, after the lead-in."""
        return np.arange(max(self.day(period[0]), LEAD_IN), min(self.day(period[1]) + 1, len(self.dates)))

    @property
    def span(self) -> str:
        """The first and last day with rows, for messages."""
        return f"{self.dates[LEAD_IN]:%Y-%m-%d} to {self.dates[-1]:%Y-%m-%d}"

    def new_register(self) -> Register:
        """One that has read no row yet."""
        row, column = self.grid.cell(self.places.lat, self.places.lon)
        numbers = np.full(self.grid.shape, len(self.cells))
        numbers[tuple(self.cells.T)] = np.arange(len(self.cells))
        return Register(self.places, np.where(row >= 0, numbers[row, column], len(self.cells)), len(self.cells))

    @cached_property
    def register(self) -> Register:
        """What all the rows say of each place."""
        return self.new_register().advance(self.dates[-1].toordinal() + 1)

    @cached_property
    def visits(self) -> np.ndarray:
        """The observations (days, cells), NaN where there is none."""
        return self.register.observed(self.dates[0].toordinal())

    def partial_cell_days(self) -> int:
        """How many cell-days have rows and yet are unobserved."""
        has_row = np.zeros((len(self.dates), len(self.cells) + 1), bool)
        has_row[self.places.day - self.dates[0].toordinal(), self.register.cell_of_site[self.places.site]] = True
        return int(np.count_nonzero(has_row[:, :-1] & np.isnan(self.visits)))

    def history(self, origins: np.ndarray, days: int) -> History:
        """The `days` before each of the rising `origins`, from the rows before it alone.

        A cell gets no forecast if it is unknown on all of them, nor on a weekday that has only ever passed unknown.
        """
        register = self.new_register()
        weeks = max(days, CLOSED_AFTER + 7) // 7
        visits = np.stack([register.advance(self.dates[0].toordinal() + day).history(7 * weeks) for day in origins])
        known = ~np.isnan(visits)
        on_weekday = known.reshape(len(origins), weeks, 7, -1).any(axis=1)
        in_first_week = ~known[:, :-6].any(axis=1, keepdims=True)
        return History(visits[:, -days:], known[:, -days:].any(axis=1, keepdims=True) & (on_weekday | in_first_week))

    def previous(self, days: np.ndarray, count: int = 1) -> np.ndarray:
        """The day `count` days before each, passing over the weekdays on which the table has next to no rows."""
        reported = np.flatnonzero(np.resize(self._reported_weekdays, len(self.dates)))
        return reported[np.searchsorted(reported, days) - count]

    @cached_property
    def _reported_weekdays(self) -> np.ndarray:
        rows = np.bincount((self.places.day - self.dates[0].toordinal()) % 7, minlength=7)
        return rows > rows.max() / 10

    def observed(self, *days: np.ndarray) -> np.ndarray:
        """Which cells are observed on all of these days, for each entry of the arrays: (days, cells)."""
        return np.all([~np.isnan(self.visits[one]) for one in days], axis=0)

    def layout(self, config: ActivityConfig) -> Layout:
        """The cells as the network takes them."""
        count = self.grid.rows * self.grid.columns if config.whole_map else len(self.cells)
        remedy = 'Use `model.tokens = "inhabited"`, or' if config.tokens == "all" else "Use"
        require(
            count <= MAX_TOKENS,
            f"{self.name} has {count:,} cells to attend to; the limit is {MAX_TOKENS:,}. {remedy} a lower `precision`.",
        )
        return lay_out(self.cells, self.grid.shape, config)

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
