"""From the network's probabilities to the visitors that a city's pings will show, with intervals.

The network learns from the people who were seen after the event, so it gives the chance of a visit *if the person is
seen at all*. That is multiplied by the chance of being seen, by a level for the whole city and, at the event of
training alone, by a response of each area.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from urbanshift_jax.footprint.data.city import City
from urbanshift_jax.footprint.data.features import regularity
from urbanshift_jax.footprint.data.visits import Data
from urbanshift_jax.footprint.forecast import FEWEST_PEOPLE, Crowd, Estimate, Windows

AREA_SIDES = (4, 1)
"""Cells on a side of the areas whose responses are fitted in turn, each to what the larger ones leave."""


@dataclass(frozen=True, kw_only=True)
class TotalsFit:
    """What the training and validation people, silent ones included, taught about totals.

    Attributes:
        presence: The coefficients of a logistic regression of being seen on `regularity`.
        level: Cells visited within windows, over those expected.
        beyond: Cells visited in the whole city, over those within windows.
        dispersion: The variance of a person's number of cells, over its mean.
        level_variance, cell_variance: The relative variance of the level, and of a cell whose response is unknown.
    """

    presence: tuple[float, ...]
    level: float
    beyond: float
    dispersion: float
    level_variance: float
    cell_variance: float


class Areas(NamedTuple):
    """The cells with a response of their own: their `City.positions`, that factor, and its relative variance."""

    positions: np.ndarray
    factor: np.ndarray
    variance: np.ndarray


def fit_presence(data: Data, who: np.ndarray) -> np.ndarray:
    """`TotalsFit.presence`. Softened targets and a unit ridge on the slopes keep it finite if everyone is seen."""
    features = regularity(data)[who]
    target = (data.has_label[who] * len(who) + 1) / (len(who) + 2)

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ coefficients
        slopes = np.append(0, coefficients[1:])
        value = (np.logaddexp(0, logits) - target * logits).sum() + slopes @ slopes / 2
        return value, (special.expit(logits) - target) @ features + slopes

    return optimize.minimize(loss, np.zeros(features.shape[1]), jac=True).x


def fit_totals(data: Data, who: np.ndarray, batches: Iterable[Windows], window: int) -> tuple[TotalsFit, Areas]:
    """From the windows of the people `who`."""
    coefficients = fit_presence(data, who)
    presence = special.expit(regularity(data) @ coefficients)
    expected, squared, observed = (Crowd(data.city, window) for _ in range(3))
    cells_each = []
    for windows in batches:
        probability = windows.probability * presence[windows.person, None, None]
        expected.add(windows.origins, probability)
        squared.add(windows.origins, probability**2)
        observed.add(windows.origins, windows.visited)
        cells_each.append([probability.sum((1, 2)), windows.visited.sum((1, 2))])
    expected_each, observed_each = np.hstack(cells_each)

    # One visit is added to every sum, so that a handful of people give no ratio of zero.
    total = observed_each.sum() + 1
    level = total / (expected_each.sum() + 1)
    dispersion = (((observed_each - level * expected_each) ** 2).sum() + 1) / total
    mean = level * expected.visitors
    noise = np.maximum(mean - level * squared.visitors, 0)
    fit = TotalsFit(
        presence=tuple(coefficients.tolist()),
        level=level,
        beyond=(data.visitors(data.event, data.event + data.horizon, who).sum() + 1) / total,
        dispersion=dispersion,
        level_variance=dispersion / total,
        cell_variance=_spread(observed.visitors, mean, noise),
    )
    factor, variance = area_responses(observed.visitors, mean, noise)
    own = np.nonzero(factor != 1)
    return fit, Areas(positions=data.city.positions(*own), factor=factor[own], variance=variance[own])


def area_responses(observed: np.ndarray, mean: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's factor on its `mean` visitors, and that factor's variance, by empirical Bayes.

    An area's ratio of observed to expected visitors is shrunk towards 1 as far as chance (`noise`, a variance) can
    explain it. An area with too few visitors to show keeps 1, so the factors give nobody away.
    """
    rows, columns = np.indices(mean.shape)
    factor = np.ones(mean.shape)
    for side in AREA_SIDES:
        area = rows // side * mean.shape[1] + columns // side
        found, due, chance = (np.bincount(area.ravel(), x.ravel()) for x in (observed, mean * factor, noise * factor))
        spread = _spread(found, due, chance)
        gain = spread * due / (spread * due**2 + chance + 1e-9) * (np.maximum(found, due) >= FEWEST_PEOPLE)
        factor *= (1 + gain * (found - due))[area]
    moved = factor != 1
    if moved.any():  # Areas move visitors about, and leave their number to the level.
        factor[moved] *= mean[moved].sum() / (mean * factor)[moved].sum()
    return factor, (spread * (1 - gain * due))[area]


