"""The demo through the command line, and then every other command on its runs."""

import json
import os
import shlex
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
import shapely
from typer.testing import CliRunner

import urbanshift_jax as urbanshift
from tests import examples
from tests.processes import python
from urbanshift_jax import TASKS, InputError
from urbanshift_jax.cli import app
from urbanshift_jax.commands.answers import load_predictor
from urbanshift_jax.report import figures
from urbanshift_jax.report.content import Chapter, Section
from urbanshift_jax.report.page import render

pytestmark = pytest.mark.slow
each_task = pytest.mark.parametrize("task", TASKS)

CONTRACT = {
    "footprint": ("average_precision", "recency", "person,row,column,probability,predicted"),
    "activity": ("mae", "last_week", "city,date,cell,observed,predicted"),
    "landuse": ("macro_f1", "trees", "block,period,change,class"),
}


def command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def scores(folder):
    return json.loads((folder / "metrics.json").read_bytes())["scores"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """As a user runs it: in a process of its own, with the compiler's usual settings."""
    folder = tmp_path_factory.mktemp("demo [1] ")
    printed, errors = python("-m", "urbanshift_jax", "demo", "--out", folder, XLA_FLAGS="")
    assert "Warning" not in errors
    for _, baseline, _ in CONTRACT.values():
        assert baseline in printed
    return folder


@pytest.fixture(scope="module")
def answers(demo, tmp_path_factory):
    """Every answer of every run, after the run has been moved away from its data."""
    folder = tmp_path_factory.mktemp("answers")
    for task in TASKS:
        run = shutil.copytree(
            demo / task / "run", folder / task / "moved", ignore=shutil.ignore_patterns("checkpoints")
        )
        study = demo / task / "study.toml"
        python("-m", "urbanshift_jax", "evaluate", run, study, "--out", folder / task / "evaluate", XLA_FLAGS="")
        command("predict", run, study, "--out", folder / task / "predict")
        command("scenario", run, study, demo / task / "scenario.toml", "--out", folder / task / "scenario")
    return folder


@each_task
def test_a_run_keeps_the_file_contract(demo, task):
    metric, baseline, columns = CONTRACT[task]
    run = demo / task / "run"
    for methods in scores(run).values():
        assert [next(iter(methods[name])) for name in ("model", baseline)] == [metric, metric]
    assert (run / "predictions.csv").read_text(encoding="utf-8-sig").startswith(columns)
    history = pd.read_csv(run / "history.csv").query("member == 0")
    assert history["loss"].iloc[-1] < history["loss"].iloc[0]


@each_task
def test_a_moved_run_gives_the_same_scores_and_predictions(demo, answers, task):
    trained, again = scores(demo / task / "run"), scores(answers / task / "evaluate")
    assert again.keys() == trained.keys()
    for group, methods in again.items():
        assert methods["model"] == pytest.approx(trained[group]["model"])
    before, after = (pd.read_csv(x / "predictions.csv") for x in (demo / task / "run", answers / task / "evaluate"))
    pd.testing.assert_frame_equal(after, before)


@each_task
def test_dataframes_give_the_predictions_that_files_give(demo, answers, task, tmp_path):
    urbanshift.predict(demo / task / "run", examples.document(task), tmp_path)
    found, expected = (pd.read_csv(folder / "predictions.csv") for folder in (tmp_path, answers / task / "predict"))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


def test_the_command_in_a_report_repeats_it_and_trains_no_further(demo, monkeypatch):
    run = demo / "activity" / "run"
    monkeypatch.chdir(demo)
    command("train", demo / "activity" / "study.toml", "--out", run)
    before = scores(run), (run / "history.csv").read_bytes()
    words = shlex.split((run / "report.html").read_text(encoding="utf-8").split("<pre>")[1].split("</pre>")[0])
    command(*words[1:])
    assert (scores(run), (run / "history.csv").read_bytes()) == before


def test_tensorboard_curves_hold_the_history(demo):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    run = demo / "activity" / "run"
    command("train", demo / "activity" / "study.toml", "--out", run, "--tensorboard")
    (log,) = (run / "tensorboard").iterdir()
    records, curve = log.read_bytes(), {}
    while records:  # Each record is a length, a checksum, an event and another checksum.
        size = int.from_bytes(records[:8], "little")
        event, records = events.Event.FromString(records[12 : 12 + size]), records[16 + size :]
        if [value.tag for value in event.summary.value] == ["loss/member_0"]:
            curve[event.step] = event.summary.value[0].simple_value
    history = pd.read_csv(run / "history.csv").query("member == 0")
    assert curve == pytest.approx(dict(zip(history["step"], history["loss"], strict=True)))


def test_a_run_refuses_a_study_of_another_task(demo):
    with pytest.raises(InputError, match="run of activity, but the study is of landuse"):
        urbanshift.evaluate(demo / "activity" / "run", demo / "landuse" / "study.toml")


@each_task
def test_check_shows_the_audit_and_the_memory_and_writes_nothing(demo, task):
    before = set(demo.rglob("*"))
    printed = command("check", demo / task / "study.toml")
    assert "rows read" in printed
    assert "MB of memory" in printed
    assert set(demo.rglob("*")) == before


@each_task
def test_bfloat16_trains_to_the_score_of_float32(demo, task):
    request = examples.request(task, training__precision="bfloat16")
    data = request.read()
    found = request.task.evaluate(examples.trained(request, data), request.study, data).scores
    metric, expected = CONTRACT[task][0], scores(demo / task / "run")
    means = [np.mean([methods["model"][metric] for methods in x.values()]) for x in (found, expected)]
    assert means[0] == pytest.approx(means[1], rel=0.05)


LOAD = """
import sys, jax, numpy as np
for stem in sys.argv[1:]:
    exported = jax.export.deserialize(bytearray(open(stem + ".jax", "rb").read()))
    assert exported.platforms == ("cpu", "cuda", "tpu")
    np.savez(stem + ".out.npz", *jax.tree.leaves(exported.call(**np.load(stem + ".in.npz"))))
assert not {"urbanshift_jax", "flax", "jraph"} & set(sys.modules)
"""


def test_an_export_loads_with_jax_alone_and_gives_the_models_outputs(demo, tmp_path):
    random, expected = np.random.default_rng(0), {}
    for task in TASKS:
        command("export", demo / task / "run", "--out", tmp_path / f"{task}.jax")
        forward = load_predictor(demo / task / "run").export()
        inputs = {
            name: random.uniform(0, 1.9, [n if isinstance(n, int) else 3 for n in x.shape]).astype(x.dtype)
            for name, x in forward.arguments.items()
        }
        np.savez(tmp_path / f"{task}.in.npz", **inputs)
        expected[task] = jax.tree.leaves(jax.jit(forward.function)(**inputs))
    python("-c", LOAD, *(tmp_path / task for task in TASKS))
    for task in TASKS:
        for found, wanted in zip(np.load(tmp_path / f"{task}.out.npz").values(), expected[task], strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, equal_nan=False)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


def opened(browser, path):
    """The page at a phone's width, once it has loaded with no error, no request and no sideways scroll."""
    page, faults = browser.new_page(viewport={"width": 380, "height": 800}, offline=True), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
    page.goto(path.as_uri())
    assert faults == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    return page


def test_every_report_opens_offline(browser, demo, answers):
    reports = [*demo.rglob("report.html"), *answers.glob("*/[!m]*/report.html")]
    assert len(reports) == 1 + 4 * len(TASKS)
    for report in reports:
        page = opened(browser, report)
        assert page.locator("h1 + .finding").inner_text().endswith(".")
        assert page.locator("img").count() > 0


def test_users_text_stays_text(browser, tmp_path):
    text = r'<b>x</b><script>alert(1)</script>" onload="alert(1) {{ 7*7 }} $\no$'
    picture, (axes,) = figures.figure()
    figures.polygon_map(axes, [shapely.box(0, 0, 0.01, 0.01)], [0], label=text, classes={text: figures.BLUE})
    section = Section(text, text, pd.DataFrame({text: [text]}), lambda: picture)
    (tmp_path / "report.html").write_text(render(text, [Chapter(text, text, [text], [section], text)] * 2), "utf-8")
    page = opened(browser, tmp_path / "report.html")
    assert page.locator("b, script, [onload]").count() == 0
    assert page.locator("td").all_inner_texts() == [text, text]
