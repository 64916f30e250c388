"""A trained generator, calibrated: the next day with its quantiles, and sampled paths over many days."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, PyTree

from urbanshift_jax.activity import rollout, step
from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data.city import City
from urbanshift_jax.activity.data.features import DRIVERS, WEEKDAY, Frame
from urbanshift_jax.activity.data.layout import Layout
from urbanshift_jax.activity.data.splits import splits
from urbanshift_jax.activity.forecast import Forecast, forecast
from urbanshift_jax.activity.model import PHMIN
from urbanshift_jax.activity.rollout import INTERVAL, Errors, Starts
from urbanshift_jax.activity.study import ActivityStudy
from urbanshift_jax.errors import require
from urbanshift_jax.evaluation.ranges import Departure, Range, departures, ranges_of
from urbanshift_jax.inference import all_batches
from urbanshift_jax.task import Forward, Metadata


class ActivityMetadata(Metadata):
    """The model, the geohashes' precision, the training range of cases and policies, and each city's training days."""

    model: ActivityConfig
    precision: int
    ranges: dict[str, Range]
    periods: dict[str, tuple[date, date]]


@dataclass(frozen=True)
class ActivityPredictor:
    """`weights` holds the `generator` and its validation `errors`. See `task.Predictor`."""

    weights: dict[str, Any]
    metadata: ActivityMetadata

    @classmethod
    def calibrate(cls, weights: PyTree, study: ActivityStudy, data: Sequence[City]) -> Self:
        """Measure the errors on the validation days."""
        trained = splits(data)
        drivers = np.concatenate([split.city.drivers.on(split.city.dates)[split.train] for split in trained])
        metadata = ActivityMetadata(
            model=study.model,
            precision=study.precision,
            ranges=_ranges(drivers),
            periods={city.name: city.train for city in data if city.train},
        )
        raw = cls({"generator": jax.tree.map(lambda leaf: leaf[0], weights)}, metadata)
        errors = Errors.fit([raw._errors_on(split.city, split.validation) for split in trained])
        return replace(raw, weights=raw.weights | {"errors": errors._asdict()})

    @classmethod
    def restore(cls, weights: dict[str, Any], metadata: Mapping[str, Any]) -> Self:
        return cls(weights, ActivityMetadata.model_validate(metadata))

    @property
    def model(self) -> PHMIN:
        return PHMIN(self.metadata.model)

    @property
    def errors(self) -> Errors:
        return Errors(**self.weights["errors"])

    def check(self, study: ActivityStudy) -> None:
        """Refuse a study whose cells are of another size."""
        require(
            self.metadata.precision == study.precision,
            f"The run was trained on other cells than this study's. Set `precision = {self.metadata.precision}`.",
        )

    def departures(self, drivers: np.ndarray) -> list[Departure]:
        """Which of these `DRIVERS` lie beyond what training saw. Cases count from twice the most."""
        cases = Range(0, 2 * self.metadata.ranges["new_cases"].high)
        return departures(self.metadata.ranges, _ranges(drivers), tolerated={"new_cases": cases})

    def next_day(self, city: City, days: np.ndarray, levels: npt.ArrayLike = INTERVAL) -> tuple[np.ndarray, np.ndarray]:
        """Visits (days, cells), each forecast from the days before it, and their quantiles (levels, days, cells)."""
        errors = np.append(np.float32(0), self.errors.at(levels))
        visits = np.asarray(_visits_at(*self._changes(city, days), errors))
        return visits[0], visits[1:]

    def _changes(self, city: City, days: np.ndarray) -> tuple[Frame, np.ndarray, np.ndarray]:
        series = city.series(self.metadata.model)
        shared = (self.weights["generator"], series)
        return all_batches(_next_days, self.model, shared, days, cost=rollout.map_cost(series.layout))

    def _errors_on(self, city: City, days: np.ndarray) -> np.ndarray:
        frame, change, spread = self._changes(city, days)
        return np.where(city.observed(days, (1,)), (frame.change(city.visits[days]) - change) / spread, np.nan)

    def roll_out(
        self, city: City, origins: np.ndarray, drivers: np.ndarray, samples: int, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The path with no noise (origins, days, cells), and sampled paths (samples, origins, days, cells).

        An origin is the index of the first day forecast. `drivers` are (origins, history + days, drivers).
        """
        config = self.metadata.model
        rollout.check_size(city, len(origins), samples, drivers.shape[1] - config.history)
        starts = Starts(city.visits[origins[:, None] + np.arange(-config.history, 0)], drivers, origins)
        layout = city.series(config).layout
        paths = rollout.roll_out(self.model, self.weights["generator"], self.errors, layout, starts, samples, seed)
        return paths[0], paths[1:]

    def predict(self, study: ActivityStudy, data: Sequence[City], days: int | None) -> Forecast:
        """The `days` after each city's last observation; by default, the study's `rollout.days`."""
        self.check(study)
        return forecast(self, data, study.rollout.days if days is None else days, max(study.rollout.samples, 100))

    def export(self) -> Forward:
        """The next day's visits and 90% interval (batch, cells), for any batch size and any city's `Layout`."""
        config = self.metadata.model
        low, high = self.errors.at(INTERVAL)
        errors = {"predicted": 0, "low": low, "high": high}

        def next_day(history: Array, drivers: Array, position: Array, neighbours: Array) -> dict[str, Array]:
            layout = Layout(position, stem=neighbours, head=neighbours[: history.shape[2]])
            frame, change, spread = step.forecast(self.model, self.weights["generator"], layout, history, drivers)
            return {name: frame.visits(change + spread * error) for name, error in errors.items()}

        batch, cells, tokens, listed = jax.export.symbolic_shape(
            "batch, cells, tokens, listed", constraints=["tokens >= cells", "listed >= tokens"]
        )
        arguments = {
            "history": jax.ShapeDtypeStruct((batch, config.history, cells), jnp.float32),
            "drivers": jax.ShapeDtypeStruct((batch, config.history + 1, len(DRIVERS)), jnp.float32),
            "position": jax.ShapeDtypeStruct((tokens, 2), jnp.float32),
            "neighbours": jax.ShapeDtypeStruct((listed, config.kernel**2), jnp.int32),
        }
        return Forward(next_day, arguments)


def _ranges(drivers: np.ndarray) -> dict[str, Range]:
    return ranges_of({name: drivers[..., index] for index, name in enumerate(DRIVERS[:WEEKDAY])})


def _next_days(model: PHMIN, shared: PyTree, days: Array) -> tuple[Frame, Array, Array]:
    params, series = shared
    batch = step.gather(series, days, jnp.ones(len(days), bool), history=model.config.history)
    frame, change, spread = step.forecast(model, params, batch.layout, batch.history, batch.drivers)
    return frame.replace(features=None, terms=None), change, spread


@jax.jit
def _visits_at(frame: Frame, change: Array, spread: Array, errors: Array) -> Array:
    return jax.vmap(lambda error: frame.visits(change + spread * error))(errors)
