"""Self-attention over time that leans towards the aftermath of events (Urban-STA4CLC, eq. 10-11)."""

import math
from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float

from urbanshift_jax.nn.chunks import map_chunks

MASKED = -1e4
"""A key's bias that leaves it no attention. It is finite, so a series with no observed step is harmless."""

CPU_SCORES = 2**21
ACCELERATOR_SCORES = 2**27
"""Attention scores in a chunk: what the CPU's caches hold, and what fills an accelerator."""


class EventImpact(nn.Module):
    """Eq. 10: the sum of past events' severities, each fading as exp(-decay × time since), at a learned rate.

    The parameter `log_decay` is the logarithm of the rate, in the units of the times given.

    >>> layer, inputs = EventImpact(initial_decay=0.5), (jnp.arange(3.0), jnp.array([1.0]), jnp.array([[2.0]]))
    >>> impact, _ = layer.init_with_output(jax.random.key(0), *inputs)
    >>> [round(value, 2) for value in impact[0].tolist()]
    [0.0, 2.0, 1.21]
    """

    initial_decay: float = 0.1

    @nn.compact
    def __call__(
        self,
        times: Float[ArrayLike, " steps"],
        event_times: Float[ArrayLike, "*batch events"],
        severity: Float[ArrayLike, "*batch places events"],
    ) -> Float[Array, "*batch places steps"]:
        log_decay = self.param("log_decay", nn.initializers.constant(math.log(self.initial_decay)), ())
        since = jnp.asarray(event_times)[..., None]
        lag = jnp.expand_dims(jnp.asarray(times), range(since.ndim - 1)) - since
        # Unclamped, a far-off future event would overflow, and give a NaN gradient through the unused branch.
        fading = jnp.where(lag >= 0, jnp.exp(-jnp.exp(log_decay) * jnp.maximum(lag, 0)), 0)
        return jnp.asarray(severity) @ fading


def sinusoids(steps: int, cycles: int) -> Float[np.ndarray, "steps codes"]:
    """Sines, then cosines, that turn a half, one, two, ... times over the series: `2 * cycles` columns."""
    angles = np.pi * np.outer(np.arange(steps) / steps, 2.0 ** np.arange(cycles))
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1, dtype=np.float32)


class EventAttention(nn.Module):
    """Eq. 11: embed each step, attend with `bias` added along the key axis, and average over the observed steps.

    The embedding is linear in a few channels, so the query, key and value projections fold into small matrices on
    those channels, and no step is ever `features` wide. The result is that of standard multi-head attention.

    >>> series, bias = jnp.ones((5, 12, 3)), jnp.zeros((5, 12))
    >>> layer = EventAttention(features=8, heads=2)
    >>> jax.jit(layer.init_with_output)(jax.random.key(0), series, bias)[0].shape
    (5, 8)
    """

    features: int = 64
    heads: int = 4
    cycles: int = 2
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        series: Float[ArrayLike, "*batch steps channels"],
        bias: Float[ArrayLike, "*batch steps"] | None = None,
        mask: Bool[ArrayLike, "*batch steps"] | None = None,
    ) -> Float[Array, "*batch features"]:
        """Steps where `mask` is false are neither keys nor queries, and may hold anything."""
        for by_step in (bias, mask):
            if by_step is not None:  # Reshaped below, a transposed one would go unnoticed.
                chex.assert_shape(jnp.asarray(by_step), jnp.shape(series)[:-1])
        *batch, steps, channels = jnp.shape(series)
        rows = math.prod(batch)
        depth = self.features // self.heads
        inputs = channels + 2 * self.cycles

        def affine(name: str, size: int) -> tuple[Array, Array]:
            kernel = self.param(f"{name}_kernel", nn.initializers.lecun_normal(), (size, self.features))
            return kernel, self.param(f"{name}_bias", nn.initializers.zeros, (self.features,))

        # A last channel of ones carries the biases.
        embedding = jnp.vstack(affine("embed", inputs))

        def folded(kernel: Array, offset: Array) -> Float[Array, "channels heads depth"]:
            return (embedding @ kernel).at[-1].add(offset).reshape(inputs + 1, self.heads, depth)

        query, key, value = (folded(*affine(name, self.features)) for name in ("query", "key", "value"))
        scoring = jnp.einsum("khd,qhd->khq", key[:-1], query) / math.sqrt(depth)

        observed = jnp.ones((rows, steps), bool) if mask is None else jnp.reshape(mask, (rows, steps))
        offsets = jnp.zeros((rows, steps)) if bias is None else jnp.reshape(bias, (rows, steps))
        arrays = (jnp.reshape(series, (rows, steps, channels)), offsets, observed)
        pooled = _attend(scoring.astype(self.dtype), sinusoids(steps, self.cycles), arrays)

        kernel, offset = affine("out", self.features)
        mixing = jnp.einsum("chd,hdf->chf", value, kernel.reshape(self.heads, depth, -1)).reshape(-1, self.features)
        result = pooled.reshape(rows, len(mixing)) @ mixing + offset[None]
        return result.astype(self.dtype).reshape(*batch, self.features)


