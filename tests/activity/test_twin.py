"""The same weights give the same forecasts, losses and gradients as the PyTorch twins."""

import jax
import numpy as np
import pytest

from benchmarks.cases.activity import random_city
from urbanshift_jax.activity import step
from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data.layout import lay_out
from urbanshift_jax.training import Training

torch = pytest.importorskip("torch")
twins = pytest.importorskip("benchmarks.twins.activity")


@pytest.mark.parametrize(("tokens", "layers"), [("all", 2), ("inhabited", 1)])
def test_matches_both_twins(tokens, layers):
    config = ActivityConfig(tokens=tokens, width=16, layers=layers, heads=2, adversarial_weight=0.5)
    cells, shape, visits, drivers = random_city({"rows": 7, "columns": 5, "cells": 6}, days=3)
    visits[28, 0] = visits[26, 1] = np.nan
    layout, random = lay_out(cells, shape, config), np.random.default_rng(0)
    state = jax.eval_shape(lambda: step.init_state(jax.random.key(0), config, Training()))
    state = jax.tree.map(lambda leaf: random.normal(0, 0.3, leaf.shape).astype(leaf.dtype), state)
    noise, ids = random.normal(size=(3, config.noise)).astype(np.float32), np.arange(28, 31)

    @jax.jit
    def ours(state, series, ids):
        batch = step.gather(series, ids, ids > 0, history=28)
        frame, change, _ = step.forecast(state.model, state.generator.params, layout, *batch[:2], noise)
        return batch, frame.visits(change), *step.gradients(state, batch, noise)

    with jax.default_matmul_precision("highest"):
        batch, forecast, *gradients, metrics = jax.device_get(ours(state, step.Series(visits, drivers, layout), ids))
    history, known, target, drawn = map(torch.tensor, (*batch[:3], noise))

    for form in (None, layout):
        gan = twins.GAN(config, twins.Map(cells, shape, config, form))
        networks = (gan.generator, gan.discriminator)
        for network, learner in zip(networks, (state.generator, state.discriminator), strict=True):
            for parameter, array in network.paired(learner.params):
                parameter.data.copy_(torch.tensor(array))
        np.testing.assert_allclose(forecast, gan.forecast(history, known, drawn).detach(), rtol=1e-4, atol=0.02)
        losses = [loss.item() for loss in gan.backward(history, known, target, drawn)]
        np.testing.assert_allclose([metrics["loss"], metrics["discriminator"]], losses, rtol=1e-5)
        for network, tree in zip(networks, gradients, strict=True):
            for parameter, array in network.paired(tree):
                assert abs(array).max() > 0
                np.testing.assert_allclose(array, parameter.grad, rtol=0, atol=1e-4 * abs(array).max() + 1e-7)
