"""Scoring the ensembles on cases that they were not trained on, beside the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from urbanshift_jax.errors import InputError
from urbanshift_jax.evaluation.bootstrap import Comparison, compare
from urbanshift_jax.evaluation.calibration import Reliability
from urbanshift_jax.landuse import baselines, metrics
from urbanshift_jax.landuse.config import CLASSES
from urbanshift_jax.landuse.data import splits
from urbanshift_jax.landuse.data.city import City
from urbanshift_jax.landuse.data.panel import Panel, labelled_ends
from urbanshift_jax.landuse.data.recognition import recognise
from urbanshift_jax.landuse.data.splits import FINAL, FOLDS, FORWARD, Trial
from urbanshift_jax.landuse.ensemble import padded_inputs
from urbanshift_jax.landuse.forecast import PROBABILITIES, estimate_table, last_period_map
from urbanshift_jax.landuse.predictor import LandusePredictor, Mismatch
from urbanshift_jax.landuse.study import LanduseStudy, SplitSettings
from urbanshift_jax.task import Results

_COMMON_EXTREMES = (0, np.arcsinh(1), np.log1p(1))
"""What 0 and 1 become as inputs. Any two cities may share these."""


@dataclass(frozen=True, kw_only=True)
class Evaluation(Results):
    """The scores of the folds and of the forward test.

    Attributes:
        last_start: The year in which the last period starts.
        lacks_forward: Whether the study asks for a forward test, and every ensemble was trained beyond that year.
        lacks_folds: Whether the study and the run have folds, and the run cannot tell which held out each block.
        decay, relations: What the final fit learned; see `Ensemble`.
    """

    last_start: int
    lacks_forward: bool
    lacks_folds: bool
    mismatch: Mismatch
    reliability: dict[str, Reliability] = field(default_factory=dict)
    decay: Sequence[float] = ()
    relations: dict[str, float] = field(default_factory=dict)


def evaluate(predictor: LandusePredictor, study: LanduseStudy, city: City) -> Evaluation:
    """Score each block with its own fold's ensemble, and the last period with the latest that ends by its start.

    So no score comes from a network that was trained on its label, even if the training city has been renamed.
    """
    panel = predictor.panel(predictor.align(study, city), study.periods, labelled_ends(city, study.periods))
    trials = [trial for trial in _trials(predictor, study, panel) if trial.test.any()]
    groups = [
        _Group(name, predictor, panel, own)
        for name in (FOLDS, FORWARD)
        if (own := [trial for trial in trials if trial.group == name])
    ]
    scored = {group.name for group in groups}
    unscored = Evaluation(
        last_start=panel.starts[-1],
        lacks_forward=study.splits.forward and FORWARD not in scored,
        lacks_folds=bool(study.splits.folds and predictor.metadata.folds) and FOLDS not in scored,
        mismatch=predictor.mismatch(city, panel),
    )
    if not groups:
        return unscored
    tables = dict(zip(("predictions", "forward_predictions"), (group.table for group in groups), strict=False))
    final = predictor.ensemble()
    return replace(
        unscored,
        scores={group.name: group.scores() for group in groups},
        comparisons=[comparison for group in groups for comparison in group.comparisons()],
        protocol={
            "periods": list(panel.ends),
            "threshold": panel.periods.threshold,
            "blocks": int(panel.periods.labelled.any(0).sum()),
            "block_periods": {group.name: len(group.table) for group in groups},
            "classes": CLASSES,
            "confusion": {group.name: group.by_block["model"].sum(0).astype(int).tolist() for group in groups},
            "ensembles": [trial.name for trial in trials],
        },
        tables=tables | {"splits": pd.DataFrame([row for group in groups for row in group.by_split()])},
        maps={"predictions": last_period_map(groups[0].table, city)},
        reliability={group.name: group.reliability for group in groups},
        decay=final.decay(),
        relations=final.relation_weights(panel.periods, predictor.metadata.sectors),
    )


def _trials(predictor: LandusePredictor, study: LanduseStudy, panel: Panel) -> list[Trial]:
    """The tests that the study asks for and the run allows, each named after the ensemble that takes it."""
    run = predictor.metadata
    start = panel.starts[-1]
    trials = []
    fold = splits.fold_of(panel.blocks, run.folds or 1, run.folds_by_id)
    if stored := predictor.weights.get("fingerprints"):
        known = recognise(panel, stored)
        fold = np.where(known.fold >= 0, known.fold, fold)
        start = min(start, (known.last_period or panel.ends[-1]) - panel.calendar.years)
    if study.splits.folds and run.folds and (stored or _ids_give_the_folds(predictor, study, panel)):
        trials = splits.fold_trials(panel, fold, run.folds)
    earlier = [name for name in (FINAL, FORWARD) if name in run.trials and run.trials[name].last_period <= start]
    if study.splits.forward and earlier:
        trials.append(splits.forward_trial(panel)._replace(name=earlier[0]))
    return trials


def _ids_give_the_folds(predictor: LandusePredictor, study: LanduseStudy, panel: Panel) -> bool:
    """For run format 1, which has no fingerprints: whether the ids split the city as in training, or it is another.

    Splits are the same if they give the same scalers. Another city shares no extreme value with the training data.
    """
    run = predictor.metadata
    found = panel.ranges()
    telling = found.keys() & run.ranges.keys() & {"visits (weekly)", "resilience (weekly)", *run.land_use}
    shared = [
        a for name in telling for a, b in zip(found[name], run.ranges[name], strict=True) if np.isclose(a, b, 1e-6)
    ]
    if np.isclose(np.array(shared)[:, None], _COMMON_EXTREMES).any(1).all():
        return True
    as_trained = {
        "model": run.model,
        "periods": study.periods.model_copy(update={"last": run.trials[FINAL].last_period}),
        "splits": SplitSettings(folds=run.folds, forward=False),
    }
    try:
        planned = splits.plan(study.model_copy(update=as_trained), panel.city)
    except InputError:
        return False
    count = run.folds * run.model.ensemble
    shares = planned.panel.periods.attributes[..., 0]
    means = [shares[split.train].mean(dtype=float) for split in planned.splits[:count]]
    return np.allclose(means, predictor.weights["scalers"]["attribute_mean"][:count, 0], rtol=1e-6, atol=0)


class _Group:
    """The pooled test cases of the folds, or of the forward test."""

    def __init__(self, name: str, predictor: LandusePredictor, panel: Panel, trials: Sequence[Trial]) -> None:
        periods = panel.periods
        inputs = padded_inputs(periods, predictor.metadata.model)
        tables = [
            estimate_table(panel, predictor.ensemble(trial.name).estimate(inputs), trial.test).assign(
                observed_change=periods.change[trial.test],
                observed_class=np.array(CLASSES)[periods.classes[trial.test]],
                split=trial.name,
            )
            for trial in trials
        ]
        self.name = name
        self.table = pd.concat(tables, ignore_index=True)
        self.observed = pd.Index(CLASSES).get_indexer(self.table["observed_class"])
        self.predicted = {"model": pd.Index(CLASSES).get_indexer(self.table["class"])}
        self.predicted |= baselines.predict_classes(panel, trials, predictor.metadata.model)
        self.by_block = self.counts("block")
        self.reliability = metrics.class_reliability(self.table[PROBABILITIES].to_numpy(), self.observed)

    def counts(self, unit: str) -> dict[str, np.ndarray]:
        units = pd.factorize(self.table[unit])[0]
        return {method: metrics.confusion(self.observed, classes, units) for method, classes in self.predicted.items()}

    def scores(self) -> dict[str, dict[str, float]]:
        scores = {method: metrics.class_scores(counts.sum(0)) for method, counts in self.by_block.items()}
        for method, change in (("model", self.table["change"]), ("no_change", 0)):
            scores[method]["mae"] = float((self.table["observed_change"] - change).abs().mean())
        scores["model"]["calibration_error"] = self.reliability.error
        return scores

    def by_split(self) -> list[dict]:
        return [
            {"group": self.name, "split": split, "method": method, **metrics.class_scores(counts[index])}
            for method, counts in self.counts("split").items()
            for index, split in enumerate(self.table["split"].unique())
        ]

    def comparisons(self) -> list[Comparison]:
        scores = {
            method: lambda drawn, counts=counts: metrics.class_scores(np.tensordot(drawn, counts, 1))["macro_f1"]
            for method, counts in self.by_block.items()
        }
        return compare(scores, len(self.by_block["model"]), group=self.name, metric="macro_f1", units="blocks")
