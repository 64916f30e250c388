"""From the tables of pings and places to arrays.

Only rows from before the event decide who the people are, what the categories are and where the grid lies. No one
row decides the calendar or the grid.
"""

import numpy as np
import pandas as pd

from urbanshift_jax import limits, tables
from urbanshift_jax.errors import require
from urbanshift_jax.footprint.data.city import City, NumberedGrid
from urbanshift_jax.footprint.data.pings import Pings, count_visits
from urbanshift_jax.footprint.data.visits import Data
from urbanshift_jax.footprint.study import FootprintStudy, day_number
from urbanshift_jax.geo import Grid
from urbanshift_jax.geo.metres import near
from urbanshift_jax.tables import Audit, Column, OneOf

MAX_CONTEXT = 250_000_000
"""The most cells times categories: a gigabyte of float32."""
STRAY_SHARE = 0.01
"""Rows are strays, on a day or beyond the grid's edge, while they are less than this share of the usual number."""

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
        pings = Pings(rows, study)
        days = _calendar(pings, study, audit)
        event = int(days.index[days.before].max())
        used = int(days.n[days.used].sum())
        city = _city(pings, study, audit)
        counted = count_visits(pings, city, event, study.days_after, used)
    audit.drop("pings", "far from the city, or of a person not seen there before the event", used - counted.rows)

    ages = np.arange(event, -study.days_after, -1)
    usual = days.n[days.before].median()
    recorded = days.index[(days.n >= min(usual, max(2, STRAY_SHARE * usual))) & ~days.skipped]
    return Data(
        city=city,
        ids=counted.ids,
        visits=counted.visits,
        event=event,
        horizon=study.days_after,
        recorded=np.isin(ages, recorded),
        skipped=np.isin(day_number(study.event) - ages, [*map(day_number, study.skip_days)]),
        last_day=event - int(recorded.min()),
        signatures=counted.signatures,
    )


def _calendar(pings: Pings, study: FootprintStudy, audit: Audit) -> pd.DataFrame:
    """By `age`, each day's number `n` of rows, and whether it is `before`, `used` or `skipped`."""
    assumes_slots = "slot" in pings.columns and "slots_per_day" not in study.model_fields_set
    days = pings.frame(
        f"SELECT age, count(*) AS n, count(if({'slot > 24' if assumes_slots else 'false'}, 1, NULL)) AS late, "
        f"{pings.before} AS before, {pings.used} AS used, {pings.skipped} AS skipped FROM pings GROUP BY age"
    ).set_index("age")
    history = days[days.before]
    require(
        len(history),
        f"No ping lies in the {study.days_before} days before {study.event}. Check `event` and `days_before`.",
    )
    require(
        not assumes_slots or history.late.sum() > history.n.sum() / 20,
        "pings: hardly any `slot` is above 24, so they may be hours. Set `slots_per_day`.",
    )
    audit.drop("pings", "on a day in `skip_days`", days.n[days.skipped].sum())
    unused = days.n[~days.used & ~days.skipped]
    audit.drop("pings", "more than `days_before` days before the event", unused[unused.index > 0].sum())
    audit.drop("pings", "more than `days_after` days after the event", unused[unused.index <= 0].sum())
    return days


def _city(pings: Pings, study: FootprintStudy, audit: Audit) -> City:
    places = _places(pings, study, audit)
    grid = _grid(pings, places if study.places else places[:0], study.cell_metres)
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
    axes = list(pings.axes)
    numbered = axes == ["y", "x"]
    spot = ", ".join(axis if numbered else f"round({axis}, 3) AS {axis}" for axis in axes)
    visited = pings.frame(f"SELECT {spot}, count(*) AS n FROM pings WHERE {pings.before} GROUP BY 1, 2 ORDER BY 1, 2")
    listed = places[axes].value_counts().sort_index().reset_index(name="n")

    # A lone row beyond all the others would move every cell's borders. Many such rows are the city's outskirts.
    repeated = pd.concat([visited, listed]).query("n > 1")
    if len(repeated) and not numbered:
        repeated = repeated[near(repeated.lat, repeated.lon, repeated.n)]

    def without_strays(spots: pd.DataFrame) -> pd.DataFrame:
        inside = ((spots[axes] >= repeated[axes].min()) & (spots[axes] <= repeated[axes].max())).all(axis=1)
        return spots[inside] if (~inside).sum() < STRAY_SHARE * spots.n.sum() else spots

    # Places have no say in where the city is: a national table of them must not drag the grid away from the pings.
    spots = pd.concat([without_strays(visited), without_strays(listed).assign(n=0)])
    if numbered:
        return NumberedGrid.fit(spots.y.to_numpy(np.int64), spots.x.to_numpy(np.int64), cell_m)
    return Grid.fit(spots.lat, spots.lon, cell_m, spots.n)
