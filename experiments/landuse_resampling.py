"""What resampling the classes before drawing the folds would have claimed, beside honest splits of the same data.

The learner is unrestricted boosted trees, which can memorise a copy of a test case as a large network can.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold, KFold

from experiments.common import Experiment, main, spread
from experiments.landuse_ablation import QUICK
from urbanshift_jax.landuse import baselines
from urbanshift_jax.landuse.data.splits import plan
from urbanshift_jax.report.figures import BLUE, figure


def resample(cases: np.ndarray, classes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw each class, with replacement, as often as the commonest occurs."""
    pools = [cases[classes[cases] == label] for label in np.unique(classes[cases])]
    return np.concatenate([random.choice(pool, max(map(len, pools))) for pool in pools])


def run(experiment: Experiment) -> None:
    request = experiment.request()
    random = np.random.default_rng(0)
    panel = plan(request.study, request.read()).panel
    count = request.study.splits.folds or 5
    labelled = panel.periods.labelled
    features = np.nan_to_num(baselines.plain_features(panel)[labelled])
    classes = panel.periods.classes[labelled]
    cases = np.arange(labelled.sum())
    blocks = np.nonzero(labelled)[1]

    copies = resample(cases, classes, random)
    at_random = KFold(count, shuffle=True, random_state=0)
    protocols = {
        "resample, then random folds": [(copies[train], copies[test]) for train, test in at_random.split(copies)],
        "random folds, then resample": [
            (resample(train, classes, random), test) for train, test in at_random.split(cases)
        ],
        "folds of blocks, then resample": [
            (resample(train, classes, random), test) for train, test in GroupKFold(count).split(cases, groups=blocks)
        ],
    }
    trees = HistGradientBoostingClassifier(max_iter=5 if experiment.quick else 100, early_stopping=False)

    def score(train: np.ndarray, test: np.ndarray) -> float:
        predicted = trees.fit(features[train], classes[train]).predict(features[test])
        return f1_score(classes[test], predicted, average="macro")

    rows = pd.DataFrame({"protocol": name, "macro_f1": score(*fold)} for name in protocols for fold in protocols[name])
    experiment.table("landuse_resampling", spread(rows, "protocol", ["macro_f1"]))
    chart, (axes,) = figure(height=2.4)
    axes.scatter(rows["macro_f1"], rows["protocol"], color=BLUE, alpha=0.6)
    axes.set(xlabel="Macro F1 of each fold")
    experiment.figure("landuse_resampling", chart)


if __name__ == "__main__":
    main(run, QUICK)
