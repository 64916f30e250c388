"""From the tables of pings and places to arrays.

Only rows from before the event decide who the people are, what the categories are and where the grid lies.
"""

import numpy as np
import pandas as pd

from urbanshift_jax import limits, tables
from urbanshift_jax.errors import require
from urbanshift_jax.footprint.data.city import City, NumberedGrid
from urbanshift_jax.footprint.data.pings import Pings, count_visits
from urbanshift_jax.footprint.data.visits import Data
from urbanshift_jax.footprint.study import FootprintStudy
from urbanshift_jax.geo import Grid
from urbanshift_jax.tables import Audit, Column, OneOf

MAX_CONTEXT = 250_000_000
"""The most cells times categories: a gigabyte of float32."""

_WHERE = OneOf(
    [Column("lat", "latitude"), Column("lon", "longitude")], [Column("x", "integer"), Column("y", "integer")]
)


def read(study: FootprintStudy, audit: Audit) -> Data:
    """Read the study's tables."""
    columns: list = [
        Column("person", "id"),
        OneOf(
            [Column("time", "time")],
            [Column("day", "integer"), Column("slot", "integer", low=0, high=study.slots_per_day - 1)],
        ),
        _WHERE,
        Column("place", "id", required=False, blank="keep"),
        Column("category", "category", required=False, blank="keep"),
    ]
    key = ("person", "time", "place")
    with tables.scan(study.pings, "pings", columns, audit, key=key, timezone=study.timezone) as rows:
        if "slot" in rows.columns and "slots_per_day" not in study.model_fields_set:
            ((last,),) = rows.max("slot").fetchall()
            require(last > 24, f"pings: no `slot` is above {last}, so they may be hours. Set `slots_per_day`.")
        pings = Pings(rows, study)
        event, last_day, used = _calendar(pings, study, audit)
        city = _city(pings, study, audit)
        ids, visits, counted = count_visits(pings, city, event, study.days_after, used)
    audit.drop("pings", "far from the city, or of a person not seen there before the event", used - counted)
    return Data(city=city, ids=ids, visits=visits, event=event, horizon=study.days_after, last_day=last_day)


def _calendar(pings: Pings, study: FootprintStudy, audit: Audit) -> tuple[int, int, int]:
    """The event and the table's last day, as days from the first that is used; and the rows on days that are used."""
    days = pings.frame(
        f"SELECT age, count(*) AS n, {pings.before} AS before, {pings.used} AS used, {pings.skipped} AS skipped "
        "FROM pings GROUP BY age"
    )
    require(
        days.before.any(),
        f"No ping lies in the {study.days_before} days before {study.event}. Check `event` and `days_before`.",
    )
    audit.drop("pings", "on a day in `skip_days`", days.n[days.skipped].sum())
    unused = days[~days.used & ~days.skipped]
    audit.drop("pings", "more than `days_before` days before the event", unused.n[unused.age > 0].sum())
    audit.drop("pings", "more than `days_after` days after the event", unused.n[unused.age <= 0].sum())
    event = int(days.age[days.before].max())
    return event, event - int(days.age.min()), int(days.n[days.used].sum())


def _city(pings: Pings, study: FootprintStudy, audit: Audit) -> City:
    places = _places(pings, study, audit)
    grid = _grid(pings, places, study.cell_metres)
    named = set(places.category)
    if "category" in pings.columns:
        query = f"SELECT DISTINCT category FROM pings WHERE {pings.before} AND category IS NOT NULL"
        visited = set(pings.arrays(query)["category"])
        if unmatched := sorted(visited - named):
            # This refuses misspelt categories. Its audit is not kept, since no ping is dropped.
            tables.match_keys(list(visited), named, name="pings", key="category", other="places", audit=Audit())
            audit.note("pings", f"{len(unmatched)} categories have no place; visits to them still count as reliance")
        named |= visited
    if not named:
        audit.note("pings", "no category and no places table, so the model has no context and no reliance")
    categories = tuple(sorted(named)) or ("any",)
    limits.check("categories", len(categories), "The city")
    require(
        grid.rows * grid.columns * len(categories) <= MAX_CONTEXT,
        f"The grid's {grid.rows * grid.columns:,} cells times its {len(categories):,} categories pass the limit of "
        f"{MAX_CONTEXT:,}. Raise `cell_metres`, or merge categories.",
    )
    row, column = grid.cell(*(places[axis].to_numpy() for axis in pings.axes))
    inside = row >= 0
    if study.places:
        audit.drop("places", "far from the pings", (~inside).sum())
        require(inside.any(), "No place lies near the pings. Check the coordinates of `places`; are they swapped?")
    counts = np.zeros((*grid.shape, len(categories)), np.float32)
    kind = pd.Index(categories).get_indexer(places.category)
    np.add.at(counts, (row[inside], column[inside], kind[inside]), places["count"].to_numpy()[inside])
    return City(grid, categories, counts)


def _places(pings: Pings, study: FootprintStudy, audit: Audit) -> pd.DataFrame:
    """Places with the pings' kind of position, a `category` and a `count`."""
    first, second = pings.axes
    if study.places:
        columns = [
            *_WHERE.sets[first == "y"],
            Column("category", "category"),
            Column("count", "count", required=False),
            Column("place", "id", required=False, blank="keep"),
        ]
        places = tables.read(study.places, "places", columns, audit, key=("place", "category"))
        return places if "count" in places else places.assign(count=1.0)
    if "category" not in pings.columns:
        return pd.DataFrame({first: [], second: [], "category": [], "count": []}, dtype=int)
    position = f"concat({first}, ' ', {second})"
    place = f"coalesce(place, {position})" if "place" in pings.columns else position
    return pings.frame(
        f"SELECT quantile_disc({first}, 0.5) AS {first}, quantile_disc({second}, 0.5) AS {second}, category, "
        f"1 AS count FROM pings WHERE {pings.before} AND category IS NOT NULL GROUP BY {place}, category ORDER BY ALL"
    )


def _grid(pings: Pings, places: pd.DataFrame, cell_m: float) -> Grid | NumberedGrid:
    """The grid that covers the pings before the event, and the places near them."""
    if pings.axes == ("y", "x"):
        ends = pings.frame(f"SELECT [min(y), max(y)] AS y, [min(x), max(x)] AS x FROM pings WHERE {pings.before}")
        y, x = (np.append(ends[axis][0], places[axis]).astype(np.int64) for axis in "yx")
        return NumberedGrid.fit(y, x, cell_m)
    points = pings.frame(
        "SELECT round(lat, 3) AS lat, round(lon, 3) AS lon, count(*) AS n "
        f"FROM pings WHERE {pings.before} GROUP BY 1, 2 ORDER BY 1, 2"
    )
    # Places have no say in where the city is: a national table of them must not drag the grid away from the pings.
    points = pd.concat([points, places[["lat", "lon"]].assign(n=0)])
    return Grid.fit(points.lat, points.lon, cell_m, points.n)
