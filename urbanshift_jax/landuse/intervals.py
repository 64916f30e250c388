"""How sure a scenario's effect is, given the blocks, events and periods that it was learned from."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from urbanshift_jax.landuse.config import DECREASE, INCREASE
from urbanshift_jax.landuse.data.panel import Panel
from urbanshift_jax.landuse.data.splits import VALIDATION_PARTS
from urbanshift_jax.landuse.ensemble import Ensemble, Estimate, select
from urbanshift_jax.landuse.model import Inputs
from urbanshift_jax.landuse.predictor import LandusePredictor

LEVEL = 0.95
OCCASION_SPREAD = 0.5
"""How far an effect is taken to differ between events or periods, as a share of its size. Folds of blocks all have
the same events and periods, so they cannot show it."""


class Effect[Value: (float, np.ndarray)](NamedTuple):
    """A difference from the base case. The bounds are NaN if the run allows no interval."""

    value: Value
    low: Value
    high: Value


class Effects(NamedTuple):
    """On each block's change of share, on their mean, and on the expected counts of blocks that fall and that rise."""

    blocks: Effect[np.ndarray]
    mean: Effect[float]
    falling: Effect[float]
    rising: Effect[float]


def effects_of(
    predictor: LandusePredictor,
    cases: list[Inputs],
    estimates: list[Estimate],
    differences: pd.Series,
    *,
    occasions: int,
    stretch: float,
) -> Effects:
    """The table's `differences` of change between the base case and the scenario, with intervals.

    A margin has two independent parts, each with Student's t: the jackknife's, and `OCCASION_SPREAD` over the root of
    the `occasions`. Both are of the networks' own change, since that of the table is 0 for as long as its class holds.
    """
    smooth = _differences(*estimates)
    replicates, parts = _replicates(predictor)
    jackknife = np.where(smooth == 0, 0, np.nan)
    if len(replicates) > 1:
        others = np.array([_differences(*map(ensemble.estimate, cases)) for ensemble in replicates])
        jackknife = _quantile(len(others) - 1) * np.sqrt((parts - 1) * np.mean((others - smooth) ** 2, 0))
    between = _quantile(occasions) * OCCASION_SPREAD * _sizes(smooth, *cases) / np.sqrt(occasions)
    margin = stretch * np.hypot(jackknife, between)

    blocks = len(differences)
    value = np.append(differences, [differences.mean(), *smooth[-2:]])
    # A share moves by 1 at most, and a count stays between none and all of the blocks.
    counts = _counts(estimates[0])
    least = np.minimum(value, np.append(-np.ones(blocks + 1), -counts))
    most = np.maximum(value, np.append(np.ones(blocks + 1), blocks - counts))
    low = np.maximum(np.minimum(value, smooth) - margin, least)
    high = np.minimum(np.maximum(value, smooth) + margin, most)
    mean, falling, rising = (Effect(*one) for one in np.transpose([value, low, high])[blocks:].tolist())
    return Effects(Effect(value[:blocks], low[:blocks], high[:blocks]), mean, falling, rising)


def extrapolation(predictor: LandusePredictor, panel: Panel, names: Iterable[str]) -> float:
    """1, plus how many of their training ranges the furthest of these inputs lies outside its own."""
    found = panel.ranges()
    beyond = [0.0]
    for name in found.keys() & names:
        low, high = predictor.metadata.ranges[name]
        beyond.append(max(low - found[name].low, found[name].high - high) / (high - low))
    return 1 + max(beyond)


def _differences(base: Estimate, scenario: Estimate) -> np.ndarray:
    """The values of `Effects`, end to end, for one period."""
    change = (scenario.mean_change - base.mean_change)[0].astype(float)
    return np.append(change, [change.mean(), *_counts(scenario) - _counts(base)])


def _counts(estimate: Estimate) -> np.ndarray:
    """How many blocks are expected to fall, and to rise."""
    return estimate.probabilities[0].sum(0, float)[[DECREASE, INCREASE]]


def _sizes(differences: np.ndarray, base: Inputs, scenario: Inputs) -> np.ndarray:
    """The size of each difference; in a block that the scenario names, at least the mean size over such blocks.

    A network's response flattens towards the edges of its training data, in every fold alike. So a small effect in
    one block, among larger ones, is no sign of a sure one.
    """
    named = np.nansum(np.abs(np.subtract(scenario.attributes, base.attributes)), -1)[0] > 0
    named |= ~np.isclose(np.sum(scenario.severity, -1), np.sum(base.severity, -1))[0]
    blocks = np.flatnonzero(named)
    sizes = np.abs(differences)
    sizes[blocks] = np.maximum(sizes[blocks], sizes[blocks].sum() / max(len(blocks), 1))
    return sizes


def _replicates(predictor: LandusePredictor) -> tuple[list[Ensemble], int]:
    """Fits that each left out one part of the blocks, and how many parts there are.

    They are the folds or, without those, the final networks, each of which kept a part for validation.
    """
    if folds := predictor.metadata.folds:
        return [predictor.ensemble(f"fold {fold}") for fold in range(folds)], folds
    final = predictor.ensemble()
    members = final.trial.members[:VALIDATION_PARTS]
    return [replace(final, networks=select(predictor.weights, [member])) for member in members], VALIDATION_PARTS


def _quantile(freedom: int) -> float:
    return stdtrit(freedom, (1 + LEVEL) / 2)
