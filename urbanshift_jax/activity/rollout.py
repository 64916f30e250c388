"""Sampled paths: each day's forecast, with an error drawn, is fed back in."""

from statistics import NormalDist
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from urbanshift_jax.activity.data.layout import Layout
from urbanshift_jax.activity.model import PHMIN
from urbanshift_jax.activity.step import forecast
from urbanshift_jax.errors import require
from urbanshift_jax.inference import all_batches
from urbanshift_jax.training import example_keys
lazy from urbanshift_jax.activity.data.city import City

INTERVAL = (0.05, 0.95)
SCORES = np.linspace(-3, 3, 61)
MAX_SAMPLED = 250_000_000
"""The most values that a roll-out returns: starts × samples × days × cells."""


class Errors(NamedTuple):
    """How forecasts missed on validation days, in units of the network's spread.

    Attributes:
        quantiles: At the normal `SCORES`, with the median at zero.
        shared: The share of the scores' variance that a day's cells have in common.
    """

    quantiles: Float[ArrayLike, " scores"] = np.zeros(len(SCORES), np.float32)
    shared: Float[ArrayLike, ""] = np.zeros((), np.float32)

    @classmethod
    def fit(cls, cities: list[np.ndarray]) -> Self:
        """From each city's errors (days, cells), NaN where unobserved. Cities count equally, whatever their size."""
        values = [errors[~np.isnan(errors)] for errors in cities]
        weights = np.concatenate([np.full(len(part), 1 / len(part)) for part in values])
        levels = np.vectorize(NormalDist().cdf)(SCORES)
        quantiles = np.quantile(np.concatenate(values), levels, weights=weights, method="inverted_cdf")
        shared = np.mean([_shared_variance(np.interp(errors, quantiles, SCORES)) for errors in cities])
        centred = quantiles - quantiles[len(quantiles) // 2]
        return cls(centred.astype(np.float32), np.asarray(shared, np.float32))

    def at(self, levels: npt.ArrayLike) -> np.ndarray:
        """The errors below which these shares of all errors lie."""
        scores = np.vectorize(NormalDist().inv_cdf)(levels)
        return np.interp(scores, SCORES, np.asarray(self.quantiles)).astype(np.float32)

    def draw(self, key: PRNGKeyArray, cells: int) -> Float[Array, " cells"]:
        """One day's errors, tied together by a Gaussian copula."""
        normal = jax.random.normal(key, (cells + 1,))
        score = jnp.sqrt(self.shared) * normal[0] + jnp.sqrt(1 - self.shared) * normal[1:]
        index = (score - SCORES[0]) / (SCORES[1] - SCORES[0])
        return jax.scipy.ndimage.map_coordinates(jnp.asarray(self.quantiles), [index], order=1, mode="nearest")


def _shared_variance(scores: np.ndarray) -> float:
    """The mean product of two different cells' scores on one day, over the mean square."""
    count = (~np.isnan(scores)).sum(axis=1)
    squares = np.nansum(scores**2)
    products = ((np.nansum(scores, axis=1) ** 2).sum() - squares) / max((count * (count - 1)).sum(), 1)
    return float(np.clip(products * count.sum() / max(squares, 1e-9), 0, 1))


class Starts(NamedTuple):
    """Where roll-outs begin: a `History`, the drivers of its days and of those ahead, and the origins as ordinals."""

    history: Float[ArrayLike, "starts history cells"]
    expected: Bool[ArrayLike, "starts 7 cells"]
    drivers: Float[ArrayLike, "starts span drivers"]
    origins: Int[ArrayLike, " starts"]


def map_cost(layout: Layout) -> int:
    """About how many activations the forecast of one map holds."""
    return 1024 * np.shape(layout.stem)[0]


def check_size(city: City, starts: int, samples: int, days: int) -> None:
    """Refuse a roll-out of more than `MAX_SAMPLED` values."""
    size = starts * samples * days * len(city.cells)
    require(
        size <= MAX_SAMPLED,
        f"{city.name} would have {size:,} sampled values; the limit is {MAX_SAMPLED:,}. Use fewer samples or days.",
    )


def roll_out(
    model: PHMIN, params: PyTree, errors: Errors, layout: Layout, starts: Starts, samples: int, seed: int
) -> Float[np.ndarray, "paths starts days cells"]:
    """The path with no noise, and then `samples` noisy ones. What is not `expected` is NaN."""
    shared = (params, errors, layout, starts, seed)
    paths = all_batches(some_paths, model, shared, np.arange(samples + 1), cost=map_cost(layout))
    np.copyto(paths, np.nan, where=~np.asarray(starts.expected)[:, np.arange(paths.shape[2]) % 7])
    return paths


def some_paths(model: PHMIN, shared: PyTree, paths: Int[Array, " paths"]) -> Float[Array, "paths starts days cells"]:
    """The paths of these numbers from every start. Noise is keyed by seed, origin, day and path."""
    params, errors, layout, starts, seed = shared
    _, length, cells = starts.history.shape
    days = jnp.arange(starts.drivers.shape[1] - length)
    noisy = paths[:, None] > 0

    def for_each_path(array: Array) -> Array:
        return jnp.broadcast_to(array, (len(paths), *array.shape))

    def from_start(start: Starts) -> Array:
        key = jax.random.fold_in(jax.random.key(seed), start.origins)

        def advance(history: Array, day: Array) -> tuple[Array, Array]:
            keys = jax.vmap(jax.random.split)(example_keys(jax.random.fold_in(key, day), paths))
            noise = noisy * jax.vmap(lambda key: jax.random.normal(key, (model.config.noise,)))(keys[:, 0])
            error = noisy * jax.vmap(lambda key: errors.draw(key, cells))(keys[:, 1])
            drivers = jax.lax.dynamic_slice_in_dim(jnp.asarray(start.drivers), day, length + 1)
            frame, change, spread = forecast(model, params, layout, history, for_each_path(drivers), noise)
            visits = frame.visits(change + spread * error)
            fed_back = jnp.where(jnp.asarray(start.expected)[day % 7, None], visits, jnp.nan)
            return jnp.concatenate([history[:, 1:], fed_back[:, None]], axis=1), visits

        return jax.lax.scan(advance, for_each_path(jnp.asarray(start.history)), days)[1]

    return jnp.moveaxis(jax.lax.map(from_start, starts), 2, 0)


def centred(samples: np.ndarray, centre: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """`samples` scaled, for each cell and day, so that the median of `like` (by default, their own) is `centre`.

    Errors that are fed back pull the median a little off the path with no noise. Scaled back, one set of paths gives
    both the forecast and its interval.

    >>> centred(np.array([91.0, 100.0, 118.0]), np.array(210.0)).tolist()
    [192.0, 210.0, 246.0]
    """
    like = samples if like is None else like
    median = np.median(like, axis=0)
    # This keeps the factor modest where the median is near zero.
    cushion = 1 + abs(like - median).mean(axis=0)
    return np.maximum(centre + (samples - median) * ((centre + cushion) / (median + cushion)), 0)


def interval(samples: np.ndarray) -> np.ndarray:
    """The low and high ends of the 90% interval. Weibull's positions keep its coverage right with few samples."""
    return np.quantile(samples, INTERVAL, axis=0, method="weibull").astype(samples.dtype)
