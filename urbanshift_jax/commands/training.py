"""`train`: from a study to a run folder."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from urbanshift_jax.commands import files, results, watch
from urbanshift_jax.commands.request import Document, Place, Request
from urbanshift_jax.errors import require
from urbanshift_jax.report import figures
from urbanshift_jax.report.content import Chapter, Section
from urbanshift_jax.runs import run
from urbanshift_jax.task import Outcome
from urbanshift_jax.training import checkpoints, engine, hosts
from urbanshift_jax.training.failures import memory_advice

_FINISHED = 2**31 - 1
"""More progress than any checkpoint has."""


def train(
    study: Document,
    out: Place,
    data: Place | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    progress: bool = True,
    tensorboard: bool = False,
) -> Outcome:
    """Train the study's model, or carry on training it; then score it and write the run. A finished model is kept.

    Args:
        study: A TOML file, or the same keys in a mapping. Any table may be a DataFrame.
        out: The run folder: new, empty, or a run of this very study and data.
        data: The folder that relative paths start from. By default, the study's own.
        overrides: Values by dotted key, such as `{"training.epochs": 5, "cities.seoul.visits": frame}`.
        progress: Whether to show a bar on a terminal.
        tensorboard: Whether to write curves to `out/tensorboard` too.
    """
    if tensorboard:
        watch.require_tensorboard()
    return train_request(Request.open(study, data, overrides), Path(out), progress, tensorboard)


@memory_advice()
def train_request(request: Request, out: Path, progress: bool, tensorboard: bool = False) -> Outcome:
    """Read, make the job, fit, calibrate, save, evaluate and report. The folder is begun once the input proves good."""
    task, study = request.task, request.study
    resolved = _check_folder(request, out)
    data = request.read()
    job = task.job(study, data)
    with run.claimed(out, resolved) if hosts.is_leader() else nullcontext():
        if hosts.from_leader(lambda: run.is_finished(out)):
            weights, metadata = hosts.from_leader(lambda: list(run.load(out)[1:]))
            predictor = task.predictor.restore(weights, metadata)
        else:
            with watch.watching(out, study.task, bar=progress, tensorboard=tensorboard) as watcher:
                fitted = engine.fit(job, study.training, folder=out / run.CHECKPOINTS, watch=watcher)
            predictor = task.predictor.calibrate(fitted.weights, study, data)
            hosts.from_leader(lambda: run.save(out, predictor.weights, predictor.metadata.model_dump(mode="json")))
        outcome = task.evaluate(predictor, study, data)
        if hosts.is_leader():
            if tensorboard:
                watch.write_curves(out, watch.read_history(out))
            chapter = training_chapter(request, outcome, out)
            files.write(out, results.contents(outcome, chapter, "training"), outcome.personal)
    return outcome


def training_chapter(request: Request, outcome: Outcome, out: Path) -> Chapter:
    """The account of the run in `out`, with its loss curves if it still has their history."""
    history = watch.read_history(out)
    text = "The weights kept are those of the lowest validation loss, once `training.min_epochs` have passed."
    curves = [Section("Training", text, figure=partial(figures.loss_figure, history))] if len(history) else []
    return results.chapter(request, outcome, request.command("train", request.document, out=out), curves)


def _check_folder(request: Request, out: Path) -> dict[str, Any]:
    """The resolved study, once all hosts agree on it and on their leader, and the leader may write in `out`."""
    hosts.choose_leader(_FINISHED if run.is_finished(out) else checkpoints.last_step(out / run.CHECKPOINTS))
    resolved = request.resolved()
    text = files.to_json(resolved)
    require(hosts.from_leader(lambda: text) == text, "The hosts were given different studies or data.")
    if hosts.is_leader():
        run.check_owner(out, resolved)
    return resolved
