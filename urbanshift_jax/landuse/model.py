"""Urban-STA4CLC: attention over weeks and over related blocks, fused into a change and its class."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from urbanshift_jax.landuse.config import CLASSES, LanduseConfig
from urbanshift_jax.nn.cliques import Cliques
from urbanshift_jax.nn.event_attention import EventAttention, EventImpact
from urbanshift_jax.nn.gat import RelationGAT

IMPACT_GAIN = 8.0
"""Events are brief, so their impact is small beside a standardised series. This brings it to a like size."""


class Inputs(NamedTuple):
    """Periods of a city, standardised. Every array starts with the period axis, and periods share no edges.

    Attributes:
        series: Visits, active places, resilience and weather, by token of `LanduseConfig.weeks_per_token` weeks.
        observed: Which tokens have visits.
        event_weeks: Counted from the period's first week; negative before it.
        deviation: Of the change in training, repeated for each period. It is the unit of the change's head.
        graph: Relation 0, with its weights as `edges`. Self-edges are padding.
        cliques: The sectors, as relations from 1 on, in buckets by size.
    """

    series: Float[ArrayLike, "periods blocks tokens channels"]
    observed: Bool[ArrayLike, "periods blocks tokens"]
    event_weeks: Float[ArrayLike, "periods events"]
    severity: Float[ArrayLike, "periods blocks events"]
    attributes: Float[ArrayLike, "periods blocks attributes"]
    deviation: Float[ArrayLike, " periods"]
    graph: jraph.GraphsTuple
    cliques: tuple[Cliques, ...] = ()


class Prediction(NamedTuple):
    """The change of share (eq. 15), the logits of `CLASSES`, and the diffusion rates a⁺ and a⁻ (eq. 16)."""

    change: Float[Array, "periods blocks"]
    logits: Float[Array, "periods blocks 3"]
    rates: Float[Array, "2"]


class Heads(nn.Module):
    """Eq. 14-15, with three class logits beside the change."""

    width: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, embeddings: Float[Array, "periods blocks features"], deviation: ArrayLike) -> Prediction:
        fused = nn.relu(nn.Dense(self.width, dtype=self.dtype, name="fuse")(embeddings))
        # Changes may be thousandths. Without their unit, one step of Adam would overshoot them all.
        change = nn.Dense(1, name="change")(fused)[..., 0] * jnp.asarray(deviation)[:, None]
        rates = self.param("rates", nn.initializers.constant(0.5), (2,))
        return Prediction(nn.tanh(change), nn.Dense(len(CLASSES), name="classes")(fused), rates)


class UrbanSTA4CLC(nn.Module):
    """The model, with every variant of the paper as a `LanduseConfig`.

    Attributes:
        sectors: How many sector relations the inputs' cliques may name.

    >>> from urbanshift_jax.landuse.data.periods import random_periods
    >>> inputs = random_periods(periods=2, blocks=30, weeks=8).inputs(LanduseConfig())
    >>> model = UrbanSTA4CLC(LanduseConfig(width=8), sectors=3)
    >>> jax.eval_shape(model.init_with_output, jax.random.key(0), inputs)[0].logits.shape
    (2, 30, 3)
    """

    config: LanduseConfig = LanduseConfig()
    sectors: int = 0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, inputs: Inputs, noise: PRNGKeyArray | None = None) -> Prediction:
        """`noise` holds one key for each period, and turns dropout on."""
        config = self.config
        attributes = _drop(jnp.asarray(inputs.attributes), noise, 0, config.dropout)
        branches = [self._temporal(inputs), self._spatial(inputs, attributes)]
        branches = [_drop(one, noise, 1 + n, config.branch_dropout, whole=True) for n, one in enumerate(branches)]
        if config.own_attributes:
            branches.append(nn.Dense(config.width, dtype=self.dtype, name="own")(attributes))
        embeddings = _drop(jnp.concatenate(branches, -1), noise, 3, config.dropout)
        return Heads(config.width, self.dtype, name="heads")(embeddings, inputs.deviation)

    def _temporal(self, inputs: Inputs) -> Float[Array, "periods blocks width"]:
        config = self.config
        series = jnp.asarray(inputs.series)
        impact = None
        if config.events:
            weeks = jnp.arange(series.shape[2] * config.weeks_per_token, dtype=jnp.float32)
            impact = EventImpact(name="impact")(weeks, inputs.event_weeks, inputs.severity)
            impact = impact.reshape(*series.shape[:3], config.weeks_per_token).mean(-1)
            if config.impact_series:
                series = jnp.concatenate([series, IMPACT_GAIN * impact[..., None]], -1)
        layer = EventAttention(config.width, config.heads, dtype=self.dtype, name="temporal")
        return layer(series, impact, inputs.observed)

    def _spatial(self, inputs: Inputs, attributes: Array) -> Float[Array, "periods blocks width"]:
        sectors, cliques = (self.sectors, inputs.cliques) if self.config.sectors else (0, ())
        by_period = nn.vmap(
            RelationGAT, variable_axes={"params": None, "intermediates": 0}, split_rngs={"params": False}
        )
        layer = by_period(self.config.width, clique_relations=sectors, dtype=self.dtype, name="spatial")
        return layer(inputs.graph._replace(nodes=attributes), cliques).nodes


def _drop(values: Array, noise: PRNGKeyArray | None, site: int, rate: float, whole: bool = False) -> Array:
    """Dropout keyed by period, so that it does not depend on the device that holds the period."""
    if noise is None or not rate:
        return values
    shape = (values.shape[1], 1 if whole else values.shape[2])
    kept = jax.vmap(lambda key: jax.random.bernoulli(jax.random.fold_in(key, site), 1 - rate, shape))(noise)
    return jnp.where(kept, values / (1 - rate), 0)
