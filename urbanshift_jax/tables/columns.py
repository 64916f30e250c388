"""What a task asks of a table, and which of the table's columns answer."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

type Kind = Literal[
    "id", "text", "category", "number", "count", "integer", "date", "time", "latitude", "longitude", "geometry"
]
NUMERIC = ("number", "count", "integer", "latitude", "longitude")
TEXTUAL = ("id", "text", "category")
TEMPORAL = ("date", "time")


@dataclass(frozen=True)
class Column:
    """One plain column.

    Attributes:
        kind: An id is text. A category is text with a limit on its distinct values. A count is a number that is not
            negative, and may be a mean. A time is local, with no zone. A geometry is a Shapely shape.
        required: An optional column that the table lacks is left out of the result.
        blank: Whether a row with no value here is dropped and counted, kept, or an error.
        low, high: A number outside these bounds is an error.
        history: Lifts the limit on the span of dates, for records that go back a century.
        sparse: For a count by the hour, that an absent hour had none. Only days that the table's ends cut are dropped.
    """

    name: str
    kind: Kind
    required: bool = True
    blank: Literal["drop", "keep", "error"] = "drop"
    low: float | None = None
    high: float | None = None
    history: bool = False
    sparse: bool = False


@dataclass(frozen=True)
class OtherNumbers:
    """Every other named column that holds numbers, in order of name, with blanks kept."""


class OneOf:
    """Alternative sets of columns. A set that the study's `columns` names comes before the others."""

    def __init__(self, *sets: Columns) -> None:
        self.sets = sets


type Columns = Sequence[Column | OneOf | OtherNumbers]


def normal(name: object) -> str:
    """A column's name as it is matched: ` New Cases ` is `new_cases`."""
    text = unicodedata.normalize("NFKC", str(name)).casefold().strip("\ufeff \t")
    return re.sub(r"[\W_]+", "_", text).strip("_") or text.strip()


def compact(name: object) -> str:
    """A name without its word breaks, by which `CountryName` and `country_name` are one."""
    return normal(name).replace("_", "")


def every(columns: Columns) -> Iterator[Column]:
    """The columns of all alternatives."""
    for column in columns:
        if isinstance(column, Column):
            yield column
        elif isinstance(column, OneOf):
            for one in column.sets:
                yield from every(one)


def choose(columns: Columns, present: Collection[str], named: Collection[str]) -> tuple[list[Column], list[str]]:
    """The columns to read given the plain names that are `present`, and descriptions of those that are missing."""
    chosen, missing = [], []
    for column in columns:
        if isinstance(column, OneOf):
            options = [choose(one, present, named) for one in column.sets]
            if complete := [found for found, lacking in options if not lacking]:
                chosen += max(complete, key=lambda found: sum(one.name in named for one in found))
            else:
                missing.append(", or else ".join(" and ".join(lacking) for _, lacking in options))
        elif isinstance(column, Column):
            if column.name in present:
                chosen.append(column)
            elif column.required:
                missing.append(f"`{column.name}`")
    return chosen, missing
