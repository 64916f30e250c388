"""Run with four devices: one step of each named task on one, on four and under `pmap`; prints the relative gaps.

Gradients are read from Adam's first moment, with clipping off, because Adam's update would hide a constant factor.
The batch has five examples in eight slots, so the last device holds only padding.
"""

import json
import sys
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from tests import examples
from urbanshift_jax.training import Learner, order
from urbanshift_jax.training.engine import fit
from urbanshift_jax.training.programs import _key

SMALL = {
    "footprint": {"preset": "paper", "model": {"window": 8, "stem": 2, "widths": [4], "bottleneck": 4}},
    "activity": {"preset": "paper", "model": {"width": 8, "layers": 0, "tokens": "inhabited", "adversarial_weight": 1}},
    "landuse": {"model": {"width": 8, "ensemble": 1, "sectors": False}, "splits": {"folds": 2, "forward": False}},
}
"""Quick to compile, yet with all that crosses devices: batch norm, both halves of a GAN, noise and an idle device."""


def gradients(state):
    learners = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, Learner))
    return [optax.tree.get(learner.opt_state, "mu") for learner in learners]


def gap(found, expected):
    found, expected = (np.asarray(ravel_pytree(tree)[0], float) for tree in (found, expected))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def first(tree):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], tree)


def under_pmap(job, training):
    """The first member's gradients and validation loss after a step, as a user would get them."""
    dataset, seeds = job.datasets[0], np.array([training.seed, 0])
    member = first(job.members)

    def shares(batches):
        ids, valid = batches.ids[0], batches.valid[0]
        if job.split == "batch":
            return ids.reshape(4, -1), valid.reshape(4, -1)
        return np.tile(ids, (4, 1)), np.tile(valid, (4, 1))

    def gather(data, ids, valid):
        batch = job.gather(data, ids, valid, member)
        if job.split == "batch":
            return batch
        # A whole city is split by period, and the example has four.
        return jax.tree.map(lambda leaf: leaf.reshape(4, 1, *leaf.shape[1:])[jax.lax.axis_index("mine")], batch)

    @partial(jax.pmap, axis_name="mine", in_axes=(None, None, 0, 0))
    def run(state, data, train, held_out):
        state, _ = job.step(state, gather(data, *train), _key(seeds, 1), axis_name="mine")
        total, count = jax.lax.psum(job.validate(state, gather(data, *held_out)), "mine")
        return gradients(state), total / count

    parts = 4 if job.split == "batch" else 1
    train = order.shuffled([dataset.train], training.batch_size, parts, training.seed, [0])
    held_out = order.in_turn([dataset.validation], training.batch_size, parts)
    return first(run(jax.jit(job.init)(_key(seeds, 0)), dataset.data, shares(train), shares(held_out)))


def compare(task):
    request = examples.request(task, training__max_steps=1, training__clip_norm=1e9, **SMALL[task])
    data, seen = request.read(), {}

    def fit_on(count, job, training):
        dataset, training = job.datasets[0], replace(training, batch_size=8)
        job = replace(job, datasets=[replace(dataset, train=dataset.train[:5], validation=dataset.validation[:5])])
        keeping = replace(job, weights=lambda state: (job.weights(state), gradients(state)))
        fitted = fit(keeping, training, devices=jax.devices()[:count])
        seen[count], seen["job"] = (fitted.weights[1], fitted.history[0]["validation"]), (job, training)
        return replace(fitted, weights=fitted.weights[0])

    predictors = (examples.trained(request, data, partial(fit_on, count)) for count in (1, 4))
    one, four = (request.task.evaluate(predictor, request.study, data).scores for predictor in predictors)
    mapped = under_pmap(*seen["job"])
    return {
        "gradients": gap(seen[4][0], seen[1][0]),
        "validation": gap(seen[4][1], seen[1][1]),
        "scores": max(gap(*(next(iter(scores[group]["model"].values())) for scores in (four, one))) for group in one),
        "pmap gradients": gap(mapped[0], first(seen[1][0])),
        "pmap validation": gap(mapped[1], seen[1][1]),
    }


if __name__ == "__main__":
    print(json.dumps({task: compare(task) for task in sys.argv[1:]}))
