"""Arrays and their metadata in a folder, which is verified before it is read.

Orbax reads brackets and stars in a path as a pattern, so it only ever works in a temporary folder of its own.
"""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util
lazy import orbax.checkpoint as ocp

from urbanshift_jax.errors import InputError

ARRAYS = "arrays"
METADATA = "facts.json"
CHECKSUMS = "checksums.json"


class DamagedError(InputError):
    """A saved folder is not as it was written."""


def save(folder: Path, arrays: dict[str, Any], metadata: Any) -> None:
    """Write nested dicts of arrays through Orbax, and `metadata` as JSON, in the new `folder`."""
    flat = {path: np.asarray(leaf) for path, leaf in traverse_util.flatten_dict(arrays).items()}
    filled = {path: leaf for path, leaf in flat.items() if leaf.size}
    # Orbax refuses arrays of no elements.
    empty = [(path, leaf.shape, leaf.dtype.name) for path, leaf in flat.items() if not leaf.size]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            _checkpointer().save(Path(scratch) / ARRAYS, traverse_util.unflatten_dict(filled))
        except ValueError as error:  # TensorStore reports a failed write this way.
            raise OSError(str(error).partition(" [")[0]) from error
        shutil.copytree(Path(scratch) / ARRAYS, folder / ARRAYS, copy_function=shutil.copyfile)
    for mark in folder.rglob("commit_success.txt"):  # Orbax writes the folder's full path there.
        mark.write_bytes(b"")
    (folder / METADATA).write_text(json.dumps({"facts": metadata, "empty": empty}, indent=1), encoding="utf-8")
    sums = {path.relative_to(folder).as_posix(): _digest(path) for path in folder.rglob("*") if path.is_file()}
    (folder / CHECKSUMS).write_text(json.dumps(sums, indent=1), encoding="utf-8")


def load(folder: Path) -> tuple[dict[str, Any], Any]:
    """The arrays and metadata that `save` wrote. Raises `DamagedError` if any byte of them has changed."""
    name = CHECKSUMS
    try:
        sums = json.loads((folder / name).read_bytes())
        for name in sorted({METADATA, *sums}):
            if _digest(folder / name) != sums[name]:
                raise ValueError(name)
    except FileNotFoundError, ValueError, KeyError, TypeError:
        raise DamagedError(f"{folder} is damaged: {name} is missing or has changed.") from None
    saved = json.loads((folder / METADATA).read_bytes())
    with tempfile.TemporaryDirectory() as scratch:
        arrays = (folder / ARRAYS).copy(Path(scratch) / ARRAYS)
        if not (arrays / "manifest.ocdbt").exists():  # Format 1, saved under a path with brackets, was left unmerged.
            shutil.copytree(arrays / "ocdbt.process_0", arrays, dirs_exist_ok=True)
        flat = traverse_util.flatten_dict(_checkpointer().restore(arrays))
    flat |= {tuple(path): np.empty(shape, dtype) for path, shape, dtype in saved["empty"]}
    return traverse_util.unflatten_dict(flat), saved["facts"]


def _checkpointer() -> ocp.Checkpointer:
    """Orbax for this process alone: one host writes for all, so hosts need no shared disk."""
    here = ocp.multihost.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=here, active_processes={here})
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
