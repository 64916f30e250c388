"""A trained generator at work: the next day, calibrated intervals, and many days in one compiled call."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
import pandas as pd
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree
from scipy.special import ndtr

from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data import City, Split
from urbanshift_jax.activity.frame import DRIVERS, WEEKDAY
from urbanshift_jax.activity.model import PHMIN
from urbanshift_jax.activity.rollout import SCORES, Errors, maps_at_once, roll_out
from urbanshift_jax.activity.step import Series, forecast, gather
from urbanshift_jax.errors import require
from urbanshift_jax.task import Trained

INTERVAL = (0.05, 0.95)
MAX_SAMPLED = 250_000_000
"""The most values that a roll-out returns: starts × samples × days × cells."""


@dataclass(frozen=True)
class Forecaster:
    """A generator with its weights and its validation errors.

    Attributes:
        precision: Of the geohashes that it was trained on.
        ranges: The lowest and highest of new cases and of each policy in training.
    """

    model: PHMIN
    params: PyTree
    errors: Errors
    precision: int
    ranges: dict[str, list[float]]

    @classmethod
    def calibrate(cls, model: PHMIN, params: PyTree, splits: Sequence[Split]) -> Self:
        """Measure the errors on validation days. Each city counts equally, however many cells it has."""
        seen = np.concatenate([split.city.drivers.on(split.city.dates)[split.train] for split in splits])
        ranges = {name: [float(seen[:, i].min()), float(seen[:, i].max())] for i, name in enumerate(DRIVERS[:WEEKDAY])}
        raw = cls(model, params, Errors(), splits[0].city.grid.precision, ranges)
        misses = [pd.DataFrame(raw._next_days(split.city, split.validation)[2]) for split in splits]
        values = [miss.stack().dropna().to_numpy() for miss in misses]
        weights = np.concatenate([np.full(len(part), 1 / len(part)) for part in values])
        quantiles = np.quantile(np.concatenate(values), ndtr(SCORES), weights=weights, method="inverted_cdf")
        shared = np.mean([_shared_variance(np.interp(miss, quantiles, SCORES)) for miss in misses])
        centred = quantiles - quantiles[len(quantiles) // 2]
        return replace(raw, errors=Errors(centred.astype(np.float32), np.asarray(shared, np.float32)))

    def to_trained(self) -> Trained:
        """For the run folder."""
        facts = {"model": asdict(self.model.config), "precision": self.precision, "ranges": self.ranges}
        return Trained({"generator": self.params, "errors": self.errors._asdict()}, facts)

    @classmethod
    def from_trained(cls, trained: Trained, dtype: DTypeLike = jnp.float32) -> Self:
        """From a run folder."""
        weights, facts = trained.weights, trained.facts
        model = PHMIN(ActivityConfig(**facts["model"]), dtype)
        return cls(model, weights["generator"], Errors(**weights["errors"]), facts["precision"], facts["ranges"])

    def next_day(self, city: City, days: np.ndarray, levels: npt.ArrayLike = INTERVAL) -> tuple[np.ndarray, np.ndarray]:
        """Visits (days, cells), each forecast from the days before it, and their quantiles (levels, days, cells)."""
        visits, bounds, _ = self._next_days(city, days, levels)
        return visits, bounds.swapaxes(0, 1)

    def _next_days(self, city: City, days: np.ndarray, levels: npt.ArrayLike = INTERVAL) -> list[np.ndarray]:
        series, errors = jax.device_put(city.series(self.model.config)), self.errors.at(levels)
        size = min(maps_at_once(series.layout), 64)
        batches = np.resize(days, (-(-len(days) // size), size))
        params = jax.device_put(self.params)
        parts = jax.device_get([_next_day(self.model, params, series, ids) for ids in batches])
        seen, change, spread, miss = jax.tree.map(lambda *pieces: np.concatenate(pieces)[: len(days)], *parts)
        bounds = _bounds(seen, change, spread, np.append(np.float32(0), errors))
        return [np.asarray(bounds)[:, 0], np.asarray(bounds)[:, 1:], miss]

    def roll_out(
        self, city: City, origins: np.ndarray, drivers: np.ndarray, samples: int, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """From each origin (the index of its first forecast day), feed forecasts back in under its `drivers`.

        Args:
            drivers: (origins, history + days, drivers). Equal origins get equal noise.

        Returns:
            The central path (origins, days, cells), and sampled paths (samples, origins, days, cells). A cell with no
            observation in the history is NaN.
        """
        config = self.model.config
        check_size(city, len(origins), samples, drivers.shape[1] - config.history)
        history = city.visits[origins[:, None] + np.arange(-config.history, 0)]
        layout = city.series(config).layout
        paths = np.asarray(
            roll_out(self.model, samples, self.params, self.errors, layout, history, drivers, origins, seed)
        )
        dormant = np.isnan(history).all(axis=1)[:, None, None]
        require((np.isfinite(paths) | dormant).all(), f"The forecast for {city.name} is not finite.")
        return paths[:, 0], paths[:, 1:].swapaxes(0, 1)

    def warnings(self, name: str, drivers: np.ndarray) -> list[str]:
        """Which of these `DRIVERS` lie beyond what training saw. Cases count from twice the most."""
        notes = []
        for index, driver in enumerate(DRIVERS[:WEEKDAY]):
            (low, high), values = self.ranges[driver], drivers[..., index]
            least, most = (0, 2 * high) if driver == "new_cases" else (low, high)
            if values.min() < least or values.max() > most:
                notes.append(f"{driver} runs from {values.min():g} to {values.max():g} (training: {low:g} to {high:g})")
        return [f"{name} is outside the training range: {'; '.join(notes)}."] if notes else []


def check_size(city: City, starts: int, samples: int, days: int) -> None:
    """Refuse a roll-out of more than `MAX_SAMPLED` values."""
    size = starts * samples * days * len(city.cells)
    require(
        size <= MAX_SAMPLED,
        f"{city.name} would have {size:,} sampled values; the limit is {MAX_SAMPLED:,}. Use fewer samples or days.",
    )


def _shared_variance(scores: np.ndarray) -> float:
    """The mean product of two different cells' scores on one day, over the mean square."""
    count, scores = (~np.isnan(scores)).sum(axis=1), np.nan_to_num(scores)
    squares = (scores**2).sum()
    products = ((scores.sum(axis=1) ** 2).sum() - squares) / max((count * (count - 1)).sum(), 1)
    return float(np.clip(products * count.sum() / max(squares, 1e-9), 0, 1))


@partial(jax.jit, static_argnums=0)
def _next_day(model: PHMIN, params: PyTree, series: Series, ids: Array) -> tuple[PyTree, Array, Array, Array]:
    batch = gather(series, ids, jnp.ones(len(ids), bool), history=model.config.history)
    seen, change, spread = forecast(model, params, batch.layout, batch.history, batch.drivers)
    miss = jnp.where(batch.observed, (seen.change(batch.target) - change) / spread, jnp.nan)
    return seen.replace(features=None, terms=None), change, spread, miss


@jax.jit
def _bounds(seen: PyTree, change: Array, spread: Array, errors: Array) -> Array:
    return jax.vmap(lambda error: seen.visits(change + spread * error), out_axes=1)(errors)
