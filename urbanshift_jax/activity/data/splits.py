"""The days that train, validate and test, and the city as each may see it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from urbanshift_jax.activity.data.city import LEAD_IN, City
from urbanshift_jax.errors import require


@dataclass(frozen=True)
class Split:
    """A city as training may see it, with the days to fit and the days to validate on."""

    city: City
    train: np.ndarray
    validation: np.ndarray


@dataclass(frozen=True)
class Holdout:
    """A city with the cells known before its test, the test's `days`, and their visits, NaN where not scored."""

    city: City
    days: np.ndarray
    truth: np.ndarray

    @property
    def scored(self) -> np.ndarray:
        """Which cell-days (days, cells) count."""
        return ~np.isnan(self.truth)

    def origins(self, days: int) -> np.ndarray:
        """Every seventh day of the test from which a roll-out of `days` fits."""
        return np.arange(self.days[0], self.days[-1] - days + 2, 7)


def splits(cities: Sequence[City]) -> list[Split]:
    """Of the cities that have a training period."""
    require(any(city.train for city in cities), "No city has a `train` period. Give one as [2020-01-22, 2020-09-30].")
    return [for_training(city) for city in cities if city.train]


def for_training(city: City) -> Split:
    """Hide the test period and all that follows the training period. Every fifth week, from the last, validates."""
    assert city.train
    visits = city.visits.copy()
    visits[max(city.day(city.train[1]) + 1, 0) :] = np.nan
    if city.test:
        visits[city.within(city.test)] = np.nan
    hidden = replace(city, visits=visits)
    days = city.within(city.train)
    days = days[hidden.observed(days, (1, 2)).any(axis=1)]
    require(len(days) >= 14, _too_few(city, "train", f"{len(days)} days that follow two observed days, and needs 14"))
    validates = np.arange(len(days))[::-1] // 7 % 5 == 0
    return Split(hidden.inhabited_before(days[-1] + 1), train=days[~validates], validation=days[validates])


def for_testing(city: City) -> Holdout:
    """The scored cell-days are those that are observed, as are the days 1, 2 and 7 before them."""
    assert city.test
    days = city.within(city.test)
    days = days[city.observed(days, (1, 2, 7)).any(axis=1)]
    require(len(days), _too_few(city, "test", "no day that is observed, as are the days 1, 2 and 7 before it"))
    known = city.inhabited_before(days[0])
    scored = known.observed(days, (1, 2, 7))
    require(scored.any(), _too_few(city, "test", "no observed cell that had visits before it"))
    return Holdout(known, days, np.where(scored, known.visits[days], np.nan))


def _too_few(city: City, key: str, found: str) -> str:
    span = f"{city.dates[LEAD_IN]:%Y-%m-%d} to {city.dates[-1]:%Y-%m-%d}"
    return f"`cities.{city.name}.{key}` has {found}. The visits run from {span}, and must be daily."
