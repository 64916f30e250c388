"""From tables of visits to daily maps, and from those to the days that train, validate and test."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Self

import numpy as np
import pandas as pd

from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.drivers import Drivers, read_drivers
from urbanshift_jax.activity.layout import lay_out
from urbanshift_jax.activity.step import Series
from urbanshift_jax.activity.study import ActivityStudy, CityTables
from urbanshift_jax.errors import require
from urbanshift_jax.geo import GeohashGrid, geohash, near
from urbanshift_jax.tables import Audit, Column, OneOf, read
from urbanshift_jax.training import Source

LEAD_IN = 56
"""Unobserved days put before a city's first, so that every day has the longest history behind it."""

MAX_CELL_DAYS, MAX_TOKENS = 50_000_000, 50_000

_VISITS: list = [
    Column("date", "date"),
    OneOf([Column("lat", "latitude"), Column("lon", "longitude")], [Column("geohash", "id")]),
    Column("visits", "count", high=1e12),
    Column("place", "id", required=False, blank="keep"),
]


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
        (rows, columns), (south, west) = (cells.max(axis=0) + 1).tolist(), corner.tolist()
        grid = replace(self.grid, rows=rows, columns=columns, south=self.grid.south + south, west=self.grid.west + west)
        return replace(self, grid=grid, cells=cells, visits=self.visits[:, kept])

    def observed(self, days: np.ndarray, lags: tuple[int, ...]) -> np.ndarray:
        """Which cell-days (days, cells) are observed, as are the days `lags` before them."""
        return np.all([~np.isnan(self.visits[days - lag]) for lag in (0, *lags)], axis=0)

    def series(self, config: ActivityConfig) -> Series:
        """The arrays that go to the device."""
        whole = config.tokens == "all" or config.variant == "rm"
        count = self.grid.rows * self.grid.columns if whole else len(self.cells)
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


@dataclass(frozen=True)
class Split:
    """A city as training may see it, with the days to fit and the days to validate on."""

    city: City
    train: np.ndarray
    validation: np.ndarray

    def source(self, config: ActivityConfig) -> Source:
        """The city for the engine."""
        return Source(self.city.series(config), self.train, self.validation)


def for_training(city: City) -> Split:
    """Hide the test period and all that follows the training period. Every fifth week, from the last, validates."""
    assert city.train
    days, visits = city.within(city.train), city.visits.copy()
    visits[max(city.day(city.train[1]) + 1, 0) :] = np.nan
    if city.test:
        visits[city.within(city.test)] = np.nan
    hidden = replace(city, visits=visits)
    days = days[hidden.observed(days, (1, 2)).any(axis=1)]
    require(len(days) >= 14, _too_few(city, "train", f"{len(days)} days that follow two observed days, and needs 14"))
    held_out = np.arange(len(days))[::-1] // 7 % 5 == 0
    return Split(hidden.inhabited_before(days[-1] + 1), days[~held_out], days[held_out])


def for_testing(city: City) -> tuple[City, np.ndarray, np.ndarray]:
    """The cells known before the test, its days, and the scored cell-days: those observed 0, 1, 2 and 7 days back."""
    assert city.test
    days = city.within(city.test)
    days = days[city.observed(days, (1, 2, 7)).any(axis=1)]
    require(len(days), _too_few(city, "test", "no day that is observed, as are the days 1, 2 and 7 before it"))
    known = city.inhabited_before(days[0])
    scored = known.observed(days, (1, 2, 7))
    require(scored.any(), _too_few(city, "test", "no observed cell that had visits before it"))
    return known, days, scored


def _too_few(city: City, key: str, found: str) -> str:
    span = f"{city.dates[LEAD_IN]:%Y-%m-%d} to {city.dates[-1]:%Y-%m-%d}"
    return f"`cities.{city.name}.{key}` has {found}. The visits run from {span}, and must be daily."


def read_cities(study: ActivityStudy, audit: Audit) -> list[City]:
    """Every city of the study, in order of name."""
    return [read_city(name, study.cities[name], study.precision, audit) for name in sorted(study.cities)]


