"""A pre-norm transformer encoder, and a position code for cells on a map."""

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from urbanshift_jax.errors import require
from urbanshift_jax.nn.attention import attend


def position_code(position: Float[Array, "tokens 2"], width: int) -> Float[Array, "tokens width"]:
    """Sines, then cosines, of each row and column, at wavelengths from 2π to 2,000π cells. `width` is a multiple of 4.

    >>> position_code(jnp.zeros((1, 2)), 4).tolist()
    [[0.0, 0.0, 1.0, 1.0]]
    """
    rates = 1000.0 ** -jnp.linspace(0, 1, width // 4)
    angles = (position[:, :, None] * rates[None, None]).reshape(position.shape[0], width // 2)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=1)


class TransformerEncoder(nn.Module):
    """Self-attention and a dense network, each after a layer norm and inside a residual, then a last layer norm.

    Tokens where `mask` is false are padding: nothing attends to them, and they come out as zeros.

    Attributes:
        layers: How many blocks.
        heads: Attention heads, among which the tokens' width is shared.
        expansion: The dense network's width, as a multiple of the tokens'.
        dtype: Of activations. Weights and norms are float32.

    >>> import jax
    >>> encoder, tokens = TransformerEncoder(layers=1, heads=2), jnp.ones((1, 5, 8))
    >>> jax.jit(encoder.init_with_output)(jax.random.key(0), tokens)[0].shape
    (1, 5, 8)
    """

    layers: int = 2
    heads: int = 4
    expansion: int = 2
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, tokens: Float[Array, "batch tokens width"], mask: Bool[Array, "batch tokens"] | None = None
    ) -> Float[Array, "batch tokens width"]:
        chex.assert_rank(tokens, 3)
        batch, length, width = tokens.shape
        require(width % self.heads == 0, f"A width of {width} cannot be shared among {self.heads} heads.")

        def keep(x: Array) -> Array:
            return x if mask is None else jnp.where(mask[..., None], x, 0)

        def dense(x: Array, features: int, name: str) -> Array:
            return nn.Dense(features, dtype=self.dtype, name=name)(x)

        def norm(x: Array, name: str) -> Array:
            return nn.LayerNorm(epsilon=1e-5, dtype=self.dtype, name=name)(x)

        x = keep(tokens).astype(self.dtype).reshape(batch * length, width)
        for layer in range(self.layers):
            projected = dense(norm(x, f"attention_norm_{layer}"), 3 * width, f"projection_{layer}")
            projected = projected.reshape(batch, length, 3 * self.heads, width // self.heads)
            query, key, value = jnp.split(projected, 3, axis=2)
            x += dense(attend(query, key, value, mask).reshape(x.shape), width, f"output_{layer}")
            hidden = dense(norm(x, f"dense_norm_{layer}"), self.expansion * width, f"expand_{layer}")
            x += dense(nn.relu(hidden), width, f"contract_{layer}")
        return keep(norm(x, "norm").reshape(tokens.shape))
