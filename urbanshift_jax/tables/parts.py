"""A table's files or DataFrame, as DuckDB sources."""

import glob
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from urbanshift_jax import limits
from urbanshift_jax.errors import InputError, require
from urbanshift_jax.tables.database import Database, literals, new_name
from urbanshift_jax.tables.frames import DATE_INDEX, holds_shapes, plain_frame, with_index

_NUMBER = re.compile(r"\w*INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\)")


@dataclass(frozen=True)
class Part:
    """Those files of a table that have one layout, or its DataFrame.

    Attributes:
        labels: What messages call each file.
        names: The columns, as the files spell them.
        source: SQL with the columns `file` (an index into `labels`), c0, c1, and so on. For a part that has `tidy`,
            the paths and options of `read_csv`.
        numbers, shapes, binary: The positions of the columns that are stored as such.
        zones: For each column of instants, the time zone in which they were given, as Arrow names it.
        delimiter: For delimited text, what the user's files have between cells.
        tidy: For text that DuckDB reads by itself, reads it more forgivingly or names its fault.
    """

    labels: Sequence[str]
    names: Sequence[str]
    source: str
    numbers: Collection[int] = ()
    shapes: Sequence[int] = ()
    binary: Collection[int] = ()
    zones: Mapping[int, str] = frozendict()
    delimiter: str | None = None
    tidy: Callable[[], Part] | None = field(default=None, repr=False)

    @property
    def label(self) -> str:
        return self.labels[0]

    def sql(self, doubles: Collection[int] = ()) -> str:
        """A FROM clause. Delimited text is read as text, but for the positions in `doubles`."""
        if self.tidy is None:
            return self.source
        types = ", ".join(f"c{at}: '{'DOUBLE' if at in doubles else 'VARCHAR'}'" for at in range(len(self.names)))
        return (
            f"(SELECT file_index AS file, * FROM read_csv({self.source}, columns = {{{types}}}, auto_detect = false,"
            " hive_partitioning = false, quote = '\"', escape = '\"', strict_mode = true))"
        )


def cell_names(width: int) -> list[str]:
    """What a part's columns are called in SQL, where no name of a user's appears."""
    return [f"c{at}" for at in range(width)]


def paths(files: Iterable[Path]) -> str:
    """An SQL list of paths, which DuckDB would otherwise take for patterns."""
    return literals(glob.escape(str(path.absolute())) for path in files)


def frame_part(frame: pd.DataFrame, label: str, database: Database) -> Part:
    """A DataFrame's columns, and those of its index."""
    frame = with_index(frame)
    require(frame.shape[1], f"{label} is empty.")
    limits.check("columns", frame.shape[1], label)
    shapes = [at for at, (_, cells) in enumerate(frame.items()) if holds_shapes(cells)]
    frame = plain_frame(frame)
    table = pa.Table.from_pandas(frame.set_axis(cell_names(frame.shape[1]), axis=1), preserve_index=False)
    view = new_name()
    database.connection.register(view, table)
    return Part(
        labels=[label],
        names=list(frame),
        source=f"(SELECT 0 AS file, * FROM {view})",
        numbers={at for at, dtype in enumerate(frame.dtypes) if dtype.kind in "iuf"},
        shapes=shapes,
        zones=_zones(table.schema),
    )


def _zones(schema: pa.Schema) -> dict[int, str]:
    return {at: kind.tz for at, kind in enumerate(schema.types) if getattr(kind, "tz", None)}


def spark_instants(file: pq.ParquetFile) -> list[str]:
    """The columns of INT96 timestamps. Spark writes instants so, in UTC, and marks them in no other way."""
    return [column.path for column in file.schema if column.physical_type == "INT96"]


@dataclass(frozen=True)
class Parquet:
    """A Parquet file that DuckDB reads by itself. Files that compare equal have the same columns."""

    path: Path = field(compare=False)
    schema: pa.Schema
    instants: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return self.schema.names


def parquet_part(files: Sequence[Parquet], database: Database) -> Part:
    """Parquet files that have the same columns."""
    first = files[0]
    cells = ", ".join(cell_names(len(first.schema)))
    scan = f"read_parquet({paths(file.path for file in files)}, hive_partitioning = false) AS stored({cells})"
    try:
        types = [row[1] for row in database.rows(f"DESCRIBE FROM {scan}")]
    except duckdb.Error as error:
        raise InputError(f"Cannot read the Parquet file {first.path}: {str(error)[:200]}. Write it again.") from None
    names = first.names
    dated = [kind.startswith(("TIMESTAMP", "DATE")) for kind in types]
    return Part(
        labels=[str(file.path) for file in files],
        names=[DATE_INDEX if name == "__index_level_0__" and dated[at] else name for at, name in enumerate(names)],
        source=f"(SELECT file_index AS file, * FROM {scan})",
        numbers={at for at, kind in enumerate(types) if _NUMBER.fullmatch(kind)},
        shapes=[at for at, kind in enumerate(types) if kind.startswith("GEOMETRY")],
        binary={at for at, kind in enumerate(types) if kind == "BLOB"},
        zones=_zones(first.schema) | {names.index(name): "UTC" for name in first.instants if name in names},
    )
