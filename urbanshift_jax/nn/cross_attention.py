"""Attention from many places to a few tokens."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float


class CrossAttention(nn.Module):
    """Every place attends to a few tokens, with one head, and adds the answer to its features.

    It computes `x + softmax(x Q (t K)ᵀ / √features) t V O`. The matrices Q and O are applied to the tokens and not to
    the places, so a place costs `2 · tokens · features` products rather than over `2 · features²`.

    >>> maps, tokens = jnp.ones((2, 5, 7, 16)), jnp.ones((2, 8, 4))
    >>> attended, _ = CrossAttention().init_with_output(jax.random.key(0), maps, tokens)
    >>> attended.shape
    (2, 5, 7, 16)
    """

    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, features: Float[Array, "batch *places features"], tokens: Float[Array, "batch tokens token_features"]
    ) -> Float[Array, "batch *places features"]:
        chex.assert_rank(tokens, 3)
        width = features.shape[-1]

        def matrix(name: str, rows: int) -> Array:
            return self.param(name, nn.initializers.lecun_normal(), (rows, width))

        keys = tokens @ matrix("key", tokens.shape[-1]) @ matrix("query", width).T * width**-0.5
        values = tokens @ matrix("value", tokens.shape[-1]) @ matrix("output", width)
        places = features.reshape(features.shape[0], -1, width).astype(self.dtype)
        # With tokens before places, the softmax runs along whole vectors.
        scores = jnp.einsum("btf,bpf->btp", keys.astype(self.dtype), places, preferred_element_type=jnp.float32)
        answers = jnp.einsum("btp,btf->bpf", jax.nn.softmax(scores, 1).astype(self.dtype), values.astype(self.dtype))
        return (places + answers).reshape(features.shape)
