"""The published PHMIN without its mask, its policies, or its policies and cases (the paper's Table 4)."""

from functools import partial

from experiments.activity_transfer import QUICK, learned, phmin, publish
from experiments.common import Experiment, main


def run(experiment: Experiment) -> None:
    variants = ("full", "rm", "rp", "rcp")
    methods = {variant: partial(phmin, experiment, preset="paper", variant=variant) for variant in variants}
    publish(experiment, "ablation", learned(experiment, experiment.request().read().cities, methods))


if __name__ == "__main__":
    main(run, QUICK)
