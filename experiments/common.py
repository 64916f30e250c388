"""What every experiment shares: its command line, its resumable runs, and its tables and figures."""

import argparse
import hashlib
import io
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import urbanshift_jax as urbanshift
from urbanshift_jax.cli import parse_overrides
from urbanshift_jax.commands import files
from urbanshift_jax.commands.answers import load_predictor
from urbanshift_jax.commands.request import Request
from urbanshift_jax.report.content import as_text, show
from urbanshift_jax.report.figures import to_svg
from urbanshift_jax.runs.run import check_owner
from urbanshift_jax.task import Predictor
from urbanshift_jax.training import Fitted, Job, Training, engine

type Overrides = Mapping[str, Any]
type Fit = Callable[[Job, Training], Fitted]


_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        # At the start of a row, either would be read as an option of the line break before it.
        "[": "{[}",
        "*": "{*}",
    }
)


@dataclass(frozen=True)
class Experiment:
    """One invocation of a script. A script's `overrides` lie over the study, and the user's `--set` over both.

    Attributes:
        sizes: The user's `--set`; with `--quick`, laid over the script's smallest size.
    """

    study: Path
    out: Path
    data: Path | None
    sizes: Overrides
    quick: bool
    seeds: range

    def request(self, overrides: Overrides | None = None) -> Request:
        """The checked study (`.study`), and its arrays (`.read()`)."""
        return Request.open(self.study, self.data, {**(overrides or {}), **self.sizes})

    def scores(self, name: str, overrides: Overrides | None = None) -> dict[str, Any]:
        """`{group: {method: {metric: value}}}` of the run `out/runs/name`, which is trained unless it is finished."""
        folder = self.folder(name)
        check_owner(folder, self.request(overrides).resolved())
        if not (folder / "metrics.json").exists():
            print(f"Training {name}", file=sys.stderr)
            urbanshift.train(self.study, folder, self.data, {**(overrides or {}), **self.sizes})
        return json.loads((folder / "metrics.json").read_bytes())["scores"]

    def trained(self, name: str, overrides: Overrides | None = None) -> Predictor:
        """The model of that run."""
        self.scores(name, overrides)
        return load_predictor(self.folder(name))

    def fit(self, name: str, request: Request) -> Fit:
        """A resumable `Fit`, for a job that is not the study's own, such as a neural baseline's."""
        identity = hashlib.sha256(files.to_json(request.resolved()).encode()).hexdigest()[:12]
        return partial(engine.fit, folder=self.folder(f"{name}-{identity}"))

    def folder(self, name: str) -> Path:
        """Where the run `name` lies. Scripts given the same `--out` share runs of the same name."""
        return self.out / "runs" / name

    def table(self, name: str, table: pd.DataFrame) -> None:
        """Write the table, without its index, as CSV, Markdown and LaTeX, and print it."""
        header, rows, _ = as_text(table)
        lines = [header, ["---"] * len(header), *rows]
        markdown = "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)
        files.write(self.out, {f"{name}.csv": table, f"{name}.md": markdown, f"{name}.tex": to_latex(header, rows)})
        print(markdown)

    def figure(self, name: str, figure: Figure) -> None:
        """Write the figure as PNG, and as SVG, whose text shows in any script."""
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=150)
        files.write(self.out, {f"{name}.png": picture.getvalue(), f"{name}.svg": to_svg(figure)})


def to_latex(header: list[str], rows: list[list[str]]) -> str:
    """A table whose cells stay text."""
    cells = pd.DataFrame(rows, columns=header).map(lambda cell: cell.translate(_LATEX))
    return cells.rename(columns=lambda name: name.translate(_LATEX)).to_latex(index=False)


def spread(rows: pd.DataFrame, by: str | list[str], metrics: Sequence[str]) -> pd.DataFrame:
    """Each metric as "mean ± standard deviation" over the rows (seeds or folds) of each group."""

    def summary(values: pd.Series) -> str:
        return show(values.mean()) + (f" ± {show(float(f'{values.std():.2g}'))}" if values.nunique() > 1 else "")

    return rows.groupby(by, sort=False)[list(metrics)].agg(summary).reset_index()


def main(run: Callable[[Experiment], None], quick: Overrides, arguments: Sequence[str] | None = None) -> None:
    """Parse the command line and call `run`. `quick` is the smallest size that still exercises everything."""
    parser = argparse.ArgumentParser(description=sys.modules[run.__module__].__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the folder for runs, tables and figures")
    parser.add_argument("--data", type=Path, help="where the study's relative paths start")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="change a key in every run")
    parser.add_argument("--seeds", type=int, default=3, help="how many (default: 3)")
    parser.add_argument("--quick", action="store_true", help="one seed and a few steps, to see that it runs")
    given = parser.parse_args(arguments)
    try:
        sizes = {**(quick if given.quick else {}), **parse_overrides(given.set)}
        run(
            Experiment(given.study, given.out, given.data, sizes, given.quick, range(1 if given.quick else given.seeds))
        )
    except urbanshift.UrbanshiftError as error:
        sys.exit(f"Error: {error}")