def _attend(scoring: Array, codes: np.ndarray, arrays: tuple[Array, ...]) -> Float[Array, "rows channels heads"]:
    def in_chunks(scores: int) -> Array:
        return map_chunks(partial(_pool, scoring, codes), arrays, scores // (scoring.shape[1] * len(codes) ** 2))

    return jax.lax.platform_dependent(
        cpu=jax.named_scope("cpu_path")(partial(in_chunks, CPU_SCORES)), default=partial(in_chunks, ACCELERATOR_SCORES)
    )


class _Chunk:
    """The attention of some rows, with every head's queries side by side along the last axis.

    In this layout the products and the softmax fuse into one kernel and fill the vector lanes. It takes both the
    tokens and their transpose as operands, which is why each is put together from its parts.
    """

    def __init__(self, scoring: Array, codes: Array, series: Array, bias: Array, mask: Array) -> None:
        rows, steps = mask.shape
        _, self.heads, channels = scoring.shape
        dtype = scoring.dtype
        shared = [jnp.where(mask[..., None], series, 0), jnp.broadcast_to(codes, (rows, *codes.shape))]
        parts = [*shared, jnp.ones((rows, steps, 1))]
        self.tokens = jnp.concatenate(parts, 2, dtype)
        self.turned = jnp.concatenate([part.swapaxes(1, 2) for part in parts], 1, dtype)
        share = mask / jnp.maximum(mask.sum(1, keepdims=True), 1)
        # What is the same for every key cancels in the softmax, so the keys' last channel is free to carry the bias.
        keys = jnp.concatenate([*shared, jnp.where(mask, bias, MASKED)[..., None]], 2, dtype)
        projection = jnp.concatenate([scoring, jnp.zeros_like(scoring[:1]).at[..., -1].set(1)]).reshape(-1, channels)
        queries = jnp.broadcast_to(projection, (rows, *projection.shape)) @ self.turned
        self.queries = queries.reshape(rows, channels, self.heads * steps)
        scores = self.product(keys, self.queries)
        self.weights = jnp.exp(scores - scores.max(1, keepdims=True))
        self.totals = self.weights.sum(1, keepdims=True)
        self.scale = jnp.tile(share, self.heads)[:, None] / self.totals

    def product(self, left: Array, right: Array) -> Array:
        dtype = self.tokens.dtype
        return jnp.matmul(left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)

    def by_head(self, array: Array) -> Array:
        return array.reshape(*array.shape[:2], self.heads, self.tokens.shape[1])


@jax.custom_vjp
def _pool(
    scoring: Float[Array, "key_channels heads channels"],
    codes: Float[Array, "steps codes"],
    series: Float[Array, "rows steps series"],
    bias: Float[Array, "rows steps"],
    mask: Bool[Array, "rows steps"],
) -> Float[Array, "rows channels heads"]:
    """Each head's attention-weighted channels, averaged over the observed queries."""
    chunk = _Chunk(scoring, codes, series, bias, mask)
    return chunk.by_head(chunk.product(chunk.turned, chunk.weights) * chunk.scale).sum(-1)


def _pool_backward(inputs: tuple[Array, ...], cotangent: Array) -> tuple[Array | None, ...]:
    """Because the queries are averaged, all of a head's queries want the same of a key: its `worth`."""
    (scoring, _, series, bias, mask), chunk = inputs, _Chunk(*inputs)
    rows, steps, count = series.shape
    heads = chunk.heads
    to_queries = jnp.broadcast_to(np.eye(heads).repeat(steps, 1), (rows, heads, heads * steps))
    worth = chunk.product(chunk.product(chunk.tokens, cotangent), to_queries)
    expected = (chunk.weights * worth).sum(1, keepdims=True) / chunk.totals
    for_scores = chunk.weights * (worth - expected) * chunk.scale
    for_queries = chunk.product(chunk.turned, for_scores)
    for_scoring = chunk.product(for_queries.reshape(rows, cotangent.shape[1] * heads, steps), chunk.tokens).sum(0)

    # The compiler drops these three where the series is plain data.
    as_keys = chunk.product(for_scores, chunk.queries[:, :count].swapaxes(1, 2))
    as_values = chunk.product(chunk.by_head(chunk.weights * chunk.scale).sum(-1), cotangent[:, :count].swapaxes(1, 2))
    as_queries = jnp.einsum("rkht,khc->rtc", chunk.by_head(for_queries)[:, :-1], scoring[..., :count])
    return (
        for_scoring.reshape(-1, *scoring.shape[1:])[:-1].astype(scoring.dtype),
        None,
        jnp.where(mask[..., None], as_keys + as_values + as_queries, 0).astype(series.dtype),
        jnp.where(mask, for_scores.sum(2), 0).astype(bias.dtype),
        None,
    )


_pool.defvjp(lambda *inputs: (_pool(*inputs), inputs), _pool_backward)
