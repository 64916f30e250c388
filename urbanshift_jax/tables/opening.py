"""Knowing each file of a table by its content, and handing it to the library that reads it."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import PurePosixPath
lazy import zipfile

import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy import pyogrio

from urbanshift_jax.errors import InputError, require
from urbanshift_jax.geo import files as gis
from urbanshift_jax.tables import documents, workbooks
from urbanshift_jax.tables.database import Database
from urbanshift_jax.tables.files import File
from urbanshift_jax.tables.parts import Parquet, Part, frame_part, parquet_part, spark_instants
from urbanshift_jax.tables.table import Table
from urbanshift_jax.tables.text import Text, delimited, score, text_part

type Opened = Text | Parquet | pd.DataFrame

_SHAPEFILE = b"\0\0\x27\x0a"
_GEOPACKAGE = b"SQLite format 3\0"
_FLATGEOBUF = b"fgb\3fgb"
_UNREAD = frozendict(
    {
        rb"\xd0\xcf\x11\xe0": "an old or locked Excel file",
        rb"(?s:.){257}ustar": "a tar archive",
        rb"7z\xbc\xaf": "a 7z archive",
        rb"Rar!\x1a": "a RAR archive",
        rb"\x04\x22\x4d\x18": "compressed with LZ4",
        rb"(?s:PK.{28})mimetypeapplication/vnd.oasis": "an OpenDocument spreadsheet",
        rb"\x89HDF|CDF[\x01\x02]": "an HDF5 or NetCDF file",
        rb"<stata_dta>": "a Stata file",
        rb"\$FL[23]@": "an SPSS file",
        rb"(RD[X23]+\n)?X\n\0\0\0": "an R data file",
        rb"\x80[\x04\x05]\x95": "a Python pickle",
        rb"ORC[\0-\x1f]": "an ORC file",
        rb"Obj\x01": "an Avro file",
        rb"%PDF-": "a PDF document",
        rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|kml)": "an XML or HTML document",
    }
)
"""How formats that are not read begin."""
_JSON = re.compile(r'(?://.*\s)?[\s\x1e]*(\{\s*["}]|\[\s*[{\]]|\["<class)')
_GHCN_LINE = re.compile(r"\s*[A-Z]{2}[A-Z\d_-]{9},\d{8},[A-Z\d]{4},")
_GHCN_HEADER = ("ID", "DATE", "ELEMENT", "DATA_VALUE", "M_FLAG", "Q_FLAG", "S_FLAG", "OBS_TIME")


def open_parts(table: Table, expected: Collection[str], database: Database) -> list[Part]:
    """The parts of `table`. A file's header, sheet or layer is the one that holds most of the `expected` names."""
    if isinstance(table.path, pd.DataFrame):
        return [frame_part(table.path, "the DataFrame", database)]
    parts = []
    texts: dict[Text, list[Text]] = defaultdict(list)
    parquets: dict[Parquet, list[Parquet]] = defaultdict(list)
    for path in table.files():
        match _open(File(path), table, expected):
            case Text() as text:
                texts[text].append(text)
            case Parquet() as parquet:
                parquets[parquet].append(parquet)
            case frame:
                parts.append(frame_part(frame, str(path), database))
    parts += [text_part(alike, database) for alike in texts.values()]
    parts += [parquet_part(alike, database) for alike in parquets.values()]
    return sorted(parts, key=lambda part: part.label)


def _open(file: File, table: Table, expected: Collection[str]) -> Opened:
    start = file.read(512)
    for pattern, kind in _UNREAD.items():
        require(not re.match(pattern, start), f"{file} is {kind}, which is not read. Save the table as CSV or Parquet.")
    if start.startswith(b"PK\3\4"):
        return _zipped(file, table, expected)
    if start.startswith((_SHAPEFILE, _GEOPACKAGE, _FLATGEOBUF)):
        return _layer(file, table, expected)
    require(table.sheet is None, f"{file} is not a workbook, a GeoPackage or a zip archive, so it has no `sheet`.")
    if start.startswith(b"PAR1"):
        return _parquet(file)
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return _arrow(file, stream=not start.startswith(b"ARROW1"))
    return _text(file, table, expected)


def _choose(file: File, headers: Mapping[str, Sequence[str]], table: Table, expected: Collection[str]) -> str:
    """The sheet, layer or member that the table's `sheet` names; or else the one that has the columns."""
    chosen = [title for at, title in enumerate(headers, 1) if table.sheet in (None, at, title)]
    require(chosen or table.sheet is None, f"{file} has no `sheet` {table.sheet!r}. It has {list(headers)}.")
    scores = {title: score(headers[title], expected) for title in chosen if headers[title]}
    require(scores, f"{file} is empty.")
    likely = [title for title in scores if scores[title] == max(scores.values())]
    require(len(likely) == 1, f"{file} holds several tables that could be meant, {likely[:10]}. Set `sheet`.")
    return likely[0]


