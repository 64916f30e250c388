"""Train on one city's first wave, and test on other cities and on second waves (the paper's Tables 1 to 3).

The first waves of the three cities of covid.toml are built in. For any other city, the first wave is its `train`
period. The second wave is always its `test` period.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from experiments.activity_baselines import NETWORKS, arima, fit_network
from experiments.common import Experiment, Fit, main, spread
from urbanshift_jax.activity.baselines import SIMPLE, Baseline
from urbanshift_jax.activity.data.city import City
from urbanshift_jax.activity.data.splits import Data, for_testing, for_training
from urbanshift_jax.activity.evaluate import errors
from urbanshift_jax.activity.predictor import ActivityPredictor
from urbanshift_jax.activity.study import ActivityStudy
from urbanshift_jax.activity.train import job
from urbanshift_jax.commands import files
from urbanshift_jax.report.figures import figure, plain

QUICK = {"training.max_steps": 2, "model.width": 8, "model.layers": 0, "model.tokens": "inhabited"}

FIRST_WAVES = {
    "seoul": (date(2020, 2, 18), date(2020, 5, 5)),
    "chicago": (date(2020, 3, 2), date(2020, 7, 5)),
    "boston": (date(2020, 3, 2), date(2020, 7, 5)),
}


def sources(cities: list[City]) -> list[City]:
    """Each city that can be trained on, with its first wave as the training period."""
    return [replace(city, train=FIRST_WAVES.get(city.name, city.train)) for city in cities if city.train]


def targets(cities: list[City], source: City | None = None) -> Iterator[tuple[str, City]]:
    """Every wave but the source's own first, as a named test period."""
    for city in sources(cities):
        if source is None or city.name != source.name:
            yield f"{city.name} 1", replace(city, train=None, test=city.train)
    yield from ((f"{city.name} 2", city) for city in cities if city.test)


def score(method: Baseline, target: City) -> dict[str, float]:
    """One day ahead, on the cell-days that `train` would score."""
    test = for_testing(target)
    return errors(test.truth, method(test.city, test.days))


def trained(study: ActivityStudy, cities: list[City], fit: Fit) -> ActivityPredictor:
    """The study's model, trained and calibrated on these cities."""
    data = Data(cities)
    return ActivityPredictor.calibrate(fit(job(study, data), study.training).weights, study, data)


def phmin(experiment: Experiment, source: City, seed: int, preset: str, variant: str = "full") -> Baseline:
    """PHMIN, trained on the source's first wave."""
    request = experiment.request({"preset": preset, "model.variant": variant, "training.seed": seed})
    fit = experiment.fit(f"wave-{source.name}-{preset}-{variant}-{seed}", request)
    predictor = trained(request.study, [source], fit)
    return lambda city, days: predictor.next_day(city, days)[0]


def network(experiment: Experiment, source: City, seed: int, name: str) -> Baseline:
    """DeepST or the conditional GAN, with the `paper` preset's width and training."""
    request = experiment.request({"preset": "paper", "training.seed": seed})
    fit = experiment.fit(f"wave-{source.name}-{name}-{seed}", request)
    return fit_network(name, [for_training(source)], request.study.model.width, request.study.training, fit)


def learned(experiment: Experiment, cities: list[City], methods: dict[str, Callable[..., Baseline]]) -> pd.DataFrame:
    """The scores of each `method(source, seed)` on each of the source's targets."""
    rows = []
    for source in sources(cities):
        for name, method in methods.items():
            for seed in experiment.seeds:
                forecast = method(source, seed)
                for wave, target in targets(cities, source):
                    rows.append({"train": f"{source.name} 1", "test": wave, "method": name} | score(forecast, target))
    return pd.DataFrame(rows)


def publish(experiment: Experiment, name: str, rows: pd.DataFrame) -> None:
    """A table of each metric with a column for each method, and a figure of the MAE against the first method's."""
    for metric in ("mae", "mape"):
        table = spread(rows, ["train", "test", "method"], [metric]).set_index(["train", "test", "method"])[metric]
        experiment.table(f"{name}_{metric}", table.unstack("method")[rows["method"].unique()].reset_index())
    maes = rows.pivot_table("mae", ["train", "test"], "method", sort=False)
    result, (axes,) = figure()
    for index, method in enumerate(maes):
        axes.plot(maes[method] / maes.iloc[:, 0], np.full(len(maes), index), "o", alpha=0.6)
    axes.set_yticks(range(maes.shape[1]), map(plain, maes))
    axes.set(xlabel=f"MAE as a share of {maes.columns[0]}'s, for each pair of waves", xscale="log")
    experiment.figure(name, result)


def classical(experiment: Experiment, cities: list[City]) -> pd.DataFrame:
    """The methods that need no source. ARIMA takes a fit for every cell, so the scores are kept."""
    request, rows = experiment.request(), []
    tables = {key: value for key, value in request.resolved().items() if key.startswith(("cities.", "precision"))}
    identity = files.to_json({"tables": tables, "quick": experiment.quick})
    kept = experiment.folder("classical") / "scores.json"
    if kept.exists() and (saved := json.loads(kept.read_bytes()))["identity"] == identity:
        return pd.DataFrame(saved["rows"])
    order = (1, 1, 0) if experiment.quick else (7, 1, 0)
    methods = {"HA": SIMPLE["historical_average"], "last week": SIMPLE["last_week"]}
    methods["ARIMA"] = lambda city, days: arima(city, days, order)
    for wave, target in targets(cities):
        rows += [{"test": wave, "method": name} | score(method, target) for name, method in methods.items()]
    files.write(kept.parent, {kept.name: files.to_json({"identity": identity, "rows": rows})})
    return pd.DataFrame(rows)


def run(experiment: Experiment) -> None:
    cities = experiment.request().read().cities
    methods = {name: lambda *given, name=name: network(experiment, *given, name) for name in NETWORKS}
    methods |= {name: lambda *given, name=name: phmin(experiment, *given, name) for name in ("paper", "default")}
    rows = learned(experiment, cities, methods)
    pairs = rows[["train", "test"]].drop_duplicates()
    publish(experiment, "transfer", pd.concat([pairs.merge(classical(experiment, cities)), rows]))


if __name__ == "__main__":
    main(run, QUICK)
