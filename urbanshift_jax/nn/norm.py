"""Batch normalisation that is right under padding and across devices."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from urbanshift_jax.nn.reduce import device_sum


class MaskedBatchNorm(nn.Module):
    """Batch norm over every axis but the last, with float32 statistics from the valid examples of all devices.

    Sums and counts cross devices apart, so a device that holds only padding does no harm. The running statistics live
    in the `batch_stats` collection. They are a plain average of the first batches, until that would weigh a new batch
    less than `1 - momentum` does, so that they are usable after a single step.

    >>> values, valid = jnp.array([[1.0], [3.0], [99.0]]), jnp.array([True, True, False])
    >>> (normal, _) = MaskedBatchNorm().init_with_output(jax.random.key(0), values, train=True, valid=valid)
    >>> [round(float(value), 3) for value in normal[:2, 0]]
    [-1.0, 1.0]
    """

    momentum: float = 0.9
    epsilon: float = 1e-5
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        values: Float[Array, "batch *places features"],
        *,
        train: bool = False,
        valid: Bool[Array, " batch"] | None = None,
        axis_name: str | None = None,
    ) -> Float[Array, "batch *places features"]:
        if valid is not None:
            chex.assert_rank(valid, 1)
        features = values.shape[-1]
        scale = self.param("scale", nn.initializers.ones, (features,))
        bias = self.param("bias", nn.initializers.zeros, (features,))
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, features, jnp.float32)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, features, jnp.float32)
        batches = self.variable("batch_stats", "batches", jnp.zeros, (), jnp.float32)

        values = values.astype(jnp.float32)
        mean, variance = running_mean.value, running_variance.value
        if train:
            mean, variance, count = _moments(values, valid, axis_name)
            if not self.is_initializing():
                batches.value += count > 0
                weight = (count > 0) * jnp.maximum(1 / jnp.maximum(batches.value, 1), 1 - self.momentum)
                running_mean.value += weight * (mean - running_mean.value)
                running_variance.value += weight * (variance - running_variance.value)
        gain = scale * jax.lax.rsqrt(variance + self.epsilon)
        gain, shift = (jnp.broadcast_to(each, values.shape) for each in (gain, bias - mean * gain))
        return (values * gain + shift).astype(self.dtype)


def _moments(values: Array, valid: Array | None, axis_name: str | None) -> tuple[Array, Array, Array]:
    """Each feature's mean and variance over the valid examples, and the number of values behind them."""
    valid = jnp.ones(values.shape[0], bool) if valid is None else valid
    values = values.reshape(values.shape[0], -1, values.shape[-1])
    sums = jnp.where(valid[None, :, None], jnp.stack([values.sum(1), jnp.square(values).sum(1)]), 0).sum(1)
    sums, count = device_sum((sums, valid.sum(dtype=jnp.float32) * values.shape[1]), axis_name)
    mean, square = sums / jnp.maximum(count, 1)
    return mean, jnp.maximum(square - mean**2, 0), count
