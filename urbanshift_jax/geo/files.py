"""GIS files, through GDAL, to and from frames that hold Shapely shapes in longitude and latitude."""

import io
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy import pyarrow as pa
lazy import pyogrio
lazy import pyproj
lazy import shapely

from urbanshift_jax.errors import InputError, require

DEGREES = "OGC:CRS84"

type System = str | dict[str, object] | pyproj.CRS | None
"""A coordinate reference system, as pyproj takes it. None is taken for degrees."""


def is_degrees(system: System) -> bool:
    """Whether coordinates in `system` are WGS 84 degrees already."""
    return not system or _parse(system).equals(DEGREES, ignore_axis_order=True)


def _parse(system: System) -> pyproj.CRS:
    try:
        return pyproj.CRS.from_user_input(system)
    except pyproj.exceptions.CRSError:
        raise InputError(f"{str(system)[:60]!r} is not a coordinate system. Export the shapes in EPSG:4326.") from None


def to_degrees(shapes: ArrayLike, system: System) -> np.ndarray:
    """Shapes in `system`, whose first axis runs east as in every GIS file, in longitude and latitude."""
    shapes = np.asarray(shapes, object)
    if is_degrees(system):
        return shapes
    try:
        transformer = pyproj.Transformer.from_crs(_parse(system), DEGREES, always_xy=True)
    except pyproj.exceptions.ProjError:
        # GeoPackage calls the system of a layer that has none "undefined". Its coordinates are checked as degrees.
        return shapes
    return shapely.transform(shapes, transformer.transform, interleaved=False)


def shape_systems(schema: pa.Schema) -> dict[str, System]:
    """The coordinate system of each column that GeoArrow's or GeoParquet's metadata marks as WKB shapes."""
    marked = json.loads((schema.metadata or {}).get(b"geo", "{}")).get("columns", {})
    require(
        all(about.get("encoding") == "WKB" for about in marked.values()),
        "The shapes are in GeoArrow's own encoding, which is not read. Write them as WKB, as is usual.",
    )
    systems = {name: about.get("crs") for name, about in marked.items()}
    for field in schema:
        about = field.metadata or {}
        if about.get(b"ARROW:extension:name") in (b"geoarrow.wkb", b"ogc.wkb"):
            systems[field.name] = json.loads(about.get(b"ARROW:extension:metadata") or "{}").get("crs")
    return {name: system for name, system in systems.items() if name in schema.names}


def from_arrow(table: pa.Table, systems: dict[str, System] | None = None) -> pd.DataFrame:
    """`table` as a DataFrame, with its columns of WKB (by default its `shape_systems`) as shapes in degrees."""
    systems = shape_systems(table.schema) if systems is None else systems
    # A column of whole numbers with a blank would otherwise become floats, which cannot hold a long id.
    whole = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    frame = table.to_pandas(date_as_object=False, types_mapper=whole.get)
    for name, system in systems.items():
        with np.errstate(invalid="ignore"):
            shapes = shapely.from_wkb(frame[name].to_numpy(object, na_value=None), on_invalid="fix")
        frame[name] = to_degrees(shapes, system)
    return frame


def layers(content: bytes) -> dict[str, list[str]]:
    """The names of the fields of each layer of a GIS file."""
    with warnings.catch_warnings(action="ignore"):
        names = pyogrio.list_layers(content)[:, 0]
        return {name: list(pyogrio.read_info(content, layer=name)["fields"]) for name in names}


def read_layer(content: bytes, *, ids: str | None = None, **options: str | None) -> pd.DataFrame:
    """One row for each feature: its fields, and its `geometry` if the layer has shapes. A broken shape is blank.

    Args:
        content: A GIS file. GDAL is never given a path, some of whose characters it would take for instructions.
        ids: A column for the features' own numbers, unless a field has that name.
        options: For `pyogrio.read_arrow`, such as `layer` and `encoding`.
    """
    with warnings.catch_warnings(action="ignore"):
        about, table = pyogrio.read_arrow(content, return_fids=ids is not None, datetime_as_string=True, **options)
    column = about["geometry_name"] or "wkb_geometry"
    frame = from_arrow(table, {column: about["crs"]} if column in table.column_names else {})
    if ids is not None and ids not in frame:
        frame = frame.rename(columns={about["fid_column"]: ids})
    if column in frame:
        frame["geometry"] = frame.pop(column)
    return frame


def read_geojson(path: Path) -> pd.DataFrame:
    """What `write_geojson` wrote. Users' files go through `tables.read`."""
    return read_layer(Path(path).read_bytes(), DATE_AS_STRING="YES")


def write_geojson(frame: pd.DataFrame, path: Path) -> None:
    """Write one feature for each row, with the other columns as its properties. A blank becomes null.

    As RFC 7946 asks, outer rings run anticlockwise, and a shape across the date line is cut in two.
    """
    properties = frame.drop(columns="geometry").replace([np.inf, -np.inf], np.nan)
    columns = {
        name: pa.array(cells if cells.dtype.kind in "biuf" else cells.astype("str"), from_pandas=True)
        for name, cells in properties.rename(columns=str).items()
    }
    table = pa.table({**columns, "geometry": pa.array(shapely.to_wkb(frame["geometry"].to_numpy()), pa.binary())})
    content = io.BytesIO()
    pyogrio.write_arrow(
        table,
        content,
        layer="features",
        driver="GeoJSON",
        geometry_name="geometry",
        geometry_type="Unknown",
        crs=DEGREES,
        layer_options={
            "RFC7946": "YES",
            "COORDINATE_PRECISION": "13",
            "AUTODETECT_JSON_STRINGS": "NO",
            "WRITE_NAME": "NO",
        },
    )
    Path(path).write_bytes(content.getvalue())
