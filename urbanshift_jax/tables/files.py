"""A file's bytes and text, however it is compressed."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import TextIOWrapper
from pathlib import Path
from typing import IO
lazy import bz2
lazy import gzip
lazy import lzma
lazy import zipfile
lazy from compression import zstd

from urbanshift_jax.errors import InputError

SIDECARS = (".dbf", ".shx", ".prj", ".cpg")
"""The files beside a shapefile's .shp that hold its columns, index, coordinate system and encoding."""
_COMPRESSIONS = frozendict({b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ\0": "xz"})


@dataclass(frozen=True)
class File:
    """A file, or the `member` of a zip archive. As text, it is what messages call it."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.path} ({self.member})" if self.member else str(self.path)

    @contextmanager
    def _stored(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            try:
                archive = stack.enter_context(zipfile.ZipFile(self.path)) if self.member else None
                file = archive.open(self.member) if archive and self.member else self.path.open("rb")
            except OSError as error:
                raise InputError(f"Cannot read {self}: {error.strerror}.") from None
            except RuntimeError, zipfile.BadZipFile:
                raise InputError(f"{self} is locked, damaged or packed in a rare way. Unpack it first.") from None
            yield stack.enter_context(file)

    @cached_property
    def compression(self) -> str:
        """One of "gzip", "zstd", "xz", "bz2" and "none"."""
        with self._stored() as file:
            start = file.read(10)
        if start.startswith(b"BZh") and start.endswith(b"1AY&SY"):
            return "bz2"
        return next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), "none")

    @property
    def is_plain(self) -> bool:
        """Whether a library finds the content at `path`, as it is."""
        return self.member is None and self.compression == "none"

    def sidecars(self) -> dict[str, File]:
        """Those of a shapefile's `SIDECARS` that lie beside it, by their suffix."""
        if self.member:
            with zipfile.ZipFile(self.path) as archive:
                beside = {Path(name): File(self.path, name) for name in archive.namelist()}
        else:
            beside = {path: File(path) for path in self.path.parent.iterdir()}
        stem = Path(self.member or self.path).with_suffix("")
        found = {path.suffix.lower(): file for path, file in beside.items() if path.with_suffix("") == stem}
        return {suffix: found[suffix] for suffix in SIDECARS if suffix in found}

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, unpacked as it is read."""
        try:
            with self._stored() as file:
                if self.compression == "none":
                    yield file
                else:
                    with {"gzip": gzip, "zstd": zstd, "xz": lzma, "bz2": bz2}[self.compression].open(file) as unpacked:
                        yield unpacked
        except EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile:
            raise InputError(f"{self} is cut short or damaged. Download or compress it again.") from None

    def read(self, size: int = -1) -> bytes:
        """The content, or its first bytes."""
        with self.open() as file:
            return file.read(size)

    @contextmanager
    def text(self, encoding: str) -> Iterator[IO[str]]:
        """The content as text, with its line ends as they are."""
        encoding = "utf-8-sig" if encoding == "utf-8" else encoding
        try:
            with self.open() as file, TextIOWrapper(file, encoding, newline="") as text:
                yield text
        except UnicodeError:
            raise self.not_text(encoding.removesuffix("-sig")) from None

    def not_text(self, encoding: str, cause: str = "") -> InputError:
        return InputError(
            f"{self} is not {encoding} text{cause}. Set the table's `encoding` "
            "(such as 'cp1252', 'cp949' or 'utf-16'), or save it as CSV UTF-8."
        )
