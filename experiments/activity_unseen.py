"""Leave one city out: train the study's preset on the others, and score the city that it has never seen."""

import pandas as pd

from experiments.activity_transfer import QUICK, trained
from experiments.common import Experiment, main, spread
from urbanshift_jax.activity.baselines import SIMPLE
from urbanshift_jax.activity.data.splits import for_testing
from urbanshift_jax.activity.evaluate import one_day
from urbanshift_jax.report.figures import figure, plain


def run(experiment: Experiment) -> None:
    cities, rows = experiment.request().read().cities, []
    for unseen in (city for city in cities if city.test):
        others = [city for city in cities if city is not unseen]
        for seed in experiment.seeds:
            request = experiment.request({"training.seed": seed})
            predictor = trained(request.study, others, experiment.fit(f"without-{unseen.name}", request))
            scored = one_day(predictor, for_testing(unseen), SIMPLE)
            row = {"city": unseen.name} | {name: scores["mae"] for name, scores in scored.scores.items()}
            row |= {
                f"minus {c.baseline}, {end}": getattr(c, end) for c in scored.comparisons for end in ("low", "high")
            }
            rows.append(row | {"coverage": scored.scores["model"]["coverage"]})
    table = pd.DataFrame(rows)
    experiment.table("unseen", spread(table, "city", list(table.columns[1:])))

    result, (axes,) = figure(height=2.4)
    for name in ("last_week", "yesterday"):
        axes.plot(table["model"] / table[name], table["city"].map(plain), "o", label=name.replace("_", " "))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="MAE in the unseen city, as a share of the baseline's", xlim=(0, None))
    axes.legend(frameon=False)
    experiment.figure("unseen", result)


if __name__ == "__main__":
    main(run, QUICK)
