"""What the model has to beat. The paper's STGCN is a network, and is trained as `model.architecture = "stgcn"`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import softmax
lazy from sklearn.ensemble import HistGradientBoostingClassifier

from urbanshift_jax.landuse.config import CLASSES, NO_CHANGE, LanduseConfig
from urbanshift_jax.landuse.data.features import last_period
from urbanshift_jax.landuse.data.panel import Panel
from urbanshift_jax.landuse.data.scalers import differs_between_blocks
from urbanshift_jax.landuse.data.splits import Trial
from urbanshift_jax.landuse.metrics import best_prior_weight
lazy from urbanshift_jax.evaluation.threads import one_thread


def predict_classes(
    panel: Panel, trials: Sequence[Trial], config: LanduseConfig
) -> dict[str, Int[np.ndarray, " cases"]]:
    """Each baseline's classes for the trials' test cases, in the trials' order.

    `trees` are given the start's share, places and sector counts, and the last period's changes. `trees_same_inputs`
    are given the model's own attributes, the level and trend of each series and the summed severity, and their
    classes are tuned if the model's are: they show how much of a lead is owed to the network.
    """
    predicted = {"no_change": np.full(sum(trial.test.sum() for trial in trials), NO_CHANGE)}
    if all((trial.development & panel.periods.labelled).any() for trial in trials):
        plain = plain_features(panel)
        same = _model_features(panel, config)
        with one_thread():
            for name, features, tune in (("trees", plain, False), ("trees_same_inputs", same, config.tune_classes)):
                predicted[name] = np.concatenate([_trees(features, panel, trial, tune) for trial in trials])
    return predicted


def _trees(
    features: Float[np.ndarray, "periods blocks features"], panel: Panel, trial: Trial, tune: bool
) -> np.ndarray:
    train = trial.development & panel.periods.labelled
    known = features[..., np.isfinite(features[train]).any(0)]
    classes = panel.periods.classes[train]
    trees = HistGradientBoostingClassifier(
        max_iter=100, max_depth=3, learning_rate=0.04, class_weight="balanced", early_stopping=False, random_state=0
    ).fit(known[train], classes)
    if not tune or len(trees.classes_) < len(CLASSES):
        return trees.predict(known[trial.test])
    logits = trees.decision_function(known[train])
    prior = np.bincount(classes) / len(classes)
    weight = best_prior_weight(logits, prior, softmax(logits + np.log(prior), 1))
    return (trees.decision_function(known[trial.test]) + weight * np.log(prior)).argmax(1)


def plain_features(panel: Panel) -> Float[np.ndarray, "periods blocks features"]:
    """What `trees` are given."""
    columns = [last_period(panel.city, start, panel.calendar.years) for start in panel.starts]
    return np.stack([pd.DataFrame(part).to_numpy(float)[panel.rows] for part in columns])


def _model_features(panel: Panel, config: LanduseConfig) -> np.ndarray:
    periods = panel.periods
    series = np.ma.masked_invalid(periods.series)
    early, late = (half.mean(2) for half in np.array_split(series, 2, axis=2))
    severity = (periods.severity * (periods.event_weeks >= 0)[:, None]).sum(-1, keepdims=True)
    summaries = [part.filled(np.nan) for part in (series.mean(2), late - early)]
    over_time = np.concatenate([*summaries, severity], -1)
    kept = config.citywide | differs_between_blocks(over_time[:, :, None], periods.chosen)
    return np.concatenate([periods.attributes, over_time[..., kept]], -1)
