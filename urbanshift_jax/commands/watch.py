"""Following a run as it trains: the progress bar, the history file and TensorBoard's curves."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd
import rich.console
import rich.progress
lazy import tensorboardX

from urbanshift_jax.commands import files
from urbanshift_jax.errors import require
from urbanshift_jax.runs.run import HISTORY
from urbanshift_jax.training import hosts
from urbanshift_jax.training.engine import Watch
from urbanshift_jax.training.progress import Progress

log = logging.getLogger(__name__)

CURVES = "tensorboard"
QUIET_SECONDS = 15
"""Between rewrites of the history file, and between lines where there is no terminal for a bar."""


def require_tensorboard() -> None:
    """Fail early if the extra is not installed."""
    require(find_spec("tensorboardX"), 'TensorBoard curves need the extra: pip install ".[tensorboard]"')


def read_history(folder: Path) -> pd.DataFrame:
    """The run's losses at each validation. It is empty if the file was deleted."""
    return pd.read_csv(folder / HISTORY) if (folder / HISTORY).exists() else pd.DataFrame()


def write_curves(folder: Path, history: pd.DataFrame, start: int = 0) -> None:
    """Add the history's rows from `start` on to TensorBoard's curves. From 0, they replace the earlier curves."""
    if not start:
        shutil.rmtree(folder / CURVES, ignore_errors=True)
    with tensorboardX.SummaryWriter(str(folder / CURVES), filename_suffix=f".{start:09d}") as curves:
        for row in history[start:].to_dict("records"):
            for key in row.keys() - {"step", "member"}:
                if pd.notna(row[key]):
                    curves.add_scalar(f"{key}/member {row['member']}", row[key], row["step"])


@contextmanager
def watching(folder: Path, name: str, *, bar: bool, tensorboard: bool) -> Iterator[Watch | None]:
    """The leader's watcher for the run in `folder`. Files are rebuilt whole, so a resumed run repeats no point."""
    if not hosts.is_leader():
        yield None
        return
    console = rich.console.Console(stderr=True)
    shown = bar and console.is_terminal
    columns = (*rich.progress.Progress.get_default_columns(), rich.progress.MofNCompleteColumn())
    display = rich.progress.Progress(*columns, console=console, transient=True, disable=not shown)
    line = display.add_task(name, total=None)
    history: list[dict[str, Any]] = []
    written = 0
    written_at = time.monotonic()

    def write() -> None:
        nonlocal written
        if len(history) > written:
            files.write(folder, {HISTORY: pd.DataFrame(history)})
            if tensorboard:
                write_curves(folder, pd.DataFrame(history), written)
            written = len(history)

    def watch(progress: Progress) -> None:
        nonlocal history, written_at
        history = progress.history
        text = f"{name}, loss {history[-1]['loss']:.4g}" if history else name
        display.update(line, description=text, completed=progress.step, total=progress.total_steps)
        if time.monotonic() - written_at > QUIET_SECONDS:
            write()
            written_at = time.monotonic()
            if not shown:
                log.info("%s, step %d of at most %d", text, progress.step, progress.total_steps)

    with display if shown else nullcontext():
        try:
            yield watch
        finally:
            write()
