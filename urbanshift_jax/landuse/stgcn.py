"""The paper's STGCN baseline (Yu, Yin and Zhu, 2018), in its first-order form, with the same heads as the model."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from urbanshift_jax.landuse.config import LanduseConfig
from urbanshift_jax.landuse.model import Heads, Inputs, Prediction
from urbanshift_jax.nn.diffusion import edge_weights


def propagate(values: Float[Array, "blocks ..."], graph: jraph.GraphsTuple) -> Float[Array, "blocks ..."]:
    """D^-½ (A + I) D^-½ times `values`, where D holds the degrees of A + I."""
    weights = edge_weights(graph)
    count = values.shape[0]
    scale = jax.lax.rsqrt(1 + jraph.segment_sum(weights, graph.receivers, count))[:, None]
    scaled = scale * values.reshape(count, -1)
    around = jraph.segment_sum(weights[:, None] * scaled[graph.senders], graph.receivers, count)
    return (scale * (scaled + around)).reshape(values.shape)


class GatedConvolution(nn.Module):
    """A causal convolution over three tokens, with a residual, through a gated linear unit."""

    features: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, values: Float[Array, "periods blocks tokens channels"]) -> Array:
        tokens = values.shape[2]
        padded = jnp.pad(values, [(0, 0), (0, 0), (2, 0), (0, 0)])
        windows = jnp.concatenate([padded[:, :, lag : lag + tokens] for lag in range(3)], -1)
        content, gate = jnp.split(nn.Dense(2 * self.features, dtype=self.dtype)(windows), 2, -1)
        return (content + nn.Dense(self.features, use_bias=False, dtype=self.dtype)(values)) * nn.sigmoid(gate)


class STGCN(nn.Module):
    """Two blocks of temporal, graph and temporal convolution on relation 0; the attributes join at the heads."""

    config: LanduseConfig = LanduseConfig()
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, inputs: Inputs, noise: PRNGKeyArray | None = None) -> Prediction:
        width = self.config.width
        observed = jnp.asarray(inputs.observed)[..., None]
        hidden = jnp.where(observed, inputs.series, 0)
        for _ in range(2):
            hidden = GatedConvolution(width, self.dtype)(hidden)
            narrow = nn.Dense(max(width // 4, 1), dtype=self.dtype)(hidden)
            hidden = nn.relu(narrow + jax.vmap(propagate)(narrow, inputs.graph))
            hidden = GatedConvolution(width, self.dtype)(hidden)
            # Over channels alone: the original also normalises over nodes, which would let held-out blocks in.
            hidden = jnp.where(observed, nn.LayerNorm(dtype=self.dtype)(hidden), 0)
        temporal = nn.Dense(width, dtype=self.dtype)(hidden.reshape(*hidden.shape[:2], -1))
        own = nn.Dense(width, dtype=self.dtype)(inputs.attributes)
        return Heads(width, self.dtype, name="heads")(jnp.concatenate([temporal, own], -1), inputs.deviation)
