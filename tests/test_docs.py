"""The manual's links lead somewhere, and its examples run as they are written."""

import pkgutil
import re
import shlex
from importlib import import_module

import pytest
from typer.testing import CliRunner

from tests.processes import ROOT
from urbanshift_jax import TASKS
from urbanshift_jax.cli import app

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def sections(page):
    """The text under each heading, by the heading's anchor."""
    _, *parts = re.split(r"^#+ (.*)$", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    anchors = (re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in parts[::2])
    return dict(zip(anchors, parts[1::2], strict=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in sections(target), f"{name}#{anchor}"


@pytest.mark.parametrize("task", TASKS)
def test_the_code_that_a_models_page_names_exists(task):
    text = sections(ROOT / "docs" / f"{task}.md")["equations-to-code"]
    names = re.findall(rf"`((?:{task}|nn)\.[\w.]+)`", text)
    assert len([pkgutil.resolve_name(f"urbanshift_jax.{name}") for name in names]) > 5


@pytest.mark.slow
@pytest.mark.parametrize("anchor", ["a-layer-in-your-own-model", "from-flax-nnx", "a-step-under-your-own-pmap"])
def test_an_example_of_reuse_passes_its_own_assertion(anchor):
    (code,) = re.findall(r"```python\n(.*?)```", sections(ROOT / "docs" / "reuse.md")[anchor], re.DOTALL)
    assert "\nassert " in code
    if "nnx" in code:
        try:
            import_module("flax.nnx")
        except ImportError, AttributeError:
            pytest.skip("This Flax cannot import NNX with this JAX.")
    exec(code, {"__name__": __name__})


@pytest.mark.slow
def test_the_examples_of_a_town_run_from_python_and_from_its_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exported = sections(ROOT / "docs" / "reuse.md")["an-exported-model"]
    for line in re.findall(r"^urbanshift (.*)$", exported, re.MULTILINE):
        assert CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).exit_code == 0
    names = {}
    exec(re.findall(r"```python\n(.*?)```", exported, re.DOTALL)[0], names)
    assert names["forecast"]["predicted"] == pytest.approx(500, rel=0.1)  # Five weeks of 500 visits a day.

    (tmp_path / "second").mkdir()
    monkeypatch.chdir(tmp_path / "second")
    exec(re.findall(r"```python\n(.*?)```", sections(ROOT / "docs" / "runs.md")["from-python"], re.DOTALL)[0], names)
    assert names["forecast"].tables["predictions"]["date"].nunique() == 7
