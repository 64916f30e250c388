"""What can end training early: signals, numbers that are not finite, and a lack of memory."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from urbanshift_jax.errors import TrainingError
from urbanshift_jax.training.job import Job


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in a list, for the loop to act on. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def exit_for(number: int) -> BaseException:
    """The exception that a signal would have meant, had it not been deferred."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


def not_finite(job: Job, what: str, step: int) -> TrainingError:
    """The error for a NaN or an infinity in `what`, with its likely cause."""
    inputs = jax.tree.leaves_with_path([dataset.data for dataset in job.datasets])
    bad = [jax.tree_util.keystr(path) for path, leaf in inputs if not np.isfinite(leaf).all()]
    if bad:
        cause = f"The data holds NaN or infinity, in {', '.join(bad)}."
    else:
        cause = "The data is finite, so training diverged: lower training.learning_rate, and train into a new folder."
    return TrainingError(f"{what} is not finite at step {step}. {cause} Checkpoints from before that step are kept.")


@contextmanager
def memory_advice() -> Iterator[None]:
    """Turn a failed allocation into advice."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not any(
            s in str(error) for s in ("RESOURCE_EXHAUSTED", "Out of memory")
        ):
            raise
        raise TrainingError(
            "Out of memory. Add devices; or train into a new folder with a narrower model, a coarser grid or a lower "
            "training.batch_size (for landuse, model.ensemble or splits.folds). "
            "`urbanshift check` shows how much memory a study needs."
        ) from None
