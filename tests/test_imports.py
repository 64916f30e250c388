"""Imports point one way, and the modules meant for reuse bring nothing heavy with them."""

import ast
import json

import pytest

from tests.processes import ROOT, python
from urbanshift_jax import TASKS

PACKAGE = ROOT / "urbanshift_jax"
LAYERS = [
    {"errors"},
    {"limits"},
    {"nn", "geo", "scoring", "evaluation", "runs", "inference"},
    {"training", "tables", "report"},
    {"study"},
    {"task"},
    set(TASKS),
    {"commands"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}
HEAVY = {
    "pandas",
    "duckdb",
    "pyarrow",
    "matplotlib",
    "jinja2",
    "typer",
    "click",
    "pydantic",
    "sklearn",
    "shapely",
    "torch",
}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                package, part, *_ = [*name.split("."), ""]
                assert package not in {"benchmarks", "experiments", "tests", "torch"}, path
                if package == "urbanshift_jax" and part in RANK:
                    yield part


def test_every_import_points_down():
    for path in PACKAGE.rglob("*.py"):
        home = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for part in set(imported_parts(path)) - {home}:
            assert RANK[part] < RANK[home], f"{path} imports {part}"


PROBE = """
import importlib, json, sys
import jax
before = dict(jax.config.values)
for name in sys.argv[1:]:
    importlib.import_module(name)
changed = [key for key, value in before.items() if jax.config.values[key] != value]
print(json.dumps([changed, jax._src.xla_bridge.backends_are_initialized(), list(sys.modules)]))
"""


@pytest.mark.slow
def test_reusable_modules_and_step_benchmarks_import_without_side_effects():
    modules = [f"nn.{path.stem}" for path in (PACKAGE / "nn").glob("[!_]*.py")]
    modules += [f"{task}.{room}" for task in TASKS for room in ("config", "model", "step", "train")]
    modules += ["training.engine", "inference", "scoring.masked"]
    benchmarks = ["benchmarks.engine", "benchmarks.__main__", *(f"benchmarks.cases.{task}" for task in TASKS)]
    output, _ = python("-c", PROBE, *(f"urbanshift_jax.{name}" for name in modules), *benchmarks)
    changed, touched_a_device, loaded = json.loads(output)
    assert (changed, touched_a_device, HEAVY & set(loaded)) == ([], False, set())


def test_the_command_line_starts_without_jax():
    output, _ = python("-c", "import sys, urbanshift_jax.cli; print(*sys.modules)")
    assert not {"jax", "numpy", "pandas"} & set(output.split())
