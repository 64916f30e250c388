"""A run's checkpoints: the newest two, so that one survives damage to the other."""

import logging
import re
from pathlib import Path
from typing import Any

from urbanshift_jax.runs import store
from urbanshift_jax.runs.writing import clear_scratch, transaction

log = logging.getLogger(__name__)

_FORMAT_1_PATHS = frozendict(
    {
        r"^(state(-\w+)?)-moments-": r"\1-opt_state-",
        r"^state-stats-params-": "state-average-",
        r"^state-generator-stats-": "state-generator-average-",
    }
)
"""Where run format 1 kept the optimiser's state and the averaged weights, and where they are now."""


def save(folder: Path, step: int, arrays: dict[str, Any], metadata: Any) -> None:
    """Add a checkpoint, and drop all but the one before it."""
    with transaction(folder, obsolete=[path.name for path in _saved(folder)[1:]]) as new:
        store.save(new / f"step-{step:09d}", arrays, metadata)
    clear_scratch(folder)


def last_step(folder: Path) -> int:
    """The step of the newest checkpoint, or 0 with none."""
    return max((int(path.name.removeprefix("step-")) for path in _saved(folder)), default=0)


def latest(folder: Path) -> tuple[dict[str, Any], Any] | None:
    """The newest whole checkpoint, or None if none was ever saved."""
    damaged: dict[str, store.DamagedError] = {}
    for path in _saved(folder):
        try:
            arrays, metadata = store.load(path)
        except store.DamagedError as error:
            damaged[path.name] = error
            continue
        with transaction(folder, obsolete=damaged):
            for fault in damaged.values():
                log.warning("%s Resuming from %s instead.", fault, path.name)
        return {_migrated(name): array for name, array in arrays.items()}, metadata
    if damaged:
        faults = " ".join(map(str, damaged.values()))
        raise store.DamagedError(f"{faults} No whole checkpoint is left. Delete {folder} to train from the start.")
    return None


def _saved(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-" + "[0-9]" * 9), reverse=True)


def _migrated(name: str) -> str:
    for old, new in _FORMAT_1_PATHS.items():
        name = re.sub(old, new, name)
    return name
