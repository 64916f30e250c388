"""The days that train, validate and test, and the city as each may see it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

import numpy as np
import pandas as pd

from urbanshift_jax.activity.data.city import City
from urbanshift_jax.errors import require

_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Split:
    """A city as training may see it, with the days to fit and the days to validate on."""

    city: City
    train: np.ndarray
    validation: np.ndarray


@dataclass(frozen=True)
class Holdout:
    """A city with the cells known before its test, the test's `days`, and their visits, NaN where not scored.

    `new_cells` have their first visit during the test.
    """

    city: City
    days: np.ndarray
    truth: np.ndarray
    new_cells: int

    @property
    def scored(self) -> np.ndarray:
        """Which cell-days (days, cells) count."""
        return ~np.isnan(self.truth)

    def origins(self, days: int) -> np.ndarray:
        """Every seventh day of the test from which a roll-out of `days` fits."""
        return np.arange(self.days[0], self.days[-1] - days + 2, 7)


@dataclass(frozen=True)
class Data:
    """A study's cities, with the `splits` of those that train and the `tests` of those that are scored."""

    cities: Sequence[City]

    @cached_property
    def splits(self) -> list[Split]:
        return [for_training(city) for city in self.cities if city.train]

    @cached_property
    def tests(self) -> list[Holdout]:
        return [for_testing(city) for city in self.cities if city.test]


def for_training(city: City) -> Split:
    """Hide the test period, all that follows the training period, and absurd readings.

    Every fifth week, from the last, validates.
    """
    assert city.train
    require(len(city.within(city.train)), _too_few(city, "train", "no day with visits"))
    known = city.before(min(city.train[1], city.dates[-1].date()) + _DAY, hidden=city.test)
    if (absurd := known.register.absurd()).any():
        known = replace(known, places=replace(known.places, visits=np.where(absurd, np.nan, known.places.visits)))
    days = known.within(city.train)
    days = days[known.observed(days, known.previous(days), known.previous(days, 2)).any(axis=1)]
    require(len(days) >= 14, _too_few(city, "train", f"{len(days)} days that follow two observed days, and needs 14"))
    validates = np.arange(len(days))[::-1] // 7 % 5 == 0
    return Split(known, train=days[~validates], validation=days[validates])


def for_testing(city: City) -> Holdout:
    """The scored cell-days are those that are observed, as are the days 1, 2 and 7 before them."""
    assert city.test
    unscored = _too_few(city, "test", "no day that is observed, as are the days 1, 2 and 7 before it")
    require(len(city.within(city.test)), unscored)
    whole = city.before(min(city.test[1], city.dates[-1].date()) + _DAY)
    dates = whole.dates[whole.within(city.test)][_scorable(whole, whole.within(city.test)).any(axis=1)]
    require(len(dates), unscored)
    start = city.before(dates[0].date())
    known = replace(
        start,
        places=city.rows.between(start.places.day[0], whole.places.day[-1] + 1),
        dates=pd.date_range(start.dates[0], whole.dates[-1]),
    )
    days = known.dates.get_indexer(dates)
    scored = _scorable(known, days)
    require(scored.any(), _too_few(city, "test", "no observed cell that had visits before it"))
    truth = np.where(scored, known.visits[days], np.nan)
    return Holdout(known, days, truth, new_cells=len(np.setdiff1d(whole.names, known.names)))


def _scorable(city: City, days: np.ndarray) -> np.ndarray:
    return city.observed(days, city.previous(days), city.previous(days, 2), days - 7)


def _too_few(city: City, key: str, found: str) -> str:
    return f"`cities.{city.name}.{key}` has {found}. The visits run from {city.span}, and must be daily."
