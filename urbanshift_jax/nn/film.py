"""Feature-wise linear modulation."""

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float


class FiLM(nn.Module):
    """`features · (1 + γ) + β`, with γ and β projected from each example's condition. It starts as the identity.

    >>> import jax
    >>> maps, condition = jnp.ones((2, 5, 5, 3)), jnp.ones((2, 4))
    >>> modulated, _ = FiLM().init_with_output(jax.random.key(0), maps, condition)
    >>> bool((modulated == maps).all())
    True
    """

    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, features: Float[Array, "batch *places features"], condition: Float[Array, "batch condition"]
    ) -> Float[Array, "batch *places features"]:
        chex.assert_rank(condition, 2)
        affine = nn.Dense(2 * features.shape[-1], kernel_init=nn.initializers.zeros, name="projection")(condition)
        gamma, beta = jnp.split(jnp.expand_dims(affine, range(1, features.ndim - 1)), 2, axis=-1)
        return (features * (1 + gamma) + beta).astype(self.dtype)
