"""Changing the size and the frame of maps: painting cells, cropping windows, pooling and upsampling."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def paint(cells: Int[Array, "batch slots"], values: Array, window: int) -> Array:
    """Maps of shape (batch, window, window) that hold `values` at `cells`, and zero elsewhere."""
    blank = jnp.zeros((cells.shape[0], window * window), values.dtype)
    return blank.at[jnp.arange(cells.shape[0])[:, None], cells].set(values, mode="drop").reshape(-1, window, window)


def crop(
    city: Float[Array, "rows columns features"], origins: Int[Array, "batch 2"], window: int
) -> Float[Array, "batch window window features"]:
    """The windows of a city map that start at `origins`. They are zero beyond its edge."""
    padded = jnp.pad(city, ((window, window), (window, window), (0, 0)))
    size = (window, window, city.shape[-1])
    return jax.vmap(lambda at: jax.lax.dynamic_slice(padded, (*at, 0), size))(jnp.maximum(origins + window, 0))


def crop_each(
    cities: Float[Array, "maps rows columns features"],
    chosen: Int[Array, " batch"],
    origins: Int[Array, "batch 2"],
    window: int,
) -> Float[Array, "batch window window features"]:
    """`crop`, with each window from its own `chosen` map. It copies no map, but its gradient is slower."""
    rows, columns = (origins[:, axis, None] + jnp.arange(window)[None] for axis in range(2))
    cells = cities.at[chosen[:, None, None], rows[:, :, None], columns[:, None]]
    return cells.get(mode="fill", fill_value=0, wrap_negative_indices=False)


def pool(maps: Float[Array, "batch side side features"]) -> Float[Array, "batch side//2 side//2 features"]:
    """2×2 max pooling. An odd side rounds down."""
    batch, side, _, features = maps.shape
    return _largest(maps[:, : side // 2 * 2, : side // 2 * 2].reshape(batch, side // 2, 2, side // 2, 2, features))


def _corners(blocks: Array) -> list[Array]:
    return [blocks[:, :, row, :, column] for row in range(2) for column in range(2)]


@jax.custom_jvp
def _largest(blocks: Array) -> Array:
    first, second, third, fourth = _corners(blocks)
    return jnp.maximum(jnp.maximum(first, second), jnp.maximum(third, fourth))


@_largest.defjvp
def _largest_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The first of equal corners takes the whole gradient, so that the backward pass is one selection.
    largest = _largest(*primals)
    winner = jnp.full(largest.shape, 3, jnp.int32)
    for index, corner in reversed(list(enumerate(_corners(*primals)[:3]))):
        winner = jnp.where(corner == largest, index, winner)
    wins = winner[:, :, None, :, None] == jnp.arange(4).reshape(1, 1, 2, 1, 2, 1)
    return largest, jnp.where(wins, *tangents, 0).sum((2, 4))


def upsample(
    maps: Float[Array, "batch side//2 side//2 inputs"], kernel: Float[Array, "inputs 2 2 features"], side: int
) -> Float[Array, "batch side side features"]:
    """A 2×2 transposed convolution, which is one matrix product, padded to the side that pooling rounded down."""
    batch, half, _, inputs = maps.shape
    features = kernel.shape[-1]
    cells = maps.reshape(-1, inputs)
    rows = [
        (cells @ kernel[:, row].reshape(inputs, -1)).reshape(batch, half, 1, half * 2 * features) for row in range(2)
    ]
    large = jnp.concatenate(rows, 2).reshape(batch, 2 * half, 2 * half, features)
    return jnp.pad(large, ((0, 0), (0, side % 2), (0, side % 2), (0, 0)))
