"""Tables 1 and 2 of Urban-STA4CLC: M1-M8 and STGCN, with the spread over the folds, and on the forward test."""

import pandas as pd

from experiments.common import Experiment, main, spread
from urbanshift_jax.landuse.config import VARIANTS
from urbanshift_jax.report.figures import BLUE, figure

QUICK = {
    "training.epochs": 2,
    "model.width": 8,
    "model.weeks_per_token": 26,
    "model.ensemble": 1,
    "model.sector_blocks": 5,
    "splits.folds": 2,
}
METRICS = ["macro_f1", "precision", "recall"]
MODELS = {**VARIANTS, "STGCN": {**VARIANTS["M1"], "architecture": "stgcn"}}


def overrides(name: str) -> dict:
    return {"preset": "paper"} | {f"model.{key}": value for key, value in MODELS[name].items()}


def run(experiment: Experiment) -> None:
    parts = []
    for name in ("M8", "STGCN") if experiment.quick else MODELS:
        experiment.scores(name, overrides(name))
        splits = pd.read_csv(experiment.folder(name) / "splits.csv")
        parts.append(splits.query("method == 'model'").assign(method=name))
    rows = pd.concat([*parts, splits.query("method in ['trees', 'no_change']")])
    folds = rows.query("group == 'folds'")
    forward = rows.query("group == 'forward'").set_index("method")["macro_f1"]
    table = spread(folds, "method", METRICS)
    experiment.table("landuse_ablation", table.assign(forward_macro_f1=table["method"].map(forward)))

    chart, (axes,) = figure()
    axes.scatter(folds["method"], folds["macro_f1"], color=BLUE, alpha=0.6)
    axes.set(ylabel="Macro F1 of each fold")
    experiment.figure("landuse_ablation", chart)


if __name__ == "__main__":
    main(run, QUICK)
