"""Every task has the same rooms under the same names, and keeps its numbers apart from its prose and figures."""

import ast
from importlib import import_module

import pytest

from tests.processes import ROOT, python
from urbanshift_jax import TASKS
from urbanshift_jax.commands.request import find_task
from urbanshift_jax.task import Metadata, Results

each_task = pytest.mark.parametrize("task", TASKS)

ROOMS = {
    "config": ["{Task}Config", "PRESETS"],
    "study": ["{Task}Study", "{Task}Scenario"],
    "data.read": ["read"],
    "data.splits": [],
    "data.features": [],
    "model": [],
    "step": ["Batch", "init_state", "train_step"],
    "train": ["job"],
    "predictor": ["{Task}Metadata", "{Task}Predictor"],
    "baselines": [],
    "evaluate": ["Evaluation", "evaluate"],
    "scenario": ["Response", "run"],
    "report": ["describe", "evaluation", "forecast", "response"],
    "figures": [],
    "simulate": ["example"],
    "task": ["TASK"],
}


def room(task, name):
    return import_module(f"urbanshift_jax.{task}.{name}")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@each_task
def test_a_task_has_every_room(task):
    for name, contents in ROOMS.items():
        assert {one.format(Task=task.title()) for one in contents} <= set(dir(room(task, name))), name


@each_task
def test_the_commands_get_each_part_from_its_room(task):
    parts = find_task(task)
    homes = {"study": "study", "read": "data.read", "job": "train", "predictor": "predictor", "describe": "report"}
    assert {part: getattr(parts, part).__module__ for part in homes} == {
        part: f"urbanshift_jax.{task}.{home}" for part, home in homes.items()
    }
    assert issubclass(getattr(room(task, "predictor"), f"{task.title()}Metadata"), Metadata)
    assert issubclass(room(task, "evaluate").Evaluation, Results)
    assert issubclass(room(task, "scenario").Response, Results)


@each_task
def test_only_the_report_has_words_and_figures(task):
    words = ("matplotlib", "urbanshift_jax.report", "urbanshift_jax.task.Commentary", "urbanshift_jax.task.Outcome")
    words += (f"urbanshift_jax.{task}.report", f"urbanshift_jax.{task}.figures")
    folder = ROOT / "urbanshift_jax" / task
    users = {path.name for path in folder.rglob("*.py") if any(name.startswith(words) for name in imports(path))}
    assert users == {"report.py", "figures.py", "task.py"}


PREDICT = """
import sys, urbanshift_jax as urbanshift
for task in urbanshift.TASKS:
    folder = f"tests/saved_runs/format-1/{task}"
    assert urbanshift.predict(f"{folder}/run", f"{folder}/study.toml").sections
print(*sys.modules)
"""


@pytest.mark.slow
def test_a_prediction_in_python_draws_nothing_and_fits_nothing():
    assert not {"matplotlib", "sklearn", "statsmodels"} & set(python("-c", PREDICT)[0].split())
