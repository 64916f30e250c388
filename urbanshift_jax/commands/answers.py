"""What a trained run can be asked: `evaluate`, `predict`, `scenario` and `export`.

Each takes `study`, `data` and `overrides` as `train` does. The model always comes from the run.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from urbanshift_jax.commands import files, results
from urbanshift_jax.commands.request import Document, Place, Request, find_task, open_document
from urbanshift_jax.errors import require
from urbanshift_jax.inference import in_true_float32
from urbanshift_jax.runs.run import load
from urbanshift_jax.study import validate
from urbanshift_jax.task import Outcome, Predictor
from urbanshift_jax.training.failures import memory_advice

PLATFORMS = ("cpu", "cuda", "tpu")


@memory_advice()
def evaluate(
    run: Place,
    study: Document,
    out: Place | None = None,
    data: Place | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Outcome:
    """Score the run on the study's test data. With `out`, also write the results there."""
    request = Request.open(study, data, overrides)
    predictor = _begin("evaluate", request, run, out)
    outcome = request.task.evaluate(predictor, request.study, request.read())
    require(outcome.scores, outcome.finding)
    return _finish("evaluate", request, outcome, out, run, study)


@memory_advice()
def predict(
    run: Place,
    study: Document,
    out: Place | None = None,
    data: Place | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    days: int | None = None,
) -> Outcome:
    """Predict what has no label yet. For activity, that is the `days` after the last observation."""
    request = Request.open(study, data, overrides)
    predictor = _begin("predict", request, run, out)
    outcome = request.task.predict(predictor, request.study, request.read(), days)
    return _finish("predict", request, outcome, out, run, study, days=days)


@memory_advice()
def scenario(
    run: Place,
    study: Document,
    scenario: Document,
    out: Place | None = None,
    data: Place | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Outcome:
    """The model's response to a what-if, given as a TOML file or a mapping, beside the base case."""
    request = Request.open(study, data, overrides)
    settings, name, folder = open_document(scenario, "scenario")
    checked = validate(request.task.scenario_settings, settings, name=name, folder=folder)
    predictor = _begin("scenario", request, run, out)
    outcome = request.task.scenario(predictor, request.study, request.read(), checked)
    return _finish("scenario", request, outcome, out, run, study, scenario)


def export(run: Place, out: Place | None = None) -> jax.export.Exported:
    """The run's forward pass, with its weights, for CPU, CUDA and TPU. With `out`, also write it to that new file."""
    require(out is None or not Path(out).exists(), f"{out} already exists. Give --out a new file.")
    forward = load_predictor(run).export()
    with _without_source_paths():
        function = jax.jit(in_true_float32(forward.function))
        exported = jax.export.export(function, platforms=PLATFORMS)(**forward.arguments)
    if out is not None:
        files.write(Path(out).parent, {Path(out).name: bytes(exported.serialize())})
    return exported


def load_predictor(run: Place, task: str | None = None) -> Predictor:
    """The trained model of a run, which must be one of `task` if that is given."""
    saved = load(Path(run))
    require(task in (None, saved.task), f"{run} is a run of {saved.task}, but the study is of {task}.")
    return find_task(saved.task).predictor.restore(saved.weights, saved.metadata)


def _begin(command: str, request: Request, run: Place, out: Place | None) -> Predictor:
    if out is not None:
        files.earlier_files(Path(out), command)  # A refusal comes before the work.
    return load_predictor(run, request.study.task)


def _finish(
    command: str, request: Request, outcome: Outcome, out: Place | None, *arguments: Document, **options: Any
) -> Outcome:
    if out is not None:
        chapter = results.chapter(request, outcome, request.command(command, *arguments, out=out, **options))
        files.replace(Path(out), command, results.contents(outcome, chapter, command), outcome.personal)
    return outcome


@contextmanager
def _without_source_paths() -> Iterator[None]:
    """JAX would write the full path of each source file into the program."""
    setting = "jax_traceback_in_locations_limit"
    before = jax.config.values[setting]
    jax.config.update(setting, 0)
    try:
        yield
    finally:
        jax.config.update(setting, before)
