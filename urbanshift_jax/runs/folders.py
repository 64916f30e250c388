"""Whether a command may write in a folder, and the lock that keeps a second process out."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from urbanshift_jax.errors import InputError, require
from urbanshift_jax.runs.writing import clear_scratch

LOCK = "run.lock"
NEW_FOLDER = "Give --out a new folder."

_CLUTTER = frozenset({LOCK, "Thumbs.db", "desktop.ini"})
"""With hidden files, these do not count as a folder's content."""


def owner(folder: Path, marker: str, keys: Collection[str]) -> dict[str, Any] | None:
    """The JSON file `marker`, with these `keys`, by which a command knows its folder again. None if the folder is free.

    A folder that holds other files, and no such marker, is refused untouched.
    """
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file. Give --out a folder.")
    if not (folder / marker).exists():
        others = sorted({path.name for path in folder.glob("[!.]*")} - _CLUTTER)
        require(not others, f"{folder} holds other files ({', '.join(others[:3])}). {NEW_FOLDER}")
        return None
    try:
        record = json.loads((folder / marker).read_bytes())
    except ValueError:
        record = None
    whole = isinstance(record, dict) and record.keys() >= set(keys)
    require(whole, f"{folder / marker} is damaged, so what the folder holds is unknown. Use another folder.")
    return record


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder for this process. The system frees the lock when a process dies, however it dies."""
    lock = filelock.FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another process is training in {folder}. Wait for it, or give --out a new folder.") from None
    try:
        clear_scratch(folder)
        yield
    finally:
        lock.release()
