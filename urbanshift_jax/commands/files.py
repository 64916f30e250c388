"""A command's files, written all together, and never over one of the user's."""

import json
import stat
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from urbanshift_jax import geo, tables
from urbanshift_jax.errors import require
from urbanshift_jax.runs import folders
from urbanshift_jax.runs.writing import transaction

type Contents = Mapping[str, str | bytes | pd.DataFrame]
"""Text, bytes or tables, by file name. A table takes the format that its name says."""

RECEIPT = ".urbanshift.json"
"""Names the command that wrote a folder of results, and its files."""


def to_json(value: Any) -> str:
    """Strict JSON, which has no NaN. NumPy's scalars become plain numbers."""
    return json.dumps(value, indent=1, allow_nan=False, ensure_ascii=False, default=lambda number: number.item()) + "\n"


def write(folder: Path, contents: Contents, personal: Collection[str] = (), obsolete: Collection[str] = ()) -> None:
    """Write all the files and remove the `obsolete` ones, or do neither. Only its owner can read a `personal` table."""
    with transaction(folder, obsolete) as new:
        for name, content in contents.items():
            _write(new / name, content)
            if isinstance(content, pd.DataFrame) and Path(name).stem in personal:
                (new / name).chmod(stat.S_IRUSR | stat.S_IWUSR)


def earlier_files(folder: Path, command: str) -> set[str]:
    """What `command` wrote in `folder` before. A folder that holds anything else, and not that, is refused."""
    receipt = folders.owner(folder, RECEIPT, keys=["command", "files"])
    if receipt is None:
        return set()
    require(
        receipt["command"] == command, f"{folder} holds the results of `{receipt['command']}`. {folders.NEW_FOLDER}"
    )
    return {path.name for path in folder.iterdir()} & set(receipt["files"])


def replace(folder: Path, command: str, contents: Contents, personal: Collection[str] = ()) -> None:
    """Put `contents` in the place of what `command` wrote in `folder` before."""
    earlier = earlier_files(folder, command)
    for name in contents.keys() - earlier:
        require(not (folder / name).exists(), f"{folder / name} would be overwritten. {folders.NEW_FOLDER}")
    receipt = to_json({"command": command, "files": list(contents)})
    write(folder, {RECEIPT: receipt, **contents}, personal, obsolete=earlier)


def _write(path: Path, content: str | bytes | pd.DataFrame) -> None:
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif isinstance(content, bytes):
        path.write_bytes(content)
    elif path.suffix == ".geojson":
        geo.write_geojson(content, path)
    elif path.suffix == ".parquet":
        tables.write_parquet(content, path)
    else:
        tables.write_csv(content, path)
