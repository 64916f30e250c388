"""Bad requests end in one line that names the cause, and leave every file as it was."""

import json
import sys
import tomllib

import pandas as pd
import pytest
from typer.testing import CliRunner

import urbanshift_jax as urbanshift
from tests import examples
from tests.processes import ROOT
from urbanshift_jax import TASKS, InputError, cli
from urbanshift_jax.commands import files
from urbanshift_jax.commands.request import Request
from urbanshift_jax.runs import run as runs


@pytest.fixture
def refused(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["urbanshift", *map(str, arguments)])
        monkeypatch.setattr(cli, "_log_to_stderr", lambda: None)
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as stop:
            cli.main()
        message = capsys.readouterr().err
        assert (stop.value.code, message.count("\n")) == (1, 1), message
        return message

    return run


def study_in(folder, task="activity"):
    files.write(folder, examples.files(task))
    return folder / "study.toml"


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.mark.parametrize("task", TASKS)
def test_a_missing_file_column_or_key_is_named_and_no_run_is_begun(task, tmp_path, refused):
    study, run = study_in(tmp_path, task), tmp_path / "run"
    assert "`training.epoch` (did you mean `epochs`?)" in refused(
        "train", study, "--out", run, "--set", "training.epoch=1"
    )
    assert "`model.nonsense`" in refused("train", study, "--out", run, "--set", "model.nonsense=1")
    table = max(tmp_path.glob("*.csv"), key=lambda path: path.stat().st_size)
    frame = pd.read_csv(table)
    column = "date" if "date" in frame else "person"
    frame.drop(columns=column).to_csv(table, index=False)
    message = refused("train", study, "--out", run)
    assert column in message
    assert table.name in message
    table.unlink()
    assert table.name in refused("train", study, "--out", run)
    assert not run.exists()


@pytest.mark.parametrize(
    ("text", "change", "cause"),
    [
        (None, "preset=paper", "Cannot read"),
        ("task = ", "preset=paper", "not valid TOML"),
        ("", "preset=paper", "`task` must be one of"),
        ('task = "weather"', "preset=paper", "not 'weather'"),
        ('task = "activity"', "preset=paper", "missing key `cities`"),
        ('task = "activity"', "preset=best", "`preset`"),
        ('task = "activity"', "training.epochs=0", "epochs must be above 0"),
        ('task = "activity"', "training.learning_rate=nan", "learning_rate"),
        ('task = "activity"', "training.epochs", "KEY=VALUE"),
    ],
)
def test_a_bad_study_is_explained(text, change, cause, tmp_path, refused):
    if text is not None:
        (tmp_path / "study.toml").write_text(text)
    assert cause in refused("check", tmp_path / "study.toml", "--set", change)


def test_a_folder_that_is_not_this_runs_is_refused_untouched(tmp_path, refused):
    study, run = study_in(tmp_path / "city"), tmp_path / "run"
    with runs.claimed(run, Request.open(study).resolved()):
        before = snapshot(run)
        assert "Another process is training" in refused("train", study, "--out", run)
    assert (run / "run.json").read_bytes() == before[run / "run.json"][1]

    before = snapshot(tmp_path)
    assert "differs in training.seed" in refused("train", study, "--out", run, "--set", "training.seed=7")
    assert "holds other files" in refused("train", study, "--out", study.parent)
    assert "is a file" in refused("train", study, "--out", study)
    assert "has not finished" in refused("predict", run, study, "--out", tmp_path / "new")
    assert "is not a run" in refused("export", study.parent, "--out", tmp_path / "new")
    assert "holds other files" in refused("evaluate", run, study, "--out", run)
    assert "already exists" in refused("export", run, "--out", study)
    assert "already exists" in refused("init", "activity", study.parent)
    assert "holds other files" in refused("demo", "--out", study.parent)
    assert snapshot(tmp_path) == before

    table = next(study.parent.glob("*.csv"))
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    assert "other data" in refused("train", study, "--out", run)


def test_a_run_belongs_to_its_data_wherever_that_lies(tmp_path):
    here, there = (Request.open(study_in(tmp_path / name)).resolved() for name in ("here", "there"))
    with runs.claimed(tmp_path / "run", here):
        pass
    runs.check_owner(tmp_path / "run", there | {"training.checkpoint_seconds": 1})
    assert str(tmp_path) not in (tmp_path / "run" / "run.json").read_text()


def test_a_run_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": runs.FORMAT + 1}))
    with pytest.raises(InputError, match="later release"):
        urbanshift.export(tmp_path)


def test_results_replace_only_the_same_commands_earlier_results(tmp_path):
    files.replace(tmp_path, "predict", {"a.csv": "1", "b.csv": "1"})
    (tmp_path / "mine.csv").write_text("mine")
    files.replace(tmp_path, "predict", {"a.csv": "2"})
    with pytest.raises(InputError, match="would be overwritten"):
        files.replace(tmp_path, "predict", {"mine.csv": "3"})
    with pytest.raises(InputError, match="results of `predict`"):
        files.replace(tmp_path, "scenario", {"a.csv": "3"})
    assert {path.name: path.read_text() for path in tmp_path.glob("*.csv")} == {"a.csv": "2", "mine.csv": "mine"}


def test_a_lookup_may_move_and_a_filter_on_people_stays_out_of_the_report(tmp_path):
    def opened(name):
        study = study_in(tmp_path / name, "footprint")
        (study.parent / "names.csv").write_text("Food\n")
        return Request.open(study, overrides={"places.lookup": "names.csv", "pings.where.person": ["alice"]})

    assert opened("here").resolved() == opened("there").resolved()
    assert "alice" not in opened("here").command("predict")


def test_check_describes_a_city_that_can_be_predicted_but_not_trained_on():
    document = examples.document("landuse")
    sections = urbanshift.check(document | {"land_use": document["land_use"].query("year == 2022")})
    assert "200 blocks, surveyed in 2022" in sections[1].text
    assert "cannot itself be trained" in sections[2].text


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert CliRunner().invoke(cli.app, ["--version"]).output == f"urbanshift {project['version']}\n"
