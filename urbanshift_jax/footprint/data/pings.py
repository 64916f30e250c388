"""The pings, queried where they lie. DuckDB does the counting, so they are never loaded."""

from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from urbanshift_jax.errors import require
from urbanshift_jax.footprint.data.city import City
from urbanshift_jax.footprint.data.visits import Visits
from urbanshift_jax.footprint.study import FootprintStudy

NIGHT_HOURS = (20, 8)
ROWS_IN_A_PASS = 40_000_000
"""Larger tables are counted a range of people at a time, which bounds the memory."""

_MASK_DAYS = 56
"""Days in one of DuckDB's bit masks: whole bytes, clear of the sign bit."""
_BEYOND = 9999
"""Stands for any row or column this far out, which is well beyond the largest grid."""
_SIDE = 2 * _BEYOND + 1


class Pings:
    """The scanned table, queried as `pings` with `night` and `age`: the days to the event, 1 on the day before.

    Attributes:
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
        event, *skipped = (one.toordinal() if isinstance(one, date) else one for one in (study.event, *study.skip_days))
        self.skipped = " OR ".join(f"age = {event - one}" for one in skipped) or "false"
        self.before = f"age BETWEEN 1 AND {study.days_before} AND NOT ({self.skipped})"
        self.used = f"age BETWEEN {1 - study.days_after} AND {study.days_before} AND NOT ({self.skipped})"
        clock, ticks = ("hour(time)", 24) if dated else ("slot", study.slots_per_day)
        dusk, dawn = (-(-hour * ticks // 24) for hour in NIGHT_HOURS)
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


def count_visits(pings: Pings, city: City, event: int, horizon: int, rows: int) -> tuple[np.ndarray, Visits, int]:
    """The ids of the people seen in the city before the event, their visits, and how many of the `rows` are theirs."""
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

    parts = []
    counted = 0
    for share in np.array_split(np.arange(len(ids)), min(-(-rows // ROWS_IN_A_PASS), len(ids))):
        found = pings.arrays(f"""
            SELECT {key} AS key,
                count(*)::INTEGER AS all_rows,
                count(if(age > 0, 1, NULL))::INTEGER AS before,
                count(if(age > 0 AND night, 1, NULL))::INTEGER AS nights,
                {", ".join(f"{mask} AS {name}" for name, mask in masks.items())}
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
        counted += int(found["all_rows"].sum())
    return ids, Visits(*map(np.concatenate, zip(*parts, strict=True))), counted


def _shifted(index: str) -> str:
    """SQL for a row or column as a number from 0 up to `_SIDE`."""
    return f"if(abs({index}) < {_BEYOND}, {index}, {_BEYOND})::BIGINT + {_BEYOND}"


def _mask(age: int) -> str:
    """SQL for a group's days with a ping, a bit each, from the day of this `age` on."""
    return f"bit_or(if(age BETWEEN {age - _MASK_DAYS + 1} AND {age}, 1::BIGINT << ({age} - age), 0))"


def _mask_bytes(masks: np.ndarray) -> np.ndarray:
    return masks.astype("<i8", copy=False).view(np.uint8).reshape(-1, 8)[:, : _MASK_DAYS // 8]
