"""The run folder: the record of its study, and the trained model inside."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from urbanshift_jax.errors import InputError, UrbanshiftError, require
from urbanshift_jax.runs import folders, store
from urbanshift_jax.runs.writing import transaction

FORMAT = 2
RECORD = "run.json"
MODEL = "model"
CHECKPOINTS = "checkpoints"
HISTORY = "history.csv"

PERSONAL_TABLES = ("pings",)
PERSONAL_OPTIONS = ("where", "missing")
"""These options of these tables may name a person or a home, and runs and reports get passed around."""

_WITHOUT_EFFECT = frozenset({"training.checkpoint_seconds"})
_LIBRARIES = ("urbanshift-jax", "jax", "flax", "optax", "orbax-checkpoint")


class SavedModel(NamedTuple):
    """A predictor as it is stored: nested dicts of arrays, and JSON values."""

    task: str
    weights: dict[str, Any]
    metadata: dict[str, Any]


def check_owner(folder: Path, study: Mapping[str, Any]) -> None:
    """Refuse, without touching it, a folder that is neither free nor a run of the resolved `study`.

    A key that the record lacks equals one that is None, so a new key with that default leaves older runs their own.
    """
    record = _record(folder)
    if record is None:
        return
    saved = _withheld(record["study"]) if record["format"] == 1 else record["study"]
    given = _withheld(study)
    compared = (saved.keys() | given.keys()) - _WITHOUT_EFFECT
    changed = sorted(key for key in compared if saved.get(key) != given.get(key))
    listed = "task" if "task" in changed else ", ".join(changed[:5])
    require(
        not changed, f"{folder} is a run of another study or other data (it differs in {listed}). {folders.NEW_FOLDER}"
    )


@contextmanager
def claimed(folder: Path, study: Mapping[str, Any]) -> Iterator[None]:
    """Hold the folder as the run of `study`, and record that if it has no model yet."""
    check_owner(folder, study)
    with folders.locked(folder):
        check_owner(folder, study)  # Another process may have come and gone since.
        if not is_finished(folder) and (_record(folder) or {}).get("format") != FORMAT:
            versions = {name: version(name) for name in _LIBRARIES}
            record = {"format": FORMAT, "study": _withheld(study), "versions": versions}
            with transaction(folder) as new:
                (new / RECORD).write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
        yield


def is_finished(folder: Path) -> bool:
    """Whether the run has its model."""
    return (folder / MODEL).exists()


def save(folder: Path, weights: dict[str, Any], metadata: Mapping[str, Any]) -> None:
    """Store the finished model, once it has been read back as it was given."""
    with transaction(folder) as new:
        store.save(new / MODEL, weights, metadata)
        stored = jax.tree.leaves(store.load(new / MODEL)[0])
        pairs = zip(stored, jax.tree.leaves(weights), strict=True)
        if not all(np.array_equal(found, given, equal_nan=True) for found, given in pairs):
            raise UrbanshiftError(f"The model in {folder} did not read back as it was written. Repeat the command.")


def load(folder: Path) -> SavedModel:
    """A finished run's model."""
    record = _record(folder) if (folder / RECORD).is_file() else None
    if record is None:
        raise InputError(f"{folder} is not a run: it has no {RECORD}.")
    require(is_finished(folder), f"{folder} has not finished training. Repeat its `urbanshift train` command.")
    return SavedModel(record["study"]["task"], *store.load(folder / MODEL))


def _record(folder: Path) -> dict[str, Any] | None:
    record = folders.owner(folder, RECORD, keys=["format"])
    if record is not None:
        number, study = record["format"], record.get("study")
        later = isinstance(number, int) and number > FORMAT
        require(not later, f"{folder} has run format {number}, from a later release. Upgrade urbanshift_jax.")
        require(isinstance(study, dict) and "task" in study, f"{folder / RECORD} is damaged, or is not a run's record.")
    return record


def _withheld(study: Mapping[str, Any]) -> dict[str, Any]:
    """The study with its personal options folded into their table's hash, where nobody without the table can guess."""
    result = dict(study)
    for name in study.keys() & PERSONAL_TABLES:
        options = study[name].keys() & PERSONAL_OPTIONS
        if options:
            secret = json.dumps({key: study[name][key] for key in ("sha256", *options)}, sort_keys=True)
            digest = hashlib.sha256(secret.encode()).hexdigest()
            result[name] = study[name] | dict.fromkeys(sorted(options), "withheld") | {"sha256": digest}
    return result
