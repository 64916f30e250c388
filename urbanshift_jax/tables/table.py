"""Where a table lies, and how to read it."""

import codecs
import glob
import hashlib
import zoneinfo
from collections.abc import Mapping
from datetime import date
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self

import pandas as pd
import pydantic
lazy import pyarrow as pa

from urbanshift_jax.errors import InputError, require
from urbanshift_jax.geo.files import from_arrow
from urbanshift_jax.tables.files import File
from urbanshift_jax.tables.frames import plain_frame

type Value = str | bool | int | float | date
type Heading = str | pydantic.PositiveInt
"""A column of the file, by name or by position from 1."""


class ArrowTable(Protocol):
    """A Polars DataFrame, an Arrow table, or anything else that gives Arrow its rows."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


def check_zone(name: str) -> str:
    """`name`, if it is an IANA time zone."""
    try:
        zoneinfo.ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise InputError(f"{name!r} is not a time zone. Give `timezone` a name such as 'Asia/Tokyo'.") from None
    return name


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; try 'cp1252', 'cp949' or 'utf-16'") from None
    return codecs.lookup(name).name


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


type Values = Annotated[tuple[Value, ...], pydantic.BeforeValidator(_listed)]


class Table(pydantic.BaseModel):
    """A file, a glob of parts or a DataFrame, with its options. docs/data.md describes each.

    In a study, a table is a path, a DataFrame, or a mapping whose `path` is either. A relative path starts from the
    `folder` of the validation context. A Polars or Arrow table becomes a DataFrame.

    >>> Table.of("cases.csv", columns={"total_cases": "confirmed"}).columns
    {'total_cases': 'confirmed'}
    """

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)

    path: Path | pd.DataFrame
    columns: dict[str, Heading | tuple[Heading, Heading] | tuple[Heading, Heading, Heading]] = {}
    header: pydantic.StrictBool | pydantic.PositiveInt | tuple[str, ...] = True
    where: dict[str, Values] = {}
    date_format: str | None = None
    timezone: Annotated[str, pydantic.AfterValidator(check_zone)] | None = None
    encoding: Annotated[str, pydantic.AfterValidator(_check_encoding)] = "utf-8"
    missing: Values = ()
    decimal: Literal[".", ","] | None = None
    sheet: str | pydantic.PositiveInt | None = None
    format: Literal["plain", "parcels"] | None = None
    units: Literal["metric", "standard", "tenths"] | None = None
    commercial: Values = ()
    lookup: Table | None = None

    @classmethod
    def of(cls, source: str | PathLike[str] | pd.DataFrame | ArrowTable, **options: Any) -> Self:
        """A table made in Python."""
        return cls.model_validate({"path": source, **options})

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_source(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | Table) else {"path": given}

    @pydantic.field_validator("path", mode="plain")
    @classmethod
    def _locate(cls, path: Any, info: pydantic.ValidationInfo) -> Path | pd.DataFrame:
        if isinstance(path, pd.DataFrame):
            return path
        if hasattr(path, "__arrow_c_stream__"):
            return from_arrow(pa.table(path))
        require(isinstance(path, str | PathLike) and str(path), "a table is a path, a DataFrame or an Arrow table")
        require("://" not in str(path), "a table is a local file; download it first")
        return Path((info.context or {}).get("folder", "")) / Path(path).expanduser()

    @pydantic.field_serializer("path")
    def _dump_path(self, path: Path | pd.DataFrame, info: pydantic.SerializationInfo) -> Any:
        if not info.mode_is_json():
            return path
        return "<DataFrame>" if isinstance(path, pd.DataFrame) else str(path)

    def files(self) -> list[Path]:
        """The table's files, in order of name; none for a DataFrame."""
        if isinstance(self.path, pd.DataFrame):
            return []
        # The pattern starts below the deepest folder that exists, whose own name may hold brackets.
        root = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        require(root != self.path or not root.is_dir(), f"{root} is a folder. Name its parts, as in {root / '*.csv'}.")
        pattern = Path(glob.escape(str(root))) / self.path.relative_to(root)
        found = sorted(path for path in map(Path, glob.glob(str(pattern), recursive=True)) if path.is_file())
        if root != self.path:
            shapefiles = tuple(f"{path.with_suffix('')}." for path in found if path.suffix.lower() == ".shp")
            beside = {path for path in found if str(path).startswith(shapefiles) and path.suffix.lower() != ".shp"}
            # Spark leaves _SUCCESS beside the parts that it writes.
            found = [path for path in found if path not in beside and path.name != "_SUCCESS"]
        require(found, f"There is no file {self.path}. Check the path, and the folder that it starts from (--data).")
        return found

    def fingerprint(self) -> str:
        """A SHA-256 of the content, wherever it lies. For a single file it is that file's own."""
        digests = []
        if isinstance(self.path, pd.DataFrame):
            frame = plain_frame(self.path)
            rows = pd.util.hash_pandas_object(frame, index=False).to_numpy()
            digests.append(hashlib.sha256(repr(list(frame)).encode() + rows.tobytes()).hexdigest())
        for path in chain.from_iterable(map(_with_sidecars, self.files())):
            try:
                with path.open("rb") as file:
                    digests.append(hashlib.file_digest(file, "sha256").hexdigest())
            except OSError as error:
                raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        if self.lookup:
            digests.append(self.lookup.fingerprint())
        return digests[0] if len(digests) == 1 else hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()


def _with_sidecars(path: Path) -> list[Path]:
    beside = File(path).sidecars().values() if path.suffix.lower() == ".shp" else ()
    return [path, *(file.path for file in beside)]
