"""From tables of visits to daily maps."""

import numpy as np
import pandas as pd

from urbanshift_jax import tables
from urbanshift_jax.activity.data.city import LEAD_IN, City
from urbanshift_jax.activity.data.drivers import read_drivers
from urbanshift_jax.activity.study import ActivityStudy, CityTables
from urbanshift_jax.errors import require
from urbanshift_jax.geo import GeohashGrid, geohash, near
from urbanshift_jax.tables import Audit, Column, OneOf

MAX_CELL_DAYS = 50_000_000

_VISITS: list = [
    Column("date", "date"),
    OneOf([Column("lat", "latitude"), Column("lon", "longitude")], [Column("geohash", "id")]),
    Column("visits", "count", high=1e12),
    Column("place", "id", required=False, blank="keep"),
]


def read(study: ActivityStudy, audit: Audit) -> list[City]:
    """Every city of the study, in order of name."""
    return [read_city(name, study.cities[name], study.precision, audit) for name in sorted(study.cities)]


def read_city(name: str, keys: CityTables, precision: int, audit: Audit) -> City:
    """Sum a city's visits by day on geohash cells."""
    table = f"{name} visits"
    rows = tables.read(keys.visits, table, _VISITS, audit, key=("place", "date"))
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
    if keys.absent == "zero":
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
    return City(name, grid, cells, dates, visits, read_drivers(name, keys, audit), keys.train, keys.test)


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
