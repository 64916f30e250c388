"""What the footprint experiments share."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.common import Experiment, Overrides, spread
from urbanshift_jax.footprint.data.features import cut_examples
from urbanshift_jax.footprint.data.splits import split_people
from urbanshift_jax.report.figures import BLUE, figure

QUICK = {"training.max_steps": 2, "model.stem": 2, "model.widths": [2], "model.bottleneck": 2, "model.condition": 2}


def scores(experiment: Experiment, settings: Mapping[str, Overrides]) -> pd.DataFrame:
    """A row for each named setting, seed and method."""
    return pd.DataFrame(
        {"setting": name, "method": method} | values
        for name, overrides in settings.items()
        for seed in experiment.seeds
        for method, values in experiment.scores(f"{name}-{seed}", {**overrides, "training.seed": seed})["test"].items()
    )


def publish(experiment: Experiment, name: str, rows: pd.DataFrame, metrics: Sequence[str]) -> None:
    """Write the table of `rows`, and a chart of the first metric with a dot for each seed."""
    rows = rows.reindex(columns=["setting", "method", *metrics])
    rows = rows[(rows.method == "model") | ~rows.duplicated(["setting", "method"])]  # Baselines have no seed.
    experiment.table(name, spread(rows, ["setting", "method"], metrics))
    experiment.figure(name, _dots(rows.setting + ": " + rows.method, rows[metrics[0]]))


def _dots(labels: pd.Series, values: pd.Series) -> Figure:
    result, (axes,) = figure()
    axes.plot(values, labels, "o", color=BLUE, alpha=0.6)
    axes.set(xlabel=str(values.name).replace("_", " "), xlim=(0, None))
    axes.invert_yaxis()
    return result


class HeldOut:
    """The study's model at one seed, and its test people."""

    def __init__(self, experiment: Experiment, seed: int) -> None:
        request = experiment.request()
        self.data = request.read()
        self.predictor = experiment.trained(f"event-{seed}", {"training.seed": seed})
        test = split_people(self.data, request.study.split).labelled(self.data).test
        self.examples = cut_examples(self.data, test, self.data.event)

    def windows(self, chosen: np.ndarray, reliance_of: np.ndarray | None = None) -> list[np.ndarray]:
        """The cells before and after, and the probabilities, of the `chosen` people, perhaps with others' reliance."""
        examples = self.examples._make(values[chosen] for values in self.examples)
        examples = examples._replace(reliance=self.examples.reliance[chosen if reliance_of is None else reliance_of])
        batches = self.predictor.windows(self.data, examples)
        parts = [(batch.known, batch.visited, batch.probability) for batch in batches]
        return [np.concatenate(part) for part in zip(*parts, strict=True)]
