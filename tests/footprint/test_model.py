from dataclasses import replace

import jax
import numpy as np
import pytest

from urbanshift_jax.footprint.config import VARIANTS, FootprintConfig
from urbanshift_jax.footprint.model import ConditionalUNet, History, Inputs
from urbanshift_jax.footprint.step import weighted_loss
lazy from benchmarks.twins import footprint as twins

WINDOW = 11
SMALL = FootprintConfig(WINDOW, stem=3, widths=(4, 6), bottleneck=8, condition=5)


def city_inputs():
    """Homes in two corners and in the middle of a 9 × 14 city."""
    random = np.random.default_rng(0)
    footprint = (random.random((3, WINDOW, WINDOW)) < 0.3).astype(np.float32)
    origins = np.array([[0, 0], [8, 13], [4, 6]], np.int32) - WINDOW // 2
    return Inputs(footprint, random.random((9, 14, 7), np.float32), random.random((3, 7), np.float32), origins)


def random_variables(model, inputs):
    """Weights with nothing left at zero, so that FiLM and every bias count."""
    random = np.random.default_rng(1)

    def draw(path, leaf):
        if path[-1].key in ("scale", "variance"):
            return random.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        return random.normal(0, 0.7 / np.sqrt(np.prod(leaf.shape[:-1]) + 4), leaf.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, jax.eval_shape(model.init, jax.random.key(0), inputs))


def test_a_dense_context_for_each_person_gives_what_the_city_map_gives():
    inputs, random = city_inputs(), np.random.default_rng(2)
    cells = np.array([[60, 61, 73, WINDOW**2], [60, 59, 48, 37], [16, 60, 100, WINDOW**2]])
    shapes = ((3, 4), (3, 4, 2), (3, 2), (3, WINDOW, WINDOW, 2))
    history = History(cells, *(random.random(shape, np.float32) for shape in shapes))

    def bordered(city):
        padded = np.pad(city, ((WINDOW, WINDOW), (WINDOW, WINDOW), (0, 0)))
        return np.stack([padded[r : r + WINDOW + 2, c : c + WINDOW + 2] for r, c in inputs.origins + WINDOW - 1])

    shared = inputs._replace(history=history)
    dense = shared._replace(context=bordered(inputs.context), origins=None)
    model = ConditionalUNet(replace(SMALL, history=4))
    variables = random_variables(model, shared)
    np.testing.assert_allclose(*(jax.jit(model.apply)(variables, one) for one in (shared, dense)), atol=2e-5)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_sees_only_its_own_conditions(variant):
    inputs, model = city_inputs(), ConditionalUNet(replace(SMALL, widths=(4,), **VARIANTS[variant]))
    variables, apply = random_variables(model, inputs), jax.jit(model.apply)

    def responds(**change):
        return not np.array_equal(apply(variables, inputs), apply(variables, inputs._replace(**change)))

    assert responds(context=inputs.context[::-1]) == (variant != "plain")
    assert responds(reliance=inputs.reliance[::-1]) == (variant not in ("plain", "spatial"))
    assert ("down0_attention" in variables["params"]) == (variant != "plain")


def test_a_window_smaller_than_the_poolings_works():
    model = ConditionalUNet(SMALL)
    inputs = city_inputs()._replace(footprint=np.ones((3, 3, 3), np.float32))
    gradient = jax.jit(jax.grad(lambda variables: model.apply(variables, inputs).sum()))(
        random_variables(model, inputs)
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_the_weight_of_eq_6_falls_on_visited_cells():
    visited = np.array([[[True, False], [False, False]]])
    weight = 1 + (5 - 1) * (1 - 1 / 4)
    np.testing.assert_allclose(
        weighted_loss(np.zeros((1, 2, 2), np.float32), visited, 5), np.log(2) * (weight + 3) / 4, rtol=1e-6
    )


@pytest.mark.parametrize(
    "config",
    [replace(SMALL, stem=16, widths=(32, 6)), replace(SMALL, widths=(4,), **VARIANTS["modulation"])],
    ids=["full", "modulation"],
)
def test_outputs_loss_and_gradients_match_both_forms_of_the_twin(config):
    torch = pytest.importorskip("torch")

    inputs, model = city_inputs(), ConditionalUNet(config)
    variables, visited = random_variables(model, inputs), np.roll(inputs.footprint, 1, 0)

    def objective(params):
        logits, _ = model.apply(variables | {"params": params}, inputs, train=True, mutable="batch_stats")
        return weighted_loss(logits, visited > 0, config.max_weight).mean(), logits

    (loss, logits), gradients = jax.jit(jax.value_and_grad(objective, has_aux=True))(variables["params"])
    gradients = twins.from_flax(gradients)
    footprint, city, reliance, origins = map(torch.tensor, inputs[:4])
    for shared in (False, True):
        twin = twins.UNet(config, 7, shared)
        twin.load_state_dict(twin.state_dict() | twins.from_flax(variables["params"]))
        their_logits = twin(footprint, twins.bordered(city, WINDOW), reliance, origins)
        their_loss = twins.loss(their_logits, torch.tensor(visited), config.max_weight)
        their_loss.backward()
        np.testing.assert_allclose(logits, their_logits.detach(), atol=2e-5)
        np.testing.assert_allclose(loss, their_loss.item(), rtol=1e-5)
        assert gradients.keys() == dict(twin.named_parameters()).keys()
        for name, weight in twin.named_parameters():
            np.testing.assert_allclose(gradients[name], weight.grad, atol=1e-6 + 1e-4 * weight.grad.abs().max().item())
