"""A small noisy regression with every feature of a real job, for tests of the engine.

As a script, `python -m tests.toy FOLDER OPTIONS_JSON` trains it with checkpoints and prints the result as JSON.
"""

import json
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from urbanshift_jax.nn.reduce import masked_mean
from urbanshift_jax.training import Dataset, Job, Learner, Training, example_keys, hosts
from urbanshift_jax.training.engine import fit

SLOPE = np.array([1.0, -2.0, 0.5], np.float32)


def dataset(rows, seed, held_out=5):
    x = np.random.default_rng(seed).normal(size=(rows + held_out, 3)).astype(np.float32)
    return Dataset({"x": x, "y": x @ SLOPE}, np.arange(rows), np.arange(rows, rows + held_out))


def gather(data, ids, valid, member):
    sign = 1.0 if member is None else member
    return {"x": data["x"][ids], "y": data["y"][ids], "sign": sign, "ids": ids, "valid": valid}


def step(state, batch, key, axis_name=None, noise=0.1):
    jitter = noise * jax.vmap(jax.random.normal)(example_keys(jax.random.fold_in(key, state.count), batch["ids"]))

    def objective(params):
        return masked_mean((batch["x"] @ params["w"] + jitter - batch["y"]) ** 2, batch["valid"], axis_name), None

    state, loss, _ = state.descend(objective, axis_name)
    return state, {"loss": loss}


def validate(state, batch):
    """A member whose sign is -1 is validated against the opposite slope, so it gets worse as it learns."""
    errors = (batch["x"] @ state.params["w"] - batch["sign"] * batch["y"]) ** 2
    return jnp.where(batch["valid"], errors, 0).sum(), batch["valid"].sum()


def job(training, *, datasets=None, signs=None, split="batch", noise=0.1):
    return Job(
        init=lambda key: Learner.create({"w": 0.1 * jax.random.normal(key, (3,))}, training.optimiser),
        gather=gather,
        step=partial(step, noise=noise),
        validate=validate,
        weights=lambda state: state.params,
        datasets=datasets or [dataset(17, 0), dataset(9, 1)],
        members=None if signs is None else np.array(signs, np.float32),
        split=split,
    )


def main(folder, options):
    hosts.connect(**options.pop("hosts", {}))
    training = Training(**options.pop("training"))
    fitted = fit(job(training, **options), training, folder=Path(folder), watch=lambda p: print(p.step, flush=True))
    print(json.dumps({"w": fitted.weights["w"].tolist(), "history": fitted.history}))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
