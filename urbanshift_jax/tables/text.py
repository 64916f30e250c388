"""Rows of text cells, from delimited files and workbooks: finding their header, and storing them."""

import csv
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, islice
from pathlib import Path
from typing import IO

lazy import pyarrow as pa

from urbanshift_jax import limits
from urbanshift_jax.errors import InputError, require
from urbanshift_jax.tables.columns import compact
from urbanshift_jax.tables.database import Database, literal
from urbanshift_jax.tables.files import File
from urbanshift_jax.tables.parts import Part, cell_names, paths
from urbanshift_jax.tables.table import Table

MAX_LINE = 2_000_000
HEADER_LINES = 50
DIRECT_BYTES = 100_000
_BATCH_CELLS = 500_000

type Row = tuple[int, list[str]]
"""A line number, and its cells."""


@dataclass(frozen=True, order=True)
class Header:
    """A candidate for the header. Of two, the greater is likelier.

    Attributes:
        score: How many of the expected names it holds.
        line: Where it is, from 1; 0 if the names are not in the file.
        width: Its cells that are not blank.
    """

    score: int
    names: list[str] = field(compare=False)
    line: int = field(compare=False)
    width: int = 0


@dataclass(frozen=True)
class Text:
    """A delimited file or a sheet. Those that compare equal can be read together.

    Attributes:
        rows: Reads its rows that are not blank, from the top.
        options: For a file that DuckDB can read by itself from `path`, the options of `read_csv`.
    """

    label: str = field(compare=False)
    path: Path = field(compare=False)
    rows: Callable[[], Iterable[Row]] = field(compare=False)
    header_line: int = field(compare=False)
    names: tuple[str, ...]
    delimiter: str
    options: str | None = None


def score(names: Iterable[str], expected: Collection[str]) -> int:
    """How many of the `expected` names are among `names`."""
    return len({compact(name) for name in islice(names, 200)}.intersection(expected))


def find_header(rows: Iterable[Row], table: Table, expected: Collection[str]) -> Header:
    """The table's `header`; or else the row with most `expected` names; or else the first that is no title."""
    rows = list(islice(rows, max(HEADER_LINES, table.header if isinstance(table.header, int) else 0)))
    if table.header is False or isinstance(table.header, tuple):
        width = len(rows[0][1]) if rows else 0
        names = list(table.header or map(str, range(1, width + 1)))
        return Header(score=width == len(names) > 1, names=names if rows else [], line=0, width=width)
    found = [
        Header(score=score(cells, expected), names=cells, line=line, width=sum(map(bool, cells)))
        for line, cells in rows
        if table.header is True or line == table.header
    ]
    best = max(found, default=Header(score=0, names=[], line=0))
    return best if best.score or not found else max(found, key=lambda one: one.width > best.width / 2)


def _csv_rows(file: File, encoding: str, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))

    def lines(text: IO[str]) -> Iterator[str]:
        for line in iter(partial(text.readline, MAX_LINE), ""):
            if len(line) >= MAX_LINE:
                raise InputError(f"{file} has a line of over {MAX_LINE:,} characters, which is the limit.")
            yield line

    with file.text(encoding) as text:
        reader = csv.reader(lines(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                cause = "text follows a closing quote" if "expected after" in str(error) else "a quote is never closed"
                raise InputError(
                    f"{file}, line {line}: {cause}. If the file was cut short, export it again; "
                    'a quote inside a quoted cell is written "".'
                ) from None


def delimited(file: File, table: Table, expected: Collection[str]) -> Text:
    """The file, split at the delimiter that gives the likeliest header."""
    rows = partial(_csv_rows, file, table.encoding)
    headers = {mark: find_header(rows(mark, strict=False), table, expected) for mark in ",;\t|"}
    delimiter = max(headers, key=headers.__getitem__)
    header = headers[delimiter]
    require(header.names, f"{file} is empty{' where `header` points' * (type(table.header) is int)}.")
    direct = (
        table.encoding == "utf-8" and header.line <= 1 and not file.member and file.compression not in ("bz2", "xz")
    )
    options = f"delim = {literal(delimiter)}, header = {header.line == 1}, compression = '{file.compression}'"
    return Text(
        label=str(file),
        path=file.path,
        rows=partial(rows, delimiter),
        header_line=header.line,
        names=tuple(header.names),
        delimiter=delimiter,
        options=options if direct else None,
    )


def text_part(texts: Sequence[Text], database: Database) -> Part:
    """Files that have one layout."""
    first = texts[0]
    limits.check("columns", len(first.names), first.label)
    # DuckDB is faster on large, regular files. Python's reader forgives more, and is better at naming a fault.
    if first.options is None or sum(text.path.stat().st_size for text in texts) < DIRECT_BYTES:
        return _tidy(texts, database)
    return Part(
        labels=[text.label for text in texts],
        names=first.names,
        source=f"{paths(text.path for text in texts)}, {first.options}",
        delimiter=first.delimiter,
        tidy=partial(_tidy, texts, database),
    )


def _tidy(texts: Sequence[Text], database: Database) -> Part:
    """The rows below the headers, as a table of the database."""
    first = texts[0]
    width = max((at + 1 for at, name in enumerate(first.names) if name.strip()), default=1)
    names = cell_names(width)
    stored = database.store(f"SELECT 0 AS file, {', '.join(f'NULL::VARCHAR AS {name}' for name in names)} LIMIT 0")
    rows = ((number, *cells) for number, text in enumerate(texts) for cells in _body(text, width))
    for batch in batched(rows, max(1, _BATCH_CELLS // width), strict=False):
        table = pa.table(list(map(pa.array, zip(*batch, strict=True))), ["file", *names])
        database.connection.from_arrow(table).insert_into(stored)
    labels = [text.label for text in texts]
    return Part(labels=labels, names=first.names[:width], source=stored, delimiter=first.delimiter)


def _body(text: Text, width: int) -> Iterator[list[str]]:
    for line, cells in text.rows():
        if line <= text.header_line:
            continue
        if len(cells) < width or "".join(cells[len(text.names) :]).strip():
            raise InputError(
                f"{text.label}, line {line}: {len(cells)} cells, where the header has {width}. Remove notes and "
                f"incomplete rows, and put quotes round any cell that holds {text.delimiter!r}."
            )
        yield cells[:width]
