"""Forecasts to beat, one day ahead. Each gives visits (days, cells) for the indices `days` of a city."""

from collections.abc import Callable, Sequence

import numpy as np
lazy from sklearn.ensemble import HistGradientBoostingRegressor

from urbanshift_jax.activity.data.city import City
from urbanshift_jax.activity.data.features import HOLIDAY, WEEKDAY
from urbanshift_jax.activity.data.splits import Split
lazy from urbanshift_jax.evaluation.threads import one_thread

type Baseline = Callable[[City, np.ndarray], np.ndarray]

_TREE_ROWS = 200_000

SIMPLE: frozendict[str, Baseline] = frozendict(
    {
        "last_week": lambda city, days: city.visits[days - 7],
        "yesterday": lambda city, days: city.visits[city.previous(days)],
        "historical_average": lambda city, days: np.mean(
            [city.visits[city.previous(days, back)] for back in (1, 2)], axis=0
        ),
    }
)


def repeat_last_week(city: City, origins: np.ndarray, days: int) -> np.ndarray:
    """The week before each origin, again and again: (origins, days, cells)."""
    return city.visits[origins[:, None] + np.arange(days) % 7 - 7]


def fit_trees(splits: Sequence[Split]) -> Baseline:
    """Boosted trees that correct a weekly rule in log space, fitted on the training and validation days."""
    features = []
    targets = []
    for split in splits:
        days = np.union1d(split.train, split.validation)
        inputs, rule = _tree_inputs(split.city, days)
        target = np.log1p(split.city.visits[days]) - rule
        known = split.city.observed(split.city.previous(days), split.city.previous(days, 2)) & ~np.isnan(target)
        features.append(inputs[known])
        targets.append(target[known])
    x = np.concatenate(features)
    y = np.concatenate(targets)
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:_TREE_ROWS])
    used = ~np.isnan(x[rows]).all(axis=0)
    trees = HistGradientBoostingRegressor(loss="absolute_error", max_iter=200, early_stopping=False, random_state=0)
    with one_thread():
        trees.fit(x[rows][:, used], y[rows])

    def forecast(city: City, days: np.ndarray) -> np.ndarray:
        inputs, rule = _tree_inputs(city, days)
        with one_thread():
            correction = trees.predict(inputs.reshape(rule.size, -1)[:, used]).reshape(rule.shape)
        return np.maximum(np.expm1(rule + correction), 0)

    return forecast


def _tree_inputs(city: City, days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The trees' inputs (days, cells, inputs), and the rule's log visits.

    The rule is the median of the same weekday over three weeks, holidays left out, plus the last week's median
    residual. On a holiday it is the last day of the last weekend.
    """
    span = np.arange(days.min() - 28, days.max() + 1)
    days = days - span[0]
    logs = np.log1p(city.visits[span])
    calendar = city.drivers.on(city.dates[span])
    holiday = calendar[:, HOLIDAY] // 1
    weekday = calendar[:, WEEKDAY].astype(int)
    ordinary = np.where(holiday[:, None] > 0, np.nan, logs)
    usual = _median(np.stack([np.roll(ordinary, lag, axis=0) for lag in (7, 14, 21)], axis=-1))
    residual = ordinary - usual
    drift = np.nan_to_num(_median(np.stack([residual[days - lag] for lag in range(1, 8)], axis=-1)))
    rule = np.where(holiday[days, None] > 0, logs[days - weekday[days] - 1], usual[days] + drift)
    for lag in (7, 1):
        rule = np.where(np.isnan(rule), logs[days - lag], rule)
    of_city = _median(residual)[:, None]
    inputs = [logs[days - lag] - rule for lag in (1, 2, 7, 14)]
    inputs += [residual[days - lag] - drift for lag in (1, 2, 7)]
    inputs += [drift, *(of_city[days - lag] for lag in (1, 2, 7))]
    inputs += [weekday[days, None], holiday[days, None], holiday[days - 1, None], holiday[days - 7, None]]
    return np.stack(np.broadcast_arrays(*inputs), axis=-1, dtype=np.float32), rule


def _median(values: np.ndarray) -> np.ndarray:
    """Along the last axis, leaving out NaN. For many short rows, it is far quicker than `np.nanmedian`."""
    count = (~np.isnan(values)).sum(axis=-1, keepdims=True)
    return np.take_along_axis(np.sort(values), np.concatenate([(count - 1) // 2, count // 2], -1), -1).mean(axis=-1)