def _zipped(file: File, table: Table, expected: Collection[str]) -> Opened:
    try:
        with zipfile.ZipFile(file.path if file.is_plain else BytesIO(file.read())) as archive:
            members = [PurePosixPath(one.filename) for one in archive.infolist() if not one.is_dir()]
    except zipfile.BadZipFile:
        raise InputError(f"{file} is an Excel workbook or a zip archive that is cut short. Save it again.") from None
    if PurePosixPath("[Content_Types].xml") in members:
        sheets = workbooks.sheets(file, table, expected)
        return sheets[_choose(file, {title: sheet.names for title, sheet in sheets.items()}, table, expected)]
    require(file.is_plain, f"{file} is an archive within an archive. Unpack it first.")
    shapefiles = [member for member in members if member.suffix.lower() == ".shp"]
    files = {str(member): File(file.path, str(member)) for member in shapefiles or members if member.name[0] != "."}
    if len(files) == 1 and table.sheet not in files:
        return _open(next(iter(files.values())), table, expected)
    whole = table.model_copy(update={"sheet": None})
    headers: dict[str, Sequence[str]] = dict.fromkeys(files, ("",))
    for name in files if table.sheet is None else ():
        # An archive often holds a description or a licence beside its table.
        with suppress(InputError):
            opened = _open(files[name], whole, expected)
            headers[name] = list(opened.columns) if isinstance(opened, pd.DataFrame) else opened.names
    return _open(files[_choose(file, headers, table, expected)], whole, expected)


@contextmanager
def _gdal(file: File) -> Iterator[None]:
    try:
        yield
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, pa.ArrowException, OSError) as error:
        cause = re.sub(r"'?/vsimem/\S+", "it", str(error)).split("; It might help")[0].rstrip(". ")
        raise InputError(f"Cannot read {file} as a GIS file: {cause[:200]}. Export it again.") from None
    except UnicodeError:
        raise file.not_text("utf-8") from None


def _ids(table: Table) -> str | None:
    """Features' own numbers are a column only if the study asks for them. GDAL makes some up where there are none."""
    return next((name for name in ("id", "fid") if name in (*table.columns.values(), *table.where)), None)


def _layer(file: File, table: Table, expected: Collection[str]) -> pd.DataFrame:
    shapefile = file.read(4) == _SHAPEFILE
    content = _bundle(file) if shapefile else file.read()
    encoding = table.encoding if shapefile and table.encoding != "utf-8" else None
    with _gdal(file):
        headers = {name: [*fields, "geometry"] for name, fields in gis.layers(content).items()}
        return gis.read_layer(
            content, layer=_choose(file, headers, table, expected), ids=_ids(table), encoding=encoding
        )


def _bundle(shapefile: File) -> bytes:
    """A shapefile's files as one zip archive in memory."""
    beside = shapefile.sidecars()
    for suffix in {".dbf", ".shx"} - beside.keys():
        raise InputError(f"{shapefile} lacks its {suffix} file. Put the .dbf, .shx and .prj files beside it.")
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for suffix, file in {".shp": shapefile, **beside}.items():
            archive.writestr(f"layer{suffix}", file.read())
    return content.getvalue()


def _parquet(file: File) -> Parquet | pd.DataFrame:
    try:
        with file.open() as content, pq.ParquetFile(content if file.is_plain else BytesIO(content.read())) as parquet:
            schema = parquet.schema_arrow
            instants = spark_instants(parquet)
            systems = gis.shape_systems(schema) | _parquet_systems(parquet)
            if file.is_plain and all(map(gis.is_degrees, systems.values())):
                return Parquet(path=file.path, schema=schema, instants=tuple(instants))
            frame = gis.from_arrow(parquet.read(), systems)
    except pa.ArrowException:
        raise InputError(f"{file} is a Parquet file that is cut short or damaged. Write it again.") from None
    return frame.assign(**{name: frame[name].dt.tz_localize("UTC") for name in instants if frame[name].dt.tz is None})


def _parquet_systems(parquet: pq.ParquetFile) -> dict[str, gis.System]:
    """The systems of the columns that have Parquet's own type for shapes, without GeoParquet's metadata."""
    if b"geo" in (parquet.metadata.metadata or {}):
        return {}
    kinds = {column.path: json.loads(column.logical_type.to_json()) for column in parquet.schema}
    return {name: kind.get("crs") for name, kind in kinds.items() if kind["Type"] == "Geometry"}


def _arrow(file: File, *, stream: bool) -> pd.DataFrame:
    content = pa.BufferReader(file.read())
    try:
        return gis.from_arrow((pa.ipc.open_stream if stream else pa.ipc.open_file)(content).read_all())
    except pa.ArrowException, OSError:
        raise InputError(f"{file} is a Feather or Arrow file that is cut short or damaged. Write it again.") from None


def _text(file: File, table: Table, expected: Collection[str]) -> Opened:
    with file.text(table.encoding) as text:
        start = text.read(4096)
        if "\0" in start:
            raise file.not_text(table.encoding, ": it holds a NUL character")
        text.seek(0)
        if documents.STORM.match(start.lstrip()):
            return documents.read_hurdat2(text, str(file))
        document = documents.read_json(text.read(), str(file)) if _JSON.match(start) else None
    if isinstance(document, bytes):
        with _gdal(file):
            return gis.read_layer(document, ids=_ids(table), DATE_AS_STRING="YES")
    if document is not None:
        return document
    if table.header is True and _GHCN_LINE.match(start):
        # NOAA's files by station and by year have no header.
        table = table.model_copy(update={"header": _GHCN_HEADER})
    return delimited(file, table, expected)
