"""The 3×3 convolution, with a fast path for the CPU.

On the CPU, XLA runs a convolution with few features on one core, and its gradient to the kernel at a fraction of the
speed of a matrix product. So most layers go through `winograd`, and the rest take that gradient from columns.
"""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from urbanshift_jax.nn import winograd


def _convolve(maps: Array, kernel: Array) -> Array:
    return jax.lax.conv_general_dilated(maps, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _is_balanced(kernel: Array) -> bool:
    """Winograd transforms both sides of a layer, so it loses where one has far more channels than the other."""
    return max(kernel.shape[2:]) <= 4 * min(kernel.shape[2:])


def _columns(maps: Array) -> Array:
    """Each cell's 3×3 neighbourhood, as (cells, 9 · channels)."""
    _, height, width, channels = maps.shape
    padded = jnp.pad(maps, ((0, 0), (1, 1), (1, 1), (0, 0)))
    taps = [padded[:, row : row + height, column : column + width] for row in range(3) for column in range(3)]
    return jnp.concatenate(taps, -1).reshape(-1, 9 * channels)


def _cpu_forward(maps: Array, kernel: Array) -> Array:
    if _is_balanced(kernel):
        return winograd.convolve(maps, kernel)
    if maps.shape[-1] <= 4:
        return (_columns(maps) @ kernel.reshape(-1, kernel.shape[-1])).reshape(*maps.shape[:3], -1)
    return _convolve(maps, kernel)


def _cpu_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    maps, kernel = saved
    if _is_balanced(kernel):
        return winograd.gradients(maps, kernel, gradient)
    inputs, features = kernel.shape[2:]
    reverse = kernel[::-1, ::-1].swapaxes(2, 3)
    if inputs < features:  # Columns are nine times their source, so they are made of the narrower side.
        to_kernel = _columns(maps).T @ gradient.reshape(-1, features)
        return _convolve(gradient, reverse), to_kernel.reshape(kernel.shape)

    def chunk(to_reverse: Array, few: Array, their_gradient: Array) -> tuple[Array, Array]:
        columns = _columns(their_gradient)
        to_few = (columns @ reverse.reshape(-1, inputs)).reshape(few.shape)
        return to_reverse + columns.T @ few.reshape(-1, inputs), to_few

    to_reverse, to_maps = winograd.in_chunks(chunk, jnp.zeros((9 * features, inputs)), kernel, inputs, maps, gradient)
    return to_maps, to_reverse.reshape(reverse.shape)[::-1, ::-1].swapaxes(2, 3)


_cpu_float32 = jax.custom_vjp(_cpu_forward)
_cpu_float32.defvjp(lambda maps, kernel: (_cpu_forward(maps, kernel), (maps, kernel)), _cpu_backward)


@jax.named_scope("cpu_path")
def _cpu_convolve(maps: Array, kernel: Array) -> Array:
    return _cpu_float32(maps.astype(jnp.float32), kernel.astype(jnp.float32)).astype(maps.dtype)


@jax.jit
def conv3x3(
    maps: Float[Array, "batch height width inputs"], kernel: Float[Array, "3 3 inputs features"]
) -> Float[Array, "batch height width features"]:
    """Convolve with zero padding. On the CPU it has reverse-mode gradients only."""
    if any(map(jax.export.is_symbolic_dim, maps.shape)) or not maps.size:  # The fast paths plan by size.
        return _convolve(maps, kernel)
    return jax.lax.platform_dependent(maps, kernel, cpu=_cpu_convolve, default=_convolve)


class Conv3x3(nn.Module):
    """A 3×3 convolution with zero padding. Its weights are those of `flax.linen.Conv(features, (3, 3))`.

    >>> maps, _ = jax.jit(Conv3x3(8).init_with_output)(jax.random.key(0), jnp.ones((2, 5, 7, 3)))
    >>> maps.shape
    (2, 5, 7, 8)
    """

    features: int
    dtype: DTypeLike = jnp.float32
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, maps: Float[Array, "batch height width inputs"]) -> Float[Array, "batch height width features"]:
        chex.assert_rank(maps, 4)
        kernel = self.param("kernel", self.kernel_init, (3, 3, maps.shape[-1], self.features))
        result = conv3x3(maps.astype(self.dtype), kernel.astype(self.dtype))
        if self.use_bias:
            result += self.param("bias", nn.initializers.zeros, (self.features,)).astype(self.dtype)[None, None, None]
        return result
