"""Cells of WKT, or of WKB in hexadecimal, as shapes in longitude and latitude."""

import numpy as np
import pandas as pd
lazy import shapely

from urbanshift_jax.errors import InputError, require
from urbanshift_jax.geo.files import to_degrees


def to_shapes(texts: pd.Series, name: str) -> np.ndarray:
    """Valid Shapely shapes; None for a blank or an empty one. PostGIS's forms name a system, and are converted."""
    texts = texts.astype("str")
    binary = texts.str.match(r"(\\x)?0[01]", na=False).to_numpy()
    system = texts.str.extract(r"(?i)^SRID=(\d{1,9});", expand=False).fillna("0").astype(int).to_numpy()
    cells = texts.str.replace(r"(?i)^(SRID=\d+;|\\x)", "", regex=True).to_numpy(object, na_value=None)
    shapes = np.empty(len(cells), object)
    with np.errstate(all="ignore"):
        shapes[binary] = shapely.from_wkb(cells[binary], on_invalid="fix")
        shapes[~binary] = shapely.from_wkt(cells[~binary], on_invalid="fix")
    for broken in texts[texts.notna() & shapely.is_missing(shapes)]:
        raise InputError(f"{name}: {broken[:60]!r} is not a shape. Give a GIS file, or a column of WKT or WKB.")
    system = np.maximum(system, shapely.get_srid(shapes))
    for code in np.unique(system[system > 0]):
        shapes[system == code] = to_degrees(shapes[system == code], f"EPSG:{code}")
    lon, lat = shapely.get_coordinates(shapes).T
    require(
        (np.abs(lon) <= 180).all() and ((lat >= -60) & (lat <= 84)).all(),
        f"{name}: its shapes are not in degrees of longitude and latitude, in that order. They may be swapped, or in "
        "metres. Give a file that names its coordinate system (a shapefile needs its .prj), or export in EPSG:4326.",
    )
    invalid = ~shapely.is_valid(shapes)
    shapes[invalid] = shapely.make_valid(shapes[invalid])
    shapes[shapely.is_empty(shapes)] = None
    return shapely.force_2d(shapes)
