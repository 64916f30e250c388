"""From a table's parts to a typed DuckDB table."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import duckdb

from urbanshift_jax.errors import InputError, require
from urbanshift_jax.tables import numbers
from urbanshift_jax.tables.columns import NUMERIC, Column, Columns, OtherNumbers, every
from urbanshift_jax.tables.conversion import BLANKS, Conversion
from urbanshift_jax.tables.database import Database, literals, new_name
from urbanshift_jax.tables.parts import Part
from urbanshift_jax.tables.selection import Selection, among, narrowed, trimmed
from urbanshift_jax.tables.table import Table

SAMPLE = 20_000
_UNREADABLE = (duckdb.InvalidInputException, duckdb.ConversionException, duckdb.IOException)


@dataclass(frozen=True)
class Request:
    """What to load from a table's parts. The fields are those of `Conversion`, but for alternatives in `columns`."""

    table: Table
    columns: Columns
    key: Sequence[str]
    zone: str | None
    drops: Mapping[str, str]


@dataclass(frozen=True)
class Loaded:
    """A DuckDB table, `stored`, with the columns of `Conversion.output`.

    Attributes:
        dropped: Rows by reason.
        ignored: The columns that `OtherNumbers` passed over.
        unused: The files' own names of all the columns that were not read.
    """

    stored: str
    conversion: Conversion
    rows: int
    dropped: dict[str, int]
    ignored: list[str]
    unused: list[str]


def load(database: Database, parts: Sequence[Part], request: Request) -> Loaded:
    """The parts as one typed table, or an `InputError` that names the first fault."""
    try:
        return _Loader(database, parts, request).load()
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        if isinstance(error, _UNREADABLE) and any(part.tidy for part in parts):
            return load(database, [part.tidy() if part.tidy else part for part in parts], request)
        cause = re.sub(r"^[\w ]*Error: ", "", str(error).splitlines()[0])
        remedy = "Check `date_format`." if "specifier" in cause else "Export it again."
        raise InputError(f"Cannot read {parts[0].label}: {cause[:200]}. {remedy}") from None


