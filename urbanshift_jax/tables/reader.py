"""`read` and `scan`: any table as plain, typed columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import duckdb
import pandas as pd

from urbanshift_jax.errors import InputError
from urbanshift_jax.tables import formats
from urbanshift_jax.tables.audit import Audit
from urbanshift_jax.tables.columns import Columns
from urbanshift_jax.tables.database import temporary_database
from urbanshift_jax.tables.opening import open_parts
from urbanshift_jax.tables.selection import expected_names
from urbanshift_jax.tables.source import Source
from urbanshift_jax.tables.table import Table, check_zone


@contextmanager
def scan(
    table: Table,
    name: str,
    columns: Columns,
    audit: Audit,
    *,
    key: Sequence[str] = (),
    timezone: str | None = None,
    blocks: pd.DataFrame | None = None,
) -> Iterator[duckdb.DuckDBPyRelation]:
    """The table as a DuckDB relation, for aggregating more rows than memory holds. The arguments are `read`'s.

    The files are read once, on entry. The relation can be queried many times until the block ends.

    >>> from urbanshift_jax.tables import Column
    >>> pings = Table.of(pd.DataFrame({"uid": [7, 7, 8]}))
    >>> with scan(pings, "pings", [Column("person", "id")], Audit()) as rows:
    ...     rows.aggregate("person, count(*)").order("person").fetchall()
    [('7', 2), ('8', 1)]
    """
    with _opened(table, name, columns, audit, timezone, blocks) as source:
        with _named(name):
            rows = source.scan(columns, key=key)
        yield rows


def read(
    table: Table,
    name: str,
    columns: Columns,
    audit: Audit,
    *,
    key: Sequence[str] = (),
    timezone: str | None = None,
    blocks: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The table's plain `columns`, with its rows sorted, so that their order in the file changes nothing.

    Args:
        name: What errors and the audit call the table.
        key: Columns that identify a row, if the table has them all. A repeated row then counts once, and rows that
            share a key but disagree are an error. Times are compared as instants.
        timezone: The city's zone, to which times in UTC or with an offset are converted.
        blocks: Columns `block` and `geometry`, for the publishers' formats that are summed by block.

    Counts by the hour need nothing more of the caller. Where `key` is an id and a column of kind "date", as
    ("place", "date") is, and the dates have times of day, the columns of kind "count" are summed into local days. That
    holds also if the table lacks the id: its rows are then summed by their other columns, such as their coordinates.
    Times in UTC need `timezone`; local times, with or without their offsets, do not. A day that lacks hours in which
    the place usually has over a tenth of its count is dropped and counted, unless that column is `sparse`.

    >>> from urbanshift_jax.tables import Column
    >>> cases = Table.of(pd.DataFrame({" Date ": ["04/13/2020", "04/03/2020"], "n": ["1,234.5", "7"]}),
    ...                  columns={"new_cases": "n"})
    >>> read(cases, "cases", [Column("date", "date"), Column("new_cases", "count")], Audit())
            date  new_cases
    0 2020-04-03        7.0
    1 2020-04-13     1234.5
    >>> hourly = Table.of(pd.DataFrame({"date": ["2020-04-02T15:00Z", "2020-04-03T00:00Z"], "visits": [1, 20]}))
    >>> columns = [Column("date", "date"), Column("visits", "count"), Column("place", "id", required=False)]
    >>> read(hourly, "visits", columns, Audit(), key=("place", "date"), timezone="Asia/Tokyo")
            date  visits
    0 2020-04-03    21.0
    """
    with _opened(table, name, columns, audit, timezone, blocks) as source, _named(name):
        return source.read(columns, key=key)


@contextmanager
def _opened(
    table: Table, name: str, columns: Columns, audit: Audit, timezone: str | None, blocks: pd.DataFrame | None
) -> Iterator[Source]:
    """The table in a temporary database, with a publisher's layout turned into plain columns."""
    with temporary_database() as database:
        with _named(name):
            source = Source(
                database=database,
                table=table,
                parts=open_parts(table, expected_names(table, columns) | formats.NAMES, database),
                name=name,
                audit=audit,
                wanted=columns,
                zone=timezone and check_zone(timezone),
                blocks=blocks,
            )
            source = formats.as_plain(source)
        yield source


@contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
