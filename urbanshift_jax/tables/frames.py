"""DataFrames of any column types, as numbers, times and text."""

from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
lazy import shapely

from urbanshift_jax.geo.files import to_degrees

DATE_INDEX = "date_index"
"""The column that an index of dates becomes, if it has no name."""


def cell_text(value: object) -> str:
    """A typed cell, as text that can be read in one way only."""
    match value:
        case None:
            return ""
        case float() if value.is_integer():
            return str(int(value))
        case float() | Decimal() if str(value)[-4:-3] == ".":
            # 1.234 could be a thousand with a separator; 1.2340 cannot.
            return f"{value}0"
        case bytes():
            # WKB starts with its byte order.
            return value.hex() if value[:1] in b"\0\1" else value.decode(errors="backslashreplace")
        case timedelta() if value.days == 0:
            return str((datetime.min + timedelta(seconds=value.seconds)).time())
        case datetime() if value.year == 1899 and value.month == 12 and value.day >= 30:
            # A spreadsheet's time of day is a time on its day 0.
            return str(value.time())
        case _:
            return str(value)


def holds_shapes(cells: pd.Series) -> bool:
    """Whether the column is GeoPandas's, or holds Shapely shapes and blanks alone."""
    if cells.dtype != object:
        return cells.dtype.name == "geometry"
    known = cells.dropna().to_numpy()
    return known.size > 0 and hasattr(known[0], "geom_type") and bool(shapely.is_geometry(known).all())


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` with the levels of its index that have names, or hold dates, as columns."""
    if frame.index.name is None and frame.index.inferred_type in ("datetime64", "datetime", "date", "period"):
        frame = frame.rename_axis(DATE_INDEX)
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return pd.DataFrame(frame.reset_index(named) if named else frame).reset_index(drop=True)


def plain_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame`, `with_index`, with text in place of Python objects. Shapes become WKT in longitude and latitude."""
    frame = with_index(frame)
    for position in range(frame.shape[1]):
        frame.isetitem(position, _plain(frame.iloc[:, position]))
    return frame.rename(columns=str)


def _plain(cells: pd.Series) -> pd.Series:
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    if isinstance(cells.dtype, pd.PeriodDtype):
        return cells.dt.start_time
    if cells.dtype == np.float16:
        return cells.astype(np.float32)
    if cells.dtype.kind in "biufM" or isinstance(cells.dtype, pd.StringDtype):
        return cells
    if holds_shapes(cells):
        shapes = to_degrees(cells.to_numpy(object, na_value=None), getattr(cells.array, "crs", None))
        return pd.Series(shapely.to_wkt(shapes, rounding_precision=-1), dtype="str")
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.map(cell_text, na_action="ignore").astype("str")
    if pd.api.types.infer_dtype(cells) == "string":
        return cells.astype("str")
    return cells.astype(object).map(cell_text, na_action="ignore").astype("str")
