"""What a report can show. All text is plain, and is escaped on the page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
lazy from matplotlib.figure import Figure

type Draw = Callable[[], Figure]
"""A function, so that nothing is drawn, and Matplotlib is not loaded, until a page is asked for."""


@dataclass(frozen=True)
class Section:
    """A heading, a few sentences, and then a table (without its index) or a figure if there is one."""

    title: str
    text: str = ""
    table: pd.DataFrame | None = None
    figure: Draw | None = None


@dataclass(frozen=True)
class Chapter:
    """The account of one command: what it found, what to bear in mind, the evidence, and how to repeat it."""

    name: str
    finding: str
    notes: Sequence[str]
    sections: Sequence[Section]
    command: str


class TextTable(NamedTuple):
    """A table as text, and which of its columns are numbers."""

    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]


def as_text(table: pd.DataFrame) -> TextTable:
    """`table` for people to read, on a page or in a terminal."""
    rows = [[show(cell) for cell in row] for row in table.itertuples(index=False)]
    return TextTable([str(name) for name in table.columns], rows, [*map(pd.api.types.is_numeric_dtype, table.dtypes)])


def show(value: Any) -> str:
    """A value to about four figures, or blank if it is missing.

    >>> [show(value) for value in (0.123456, 30636.0, 2022, float("nan"))]
    ['0.1235', '30,636', '2022', '']
    """
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if pd.api.types.is_float(value):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return str(value)
