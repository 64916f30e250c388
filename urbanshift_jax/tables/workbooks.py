"""Excel workbooks."""

import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO

lazy import openpyxl

from urbanshift_jax.errors import InputError
from urbanshift_jax.tables.files import File
from urbanshift_jax.tables.frames import cell_text
from urbanshift_jax.tables.table import Table
from urbanshift_jax.tables.text import Row, Text, find_header

_EAST_ASIAN_DATES = (*range(27, 37), *range(50, 59))
"""Built-in number formats of Chinese, Japanese and Korean Excel, which openpyxl does not know to be dates or times."""


@contextmanager
def _reading(file: File) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except zipfile.BadZipFile, zlib.error, EOFError, KeyError, SyntaxError, OSError:
        raise InputError(f"{file} is not a whole Excel workbook. Save it again.") from None


def sheets(file: File, table: Table, expected: Collection[str]) -> dict[str, Text]:
    """Each sheet, by its title. One that is empty has no names."""
    with _reading(file):
        book = openpyxl.load_workbook(BytesIO(file.read()), read_only=True, data_only=True)
    book._date_formats |= {at for at, style in enumerate(book._cell_styles) if style.numFmtId in _EAST_ASIAN_DATES}

    def rows(title: str, width: int = 0) -> Iterator[Row]:
        # The size that a sheet states for itself is often wrong.
        book[title].reset_dimensions()
        for line, values in enumerate(book[title].iter_rows(values_only=True), 1):
            cells = [cell_text(value) for value in values]
            if "".join(cells).strip():
                yield line, (cells + [""] * width)[: width or None]

    def all_rows(title: str, width: int) -> list[Row]:
        with _reading(file):
            return list(rows(title, width))

    with _reading(file):
        headers = {sheet.title: find_header(rows(sheet.title), table, expected) for sheet in book.worksheets}
    return {
        title: Text(
            label=str(file),
            path=file.path,
            rows=partial(all_rows, title, len(header.names)),
            header_line=header.line,
            names=tuple(header.names),
            delimiter=",",
        )
        for title, header in headers.items()
    }
