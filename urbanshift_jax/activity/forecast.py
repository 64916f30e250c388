"""Days that have not been observed yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from urbanshift_jax.activity.data.city import City
from urbanshift_jax.activity.data.features import DRIVERS
from urbanshift_jax.activity.data.places import Irregular
from urbanshift_jax.activity.rollout import centred, interval
from urbanshift_jax.activity.study import MAX_DAYS, Period
from urbanshift_jax.errors import require
from urbanshift_jax.evaluation.ranges import Departure
from urbanshift_jax.task import Results
lazy from urbanshift_jax.activity.predictor import ActivityPredictor

_LONGEST_GAP = 7
"""A forecast starts within this many days of the last row before it."""


class Overlap(NamedTuple):
    """A training `period` of the city `name`, and whether it is the same city: `by_content`, or else by that name."""

    name: str
    period: Period
    same_city: bool
    by_content: bool


@dataclass(frozen=True, kw_only=True)
class Horizon:
    """The days to forecast in one city.

    Attributes:
        city: As the rows before the `origin` describe it. That is the index of the first of `dates`.
        history: The visits that the model reads, by date and cell.
        irregular: The places and readings that are not as usual by then.
        expected: Which cell-days (days, cells) get a forecast.
        drivers: Of the history and then of `dates`, as the tables have them or as is assumed.
    """

    city: City
    origin: int
    dates: pd.DatetimeIndex
    history: pd.DataFrame
    irregular: Irregular
    expected: np.ndarray
    drivers: np.ndarray

    @classmethod
    def of(cls, whole: City, history: int, days: int, start: date | None = None) -> Self:
        """From `start`, or else from the day after the city's last rows."""
        require(1 <= days <= MAX_DAYS, f"The days to forecast must be from 1 to {MAX_DAYS}, not {days}.")
        too_far = (
            f"A forecast for {whole.name} must start after two observed days, and within {_LONGEST_GAP} days of the "
            f"last. Its visits run from {whole.span}."
        )
        require(start is None or start.toordinal() > whole.rows.day[0], too_far)
        city = whole if start is None else whole.before(start)
        origin = len(city.dates) if start is None else city.day(start)
        require(origin - len(city.dates) < _LONGEST_GAP, too_far)
        span = pd.date_range(city.dates[origin - history], periods=history + days)
        (past,), (week,) = city.history(np.array([origin]), history)
        require(np.count_nonzero(~np.isnan(past).all(axis=1)) >= 2, too_far)
        expected = week[np.arange(days) % 7] | city.places.absent_is_zero
        require(expected.any(), f"{city.name} has no rows on the weekdays to forecast. Ask for more days.")
        return cls(
            city=city,
            origin=origin,
            dates=span[history:],
            history=pd.DataFrame(past, span[:history]),
            irregular=city.new_register().advance(span[history].toordinal()).irregular(),
            expected=expected,
            drivers=city.drivers.on(span),
        )

    def table(self, **columns: np.ndarray) -> pd.DataFrame:
        """Arrays (days, cells) as a table of the cell-days that get a forecast."""
        return self.city.table(self.dates, columns)[self.expected.ravel()]

    def totals(self, paths: np.ndarray) -> np.ndarray:
        """From (..., days, cells) to the city's visits (..., days), on the days that get a forecast."""
        return np.nansum(paths, axis=-1, dtype=float)[..., self.expected.any(axis=1)]

    def curve(self, paths: np.ndarray) -> pd.DataFrame:
        """The `median`, `low` and `high` of the paths' totals, by date."""
        totals = self.totals(paths)
        low, high = interval(totals)
        columns = {"median": np.median(totals, axis=0), "low": low, "high": high}
        return pd.DataFrame(columns, self.dates[self.expected.any(axis=1)]).reindex(self.dates)


@dataclass(frozen=True, kw_only=True)
class CityForecast:
    """What a report shows of one city.

    Attributes:
        mean: Visits a day, in the forecast or the base case.
        curves, maps: By name, a `Horizon.curve`, and a value for each cell.
        held: The drivers that change in the tables, and that were held since the model learned no response to them.
    """

    horizon: Horizon
    mean: float
    curves: Mapping[str, pd.DataFrame]
    maps: Mapping[str, np.ndarray]
    departures: Sequence[Departure]
    held: Sequence[str]
    overlaps: Sequence[Overlap]

    @classmethod
    def of(
        cls,
        predictor: ActivityPredictor,
        horizon: Horizon,
        base: np.ndarray,
        drivers: np.ndarray,
        paths: Mapping[str, np.ndarray],
        maps: Mapping[str, np.ndarray],
    ) -> Self:
        """From the `base` forecast, the `drivers` of all cases, each case's `paths`, and `maps` (days, cells)."""
        days = len(horizon.dates)
        changes = np.ptp(horizon.drivers[-days - 1 :], axis=0) > 0
        return cls(
            horizon=horizon,
            mean=horizon.totals(base).mean(),
            curves={name: horizon.curve(one) for name, one in paths.items()},
            maps={name: pd.DataFrame(values).mean().to_numpy() for name, values in maps.items()},
            departures=predictor.departures(drivers[..., -days:, :]),
            held=[name for name in predictor.metadata.unlearned if changes[DRIVERS.index(name)]],
            overlaps=predictor.overlaps(horizon.city, horizon.dates[0].date(), horizon.dates[-1].date()),
        )


@dataclass(frozen=True, kw_only=True)
class Forecast(Results):
    """What `predict` finds."""

    cities: Sequence[CityForecast]


def forecast(predictor: ActivityPredictor, cities: Sequence[City], days: int, samples: int) -> Forecast:
    """Each city's `days` after its last rows, with 90% intervals."""
    tables = []
    maps = []
    shown = []
    for city in cities:
        horizon = Horizon.of(city, predictor.metadata.model.history, days)
        (central,), sampled = predictor.roll_out(city, np.array([horizon.origin]), horizon.drivers[None], samples)
        paths = centred(sampled[:, 0], central)
        low, high = interval(paths)
        tables.append(horizon.table(predicted=central, low=low, high=high))
        maps.append(city.map(tables[-1], ["predicted"]))
        shown.append(CityForecast.of(predictor, horizon, central, horizon.drivers, {"forecast": paths}, {"": central}))
    return Forecast(
        protocol={"days": days, "samples": samples},
        tables={"predictions": pd.concat(tables, ignore_index=True)},
        maps={"predictions": pd.concat(maps, ignore_index=True)},
        cities=shown,
    )
