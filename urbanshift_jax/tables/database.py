"""A temporary DuckDB database."""

import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb

from urbanshift_jax.errors import InputError

MEMORY = "1GB"


@dataclass(frozen=True)
class Database:
    """A connection, and the few things that the reader asks of it."""

    connection: duckdb.DuckDBPyConnection

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        """Run a statement."""
        return self.connection.execute(query).fetchall()

    def store(self, query: str) -> str:
        """The name of a new table that holds the query's rows."""
        name = new_name()
        self.rows(f"CREATE TABLE {name} AS {query}")
        return name

    def count(self, rows: str) -> int:
        """How many `rows` there are."""
        return self.rows(f"SELECT count(*) FROM {rows}")[0][0]


def new_name() -> str:
    """A name that no table or view has."""
    return f"rows_{uuid.uuid4().hex}"


@contextmanager
def temporary_database() -> Iterator[Database]:
    """A database that keeps to `MEMORY` and fetches no extension.

    What does not fit is spilled to a folder that only its owner can open, and that is removed afterwards. No other
    copy of a table is ever made on disk.
    """
    with tempfile.TemporaryDirectory(prefix="urbanshift-") as folder:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": MEMORY,
            "temp_directory": folder,
            # Each thread has its own buffers, which must fit in MEMORY together.
            "threads": min(os.cpu_count() or 1, 4),
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            try:
                yield Database(connection)
            except duckdb.OutOfMemoryException:
                raise InputError(
                    f"The table does not fit in memory and in {tempfile.gettempdir()}. "
                    "Keep fewer rows with `where`, or set TMPDIR to a larger disk."
                ) from None


def literal(text: object) -> str:
    """`text` as an SQL string. Users' text enters a query in no other way."""
    return "'" + str(text).replace("\0", "").replace("'", "''") + "'"


def literals(texts: Iterable[object]) -> str:
    """An SQL list of strings."""
    return f"[{', '.join(map(literal, texts))}]"


def identifier(name: str) -> str:
    """A column's name in SQL."""
    return '"' + name.replace('"', '""') + '"'
