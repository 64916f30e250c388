"""One HTML file with its figures inside. It runs no script and asks the network for nothing."""

import base64
from collections.abc import Sequence
from importlib import resources

import jinja2
lazy from matplotlib.figure import Figure

from urbanshift_jax.report.content import Chapter, as_text
from urbanshift_jax.report.figures import to_svg


def render(title: str, chapters: Sequence[Chapter]) -> str:
    """The page: every chapter's finding, and then each chapter in full."""
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return template.render(title=title, chapters=chapters, as_text=as_text, encoded=_encoded)


def _encoded(figure: Figure) -> str:
    return base64.b64encode(to_svg(figure)).decode()
