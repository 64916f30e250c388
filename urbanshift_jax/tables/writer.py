"""Tables for people to open, and exact copies for programs to join."""

from pathlib import Path

import pandas as pd

_FORMULA = "'*(?:\\s*[=+\\-@＝＋－＠]|[\t\r])"
"""Text that a spreadsheet would run, after any number of apostrophes."""


def _risky(cells: pd.Series) -> pd.Series:
    """Which cells are text that needs an apostrophe."""
    if cells.dtype.kind not in "OU":
        return pd.Series(False, cells.index)
    risky = cells.astype("str").str.match(_FORMULA, na=False)
    # A column of objects may hold negative numbers beside its text.
    return risky & cells.astype(object).map(lambda cell: isinstance(cell, str)) if risky.any() else risky


def _escape(cells: pd.Series) -> pd.Series:
    risky = _risky(cells)
    return cells.astype(object).mask(risky, "'" + cells.astype("str")) if risky.any() else cells


def _header(frame: pd.DataFrame) -> pd.Series:
    return pd.Series(map(str, frame.columns), dtype="str")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write UTF-8 without the index.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. So does such text that has apostrophes
    before it already, which keeps distinct ids distinct: -a is written '-a, and '-a is written ''-a.
    """
    safe = frame.reset_index(drop=True)
    for position in range(safe.shape[1]):
        safe.isetitem(position, _escape(safe.iloc[:, position]))
    safe.to_csv(path, index=False, header=_escape(_header(frame)).tolist(), lineterminator="\r\n")


def is_escaped(frame: pd.DataFrame) -> bool:
    """Whether `write_csv` changes any cell or column name.

    >>> is_escaped(pd.DataFrame({"place": ["a", "-5"]})), is_escaped(pd.DataFrame({"change": [-5]}))
    (True, False)
    """
    columns = [_header(frame), *(cells for _, cells in frame.reset_index(drop=True).items())]
    return any(_risky(cells).any() for cells in columns)


def write_parquet(frame: pd.DataFrame, path: Path) -> None:
    """Write every cell exactly, without the index. A column that mixes text with other values becomes text."""
    mixed = [name for name, cells in frame.items() if pd.api.types.infer_dtype(cells) in ("mixed", "mixed-integer")]
    with Path(path).open("wb") as file:
        frame.astype(dict.fromkeys(mixed, "str")).rename(columns=str).to_parquet(file, index=False)
