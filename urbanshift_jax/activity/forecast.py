"""Days that have not been observed yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from urbanshift_jax.activity.data.city import LEAD_IN, City
from urbanshift_jax.activity.rollout import interval
from urbanshift_jax.activity.study import MAX_DAYS
from urbanshift_jax.errors import require
from urbanshift_jax.evaluation.ranges import Departure
from urbanshift_jax.task import Results
lazy from urbanshift_jax.activity.predictor import ActivityPredictor


@dataclass(frozen=True, kw_only=True)
class Horizon:
    """The days to forecast in one city.

    Attributes:
        city: With the cells that are inhabited by the `origin`, which is the index of the first of `dates`.
        history: The visits that the model reads, by date and cell.
        drivers: Of the history and then of `dates`, as the tables have them or as is assumed.
    """

    city: City
    origin: int
    dates: pd.DatetimeIndex
    history: pd.DataFrame
    drivers: np.ndarray

    @classmethod
    def of(cls, city: City, history: int, days: int, start: date | None = None) -> Self:
        """From `start`, or else from the day after the city's last observation."""
        require(1 <= days <= MAX_DAYS, f"The days to forecast must be from 1 to {MAX_DAYS}, not {days}.")
        observed = np.flatnonzero(~np.isnan(city.visits).all(axis=1))
        require(len(observed), f"{city.name} has no observed cell-day.")
        origin = int(observed[-1]) + 1 if start is None else city.day(start)
        require(
            np.isin(origin - np.arange(1, 3), observed).all(),
            f"A forecast for {city.name} must start after two observed days in a row. Its visits run from "
            f"{city.dates[LEAD_IN]:%Y-%m-%d} to {city.dates[observed[-1]]:%Y-%m-%d}.",
        )
        city = city.inhabited_before(origin)
        span = pd.date_range(city.dates[origin - history], periods=history + days)
        past = pd.DataFrame(city.visits[origin - history : origin], span[:history])
        require(
            past.notna().any(axis=None), f"No inhabited cell of {city.name} is observed in the last {history} days."
        )
        return cls(city=city, origin=origin, dates=span[history:], history=past, drivers=city.drivers.on(span))

    @property
    def active(self) -> np.ndarray:
        """Which cells have an observation in the history, and so a forecast."""
        return self.history.notna().any().to_numpy()

    def table(self, **columns: np.ndarray) -> pd.DataFrame:
        """Arrays (days, cells) as a table of the active cells."""
        return self.city.table(self.dates, columns)[np.tile(self.active, len(self.dates))]


class Curve(NamedTuple):
    """A city's daily totals, with their 90% interval."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, kw_only=True)
class CityForecast:
    """What a report shows of one city: `curves` of totals, `maps` of a value for each cell, and unusual drivers."""

    horizon: Horizon
    curves: Mapping[str, Curve]
    maps: Mapping[str, np.ndarray]
    departures: Sequence[Departure]


@dataclass(frozen=True, kw_only=True)
class Forecast(Results):
    """What `predict` finds."""

    cities: Sequence[CityForecast]


def total(paths: np.ndarray) -> np.ndarray:
    """The sum over the active cells, which are the last axis."""
    return np.nansum(paths, axis=-1, dtype=float)


def forecast(predictor: ActivityPredictor, cities: Sequence[City], days: int, samples: int) -> Forecast:
    """Each city's `days` after its last observation, with 90% intervals."""
    tables = []
    maps = []
    shown = []
    for city in cities:
        horizon = Horizon.of(city, predictor.metadata.model.history, days)
        (central,), paths = predictor.roll_out(horizon.city, np.array([horizon.origin]), horizon.drivers[None], samples)
        low, high = interval(paths[:, 0])
        tables.append(horizon.table(predicted=central, low=low, high=high))
        maps.append(horizon.city.map(tables[-1], ["predicted"]))
        shown.append(
            CityForecast(
                horizon=horizon,
                curves={"forecast": Curve(total(central), *interval(total(paths[:, 0])))},
                maps={"": central.mean(axis=0)},
                departures=predictor.departures(horizon.drivers[-days:]),
            )
        )
    return Forecast(
        protocol={"days": days, "samples": samples},
        tables={"predictions": pd.concat(tables, ignore_index=True)},
        maps={"predictions": pd.concat(maps, ignore_index=True)},
        cities=shown,
    )
