"""A table that is open for reading: what `scan` and the publishers' formats work with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import duckdb
import numpy as np
import pandas as pd
lazy import shapely

from urbanshift_jax import limits
from urbanshift_jax.errors import InputError, require
from urbanshift_jax.tables import days, repeats
from urbanshift_jax.tables.audit import Audit
from urbanshift_jax.tables.columns import TEMPORAL, TEXTUAL, Column, Columns, OtherNumbers, every, normal
from urbanshift_jax.tables.conversion import Conversion
from urbanshift_jax.tables.database import Database, identifier, literals
from urbanshift_jax.tables.keys import spelling
from urbanshift_jax.tables.loading import Loaded, Request, load
from urbanshift_jax.tables.opening import open_parts
from urbanshift_jax.tables.parts import Part, frame_part
from urbanshift_jax.tables.selection import expected_names
from urbanshift_jax.tables.shapes import to_shapes
from urbanshift_jax.tables.table import Table

_NINES = (99.99, 999, 999.9, 9999, 9999.9, 99999)
"""What instruments and agencies write for a missing number, with either sign."""


@dataclass(frozen=True)
class Source:
    """A table's parts, and what the caller of `read` asked of them.

    Attributes:
        wanted: The plain columns that the caller asked for.
        drops: A publisher's reasons to drop a row, as SQL conditions in which {x} is the plain column x.
        derived: Whether these rows were made from a publisher's file, whose rows have been counted already.
    """

    database: Database
    table: Table
    parts: Sequence[Part]
    name: str
    audit: Audit
    wanted: Columns
    zone: str | None
    blocks: pd.DataFrame | None
    drops: Mapping[str, str] = frozendict()
    derived: bool = False

    @property
    def label(self) -> str:
        return self.parts[0].label

    @property
    def names(self) -> list[str]:
        """The columns of all parts, as they are matched."""
        return list(dict.fromkeys(normal(name) for part in self.parts for name in part.names))

    def wants(self, plain: str) -> bool:
        return any(column.name == plain for column in every(self.wanted))

    def note(self, text: str) -> None:
        self.audit.note(self.name, text)

    def drop(self, reason: str, rows: int | np.integer) -> None:
        self.audit.drop(self.name, reason, rows)

    def leave(self, columns: Sequence[str]) -> None:
        """Record that these columns of the file are not used."""
        account = self.audit[self.name]
        account.unused = list(dict.fromkeys([*account.unused, *columns]))

    def renamed(self, columns: Mapping[str, str]) -> Source:
        """This source with more `columns`. The study's own come first."""
        return replace(self, table=self.table.model_copy(update={"columns": {**columns, **self.table.columns}}))

    def derive(self, frame: pd.DataFrame, **options: object) -> Source:
        """A source of rows that were made from this one's."""
        require(len(frame), f"{self.label} has no usable rows.")
        parts = [frame_part(frame, self.label, self.database)]
        return replace(self, table=Table.of(frame, **options), parts=parts, drops={}, derived=True)

    def lookup(self, columns: Columns) -> Source:
        """The table's `lookup`, whose header has some of `columns`."""
        assert self.table.lookup
        parts = open_parts(self.table.lookup, expected_names(self.table.lookup, columns), self.database)
        return replace(self, table=self.table.lookup, parts=parts, name=f"{self.name} lookup")

    def outlines(self, what: str) -> pd.DataFrame:
        """The blocks, which the format called `what` needs."""
        require(self.blocks is not None, f"{what} can be read only with the outlines of the blocks.")
        return self.blocks

    def blocks_at(self, lat: pd.Series, lon: pd.Series) -> pd.Series:
        """The block that holds each point, or a blank. A point on a border goes to the block whose id sorts first."""
        blocks = self.outlines("A table of points").sort_values("block")
        point, block = shapely.STRtree(blocks["geometry"]).query(shapely.points(lon, lat), predicate="intersects")
        require(point.size, f"Nothing in {self.label} lies in a block. Is it of this city, with latitude as `lat`?")
        first = pd.Series(block).groupby(point).min()
        return pd.Series(blocks["block"].to_numpy()[first], lat.index[first.index], "str").reindex(lat.index)

    def scan(self, columns: Columns, *, key: Sequence[str] = ()) -> duckdb.DuckDBPyRelation:
        """The usable rows, typed. The audit gets their account."""
        plain = list(dict.fromkeys(column.name for column in every(columns)))
        for name in self.table.columns:
            require(
                normal(name) in map(normal, [*plain, "geometry"]) or OtherNumbers() in columns,
                f'`columns` sets `{name}`, which this table does not have. Write PLAIN = "your name", '
                f"where PLAIN is one of: {', '.join(plain)}.",
            )
        request = Request(table=self.table, columns=columns, key=key, zone=self.zone, drops=self.drops)
        loaded = load(self.database, self.parts, request)
        self._account(loaded)
        conversion = loaded.conversion
        # The columns are v0, v1, ... until the last step, so that no name of a user's meets one of ours.
        values = {f"v{at}": column for at, column in enumerate(conversion.columns)}
        rows = f"(SELECT * EXCLUDE (verdict) FROM {loaded.stored}{' WHERE verdict = 0' * bool(loaded.dropped)})"
        for value, column in values.items():
            if column.kind == "category":
                self._unify(loaded.stored, value, column)
            elif column.kind == "id" and sum(len(part.labels) for part in self.parts) > 1:
                self._check_ids(rows, value, column)
            elif column.name not in plain:
                self._blank_nines(loaded.stored, value, column)
        if conversion.keyed:
            rows = self._once(rows, values, conversion)
        if conversion.hourly is not None:
            rows = self._by_day(rows, values, conversion)
        for value, column in values.items():
            if column.kind in TEMPORAL:
                self._cover(rows, value, column)
        types = {"integer": "::INTEGER", "date": "::DATE"}
        named = (f"{value}{types.get(one.kind, '')} AS {identifier(one.name)}" for value, one in values.items())
        return self.database.connection.sql(f"SELECT {', '.join(named)} FROM {rows}")

    def read(self, columns: Columns, *, key: Sequence[str] = ()) -> pd.DataFrame:
        """`scan`, as a sorted DataFrame."""
        return self.to_frame(self.scan(columns, key=key), columns)

    def to_frame(self, rows: duckdb.DuckDBPyRelation, columns: Columns) -> pd.DataFrame:
        """`rows`, sorted, with whole numbers as int64 (Int64 if any is blank) and geometry as Shapely shapes."""
        limits.check("rows", len(rows), self.label)
        frame = rows.order("ALL").df()
        for column in dict.fromkeys(every(columns)):
            if column.name not in frame or (cells := frame[column.name]).dtype == float:
                continue
            if column.kind == "integer":
                frame[column.name] = cells.astype("Int64" if cells.hasnans else "int64")
            elif column.kind in TEXTUAL:
                frame[column.name] = cells.astype("str")
            elif column.kind == "geometry":
                frame[column.name] = to_shapes(cells, self.label)
                if column.blank == "drop":
                    self.drop(f"blank {column.name}", frame[column.name].isna().sum())
                    frame = frame.dropna(subset=column.name, ignore_index=True)
                    require(len(frame), f"{self.label} has no usable rows: all its shapes are empty.")
        return frame

    def _account(self, loaded: Loaded) -> None:
        if not self.derived:
            self.audit[self.name].rows += loaded.rows
            self.leave(loaded.unused)
        for reason, count in loaded.dropped.items():
            self.drop(reason, count)
        if loaded.conversion.guesses_year:
            self.note("Dates with a two-digit year are read as day, month, year. If they are not, set `date_format`.")
        if loaded.ignored:
            self.note(f"Columns that do not hold numbers are left out: {', '.join(loaded.ignored)}.")

    def _unify(self, stored: str, value: str, column: Column) -> None:
        """Give spellings of one category, such as Cafe and CAFE, the commonest among them."""
        found = self.database.rows(
            f"SELECT {value}, count(*) OVER () FROM {stored} WHERE verdict = 0 AND {value} IS NOT NULL GROUP BY 1"
            f" ORDER BY count(*) DESC, 1 LIMIT {limits.LIMITS['categories'][0]}"
        )
        limits.check("categories", found[0][1] if found else 0, f"`{column.name}` in {self.label}")
        commonest = {spelling(text): text for text, _ in reversed(found)}
        if rare := {text: usual for text, _ in found if (usual := commonest[spelling(text)]) != text}:
            usual = f"{literals(rare.values())}[list_position({literals(rare)}, {value})]"
            self.database.rows(f"UPDATE {stored} SET {value} = {usual} WHERE {value} IN {literals(rare)}")
            self.note(f"Rare spellings of a {column.name} are merged, such as {min(rare)!r} with {rare[min(rare)]!r}.")

    def _check_ids(self, rows: str, value: str, column: Column) -> None:
        """pandas writes 7 as 7.0 in those parts of a table in which some id is blank."""
        ids = f"(SELECT DISTINCT {value} AS x FROM {rows})"
        for (text,) in self.database.rows(f"FROM {ids} WHERE x || '.0' IN {ids} ORDER BY x LIMIT 1"):
            raise InputError(
                f"The parts of {self.table.path} spell one `{column.name}` as {text!r} and as {text + '.0'!r}. "
                "A script has read the ids as numbers; export them again as text."
            )

    def _blank_nines(self, stored: str, value: str, column: Column) -> None:
        """A column of `OtherNumbers` has no bounds, so a code such as -999 is known by lying far from all the rest."""
        nines = f"abs({value}) IN {list(_NINES)}::DOUBLE[]"
        ((low, high, codes),) = self.database.rows(
            f"SELECT min({value}) FILTER (NOT {nines}), max({value}) FILTER (NOT {nines}),"
            f" list(DISTINCT {value}) FILTER ({nines}) FROM {stored} WHERE verdict = 0"
        )
        for code in sorted(codes or ()) if high is not None and high > low else ():
            if not 5 * min(low, 0) <= code <= 5 * max(high, -low):
                self.database.rows(f"UPDATE {stored} SET {value} = NULL WHERE {value} = {code}::DOUBLE")
                self.note(f"In `{column.name}`, {code:g} lies far from all other values, and is taken for a blank.")

    def _once(self, rows: str, values: Mapping[str, Column], conversion: Conversion) -> str:
        key = {value: name for name in conversion.key for value, column in values.items() if column.name == name}
        time = None if conversion.clock is None else f"v{conversion.clock}"
        distinct = repeats.once(self.database, rows, key, time, conversion.local_zone, self.label)
        if distinct != rows:
            self.drop("repeated row", self.database.count(rows) - self.database.count(distinct))
        return distinct

    def _by_day(self, rows: str, values: Mapping[str, Column], conversion: Conversion) -> str:
        time = f"v{conversion.hourly}"
        counts = [value for value, column in values.items() if column.kind == "count"]
        place = next((value for value in values if value != time and values[value].name in conversion.key), None)
        others = [value for value in values if value not in (time, place, *counts)]
        sparse = values[counts[0]].sparse
        daily = days.sum_by_day(self.database, rows, time, counts, place, others, sparse=sparse)
        self.drop("on a day that lacks some of its hours", daily.dropped)
        require(daily.summed, f"{self.label} has no whole day.")
        if daily.summed > self.database.count(daily.rows):
            clock = conversion.local_zone or "the times as they are written"
            self.note(f"Counts for parts of a day are summed into local days, by {clock}.")
        return daily.rows

    def _cover(self, rows: str, value: str, column: Column) -> None:
        found = self.database.rows(f"SELECT DISTINCT {value}::DATE FROM {rows} WHERE {value} IS NOT NULL ORDER BY 1")
        dates = np.array([day for (day,) in found], "datetime64[D]")
        if dates.size and not column.history:
            limits.check("days", int(np.ptp(dates).astype(int)), f"{self.label} ({dates[0]} to {dates[-1]})")
        self.audit.cover(self.name, dates)
