"""The pings, queried where they lie. DuckDB does the counting, so they are never loaded."""

from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from urbanshift_jax.errors import require
from urbanshift_jax.footprint.data.city import City
from urbanshift_jax.footprint.data.visits import Visits, run_starts
from urbanshift_jax.footprint.study import FootprintStudy, day_number

NIGHT_HOURS = (20, 8)
ROWS_IN_A_PASS = 40_000_000
"""Larger tables are counted a range of people at a time, which bounds the memory."""
SIGNATURE = 4
"""A person has two signatures, each of the time and spot of this many pings before the event, in different cells.

One takes the latest pings, so it outlasts another `days_before`. The other takes those that come first in a fixed
shuffle, so it outlasts another `event`. Neither depends on ids, and few are moved by another grid or by small edits.
"""

_MASK_DAYS = 56
"""Days in one of DuckDB's bit masks: whole bytes, clear of the sign bit."""
_BEYOND = 9999
"""Stands for any row or column this far out, which is well beyond the largest grid."""
_SIDE = 2 * _BEYOND + 1


class Pings:
    """The scanned table, queried as `pings` with `night` and `age`: the days to the event, 1 on the day before.

    Attributes:
        stamps: SQL for a ping's time and spot as one positive number, in order of time and shuffled.
        axes: The columns that give a ping's row and column.
        skipped, before, used: SQL conditions: in `skip_days`; in the history; in the history or the label.
    """

    def __init__(self, rows: Any, study: FootprintStudy) -> None:
        self.rows = rows
        self.columns = set(rows.columns)
        self.axes = ("lat", "lon") if "lat" in self.columns else ("y", "x")
        dated = "time" in self.columns
        require(
            dated == isinstance(study.event, date),
            f"The pings {'have times' if dated else 'count days'}, so `event` must be "
            f"{'a date such as 2012-10-29' if dated else 'the number of a day'}, not {study.event}.",
        )
        day = "(time::DATE - DATE '0001-01-01' + 1)" if dated else "day::INTEGER"
        event, *skipped = map(day_number, (study.event, *study.skip_days))
        self.skipped = " OR ".join(f"age = {event - one}" for one in skipped) or "false"
        self.before = f"age BETWEEN 1 AND {study.days_before} AND NOT ({self.skipped})"
        self.used = f"age BETWEEN {1 - study.days_after} AND {study.days_before} AND NOT ({self.skipped})"
        clock, ticks = ("hour(time)", 24) if dated else ("slot", study.slots_per_day)
        dusk, dawn = (-(-hour * ticks // 24) for hour in NIGHT_HOURS)
        tick = "epoch(time)::BIGINT" if dated else f"day::BIGINT * {ticks} + slot"
        y, x = (f"({axis}{' * 1e4' if axis in ('lat', 'lon') else ''})::BIGINT" for axis in self.axes)
        stamp = f"(((({tick}) & {2**32 - 1}) << 20) + (({y} * 1021 + {x}) & {2**20 - 1}) + 1)"
        self.stamps = {"latest": stamp, "shuffled": f"((({stamp} >> 20) * 1327217885 + {stamp} * 977) & {2**31 - 1})"}
        self.view = f"SELECT *, {event} - {day} AS age, {clock} >= {dusk} OR {clock} < {dawn} AS night FROM scanned"

    def arrays(self, query: str) -> dict[str, np.ndarray]:
        """The query's columns by name."""
        return self.rows.query("scanned", f"WITH pings AS NOT MATERIALIZED ({self.view}) {query}").fetchnumpy()

    def frame(self, query: str) -> pd.DataFrame:
        """The same as a table."""
        return pd.DataFrame(self.arrays(query))

    def numbered(self, column: str, condition: str) -> tuple[str, np.ndarray]:
        """A subquery that gives each of the history's values of `column` a `number`; and the values in that order."""
        distinct = f"SELECT DISTINCT {column} FROM pings WHERE {self.before} AND {condition}"
        query = f"(SELECT {column}, (row_number() OVER (ORDER BY {column}) - 1)::INTEGER AS number FROM ({distinct}))"
        return query, self.arrays(f"SELECT {column} FROM {query} ORDER BY number")[column]


class Counted(NamedTuple):
    """The people seen in the city before the event, their visits and signatures, and their number of rows."""

    ids: np.ndarray
    visits: Visits
    signatures: np.ndarray
    rows: int


def count_visits(pings: Pings, city: City, event: int, horizon: int, rows: int) -> Counted:
    """Group the `rows` that are used by person, cell and category."""
    row, column = city.grid.sql(*pings.axes)
    in_city = f"{row} BETWEEN 0 AND {city.grid.rows - 1} AND {column} BETWEEN 0 AND {city.grid.columns - 1}"
    people, ids = pings.numbered("person", in_city)
    joined = f"pings JOIN {people} AS people USING (person)"

    # A ping's kind is 0 without a category. `category_of` turns a kind into an index of the city's categories.
    kind = "0"
    category_of = np.array([-1], np.int16)
    if "category" in pings.columns:
        kinds, names = pings.numbered("category", "category IS NOT NULL")
        joined += f" LEFT JOIN {kinds} AS kinds USING (category)"
        kind = "coalesce(kinds.number + 1, 0)"
        category_of = np.append(category_of, pd.Index(city.categories).get_indexer(names)).astype(np.int16)

    # One whole number for each person, cell and kind groups and sorts much faster than four.
    shape = (len(ids), _SIDE, _SIDE, len(category_of))
    key = "people.number::BIGINT"
    for index, size in zip((_shifted(row), _shifted(column), kind), shape[1:], strict=True):
        key = f"({key}) * {size} + {index}"
    masks = {f"mask{number}": _mask(age) for number, age in enumerate(range(event, -horizon, -_MASK_DAYS))}
    stamps = {name: f"max(if(age > 0, {stamp}, 0))" for name, stamp in pings.stamps.items()}

    parts = []
    signatures = []
    counted = 0
    for share in np.array_split(np.arange(len(ids)), min(-(-rows // ROWS_IN_A_PASS), len(ids))):
        found = pings.arrays(f"""
            SELECT {key} AS key,
                count(*)::INTEGER AS all_rows,
                count(if(age > 0, 1, NULL))::INTEGER AS before,
                count(if(age > 0 AND night, 1, NULL))::INTEGER AS nights,
                {", ".join(f"{sql} AS {name}" for name, sql in (masks | stamps).items())}
            FROM {joined}
            WHERE {pings.used} AND people.number BETWEEN {share[0]} AND {share[-1]} AND (age <= 0 OR {in_city})
            GROUP BY 1
        """)
        order = np.argsort(found["key"])
        person, *cell, cell_kind = np.unravel_index(found["key"][order], shape)
        days = np.hstack([_mask_bytes(found[name][order]) for name in masks])
        visits = Visits(
            person=person.astype(np.int32),
            cell=np.stack(cell, 1, dtype=np.int16, casting="unsafe") - _BEYOND,
            category=category_of[cell_kind],
            days=days[:, : -(-(event + horizon) // 8)],
            pings=found["before"][order],
            nights=found["nights"][order],
        )
        parts.append(visits)
        signatures.append(np.stack([_greatest(found[name][order], visits.person) for name in stamps], 1))
        counted += int(found["all_rows"].sum())
    visits = Visits(*map(np.concatenate, zip(*parts, strict=True)))
    return Counted(ids=ids, visits=visits, signatures=np.concatenate(signatures), rows=counted)


def _greatest(stamps: np.ndarray, person: np.ndarray) -> np.ndarray:
    """Each person's `SIGNATURE` greatest stamps, and zeros where they have fewer."""
    starts = run_starts(person)
    greatest = []
    for _ in range(SIGNATURE):
        greatest.append(np.maximum.reduceat(stamps, starts))
        stamps[stamps == np.repeat(greatest[-1], np.diff(starts, append=len(person)))] = 0
    return np.stack(greatest, 1)


def _shifted(index: str) -> str:
    """SQL for a row or column as a number from 0 up to `_SIDE`."""
    return f"if(abs({index}) < {_BEYOND}, {index}, {_BEYOND})::BIGINT + {_BEYOND}"


def _mask(age: int) -> str:
    """SQL for a group's days with a ping, a bit each, from the day of this `age` on."""
    return f"bit_or(if(age BETWEEN {age - _MASK_DAYS + 1} AND {age}, 1::BIGINT << ({age} - age), 0))"


def _mask_bytes(masks: np.ndarray) -> np.ndarray:
    return masks.astype("<i8", copy=False).view(np.uint8).reshape(-1, 8)[:, : _MASK_DAYS // 8]
