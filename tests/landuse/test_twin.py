"""With the same weights, the PyTorch twins give our outputs, loss and gradients."""

from dataclasses import replace
from importlib.util import find_spec

import jax
import numpy as np
import pytest

from urbanshift_jax.landuse.config import LanduseConfig
from urbanshift_jax.landuse.data.periods import random_periods
from urbanshift_jax.landuse.step import build_model, losses, whole_batch
lazy from benchmarks.twins import landuse as twins

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="needs the `twins` extra")


@pytest.fixture(scope="module")
def ours():
    """Missing weeks, a block without visits, blocks that are not chosen, and enough blocks for several chunks."""
    random, config = np.random.default_rng(1), LanduseConfig(width=16)
    periods = random_periods(periods=2, blocks=61, weeks=52, sector_sizes=(50, 44, 28), attributes=5)
    periods.series[random.random(periods.series.shape[:3]) < 0.1] = np.nan
    periods.series[0, 3] = np.nan
    batch = whole_batch(replace(periods, chosen=random.random(periods.chosen.shape) < 0.9), config)
    model = build_model(config, sectors=3)
    shapes = jax.eval_shape(model.init, jax.random.key(0), batch.inputs)["params"]
    params = jax.tree.map(lambda leaf: random.normal(0, 0.2, leaf.shape).astype(np.float32), shapes)

    def objective(params):
        prediction = model.apply({"params": params}, batch.inputs)
        return losses(prediction, batch, config)["loss"], prediction

    with jax.default_matmul_precision("highest"):
        (loss, prediction), gradients = jax.jit(jax.value_and_grad(objective, has_aux=True))(params)
    assert (prediction.change > 0).any() and (prediction.change < 0).any()
    return jax.device_get((batch, params, prediction, loss, gradients))


@pytest.mark.parametrize("form", ["Twin", "FusedTwin", "SameAlgorithmTwin", "RematerialisedTwin"])
def test_outputs_loss_and_gradients_match(ours, form):
    batch, params, prediction, loss, gradients = ours
    twin = getattr(twins, form)(channels=6, attributes=5, sectors=3, width=16, chunk=50)
    twin.load_state_dict(twin.weights_of(params))
    data = twins.load(batch, dense=isinstance(twin, twins.SameAlgorithmTwin))

    change, logits = twin(data)
    np.testing.assert_allclose(change.detach(), prediction.change.ravel(), atol=2e-6)
    np.testing.assert_allclose(logits.detach(), prediction.logits.reshape(-1, 3), atol=2e-6)
    theirs = twin.loss(data)
    assert theirs.item() == pytest.approx(loss, rel=1e-5)

    theirs.backward()
    expected = twin.weights_of(gradients)
    floor = 1e-7 * max(gradient.abs().max() for gradient in expected.values())
    for name, parameter in twin.named_parameters():
        if not name.endswith("att_edge"):  # A fixed unit vector, which has no counterpart.
            assert (parameter.grad - expected[name]).abs().max() <= 1e-4 * expected[name].abs().max() + floor, name
