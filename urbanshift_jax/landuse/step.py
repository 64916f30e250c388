"""The loss, the training step, and the city as each network sees it."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from urbanshift_jax.landuse.config import CLASSES, LanduseConfig
from urbanshift_jax.landuse.data.graph import pad_edges
from urbanshift_jax.landuse.data.periods import Periods, Split
from urbanshift_jax.landuse.data.scalers import Scalers, stacked_scalers, standardise
from urbanshift_jax.landuse.model import Inputs, Prediction, UrbanSTA4CLC
from urbanshift_jax.landuse.stgcn import STGCN
from urbanshift_jax.nn.cliques import Cliques
from urbanshift_jax.nn.diffusion import diffusion_loss
from urbanshift_jax.nn.reduce import device_sum, masked_mean
from urbanshift_jax.training import Learner, Optimiser, example_keys

PENALTY_STEPS = 100
TRAIN = 0
VALIDATION = 1
"""The ids of the job's two examples: the whole city as training sees it, and as validation does."""


class Batch(NamedTuple):
    """Whole periods. Every array starts with the period axis, so `jax.pmap` can split a batch along it.

    Attributes:
        weight: Of each block's cross-entropy, which balances the classes; 0 where a block is not scored.
        period: Each period's index in the whole batch, which keys its dropout.
    """

    inputs: Inputs
    change: Float[ArrayLike, "periods blocks"]
    classes: Int[ArrayLike, "periods blocks"]
    weight: Float[ArrayLike, "periods blocks"]
    period: Int[ArrayLike, " periods"]


class View(NamedTuple):
    """The graph among the blocks that are visible, and the blocks that are scored."""

    graph: jraph.GraphsTuple
    cliques: tuple[Cliques, ...]
    scored: Bool[ArrayLike, "*batch periods blocks"]


class Member(NamedTuple):
    """One network's scalers, and its views stacked in the order `TRAIN`, `VALIDATION`."""

    scalers: Scalers
    views: View


def build_model(config: LanduseConfig, sectors: int, dtype: DTypeLike = jnp.float32) -> nn.Module:
    """The network that `config` describes, for inputs with this many sectors."""
    return STGCN(config, dtype) if config.architecture == "stgcn" else UrbanSTA4CLC(config, sectors, dtype)


def losses(
    prediction: Prediction, batch: Batch, config: LanduseConfig, axis_name: str | None = None
) -> dict[str, Array]:
    """Eq. 17-19. The squared error and the diffusion term are in units of the change's variance."""
    scored = jnp.greater(batch.weight, 0)
    deviation = jnp.asarray(batch.inputs.deviation)[:, None]
    entropy = optax.softmax_cross_entropy_with_integer_labels(prediction.logits, batch.classes)
    parts = {
        "classes": masked_mean(entropy * batch.weight, scored, axis_name),
        "change": masked_mean(((prediction.change - batch.change) / deviation) ** 2, scored, axis_name),
    }
    loss = parts["classes"] + config.regression_weight * parts["change"]
    if config.diffusion != "none":
        field = prediction.change / deviation
        parts["diffusion"] = diffusion_loss(field, batch.inputs.graph, prediction.rates, config.diffusion, axis_name)
        loss += config.diffusion_weight * parts["diffusion"]
    return {"loss": loss, **parts}


def init_state(key: PRNGKeyArray, inputs: Inputs, model: nn.Module, optimiser: Optimiser) -> Learner:
    """New weights for inputs like these."""
    return Learner.create(model.init(key, inputs)["params"], optimiser)