def read_city(name: str, tables: CityTables, precision: int, audit: Audit) -> City:
    """Sum a city's visits by day on geohash cells."""
    table = f"{name} visits"
    rows = read(tables.visits, table, _VISITS, audit, key=("place", "date"))
    by_site = rows.groupby([key for key in ("geohash", "lat", "lon", "place") if key in rows], dropna=False)
    site, counts = by_site.ngroup().to_numpy(), by_site.size().to_numpy()
    sites = rows.iloc[np.unique(site, return_index=True)[1]].reset_index(drop=True)
    if "geohash" in sites:
        shortest = sites["geohash"].str.len().min()
        require(shortest >= precision, f"{table} has geohashes of {shortest} characters. Set `precision = {shortest}`.")
        sites["lat"], sites["lon"] = geohash.decode(sites["geohash"].to_numpy())
    close = near(sites["lat"], sites["lon"], counts)
    grid = GeohashGrid.fit(sites["lat"][close], sites["lon"][close], precision, counts[close])
    sites["row"], sites["column"] = grid.cell(sites["lat"], sites["lon"])
    close &= sites["row"].to_numpy() >= 0
    audit.drop(table, "far from the city", counts[~close].sum())

    # A named place is one place within a cell, even if its coordinates are corrected; any other is its coordinates.
    named = sites["place"].notna() if "place" in sites else False
    sites["spot"] = np.where(named, -1, sites.index)
    place = sites.groupby([key for key in ("row", "column", "place", "spot") if key in sites], dropna=False).ngroup()
    cells, cell = np.unique(sites.loc[close, ["row", "column"]], axis=0, return_inverse=True)
    rows, site = rows[close[site]], site[close[site]]
    dates = pd.date_range(rows["date"].min() - pd.Timedelta(days=LEAD_IN), rows["date"].max())
    require(
        len(dates) * len(cells) <= MAX_CELL_DAYS,
        f"{table} has {len(cells):,} cells on {len(dates) - LEAD_IN:,} days; the limit is {MAX_CELL_DAYS:,} cell-days. "
        "Use a lower `precision`, or fewer days.",
    )
    day, cell = (rows["date"] - dates[0]).dt.days.to_numpy(), cell[np.cumsum(close)[site] - 1]
    shape = (len(dates), len(cells))
    visits = _tally(day, cell, shape, rows["visits"].to_numpy()).astype(np.float32)
    if tables.absent == "zero":
        visits[np.bincount(day) == 0] = np.nan
    else:
        present, expected = _attendance(day, cell, place.to_numpy()[site], shape)
        visits[(present == 0) | (present < expected)] = np.nan
        if partial := np.count_nonzero((present > 0) & (present < expected)):
            audit.note(table, f"{partial:,} cell-days are unobserved, since one of the cell's places has no row")
        if late := rows["date"].groupby(place.to_numpy()[site]).max().between(*dates[[-8, -2]]).sum():
            audit.note(
                table, f"{late:,} places end in the last week, and count as closed. Drop any incomplete last days"
            )
    return City(name, grid, cells, dates, visits, read_drivers(name, tables, audit), tables.train, tables.test)


def _tally(day: np.ndarray, cell: np.ndarray, shape: tuple[int, int], weights: np.ndarray | None = None) -> np.ndarray:
    return np.bincount(day * shape[1] + cell, weights, shape[0] * shape[1]).reshape(shape)


def _attendance(
    day: np.ndarray, cell: np.ndarray, place: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """How many places have a row on each cell-day, and how many are between their first row and their last."""
    once = np.unique(place * shape[0] + day, return_index=True)[1]
    day, cell, place = day[once], cell[once], place[once]
    first, last = np.diff(place, prepend=-1) != 0, np.diff(place, append=-1) != 0
    closing = _tally(day[last], cell[last], shape)
    open_now = (_tally(day[first], cell[first], shape) - closing).cumsum(axis=0) + closing
    return _tally(day, cell, shape), open_now
