"""Predict how a city changes after a disruption.

Each command of `urbanshift` is a function here, under the same name. They load on first use, so importing a layer
or a model brings in no table, plotting or command-line library.
"""

from urbanshift_jax.errors import InputError, TrainingError, UrbanshiftError
lazy from urbanshift_jax.commands.answers import evaluate, export, predict, scenario
lazy from urbanshift_jax.commands.starting import check, demo, init
lazy from urbanshift_jax.commands.training import train

TASKS = ("footprint", "activity", "landuse")
"""Each is a folder whose `task` module holds a `task.Task` named `TASK`."""

__all__ = [
    "TASKS",
    "InputError",
    "TrainingError",
    "UrbanshiftError",
    "check",
    "demo",
    "evaluate",
    "export",
    "init",
    "predict",
    "scenario",
    "train",
]
