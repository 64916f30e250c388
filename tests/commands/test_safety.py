"""No command loses a file or a model, or gives away a person or a path. Only documented calls are used."""

import errno
import itertools
import json
import os
import shlex
import shutil
import stat
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import urbanshift_jax as urbanshift
from tests.processes import ROOT
from urbanshift_jax.cli import app

SAVED = ROOT / "tests" / "saved_runs" / "format-1"


def snapshot(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def saved(task):
    return SAVED / task / "run", SAVED / task / "study.toml"


@pytest.mark.slow
@pytest.mark.parametrize("task", urbanshift.TASKS)
def test_a_failure_at_any_write_leaves_the_old_results_or_the_new_whole(task, tmp_path, monkeypatch):
    out = tmp_path / "out"
    urbanshift.predict(*saved(task), out)
    new = snapshot(out)
    for path in out.glob("[!.]*"):
        path.write_text("old")
    (out / "mine.txt").write_text("mine")
    new |= {Path("mine.txt"): b"mine"}
    old = snapshot(out)

    def failing(real):
        def call(*arguments):
            if next(calls) == failure:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments)

        return call

    for name in ("fsync", "rename", "replace"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    # Each task takes every third step, and one writer serves them all.
    failure = urbanshift.TASKS.index(task) - 3
    while True:
        failure += 3
        calls = itertools.count()
        try:
            urbanshift.predict(*saved(task), out)
            break
        except urbanshift.UrbanshiftError:
            assert snapshot(out) == old
    assert failure > len(new)
    assert snapshot(out) == new


def test_files_that_look_like_ours_are_left_alone(tmp_path):
    (tmp_path / "model.partial").mkdir()
    (tmp_path / "model.partial" / "notes.txt").write_text("mine")
    (tmp_path / "visits.csv.partial").write_text("mine")
    before = snapshot(tmp_path)
    urbanshift.export(SAVED / "activity" / "run", tmp_path / "model")
    urbanshift.init("activity", tmp_path)
    assert snapshot(tmp_path).items() > before.items()


def test_an_exported_model_names_no_path(tmp_path):
    urbanshift.export(SAVED / "activity" / "run", tmp_path / "model")
    for path in (ROOT, Path(pd.__file__).parents[1]):
        assert os.fsencode(path) not in (tmp_path / "model").read_bytes()


@pytest.mark.slow
def test_a_model_outlives_a_failed_report_and_is_never_trained_twice(tmp_path, monkeypatch):
    study, run = SAVED / "footprint" / "study.toml", tmp_path / "runs [1]" / "r"
    run.mkdir(parents=True)
    (run / ".DS_Store").write_text("")
    with monkeypatch.context() as broken:
        broken.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            urbanshift.train(study, run)
    assert len(urbanshift.predict(run, study).tables["predictions"])

    model, history = snapshot(run / "model"), (run / "history.csv").read_bytes()
    shutil.rmtree(run / "checkpoints")
    assert urbanshift.train(study, run).scores
    assert (snapshot(run / "model"), (run / "history.csv").read_bytes()) == (model, history)
    assert not (run / "checkpoints").exists()


@pytest.mark.slow
def test_a_run_names_no_filtered_person_and_no_absolute_path_and_guards_its_people(tmp_path):
    pings = pd.read_csv(SAVED / "footprint" / "pings.csv")
    pings["person"] = "resident-" + pings["person"].astype(str)
    pings.to_csv(tmp_path / "pings.csv", index=False)
    people = sorted(set(pings["person"]))
    overrides = {"pings": {"path": tmp_path / "pings.csv", "missing": people[:1]}, "pings.where.person": people[2:]}
    study, run = SAVED / "footprint" / "study.toml", tmp_path / "run"
    urbanshift.train(study, run, overrides=overrides)

    files = {path: content for path, content in snapshot(run).items() if content}
    assert not [path for path, content in files.items() if os.fsencode(tmp_path.parent) in content]
    assert [path.name for path, content in files.items() if b"resident-" in content] == ["predictions.csv"]
    assert stat.S_IMODE((run / "predictions.csv").stat().st_mode) == 0o600
    with pytest.raises(urbanshift.InputError, match="differs in pings"):
        urbanshift.train(study, run, overrides=overrides | {"pings.where.person": people[3:]})


def test_ids_that_a_spreadsheet_would_run_stay_distinct_and_join_back_exactly(tmp_path):
    pings = pd.read_csv(SAVED / "footprint" / "pings.csv", dtype={"person": str})
    odd = ["-Kx9a", "+82-10-1", "@5vg-7gq-tvz", "'-Kx9a"]
    pings["person"] = pings["person"].replace(dict(zip(pings["person"].unique(), odd, strict=False)))
    urbanshift.predict(*saved("footprint"), tmp_path, overrides={"pings": pings, "min_probability": 1e-9})
    shown = pd.read_csv(tmp_path / "predictions.csv", dtype=str)["person"]
    exact = pd.read_parquet(tmp_path / "predictions.parquet")["person"]
    assert set(odd) < set(exact) <= set(pings["person"])
    assert shown.nunique() == exact.nunique()
    assert not shown.str.startswith(("=", "+", "-", "@")).any()
    assert stat.S_IMODE((tmp_path / "predictions.parquet").stat().st_mode) == 0o600


@pytest.mark.parametrize("receipt", ["", "[]", json.dumps({"command": "predict"})])
def test_a_damaged_receipt_is_named(receipt, tmp_path):
    (tmp_path / ".urbanshift.json").write_text(receipt)
    with pytest.raises(urbanshift.InputError, match=r"\.urbanshift\.json is damaged"):
        urbanshift.predict(*saved("activity"), tmp_path)


def test_a_printed_command_can_be_pasted(tmp_path):
    printed = CliRunner().invoke(app, ["init", "activity", str(tmp_path / "my town")]).output
    assert shlex.split(printed.partition("Next: ")[2])[2:] == [
        str(tmp_path / "my town" / "study.toml"),
        "--out",
        str(tmp_path / "my town" / "run"),
    ]
