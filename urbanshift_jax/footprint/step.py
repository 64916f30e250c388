"""One update of the conditional UNet."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from urbanshift_jax.footprint.config import FootprintConfig
from urbanshift_jax.footprint.data.people import People, look_up, model_inputs
from urbanshift_jax.footprint.model import ConditionalUNet, Inputs
from urbanshift_jax.footprint.resample import paint
from urbanshift_jax.nn.reduce import masked_mean
from urbanshift_jax.training import Learner, Optimiser


class Batch(NamedTuple):
    """The inputs, the cells visited after the event, and which examples are real rather than padding."""

    inputs: Inputs
    visited: Bool[Array, "batch window window"]
    valid: Bool[Array, " batch"]


def weighted_loss(
    logits: Float[Array, "batch window window"], visited: Bool[Array, "batch window window"], max_weight: float
) -> Float[Array, " batch"]:
    """Each person's mean cross-entropy, in which visited cells carry the weight of eq. 6."""
    labels = visited.astype(jnp.float32)
    weight = 1 + (max_weight - 1) * (1 - labels.mean((1, 2), keepdims=True))
    return (jnp.where(visited, weight, 1) * optax.sigmoid_binary_cross_entropy(logits, labels)).mean((1, 2))


def init_state(key: PRNGKeyArray, inputs: Inputs, model: ConditionalUNet, optimiser: Optimiser) -> Learner:
    """New weights for inputs like these."""
    initial = model.init(key, inputs)
    stats = {"batch_stats": initial["batch_stats"]}
    return Learner.create(initial["params"], optimiser, stats, averaging=model.config.averaging)


def variables(state: Learner) -> dict[str, PyTree]:
    """The weights to predict with, as `ConditionalUNet.apply` takes them: the running average, if one is kept."""
    return {"params": state.averaged} | state.stats


def train_step(
    state: Learner, batch: Batch, key: PRNGKeyArray, axis_name: str | None = None, *, model: ConditionalUNet
) -> tuple[Learner, dict[str, Array]]:
    """One update. Under `jax.pmap`, pass its `axis_name`. The model has no noise, so `key` goes unused.

    >>> import jax
    >>> model = ConditionalUNet(FootprintConfig(stem=2, widths=(4,), bottleneck=4))
    >>> footprint, key = jnp.eye(6)[None], jax.random.key(0)
    >>> inputs = Inputs(footprint, jnp.ones((10, 10, 3)), jnp.ones((1, 3)), jnp.array([[2, 2]]))
    >>> state = jax.jit(init_state, static_argnums=(2, 3))(key, inputs, model, Optimiser())
    >>> batch = Batch(inputs, visited=footprint > 0, valid=jnp.array([True]))
    >>> state, metrics = jax.jit(train_step, static_argnames="model")(state, batch, key, model=model)
    >>> int(state.count), bool(metrics["loss"] > 0)
    (1, True)
    """

    def objective(params: PyTree) -> tuple[Array, PyTree]:
        logits, changed = model.apply(
            variables(state) | {"params": params},
            batch.inputs,
            train=True,
            valid=batch.valid,
            axis_name=axis_name,
            mutable="batch_stats",
        )
        losses = weighted_loss(logits, batch.visited, model.config.max_weight)
        return masked_mean(losses, batch.valid, axis_name), changed

    state, loss, stats = state.descend(objective, axis_name)
    return state.replace(stats=stats), {"loss": loss}


def gather(
    people: People, ids: Int[Array, " batch"], valid: Bool[Array, " batch"], member: None, *, config: FootprintConfig
) -> Batch:
    """The batch of the examples `ids`, made on the device."""
    entries, setting = look_up(people, ids, config.window)
    visited = paint(entries.cells, entries.visited, config.window)
    return Batch(model_inputs(entries, setting, config), visited, valid)
