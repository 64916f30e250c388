"""Attention whose memory grows with the number of tokens, not with its square."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_BLOCK = 384  # The most queries whose scores are held at once.
_CACHED_SCORES = 2**20  # Short sequences share a pass on the CPU, up to this many scores.

_product = partial(jnp.matmul, preferred_element_type=jnp.float32)


def attend(
    query: Float[Array, "batch queries heads size"],
    key: Float[Array, "batch keys heads size"],
    value: Float[Array, "batch keys heads size"],
    mask: Bool[Array, "batch keys"] | None = None,
) -> Float[Array, "batch queries heads size"]:
    """softmax(q·kᵀ / √size)·v over the keys where `mask` holds, and zero where it holds nowhere.

    16-bit inputs on an NVIDIA GPU from Ampere on go to cuDNN. Elsewhere the scores are made a block of queries at a
    time, and made again in the backward pass instead of being kept.

    >>> value = jnp.arange(3.0).reshape(1, 3, 1, 1)
    >>> float(attend(value[:, :1], value, value, jnp.array([[False, True, True]]))[0, 0, 0, 0])
    1.5
    """
    _, length, _, size = query.shape
    query = query * size**-0.5
    symbolic = jax.export.is_symbolic_dim(length)
    fused = not symbolic and _suits_cudnn(query)
    if fused and (length % 2 or key.shape[1] % 2):
        # JAX differentiates cuDNN's attention only at even lengths.
        mask = jnp.ones(key.shape[:2], bool) if mask is None else mask
        query, key, value, mask = map(_to_even_length, (query, key, value, mask))
    if mask is not None:
        query, key, value = _fold_mask(query, key, value, mask)
    if symbolic:
        mixed = jax.nn.dot_product_attention(query, key, value, scale=1.0)
    elif fused:
        cudnn = partial(jax.nn.dot_product_attention, scale=1.0, implementation="cudnn")
        mixed = jax.lax.platform_dependent(query, key, value, cuda=cudnn, default=_in_blocks)
    else:
        mixed = _in_blocks(query, key, value)
    return mixed[:, :length, :, :size]


def _to_even_length(array: Array) -> Array:
    return jnp.pad(array, [(0, 0), (0, array.shape[1] % 2)] + [(0, 0)] * (array.ndim - 2))


def _suits_cudnn(query: Array) -> bool:
    """cuDNN looks for its library while it is traced, so it is offered only on a machine that has the GPU."""
    if query.dtype.itemsize != 2 or query.shape[-1] % 8 or query.shape[-1] > 120:
        return False
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= 8


def _fold_mask(query: Array, key: Array, value: Array, mask: Array) -> tuple[Array, Array, Array]:
    """Carry the mask in eight more channels (cuDNN's multiple), so that no back end needs it as a square matrix."""
    hidden = (~mask & mask.any(axis=1, keepdims=True))[..., None, None]
    key, value = (jnp.where(mask[..., None, None], array, 0) for array in (key, value))

    def widen(array: Array, fill: Any) -> Array:
        return jnp.concatenate([array, jnp.full((*array.shape[:-1], 8), fill, array.dtype)], axis=-1)

    return widen(query, 1), widen(key, hidden * -4096), widen(value, 0)


def _in_blocks(query: Array, key: Array, value: Array) -> Array:
    batch, length, heads, size = query.shape
    query, key, value = (x.swapaxes(1, 2).reshape(batch * heads, x.shape[1], size) for x in (query, key, value))
    blocks = max(1, -(-length // _BLOCK))
    block = -(-length // blocks)
    query = jnp.pad(query, ((0, 0), (0, blocks * block - length), (0, 0)))
    mixed = _blocked(query.reshape(batch * heads, blocks, block, size), key, value) if query.shape[1] else query
    return mixed.reshape(batch, heads, blocks * block, size)[:, :, :length].swapaxes(1, 2)


@jax.custom_vjp
def _blocked(query: Array, key: Array, value: Array) -> Array:
    """Attention of (heads, blocks, block, size) queries on (heads, keys, size) keys and values."""
    return _blocked_forward(query, key, value)[0]


def _blocked_forward(query: Array, key: Array, value: Array) -> tuple[Array, tuple[Array, ...]]:
    mixed, normaliser = _each_head(_head_forward, query, key, value)
    return mixed.astype(value.dtype), (query, key, value, mixed, normaliser)


def _blocked_backward(saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, ...]:
    return tuple(gradient.astype(cotangent.dtype) for gradient in _each_head(_head_backward, *saved, cotangent))


_blocked.defvjp(_blocked_forward, _blocked_backward)


def _head_forward(queries: Array, key: Array, value: Array) -> tuple[Array, Array]:
    def block(query: Array) -> tuple[Array, Array]:
        scores = _product(query, key.T)
        top = scores.max(axis=1, keepdims=True)
        weights = jnp.exp(scores - top)
        total = weights.sum(axis=1, keepdims=True)
        return _product(weights.astype(value.dtype), value) / total, top + jnp.log(total)

    return jax.lax.map(block, queries)


def _head_backward(queries: Array, key: Array, value: Array, *by_query: Array) -> tuple[Array, Array, Array]:
    def block(sums: tuple[Array, Array], rows: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        query, mixed, normaliser, cotangent = rows
        centre = (mixed * cotangent).sum(axis=1, keepdims=True)
        weights = jnp.exp(_product(query, key.T) - normaliser)
        slopes = (weights * (_product(cotangent, value.T) - centre)).astype(key.dtype)
        # Summed transposed, so that the small operand is the one to be turned.
        sums = sums[0] + _product(query.T, slopes), sums[1] + _product(cotangent.T, weights.astype(key.dtype))
        return sums, _product(slopes, key)

    zeros = jnp.zeros_like(key.T, jnp.float32)
    (for_key, for_value), for_query = jax.lax.scan(block, (zeros, zeros), (queries, *by_query))
    return for_query, for_key.T, for_value.T


def _each_head(function: Callable[..., Any], *arrays: Array) -> Any:
    """Map over the first axis: at once on an accelerator, and on the CPU in passes that stay in its cache."""

    def in_turn(*arrays: Array) -> Any:
        heads, _, block, _ = arrays[0].shape
        fitting = 1 if jax.export.is_symbolic_dim(heads) else _CACHED_SCORES // (block * arrays[1].shape[1])
        together = max((count for count in range(2, min(fitting, 256) + 1) if heads % count == 0), default=None)
        with jax.named_scope("cpu_path"):
            wide = [array.astype(jnp.float32) for array in arrays]
            return jax.lax.map(lambda head: function(*head), wide, batch_size=together)

    return jax.lax.platform_dependent(*arrays, cpu=in_turn, default=jax.vmap(function))