def _spread(observed: np.ndarray, mean: np.ndarray, noise: np.ndarray) -> float:
    """The relative variance of the busier areas about their means, beyond that of chance."""
    busy = mean >= FEWEST_PEOPLE
    return max(float(((observed - mean) ** 2 - noise)[busy].sum() / ((mean[busy] ** 2).sum() + 1)), 0.0)


class Totals:
    """The visitors in each cell, summed as people's windows pass. Without a `fit`, everyone is taken to be seen."""

    def __init__(self, data: Data, window: int, fit: TotalsFit | None, areas: Areas | None, cutoff: float) -> None:
        self._fit = fit
        self._cutoff = cutoff
        self._mean = Crowd(data.city, window)
        self._squared = Crowd(data.city, window)
        if fit:
            self._presence = special.expit(regularity(data) @ fit.presence).astype(np.float32)
            factor, self._variance = _on_grid(data.city, areas, fit.cell_variance)
            padded = np.pad(factor * fit.level, window).astype(np.float32)
            self._factors = np.lib.stride_tricks.sliding_window_view(padded, (window, window))

    def add(self, windows: Windows) -> Windows:
        """Count these people in, and return their windows with probabilities that hold whether or not they are seen."""
        if self._fit:
            factors = self._factors[*(windows.origins + windows.probability.shape[1]).T]
            probability = np.minimum(windows.probability * factors, 1) * self._presence[windows.person, None, None]
            windows = windows._replace(probability=probability, predicted=probability >= self._cutoff)
            self._squared.add(windows.origins, probability**2)
        self._mean.add(windows.origins, windows.probability)
        return windows

    @property
    def visitors(self) -> np.ndarray:
        """Expected in each cell, with those from beyond their own windows."""
        return self._mean.visitors * (self._fit.beyond if self._fit else 1)

    def cells(self) -> Estimate:
        """Each cell's visitors."""
        mean = self.visitors
        if not self._fit:
            return Estimate(mean)
        doubt = self._variance + self._fit.level_variance
        return _with_interval(mean, mean - self._squared.visitors + doubt * mean**2)

    def city(self) -> Estimate:
        """Their sum, which is the number of cells that all the people visit."""
        mean = self.visitors.sum()
        if not self._fit:
            return Estimate(mean)
        return _with_interval(mean, self._fit.dispersion * mean + self._fit.level_variance * mean**2)


def _on_grid(city: City, areas: Areas | None, variance: float) -> tuple[np.ndarray, np.ndarray]:
    factors = np.ones(city.grid.shape)
    variances = np.full(city.grid.shape, variance)
    if areas:
        row, column = city.grid.cell(*areas.positions.T)
        inside = row >= 0
        factors[row[inside], column[inside]] = areas.factor[inside]
        variances[row[inside], column[inside]] = areas.variance[inside]
    return factors, variances


def _with_interval(mean: np.ndarray, variance: np.ndarray) -> Estimate:
    """The central 95% of a gamma distribution, which like a count is skewed and never negative."""
    scale = np.maximum(variance, 1e-9) / np.maximum(mean, 1e-9)
    low, high = (special.gammaincinv(np.maximum(mean / scale, 1e-9), share) * scale for share in (0.025, 0.975))
    return Estimate(expected=mean, low=low, high=np.maximum(high, mean))
