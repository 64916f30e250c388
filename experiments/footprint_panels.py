"""The paper's Figure 2a: four test people, drawn at random, before the event, after it, and as predicted."""

import numpy as np
import pandas as pd

from experiments.common import Experiment, main
from experiments.footprint_common import QUICK, HeldOut
from urbanshift_jax.footprint.figures import panels
from urbanshift_jax.footprint.forecast import PANELS


def run(experiment: Experiment) -> None:
    test = HeldOut(experiment, seed=0)
    before, after, probability = test.windows(np.random.default_rng(0).permutation(len(test.examples.person))[:PANELS])
    rows = {"Before": before, "Observed after": after, "Predicted": probability}
    experiment.figure("panels", panels(rows, test.data.city.grid.cell_m))
    counts = rows | {"Observed new": after & ~before, "Predicted new": probability * ~before}
    table = pd.DataFrame({f"{name.lower()}, cells": cells.sum((1, 2)) for name, cells in counts.items()})
    experiment.table("panels", table.rename(index=lambda index: chr(ord("A") + index)).reset_index(names="person"))


if __name__ == "__main__":
    main(run, QUICK)
