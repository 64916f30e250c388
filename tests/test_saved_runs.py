"""Runs saved by earlier releases must open, whole, and predict what they predicted then.

Each folder under `saved_runs/` has simulated tables, a tiny run, and that run's predictions. Never write one again:
a new run format adds a folder. `unfinished/` is the same run as it stood before its model was saved.
"""

import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import urbanshift_jax as urbanshift
from urbanshift_jax.runs import run, store

SAVED = Path(__file__).parent / "saved_runs"


@pytest.mark.parametrize("number", range(1, run.FORMAT + 1))
@pytest.mark.parametrize("task", urbanshift.TASKS)
def test_a_saved_run_predicts_what_it_did(task, number, tmp_path):
    folder = SAVED / f"format-{number}" / task
    urbanshift.predict(folder / "run", folder / "study.toml", tmp_path)
    found, expected = (pd.read_csv(place / "predictions.csv") for place in (tmp_path, folder))
    # Sampled intervals follow JAX's random numbers, which its releases are free to change.
    kept = expected.columns.difference(["low", "high"])
    pd.testing.assert_frame_equal(found[kept], expected[kept], rtol=1e-3, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("task", urbanshift.TASKS)
def test_an_unfinished_run_of_format_1_resumes_from_its_checkpoint(task, tmp_path):
    folder = SAVED / "format-1" / task
    resumed = shutil.copytree(folder / "unfinished", tmp_path / "run")
    (checkpoint,) = (resumed / "checkpoints").iterdir()
    best = [array for name, array in store.load(checkpoint)[0].items() if name.startswith("best")]
    urbanshift.train(folder / "study.toml", resumed)
    saved = {np.ravel(leaf).tobytes() for leaf in jax.tree.leaves(run.load(resumed).weights)}
    assert best
    assert {array.tobytes() for array in best} <= saved
