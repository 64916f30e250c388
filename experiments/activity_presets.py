"""Both presets on the study's periods: scores over seeds, and one-step and multi-step curves (the paper's Figure 5).

The table also gives the coverage that the generator's own noise would reach without calibration.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from experiments.activity_transfer import QUICK
from experiments.common import Experiment, main, spread
from urbanshift_jax.activity import figures
from urbanshift_jax.activity.data.city import City
from urbanshift_jax.activity.data.splits import for_testing
from urbanshift_jax.activity.predictor import ActivityPredictor
from urbanshift_jax.activity.rollout import Errors, interval
from urbanshift_jax.activity.study import Rollout
from urbanshift_jax.report.figures import BLUE, ORANGE, figure, plain
from urbanshift_jax.scoring import masked


def noise_coverage(predictor: ActivityPredictor, whole: City, rollout: Rollout) -> float:
    """Of 90% intervals one day ahead, on every seventh test day, from the noise vector alone."""
    test = for_testing(whole)
    city = test.city
    days = test.days
    span = days[::7, None] + np.arange(-predictor.model.config.history, 1)
    raw = replace(predictor, weights=predictor.weights | {"errors": Errors()._asdict()})
    samples = raw.roll_out(city, days[::7], city.drivers.on(city.dates)[span], rollout.samples)[1][:, :, 0]
    return masked.coverage(test.truth[::7], *interval(samples)).value


def curves(axes: Axes, predictors: list[ActivityPredictor], whole: City, rollout: Rollout) -> None:
    """Totals one day ahead, with the range over seeds; and rolled out over the whole test, with 90% of all samples."""
    test = for_testing(whole)
    city = test.city
    days = test.days
    span = np.arange(days[0] - predictors[0].model.config.history, days[-1] + 1)
    dates, drivers = city.dates[days], city.drivers.on(city.dates)[span][None]
    steps = [predictor.next_day(city, days)[0] for predictor in predictors]
    paths = [predictor.roll_out(city, days[:1], drivers, rollout.samples)[1][:, 0] for predictor in predictors]

    def total(visits: np.ndarray) -> np.ndarray:
        return np.nansum(np.where(test.scored, visits, 0), axis=-1)

    axes.plot(dates, total(test.truth), color="black", label="observed")
    drawn = {"one step": (np.array(steps), BLUE), "multi-step": (np.concatenate(paths)[:, days - days[0]], ORANGE)}
    for name, (visits, colour) in drawn.items():
        axes.plot(dates, np.median(total(visits), axis=0), color=colour, label=name, linewidth=1)
        axes.fill_between(dates, *interval(total(visits)), color=colour, alpha=0.2, linewidth=0)
    figures.over_days(axes, plain(f"Visits in {city.name}"))


def run(experiment: Experiment) -> None:
    request, rows = experiment.request(), []
    cities, rollout = [city for city in request.read().cities if city.test], request.study.rollout
    for preset in ("paper", "default"):
        predictors = []
        for seed in experiment.seeds:
            named = f"{preset}-{seed}", {"preset": preset, "training.seed": seed}
            scores = experiment.scores(*named)
            predictors.append(predictor := experiment.trained(*named))
            for city in cities:
                methods = scores[city.name]
                raw = noise_coverage(predictor, city, rollout) if predictor.model.config.noise else np.nan
                rows.append({"city": city.name, "method": preset, "noise_coverage": raw} | methods.pop("model"))
                if (preset, seed) == ("default", 0):
                    rows += [{"city": city.name, "method": name} | values for name, values in methods.items()]
        result, axes = figure(len(cities), height=2.6)
        for panel, city in zip(axes, cities, strict=True):
            curves(panel, predictors, city, rollout)
        experiment.figure(f"curves_{preset}", result)
    shown = ["mae", "wape", "crps", "coverage", "noise_coverage", "rollout_mae", "rollout_coverage"]
    table = pd.DataFrame(rows, columns=["city", "method", *shown]).sort_values("city", kind="stable")
    experiment.table("presets", spread(table, ["city", "method"], shown))


if __name__ == "__main__":
    main(run, QUICK)