def train_step(
    state: Learner, batch: Batch, key: PRNGKeyArray, axis_name: str | None = None, *, model: nn.Module
) -> tuple[Learner, dict[str, Array]]:
    """One full-batch update. Under `jax.pmap` over periods, with `axis_name`, it is the whole batch's.

    >>> from functools import partial
    >>> from urbanshift_jax.landuse.data.periods import random_periods
    >>> periods, config, key = random_periods(periods=2, blocks=20, weeks=4), LanduseConfig(width=8), jax.random.key(0)
    >>> model, batch = build_model(config, sectors=3), whole_batch(periods, config)
    >>> state = jax.jit(init_state, static_argnums=(2, 3))(key, batch.inputs, model, Optimiser())
    >>> state, metrics = jax.jit(partial(train_step, model=model))(state, batch, key)
    >>> sorted(metrics)
    ['change', 'classes', 'diffusion', 'loss']
    """
    noise = example_keys(jax.random.fold_in(key, state.count), jnp.asarray(batch.period))

    def objective(params: PyTree) -> tuple[Array, dict[str, Array]]:
        parts = losses(model.apply({"params": params}, batch.inputs, noise), batch, model.config, axis_name)
        if not model.config.penalty:
            return parts["loss"], parts
        cases = device_sum(jnp.count_nonzero(batch.weight), axis_name)
        return parts["loss"] + model.config.penalty * _squares(params, state.count) / jnp.maximum(cases, 1), parts

    state, _, metrics = state.descend(objective, axis_name)
    return state, metrics


def _squares(params: PyTree, steps: Array) -> ArrayLike:
    """Of the weight matrices. The encoders' share grows with the steps, so validation chooses how strong it is.

    They are deep: the full penalty from the start would switch them off before they had learned anything.
    """
    share = 0.1 + 0.9 * jnp.minimum(steps / PENALTY_STEPS, 1) ** 4
    return sum(
        (share if name in ("temporal", "spatial") else 1) * (leaf**2).sum()
        for name, layer in params.items()
        for leaf in jax.tree.leaves(layer)
        if leaf.ndim > 1
    )


def gather(data: tuple[Inputs, Array, Array], ids: Array, valid: Array, member: Member) -> Batch:
    """The city as this member sees it in training or in validation, as `ids[0]` says."""
    shared, change, classes = data
    scalers = member.scalers
    view = jax.tree.map(lambda leaf: jnp.asarray(leaf)[ids[0]], member.views)
    inputs = standardise(shared._replace(graph=view.graph, cliques=view.cliques), scalers)
    weight = jnp.where(view.scored & valid[0], 1 / (len(CLASSES) * jnp.asarray(scalers.prior)[classes]), 0)
    return Batch(inputs, change, classes, weight, jnp.arange(len(change)))


def first_batch(data: tuple[Inputs, Array, Array], members: Member) -> Batch:
    """The first member's training batch."""
    return gather(data, jnp.array([TRAIN]), jnp.array([True]), jax.tree.map(lambda leaf: leaf[0], members))


def whole_batch(periods: Periods, config: LanduseConfig) -> Batch:
    """A training batch of every chosen block, for a loop of one's own."""
    split = Split(train=periods.chosen, validation=np.zeros_like(periods.chosen))
    return jax.jit(first_batch)(*training_arrays(periods, config, [split]))


def training_arrays(periods: Periods, config: LanduseConfig, splits: Sequence[Split]) -> tuple[PyTree, Member]:
    """`gather`'s data, which all members share, and a member for each split."""
    views = []
    for split in splits:
        for visible, scored in ((split.train, split.train), (split.train | split.validation, split.validation)):
            inputs = periods.inputs(config, visible)
            views.append(View(inputs.graph, inputs.cliques, scored & periods.labelled))
    edges = max(view.graph.senders.shape[1] for view in views)
    views = [view._replace(graph=pad_edges(view.graph, edges)) for view in views]
    members = Member(
        scalers=stacked_scalers(periods, config, [split.train for split in splits]),
        views=jax.tree.map(lambda *leaves: np.stack(leaves).reshape(len(splits), 2, *leaves[0].shape), *views),
    )
    shared = inputs._replace(graph=None, cliques=())
    return (shared, np.nan_to_num(periods.change).astype(np.float32), periods.classes), members
