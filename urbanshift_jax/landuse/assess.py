"""Scoring trained ensembles on their test blocks, beside the baselines."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from urbanshift_jax.landuse import baselines, figures, metrics
from urbanshift_jax.landuse.config import CLASSES, LanduseConfig
from urbanshift_jax.landuse.ensemble import Ensemble
from urbanshift_jax.landuse.periods import Panel
from urbanshift_jax.landuse.predict import PROBABILITIES, forecast_table, with_shapes
from urbanshift_jax.landuse.splits import Trial
from urbanshift_jax.report.content import Section
from urbanshift_jax.report.figures import reliability_figure
from urbanshift_jax.evaluation.bootstrap import Comparison, compare
from urbanshift_jax.task import Outcome, Trained

_WHERE = {"folds": "on held-out blocks", "forward": "on the last period"}


class _Group:
    """The pooled test cases of the folds, or of the forward test."""

    def __init__(self, name: str, trained: Trained, panel: Panel, trials: Sequence[Trial]) -> None:
        periods, self.name = panel.periods, name
        tables = [
            forecast_table(panel, Ensemble(trained, trial.name).forecast(periods), trial.test).assign(
                observed_change=periods.change[trial.test],
                observed_class=np.array(CLASSES)[periods.classes[trial.test]],
                split=trial.name,
            )
            for trial in trials
        ]
        self.table = table = pd.concat(tables, ignore_index=True)
        self.observed, model = (pd.Index(CLASSES).get_indexer(table[key]) for key in ("observed_class", "class"))
        self.predicted = {
            "model": model,
            **baselines.predict_classes(panel, trials, LanduseConfig(**trained.facts["model"])),
        }
        self.by_block = self.counts("block")
        self.reliability = metrics.class_reliability(table[PROBABILITIES].to_numpy(), self.observed)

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


def assess(trained: Trained, panel: Panel, trials: Sequence[Trial], notes: Sequence[str]) -> Outcome:
    """Score each trial's test cases with the ensemble of its name."""
    tested = [trial for trial in trials if trial.test.any()]
    groups = [
        _Group(name, trained, panel, own)
        for name in _WHERE
        if (own := [trial for trial in tested if trial.group == name])
    ]
    scores = {group.name: group.scores() for group in groups}
    comparisons = [comparison for group in groups for comparison in group.comparisons()]
    tables = dict(zip(("predictions", "forward_predictions"), (group.table for group in groups), strict=False))
    tables["splits"] = pd.DataFrame([row for group in groups for row in group.by_split()])
    latest = groups[0].table.query("period == period.max()")
    periods = panel.periods
    return Outcome(
        " ".join(_verdict(name, methods, comparisons) for name, methods in scores.items()),
        scores,
        comparisons,
        protocol={
            "periods": panel.ends,
            "threshold": periods.threshold,
            "blocks": int(periods.labelled.any(0).sum()),
            "block_periods": {group.name: len(group.table) for group in groups},
            "classes": CLASSES,
            "confusion": {group.name: group.by_block["model"].sum(0).astype(int).tolist() for group in groups},
            "ensembles": [trial.name for trial in tested],
        },
        tables=tables,
        maps={"predictions": with_shapes(latest, panel.city)},
        sections=[
            Section(
                f"Predicted and observed, in the period to {panel.ends[-1]}",
                f"Predictions {_WHERE[groups[0].name]}, by networks that never saw them.",
                figure=figures.class_maps(with_shapes(latest, panel.city)),
            ),
            Section(
                "Which classes are confused",
                figure=figures.confusions({group.name: group.by_block["model"].sum(0) for group in groups}),
            ),
            Section(
                "Calibration",
                "Each class's probability against how often that class came about.",
                figure=reliability_figure({group.name: group.reliability for group in groups}),
            ),
            *_learned(Ensemble(trained), panel),
        ],
        notes=notes,
    )


def _learned(ensemble: Ensemble, panel: Panel) -> list[Section]:
    decay, relations = ensemble.decay(), ensemble.relation_weights(panel.periods)
    text = "From the final fit. These describe the networks, and are not estimates of causes."
    return [Section("What was learned", text, figure=figures.learned(decay, relations))] if decay or relations else []


def _verdict(group: str, scores: dict[str, dict[str, float]], comparisons: Sequence[Comparison]) -> str:
    best = min((one for one in comparisons if one.group == group), key=lambda one: one.difference)
    ours, theirs = (scores[method]["macro_f1"] for method in ("model", best.baseline))
    relation = "beats" if best.difference > 0 else "loses to" if best.difference < 0 else "ties with"
    doubt = ", within the margin of error" if best.difference and best.low <= 0 <= best.high else ""
    return (
        f"{_WHERE[group].capitalize()}, the model {relation} the best baseline, {best.baseline}{doubt}: "
        f"macro F1 {ours:.3f} against {theirs:.3f}."
    )
