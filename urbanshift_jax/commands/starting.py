"""First steps: `init`, `check` and `demo`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from urbanshift_jax import TASKS
from urbanshift_jax.commands import files, results
from urbanshift_jax.commands.request import Document, Place, Request, find_task
from urbanshift_jax.commands.training import train_request, training_chapter
from urbanshift_jax.errors import InputError, require
from urbanshift_jax.report.content import Section
from urbanshift_jax.report.page import render
from urbanshift_jax.task import Outcome
from urbanshift_jax.training.failures import memory_advice
from urbanshift_jax.training.trainer import Trainer


def init(task: str, folder: Place) -> Path:
    """Write a commented study, a scenario and small simulated tables. Returns the study's path.

    Nothing is written if any of those files is already there.
    """
    example = find_task(task).example()
    for name in example:
        require(not (Path(folder) / name).exists(), f"{Path(folder) / name} already exists. Choose a new folder.")
    files.write(Path(folder), example)
    return Path(folder) / "study.toml"


def check(study: Document, data: Place | None = None, overrides: Mapping[str, Any] | None = None) -> list[Section]:
    """What was read, dropped and missing; the grid or graph; and the memory that training needs. Trains nothing."""
    request = Request.open(study, data, overrides)
    with memory_advice():
        arrays = request.read()
        sections = [*request.task.describe(request.study, arrays), _training(request, arrays)]
    return [results.audit_section(request.audit), *sections]


def _training(request: Request, arrays: Any) -> Section:
    try:
        trainer = Trainer(request.task.job(request.study, arrays), request.study.training)
    except InputError as error:
        return Section("Training", f"This study can be given to a trained run, but cannot itself be trained: {error}")
    memory: Any = trainer.traced().lower().compile().memory_analysis()
    needed = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    return Section(
        "Training",
        f"At most {trainer.total_steps:,} steps, {trainer.epoch_steps:,} an epoch, on {jax.device_count()} × "
        f"{jax.devices()[0].device_kind}. By the compiler's count, the data, the state and a step need "
        f"{needed / 1e6:,.0f} MB of memory on each device. Python and its libraries come on top of that.",
    )


def demo(out: Place = "demo", *, progress: bool = True) -> dict[str, Outcome]:
    """Simulate a city for each task, train on it, and write `out/report.html`. Returns each task's outcome."""
    folder = Path(out)
    if not files.earlier_files(folder, "demo"):
        files.replace(folder, "demo", {})
    outcomes = {}
    chapters = []
    for task in TASKS:
        study = folder / task / "study.toml"
        example = find_task(task).example()
        # A repeated demo keeps the user's edits.
        files.write(study.parent, {name: x for name, x in example.items() if not (study.parent / name).exists()})
        request = Request.open(study)
        outcomes[task] = train_request(request, study.parent / "run", progress)
        chapters.append(training_chapter(request, outcomes[task], study.parent / "run"))
    files.replace(folder, "demo", {"report.html": render("urbanshift demo: three simulated cities", chapters)})
    return outcomes
