"""A network's weights together with its optimiser."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PyTree


@dataclass(frozen=True)
class Optimiser:
    """AdamW after clipping by global norm. It compares by value, so equal settings never retrace."""

    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    clip_norm: float = 1.0

    def build(self) -> optax.GradientTransformation:
        """The Optax transformation."""
        adam = optax.adamw(
            self.learning_rate,
            weight_decay=self.weight_decay,
            mask=lambda params: jax.tree.map(lambda leaf: leaf.ndim > 1, params),
        )
        return optax.chain(optax.clip_by_global_norm(self.clip_norm), adam)


class Learner(flax.struct.PyTreeNode):
    """One network in training. A task's state is any pytree of these.

    Attributes:
        params: The weights.
        stats: Whatever changes without a gradient, such as batch-norm statistics.
        opt_state: The optimiser's state.
        average: A moving average of the weights over about `averaging` updates; None if that is 0.
        count: Updates so far. Steps fold it into their key.
        rate: Multiplies the learning rate. The engine lowers it on a plateau.

    >>> learner = Learner.create({"w": jnp.ones(())}, Optimiser(learning_rate=0.1))
    >>> learner, loss, _ = learner.descend(lambda params: (params["w"] ** 2, None))
    >>> round(float(learner.params["w"]), 3), float(loss)
    (0.9, 1.0)
    """

    params: PyTree
    stats: PyTree
    opt_state: optax.OptState
    average: PyTree
    count: Int[Array, "*members"]
    rate: Float[Array, "*members"]
    optimiser: Optimiser = flax.struct.field(pytree_node=False)
    averaging: int = flax.struct.field(pytree_node=False)

    @classmethod
    def create(cls, params: PyTree, optimiser: Optimiser, stats: PyTree = None, averaging: int = 0) -> Self:
        """A learner that has taken no step."""
        return cls(
            params=params,
            stats=stats,
            opt_state=optimiser.build().init(params),
            average=jax.tree.map(jnp.copy, params) if averaging else None,
            count=jnp.zeros((), jnp.int32),
            rate=jnp.ones((), jnp.float32),
            optimiser=optimiser,
            averaging=averaging,
        )

    @property
    def averaged(self) -> PyTree:
        """The weights to validate and predict with: their average, if one is kept."""
        return self.average if self.averaging else self.params

    def descend(
        self, objective: Callable[[PyTree], tuple[Array, Any]], axis_name: str | None = None
    ) -> tuple[Self, Float[Array, ""], Any]:
        """One update on `objective(params) -> (loss, extra)`. Returns the new learner, the loss and the extra."""
        (loss, extra), gradients = jax.value_and_grad(objective, has_aux=True)(self.params)
        return self.apply(gradients, axis_name), loss, extra

    def apply(self, gradients: PyTree, axis_name: str | None = None) -> Self:
        """One update along `gradients`.

        With an `axis_name`, they must be those of the whole batch's loss, as `masked_mean` gives it. Their mean over
        the devices is then right under both `jax.pmap` and `jax.shard_map`.
        """
        if axis_name is not None:
            gradients = jax.lax.pmean(gradients, axis_name)
        updates, opt_state = self.optimiser.build().update(gradients, self.opt_state, self.params)
        params = jax.tree.map(lambda weight, update: weight + self.rate * update, self.params, updates)
        count = self.count + 1
        average = None
        if self.averaging:
            # At first the average is over the latest quarter of the updates, so the initial weights are soon forgotten.
            share = jnp.maximum(1 / self.averaging, 4 / (count + 3))
            average = optax.incremental_update(params, self.average, share)
        return self.replace(params=params, opt_state=opt_state, average=average, count=count)
