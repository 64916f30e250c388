"""From a study's tables to its cities."""

from datetime import date

import numpy as np
import pandas as pd

from urbanshift_jax import tables
from urbanshift_jax.activity.data.city import City
from urbanshift_jax.activity.data.drivers import read_drivers
from urbanshift_jax.activity.data.places import Places
from urbanshift_jax.activity.data.splits import Data
from urbanshift_jax.activity.study import ActivityStudy, CityTables
from urbanshift_jax.errors import require
from urbanshift_jax.geo import geohash
from urbanshift_jax.tables import Audit, Column, OneOf


def read(study: ActivityStudy, audit: Audit) -> Data:
    """Every city of the study, in order of name."""
    return Data([read_city(name, study.cities[name], study.precision, audit) for name in sorted(study.cities)])


def read_city(name: str, keys: CityTables, precision: int, audit: Audit) -> City:
    """A city's places, on geohash cells, and its drivers."""
    table = f"{name} visits"
    absent_is_zero = keys.absent == "zero"
    columns: list[Column | OneOf] = [
        Column("date", "date"),
        OneOf([Column("lat", "latitude"), Column("lon", "longitude")], [Column("geohash", "id")]),
        Column("visits", "count", high=1e12, sparse=absent_is_zero),
        Column("place", "id", required=False, blank="keep"),
    ]
    rows = tables.read(keys.visits, table, columns, audit, key=("place", "date"), timezone=keys.timezone)
    places = _places(rows, table, precision, absent_is_zero)
    city = City.of(name, places, precision, read_drivers(name, keys, audit), train=keys.train, test=keys.test)
    audit.drop(table, "far from the city", len(places.day) - len(city.places.day) - city.stray_rows)
    audit.drop(table, "dated apart from the rest", city.stray_rows)
    if partial := city.partial_cell_days():
        audit.note(table, f"{partial:,} cell-days are unobserved, since one of the cell's places has no row")
    if absurd := np.count_nonzero(city.register.absurd()):
        audit.note(table, f"{absurd:,} readings are too large to be real. They are scored, but not learned from")
    return city


def _places(rows: pd.DataFrame, table: str, precision: int, absent_is_zero: bool) -> Places:
    """A place is its id, even if its coordinates change. With no id it is its coordinates, whose rows are summed."""
    location = ["geohash"] if "geohash" in rows else ["lat", "lon"]
    point = rows.groupby([*location, "place"] if "place" in rows else location, dropna=False).ngroup().to_numpy()
    a_row = np.empty(point.max() + 1, int)
    a_row[point] = np.arange(len(rows))
    points = rows.iloc[a_row].reset_index(drop=True)
    if "geohash" in points:
        shortest = points["geohash"].str.len().min()
        require(shortest >= precision, f"{table} has geohashes of {shortest} characters. Set `precision = {shortest}`.")
        points["lat"], points["lon"] = geohash.decode(points["geohash"].to_numpy())
    points["row"], points["column"] = geohash.index(points["lat"], points["lon"], precision)
    points["area"] = points.groupby(["row", "column"]).ngroup()
    points["name"] = points["place"].fillna("") if "place" in points else ""
    points["unnamed"] = np.where(points["name"] == "", points.index, -1)
    points["place"] = points.groupby(["unnamed", "name"]).ngroup()
    points["site"] = points.groupby(["place", "area"]).ngroup()

    def one_of_each(key: str) -> pd.DataFrame:
        return points.drop_duplicates(key).sort_values(key)

    sites = one_of_each("site")
    areas = one_of_each("area")
    day = rows["date"].to_numpy("datetime64[D]").astype(int) + date(1970, 1, 1).toordinal()
    keys, summed = np.unique(day * len(sites) + points["site"].to_numpy()[point], return_inverse=True)
    return Places(
        day=keys // len(sites),
        site=keys % len(sites),
        visits=np.bincount(summed, rows["visits"]).astype(np.float32),
        place=sites["place"].to_numpy(),
        area=sites["area"].to_numpy(),
        names=one_of_each("place")["name"].to_numpy(),
        lat=areas["lat"].to_numpy(),
        lon=areas["lon"].to_numpy(),
        absent_is_zero=absent_is_zero,
    )