class _Loader:
    def __init__(self, database: Database, parts: Sequence[Part], request: Request) -> None:
        self.database = database
        self.table = request.table
        self.selections = [Selection(part, request.table) for part in parts]
        columns = self._choose(request.columns)
        others = set()
        if OtherNumbers() in request.columns:
            others = {name for one in self.selections for name in one.others(columns)}
        numeric = self._numeric(sorted(others))
        self.ignored = sorted(others - set(numeric))
        columns += [Column(name, "number", blank="keep") for name in numeric]
        stored_as_numbers = frozenset(
            at
            for at, column in enumerate(columns)
            if column.kind in NUMERIC and all(one.alone(column.name) in one.part.numbers for one in self.selections)
        )
        self.conversion = Conversion(
            table=request.table,
            columns=columns,
            key=request.key,
            doubles=stored_as_numbers,
            zone=request.zone,
            drops=request.drops,
        )

    def _choose(self, wanted: Columns) -> list[Column]:
        """The columns of all parts. A part may lack one that can be blank, unless it is an id."""
        found = [one.choose(wanted) for one in self.selections]
        columns = list(dict.fromkeys(column for chosen in found for column in chosen))
        for column in columns:
            has = {column in chosen: one.part.label for one, chosen in zip(self.selections, found, strict=True)}
            require(
                False not in has or (column.blank == "keep" and not column.required and column.kind != "id"),
                f"{has[True]} has the column `{column.name}`, and {has.get(False)} does not. Give all parts the same.",
            )
        return columns if len(found) == 1 else sorted(columns, key=list(every(wanted)).index)

    def _numeric(self, names: Sequence[str]) -> list[str]:
        """Those columns in which most values are numbers. Their other values are then faults."""
        # Accountants write a negative as (5) or 5-. That must be a fault, and not turn a column into text.
        numeric = rf"({numbers.looks_numeric('x')} OR regexp_full_match(x, '\(?\d[\d.,]*[-)]'))"
        lead: Counter[str] = Counter()
        for one in self.selections if names else ():
            texts = ", ".join(one.text(Column(name, "number")) for name in names)
            cells = f"(SELECT unnest({literals(names)}) AS name, unnest([{texts}]) AS cell"
            cells += f" FROM {one.part.sql()} WHERE {one.kept()})"
            query = f"""
                SELECT name, sum(CASE WHEN {numeric} THEN n ELSE -n END)
                FROM (SELECT name, {narrowed(trimmed("cell"))} AS x, count(*) AS n FROM {cells} GROUP BY name, cell)
                WHERE lower(x) NOT IN {literals(BLANKS)} AND NOT {among("x", self.table.missing)} GROUP BY name"""
            lead.update(dict(self.database.rows(query)))
        return sorted(name for name, count in lead.items() if count >= 0)

    def _cells(self, conversion: Conversion) -> Iterator[str]:
        """Each part, with the columns that `conversion` takes."""
        for number, one in enumerate(self.selections):
            doubles = {at: one.alone(conversion.columns[at].name) for at in conversion.doubles}
            cells = (
                f"{f'c{doubles[at]}::DOUBLE' if at in doubles else one.text(column)} AS r{at}"
                for at, column in enumerate(conversion.columns)
            )
            source = one.part.sql({at for at in doubles.values() if at is not None})
            origin = f"{number} AS part, file::INTEGER AS file"
            yield f"(SELECT {origin}, {one.kept()} AS kept, {', '.join(cells)} FROM {source})"

    def _fill(self, name: str, queries: Iterable[str]) -> None:
        """Make a table of the queries' rows. They run in turn, since each holds buffers for its files."""
        for number, query in enumerate(queries):
            self.database.rows(
                f"INSERT INTO {name} {query}" if number else f"CREATE OR REPLACE TABLE {name} AS {query}"
            )

    def load(self) -> Loaded:
        """A long table is converted as it streams by, spelled as its first rows are.

        A short one, or one that this fails on, is first copied as text: all its rows then say how it is spelled, and a
        fault has a row number.
        """
        self._fill("cells", (f"FROM {cells} LIMIT {SAMPLE}" for cells in self._cells(self.conversion)))
        if self.database.rows(f"SELECT part FROM cells GROUP BY part HAVING count(*) = {SAMPLE}"):
            if loaded := self._stream():
                return loaded
            self._fill("cells", (f"FROM {cells}" for cells in self._cells(self.conversion)))
        conversion = self._spelled()
        query = conversion.query("(SELECT rowid AS position, * FROM cells)")
        if loaded := self._convert(conversion, [query]):
            return loaded
        raise self._first_fault(conversion, query)

    def _spelled(self) -> Conversion:
        return self.conversion.spelled(self.database, "cells", self.selections[0].part.delimiter)

    def _stream(self) -> Loaded | None:
        conversion = self._spelled()
        if conversion.guesses_year:
            return None
        # The CSV reader parses numbers faster than a cast does. That is safe where a point cannot mark thousands.
        plain = {
            at
            for at, column in enumerate(conversion.columns)
            if column.kind in NUMERIC
            and conversion.marks.get(at) in ((".", None) if column.kind == "integer" else (".",))
            and all(one.part.tidy and one.alone(column.name) is not None for one in self.selections)
            and not self.database.rows(f"FROM cells WHERE r{at} <> '' AND try_cast(r{at} AS DOUBLE) IS NULL LIMIT 1")
        }
        conversion = replace(conversion, doubles=conversion.doubles | plain, sampled=True)
        queries = [conversion.query(cells) for cells in self._cells(conversion)]
        # Days, slots and cell numbers nearly always fit in 16 bits, which keeps a quarter more rows in memory.
        for integer in ("SMALLINT", "INTEGER"):
            with suppress(duckdb.ConversionException):
                return self._convert(conversion, queries, integer)
        return None

    def _convert(self, conversion: Conversion, queries: Sequence[str], integer: str = "INTEGER") -> Loaded | None:
        """None if a row has a fault."""
        self._fill("typed", (f"SELECT {conversion.output(integer)} FROM {query}" for query in queries))
        counts = dict(self.database.rows("SELECT verdict, count(*) FROM typed GROUP BY verdict ORDER BY verdict"))
        rules = conversion.rules()
        met = {rules[verdict - 1]: count for verdict, count in counts.items() if verdict}
        if any(rule.column is not None for rule in met):
            return None
        dropped = {rule.reason: count for rule, count in met.items()}
        if 0 not in counts:
            raise self._nothing_left(dropped)
        stored = new_name()
        self.database.rows(f"DROP TABLE cells; ALTER TABLE typed RENAME TO {stored}")
        return Loaded(
            stored=stored,
            conversion=conversion,
            rows=sum(counts.values()),
            dropped=dropped,
            ignored=self.ignored,
            unused=list(dict.fromkeys(name for one in self.selections for name in one.unused(conversion.columns))),
        )

    def _first_fault(self, conversion: Conversion, query: str) -> InputError:
        rules = conversion.rules()
        faults = [verdict for verdict, rule in enumerate(rules, 1) if rule.column is not None]
        cells = ", ".join(f"s{at}::VARCHAR" for at in range(len(conversion.columns)))
        ((part, file, position, verdict, *texts),) = self.database.rows(
            f"SELECT part, file, position, verdict, {cells} FROM {query}"
            f" WHERE verdict IN {faults} ORDER BY position LIMIT 1"
        )
        row = self.database.count(f"cells WHERE part = {part} AND file = {file} AND rowid <= {position}")
        rule = rules[verdict - 1]
        one = self.selections[part]
        assert rule.column is not None
        column = ", ".join(one.part.names[at].strip() for at in one.positions(conversion.columns[rule.column].name))
        cell = repr(texts[rule.column][:60]) if texts[rule.column] else "the cell"
        return InputError(f"{one.part.labels[file]}, data row {row}, column `{column}`: {cell} {rule.reason}")

    def _nothing_left(self, dropped: Mapping[str, int]) -> InputError:
        first = self.selections[0]
        if not dropped:
            return InputError(f"{first.part.label} has a header and no rows.")
        reasons = ", ".join(f"{count:,} dropped ({reason})" for reason, count in dropped.items())
        message = f"{first.part.label} has no usable rows: {reasons}."
        for name, text in first.filters().items():
            values = self.database.rows(f"SELECT DISTINCT {text} FROM {first.part.sql()} ORDER BY 1 LIMIT 10")
            message += f" Its `{name}` holds values such as {', '.join(repr(value[:40]) for (value,) in values)}."
        return InputError(message)
