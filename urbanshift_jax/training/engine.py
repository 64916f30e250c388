"""The training loop: validation, early stopping, checkpoints and signals, for any job."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from urbanshift_jax.training import checkpoints, failures, hosts
from urbanshift_jax.training.config import Training
from urbanshift_jax.training.job import Fitted, Job
from urbanshift_jax.training.progress import MemberProgress, Progress
from urbanshift_jax.training.trainer import Trainer

log = logging.getLogger(__name__)

type Watch = Callable[[Progress], None]
"""Called as training starts, and after each dispatch."""


def fit(
    job: Job,
    training: Training,
    *,
    folder: Path | None = None,
    watch: Watch | None = None,
    devices: Sequence[Any] | None = None,
) -> Fitted:
    """Train every member of `job` until it stops improving, and return each one's best weights.

    Args:
        folder: For checkpoints. If it holds one, training carries on from there, exactly as if it had never stopped.
            SIGTERM and Ctrl-C save first.
        watch: Told of the progress.
        devices: By default, every device of every host.
    """
    watch = watch or (lambda _: None)
    with failures.memory_advice(), failures.deferred_signals() as signals:
        trainer = Trainer(job, training, devices)
        progress = _begin(trainer, folder)
        watch(progress)
        saved_at = time.monotonic()
        while not progress.finished:
            trainer.advance(min(trainer.next_dispatch(), progress.total_steps - trainer.step))
            progress.step = trainer.step
            if progress.finished or trainer.step % trainer.round_steps == 0:
                _end_round(trainer, progress)
            late = time.monotonic() - saved_at >= training.checkpoint_seconds
            stop, due = hosts.highest([max(signals, default=0), late])
            if stop or progress.finished or (due and folder):
                _save(trainer, progress, folder)
                saved_at = time.monotonic()
            watch(progress)
            if stop:
                if folder:
                    log.warning("Stopped and saved at step %d. Repeat the command to carry on.", trainer.step)
                raise failures.exit_for(stop)
        fitted = Fitted(trainer.placement.fetch(trainer.best), progress.history)
    if signals:  # One that came during the last save.
        raise failures.exit_for(max(signals))
    return fitted


def _begin(trainer: Trainer, folder: Path | None) -> Progress:
    saved = None
    if folder:
        hosts.choose_leader(checkpoints.last_step(folder))
        saved = hosts.from_leader(lambda: list(checkpoints.latest(folder) or ()))
    if not saved:
        trainer.start()
        return Progress([MemberProgress() for _ in range(trainer.count)], trainer.total_steps)
    arrays, metadata = saved
    progress = Progress.from_json(metadata)
    trainer.restore(arrays, progress.step, np.array([member.active for member in progress.members]))
    log.info("Resuming at step %d.", progress.step)
    return progress


def _tally(trainer: Trainer, progress: Progress) -> None:
    """Add the latest steps' metrics to each member's totals, and stop at a loss that is not finite."""
    metrics = trainer.take_metrics()
    if not metrics:
        return
    if len(bad := np.argwhere(~np.isfinite(metrics["loss"]))):
        row, member = bad[0].tolist()
        step = trainer.step - len(metrics["loss"]) + row + 1
        raise failures.not_finite(trainer.job, _whose("The loss", member, trainer), step)
    for name, values in metrics.items():
        for one, column in zip(progress.members, values.T.tolist(), strict=True):
            # One at a time, so that the sum does not depend on where checkpoints fell.
            for value in column:
                one.totals[name] = one.totals.get(name, 0.0) + value


def _end_round(trainer: Trainer, progress: Progress) -> None:
    _tally(trainer, progress)
    sums, counts = trainer.validate()
    steps = (trainer.step - 1) % trainer.round_steps + 1
    improved = np.zeros(trainer.count, bool)
    epoch = trainer.step / trainer.epoch_steps
    for index, member in enumerate(progress.members):
        means = {name: total / steps for name, total in sorted(member.totals.items())}
        member.totals = {}
        if not member.active:
            continue
        if not np.isfinite(sums[index]):
            raise failures.not_finite(trainer.job, _whose("The validation loss", index, trainer), trainer.step)
        loss = float(sums[index] / counts[index]) if counts[index] else None
        rate = member.rate * trainer.training.learning_rate
        row = {"step": trainer.step, "epoch": epoch, "member": index, "rate": rate, "validation": loss}
        progress.history.append(row | means)
        improved[index] = member.record(loss if epoch >= trainer.training.min_epochs else None, trainer.training)
    rates = np.array([member.rate for member in progress.members])
    trainer.review(improved, rates, active=np.array([member.active for member in progress.members]))


def _save(trainer: Trainer, progress: Progress, folder: Path | None) -> None:
    """Check that all is finite, so that a good checkpoint never gives way to a bad one; then save."""
    _tally(trainer, progress)
    arrays = trainer.snapshot()
    for path, values in arrays.items():
        if not np.isfinite(values).all():
            raise failures.not_finite(trainer.job, f"The array {path}", trainer.step)
    if folder:
        hosts.from_leader(lambda: checkpoints.save(folder, trainer.step, arrays, asdict(progress)))


def _whose(what: str, member: int, trainer: Trainer) -> str:
    return f"{what} of member {member}" if trainer.count > 1 else what
