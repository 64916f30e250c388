"""What the full model (M8) learns: the decay of an event's impact and the relations' weights, over the folds."""

import pandas as pd

from experiments.common import Experiment, main, spread
from experiments.landuse_ablation import QUICK, overrides
from urbanshift_jax.landuse import figures
from urbanshift_jax.landuse.data.splits import plan


def run(experiment: Experiment) -> None:
    predictor = experiment.trained("M8", overrides("M8"))
    request = experiment.request(overrides("M8"))
    periods = plan(request.study, request.read()).panel.periods
    ensembles = [predictor.ensemble(name) for name in predictor.metadata.trials if name.startswith("fold")]
    decay = [rate for ensemble in ensembles for rate in ensemble.decay()]
    weights = pd.DataFrame(ensemble.relation_weights(periods, predictor.metadata.sectors) for ensemble in ensembles)

    ranked = weights[weights.mean().sort_values(ascending=False).index].add_prefix("attention to ")
    rows = pd.concat([pd.DataFrame({"quantity": "decay a week", "value": decay}), ranked.melt(var_name="quantity")])
    experiment.table("landuse_learned", spread(rows, "quantity", ["value"]))
    experiment.figure("landuse_learned", figures.learned(decay, weights.mean().to_dict()))


if __name__ == "__main__":
    main(run, QUICK)
