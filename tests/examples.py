"""Each task's simulated example, read in memory, for tests that hold for every task."""

import tomllib
from functools import cache

from urbanshift_jax.commands.request import Request, find_task
from urbanshift_jax.training import engine


@cache
def files(task):
    return find_task(task).example()


def document(task):
    """The example's study, with a DataFrame in the place of each file name."""

    def fill(value):
        if isinstance(value, dict):
            return {key: fill(inner) for key, inner in value.items()}
        return files(task).get(value, value) if isinstance(value, str) else value

    return fill(tomllib.loads(files(task)["study.toml"]))


def request(task, **overrides):
    return Request.open(document(task), overrides={key.replace("__", "."): x for key, x in overrides.items()})


def trained(request, data, fit=engine.fit):
    """The predictor that `train` would save, with no folder."""
    task, study = request.task, request.study
    return task.predictor.calibrate(fit(task.job(study, data), study.training).weights, study, data)
