"""Numbers as people write them, in SQL. A column's own values say which mark is its decimal one."""

from collections.abc import Mapping
from dataclasses import dataclass

from urbanshift_jax.tables.columns import Column
from urbanshift_jax.tables.database import Database, literal
from urbanshift_jax.tables.dates import MOST_DOUBTS

_COORDINATES = ("latitude", "longitude")


def _spelled(text: str, decimal: str | None) -> str:
    """Whether `text` is a number with this decimal mark; with None, a whole number with no point or comma."""
    group = {".": ",", ",": r"\.", None: ""}[decimal]
    whole = rf"\d+|[1-9]\d{{0,2}}([{group}\pZ'’]\d{{3}})+|[1-9]\d?([{group}\pZ]\d\d)+[{group}\pZ]\d{{3}}"
    fraction = rf"(\{decimal}\d*)?" if decimal else ""
    return f"regexp_full_match({text}, {literal(rf'[-+−]?({whole})?{fraction}([eE][-+]?[0-9]+)?')})"


def looks_numeric(text: str) -> str:
    """Whether `text` is a number under either mark."""
    return f"({_spelled(text, '.')} OR {_spelled(text, ',')})"


def number(text: str, column: Column, decimal: str | None) -> str:
    """`text` as a DOUBLE, or NULL. With no `decimal` mark, only what needs none is read."""
    if column.kind in _COORDINATES:
        return f"coalesce(try_cast({text} AS DOUBLE), try_cast(translate({text}, ',−', '.-') AS DOUBLE))"
    digits = f"regexp_replace({text}, {literal('[^-+−0-9eE' + (decimal or '') + ']')}, '', 'g')"
    plain = "true" if decimal == "." else f"NOT contains({text}, '.')"
    return (
        f"coalesce(CASE WHEN {plain} THEN try_cast({text} AS DOUBLE) END,"
        f" CASE WHEN {_spelled(text, decimal)} THEN try_cast(translate({digits}, ',−', '.-') AS DOUBLE) END)"
    )


@dataclass(frozen=True)
class _Evidence:
    """How many values need a decimal point, how many a decimal comma, and the `doubts` that read both ways."""

    points: int
    commas: int
    doubts: int
    doubtful: str | None

    @property
    def mark(self) -> str | None:
        """One value, which may be a slip, does not decide how a dozen others are read."""
        if self.points + self.commas <= (self.doubts > MOST_DOUBTS):
            return None
        return "." if self.points >= self.commas else ","


def _evidence(database: Database, rows: str, text: str, column: Column) -> _Evidence:
    point, comma = _spelled("x", "."), _spelled("x", ",")
    if column.kind in _COORDINATES:
        point, comma = "contains(x, '.')", "contains(x, ',')"
    query = f"""
        SELECT count(*) FILTER (point AND NOT comma), count(*) FILTER (comma AND NOT point),
               count(*) FILTER (point AND comma), min(x) FILTER (point AND comma)
        FROM (SELECT x, {point} AS point, {comma} AS comma
              FROM (SELECT DISTINCT {text} AS x FROM {rows}) WHERE contains(x, '.') OR contains(x, ','))"""
    return _Evidence(*database.rows(query)[0])


def decimal_marks(
    database: Database, rows: str, columns: Mapping[str, Column], delimiter: str | None
) -> dict[str, str | None]:
    """The decimal mark of each of the text `columns` of `rows`, or None where nothing settles it.

    1,234 is read by the mark that the column's other values need, or else the table's. A count is never taken to have
    three decimals on the table's word alone.
    """
    found = {text: _evidence(database, rows, text, column) for text, column in columns.items()}
    marks = {text: one.mark for text, one in found.items() if one.mark}
    shared = set(marks.values())

    def settle(column: Column, doubtful: str | None) -> str | None:
        if doubtful is None:
            return None
        seen, other = (",", ".") if "," in doubtful else (".", ",")
        if column.kind == "integer":
            return other
        if column.kind == "count":
            return other if shared == {other} or (not shared and seen == delimiter) else None
        if len(shared) == 1:
            return next(iter(shared))
        return "." if not shared and seen == "." and delimiter != ";" else None

    return {text: marks.get(text) or settle(column, found[text].doubtful) for text, column in columns.items()}
