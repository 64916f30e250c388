"""PHMIN's generator and discriminator (figure 4 of the paper). The same weights serve a map of any shape."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int

from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data.features import Frame
from urbanshift_jax.activity.data.layout import Layout
from urbanshift_jax.nn.transformer import TransformerEncoder, position_code


def extend(x: Float[Array, "batch cells *rest"], count: int, fill: float = 0) -> Float[Array, "batch count *rest"]:
    """`x` for the first `count` cells of a layout, with `fill` for those that are not inhabited."""
    return jnp.pad(x, [(0, 0), (0, count - x.shape[1])] + [(0, 0)] * (x.ndim - 2), constant_values=fill)


class CellConv(nn.Module):
    """A zero-padded convolution of a map, computed only at the cells whose `neighbours` are listed."""

    features: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch cells channels"], neighbours: Int[ArrayLike, "listed taps"]
    ) -> Float[Array, "batch listed features"]:
        batch, cells, channels = x.shape
        listed, taps = jnp.shape(neighbours)
        x = x.astype(self.dtype)
        if taps == 1:
            patches = extend(x[:, :listed], listed)
        else:
            patches = extend(x, cells + 1).at[:, neighbours].get(mode="clip")
        mixed = nn.Dense(self.features, dtype=self.dtype, name="taps")(patches.reshape(batch * listed, taps * channels))
        return mixed.reshape(batch, listed, self.features)


def _encode(tokens: Array, layout: Layout, config: ActivityConfig, dtype: DTypeLike) -> Array:
    code = position_code(jnp.asarray(layout.position), config.width).astype(dtype)
    return TransformerEncoder(config.layers, config.heads, dtype=dtype, name="encoder")(tokens + code[None])


class PHMIN(nn.Module):
    """The generator. It gives each cell's next change, and the log of that change's spread, in the frame's units.

    `Frame.visits` turns the change into a forecast. The published model has no spread of its own, and gives zeros.

    >>> import jax, numpy as np
    >>> from urbanshift_jax.activity import DRIVERS, lay_out, make_frame
    >>> config = ActivityConfig(width=8, layers=1, heads=2)
    >>> layout = lay_out(np.array([[0, 1], [2, 2]]), (3, 4), config)
    >>> frame = make_frame(jnp.full((1, 28, 2), 50.0), jnp.zeros((1, 29, len(DRIVERS))), config)
    >>> (change, _), _ = jax.jit(PHMIN(config).init_with_output)(jax.random.key(0), frame, layout, np.zeros((1, 16)))
    >>> frame.visits(change).tolist()  # Untrained, it repeats the last map.
    [[50.0, 50.0]]
    """

    config: ActivityConfig = ActivityConfig()
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, frame: Frame, layout: Layout, noise: Float[Array, "batch noise"]
    ) -> tuple[Float[Array, "batch outputs"], Float[Array, "batch outputs"]]:
        width = self.config.width
        dtype = self.dtype
        tokens = jnp.shape(layout.position)[0]

        local = nn.relu(CellConv(width, dtype, name="stem")(frame.features, layout.stem))
        features = jnp.concatenate([_encode(local[:, :tokens], layout, self.config, dtype), local[:, tokens:]], axis=1)

        hidden = nn.relu(nn.Dense(width, dtype=dtype, name="conditions")(frame.conditions))
        latent = jnp.concatenate([nn.Dense(width, dtype=dtype, name="latent")(hidden), noise.astype(dtype)], axis=1)
        gate = nn.sigmoid(nn.Dense(width, dtype=dtype, name="gate")(latent))[:, None]
        condition_map = nn.Dense(width // 4, dtype=dtype, name="condition_map")(latent)[:, None]
        condition_map = jnp.broadcast_to(condition_map, (*features.shape[:2], width // 4))
        fused = jnp.concatenate([gate * features, condition_map], axis=-1)

        decoded = nn.relu(CellConv(width // 2, dtype, name="decoder")(fused, layout.head))
        # The head is float32, since a change of a percent or two is near the resolution of bfloat16.
        terms = extend(frame.terms, decoded.shape[1])
        change = nn.Dense(terms.shape[-1], kernel_init=nn.initializers.zeros, name="head")(decoded)
        if self.config.inputs == "change":
            return change[..., 0], jnp.zeros_like(change[..., 0])
        spread = nn.Dense(1, kernel_init=nn.initializers.zeros, name="spread")(decoded)[..., 0]
        return (change * terms).sum(axis=-1), spread + extend(frame.log_scatter, decoded.shape[1])


class Discriminator(nn.Module):
    """The logit that a change of the map is real, given its conditions. Unobserved cells hold zeros."""

    config: ActivityConfig = ActivityConfig()
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, change: Float[Array, "batch cells"], conditions: Float[Array, "batch conditions"], layout: Layout
    ) -> Float[Array, " batch"]:
        width = self.config.width
        tokens = jnp.shape(layout.position)[0]
        local = nn.relu(CellConv(width, self.dtype, name="stem")(change[..., None], jnp.asarray(layout.stem)[:tokens]))
        local += nn.Dense(width, dtype=self.dtype, name="conditions")(conditions)[:, None]
        pooled = _encode(local, layout, self.config, self.dtype).mean(axis=1, dtype=jnp.float32)
        return nn.Dense(1, name="head")(pooled)[:, 0]
