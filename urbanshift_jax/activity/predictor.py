"""A trained generator, calibrated: the next day with its quantiles, and sampled paths over many days."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, PyTree

from urbanshift_jax.activity import rollout, step
from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data import fingerprints
from urbanshift_jax.activity.data.city import City
from urbanshift_jax.activity.data.features import DRIVERS, WEEKDAY, Frame
from urbanshift_jax.activity.data.layout import Layout
from urbanshift_jax.activity.data.splits import Data
from urbanshift_jax.activity.forecast import Forecast, Overlap, forecast
from urbanshift_jax.activity.model import PHMIN
from urbanshift_jax.activity.rollout import INTERVAL, Errors, Starts
from urbanshift_jax.activity.study import ActivityStudy, Period
from urbanshift_jax.errors import require
from urbanshift_jax.evaluation.ranges import Departure, Range, departures, ranges_of
from urbanshift_jax.inference import all_batches
from urbanshift_jax.task import Forward, Metadata

_DAYS_COMPARED = 120


class ActivityMetadata(Metadata):
    """The model, the geohashes' precision, the training range of cases and policies, and each city's training days.

    `varied` names the drivers that changed within some city's training days. A run of format 1 has only their ranges.
    """

    model: ActivityConfig
    precision: int
    ranges: dict[str, Range]
    periods: dict[str, Period]
    varied: tuple[str, ...] | None = None

    @property
    def unlearned(self) -> list[str]:
        """The drivers to which no response can have been learned: they never varied, or the variant hides them."""
        varied = [name for name, values in self.ranges.items() if values.varied] if self.varied is None else self.varied
        return [name for name in self.ranges if name not in varied or self.model.is_blind_to(name)]


@dataclass(frozen=True)
class ActivityPredictor:
    """`weights` holds the `generator`, its validation `errors`, and the `fingerprints` of each of the `periods`."""

    weights: dict[str, Any]
    metadata: ActivityMetadata

    @classmethod
    def calibrate(cls, weights: PyTree, study: ActivityStudy, data: Data) -> Self:
        """Measure the errors on the validation days."""
        drivers = [split.city.drivers.on(split.city.dates)[split.train] for split in data.splits]
        ranges = _ranges(np.concatenate(drivers))
        metadata = ActivityMetadata(
            model=study.model,
            precision=study.precision,
            ranges=ranges,
            periods={city.name: city.train for city in data.cities if city.train},
            varied=tuple(name for name in ranges if any(_ranges(one)[name].varied for one in drivers)),
        )
        raw = cls({"generator": jax.tree.map(lambda leaf: leaf[0], weights)}, metadata)
        errors = Errors.fit([raw._errors_on(split.city, split.validation) for split in data.splits])
        hashes = {
            str(number): fingerprints.of_training(split.city, np.union1d(split.train, split.validation))
            for number, split in enumerate(data.splits)
        }
        return replace(raw, weights=raw.weights | {"errors": errors._asdict(), "fingerprints": hashes})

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

    def overlaps(self, city: City, first: date, last: date) -> list[Overlap]:
        """The training periods that share a date with these, and whether each was this very city's.

        The city's own rows in the period tell. Without any, or in a run that has no fingerprints, only its name can.
        """
        found = []
        for number, (name, period) in enumerate(self.metadata.periods.items()):
            if first <= period[1] and period[0] <= last:
                days = city.within((max(period[0], first - timedelta(days=28)), period[1]))[:_DAYS_COMPARED]
                stored = self.weights.get("fingerprints", {}).get(str(number))
                by_content = stored is not None and len(days) > 0
                same = fingerprints.recognised(stored, city, days) if by_content else name == city.name
                found.append(Overlap(name=name, period=period, same_city=same, by_content=by_content))
        return found

    def next_day(self, city: City, days: np.ndarray, levels: npt.ArrayLike = INTERVAL) -> tuple[np.ndarray, np.ndarray]:
        """Visits (days, cells), each forecast from the days before it, and their quantiles (levels, days, cells)."""
        errors = np.append(np.float32(0), self.errors.at(levels))
        visits = np.asarray(_visits_at(*self._changes(city, days), errors))
        return visits[0], visits[1:]

    def _changes(self, city: City, days: np.ndarray) -> tuple[Frame, np.ndarray, np.ndarray]:
        config = self.metadata.model
        layout = city.layout(config)
        drivers = city.drivers.on(city.dates)[days[:, None] + np.arange(-config.history, 1)]
        examples = (city.history(days, config.history).visits, drivers)
        shared = (self.weights["generator"], layout)
        return all_batches(_next_days, self.model, shared, examples, cost=rollout.map_cost(layout))

    def _errors_on(self, city: City, days: np.ndarray) -> np.ndarray:
        frame, change, spread = self._changes(city, days)
        errors = (frame.change(city.visits[days]) - change) / spread
        return np.where(city.observed(city.previous(days)), errors, np.nan)

    def roll_out(
        self, city: City, origins: np.ndarray, drivers: np.ndarray, samples: int, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The path with no noise (origins, days, cells), and sampled paths (samples, origins, days, cells).

        An origin is the index of the first day forecast. `drivers` are (origins, history + days, drivers); the
        `unlearned` stay as they were on the eve of the origin. A cell-day with no forecast is NaN.
        """
        config = self.metadata.model
        rollout.check_size(city, len(origins), samples, drivers.shape[1] - config.history)
        held = np.isin(DRIVERS, self.metadata.unlearned)
        drivers = drivers.copy()
        drivers[:, config.history :, held] = drivers[:, config.history - 1, None][..., held]
        history, expected = city.history(origins, config.history)
        starts = Starts(history, expected, drivers, origins=origins + city.dates[0].toordinal())
        params = self.weights["generator"]
        paths = rollout.roll_out(self.model, params, self.errors, city.layout(config), starts, samples, seed)
        if city.places.absent_is_zero:
            np.nan_to_num(paths, copy=False)
        return paths[0], paths[1:]

    def predict(self, study: ActivityStudy, data: Data, days: int | None) -> Forecast:
        """The `days` after each city's last observation; by default, the study's `rollout.days`."""
        self.check(study)
        return forecast(
            self, data.cities, study.rollout.days if days is None else days, max(study.rollout.samples, 100)
        )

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


def _next_days(model: PHMIN, shared: PyTree, examples: tuple[Array, Array]) -> tuple[Frame, Array, Array]:
    params, layout = shared
    frame, change, spread = step.forecast(model, params, layout, *examples)
    return frame.replace(features=None, terms=None), change, spread


@jax.jit
def _visits_at(frame: Frame, change: Array, spread: Array, errors: Array) -> Array:
    return jax.vmap(lambda error: frame.visits(change + spread * error))(errors)
