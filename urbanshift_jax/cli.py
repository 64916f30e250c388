"""The `urbanshift` command. Each subcommand is a thin call of the function of the same name.

Nothing heavy is imported until a subcommand runs, so that `--help` is instant.
"""

import logging
import os
import shlex
import signal
import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer
lazy import jax
lazy from rich import box, console, table

import urbanshift_jax as urbanshift
from urbanshift_jax.errors import UrbanshiftError, require
lazy from urbanshift_jax.commands.results import score_table
lazy from urbanshift_jax.report.content import Section, as_text
lazy from urbanshift_jax.task import Outcome
lazy from urbanshift_jax.training import hosts

app = typer.Typer(
    help="Predict how a city changes after a disruption.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Study = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file, as `init` writes it.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A folder that `train` wrote.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Data = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where relative paths start. [default: the study's folder]")
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the study, as in training.epochs=5."),
]


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"urbanshift {version('urbanshift-jax')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(out: Out = Path("demo")) -> None:
    """Train all three models on simulated cities."""
    for task, outcome in urbanshift.demo(out).items():
        typer.secho(f"\n{task} (simulated data)", bold=True)
        _show_outcome(outcome)
    typer.echo(f"\nReport: {out / 'report.html'}")


@app.command()
def init(
    task: Annotated[str, typer.Argument(metavar="TASK", help=", ".join(urbanshift.TASKS))],
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
) -> None:
    """Write a commented study, with simulated tables to replace."""
    study = urbanshift.init(task, folder)
    following = shlex.join(["urbanshift", "train", str(study), "--out", str(folder / "run")])
    typer.echo(f"Wrote {study}, a scenario and simulated tables. Next: {following}")


@app.command()
def check(study: Study, data: Data = None, changes: Set = None) -> None:
    """Show what is read, dropped and missing. Trains nothing."""
    for section in urbanshift.check(study, data, parse_overrides(changes)):
        _show_section(section)


@app.command()
def train(
    study: Study,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder. Repeat the command to resume.")],
    data: Data = None,
    changes: Set = None,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Also write TensorBoard curves.")] = False,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Join the other hosts of the Slurm step or TPU slice.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Join other hosts through process 0, at this address.")
    ] = None,
    processes: Annotated[int | None, typer.Option(metavar="N", help="With --coordinator: how many.")] = None,
    process: Annotated[int | None, typer.Option(metavar="I", help="With --coordinator: this one, from 0.")] = None,
) -> None:
    """Train or resume, then score and report."""
    hosts.connect(coordinator, processes, process, detect=distributed)
    outcome = urbanshift.train(study, out, data, parse_overrides(changes), tensorboard=tensorboard)
    if hosts.is_leader():
        _show_outcome(outcome, out)


@app.command()
def evaluate(run: Run, study: Study, out: Out, data: Data = None, changes: Set = None) -> None:
    """Score a run on a study's test data."""
    _show_outcome(urbanshift.evaluate(run, study, out, data, parse_overrides(changes)), out)


@app.command()
def predict(
    run: Run,
    study: Study,
    out: Out,
    data: Data = None,
    changes: Set = None,
    days: Annotated[int | None, typer.Option(metavar="N", help="activity: days past the last observation.")] = None,
) -> None:
    """Predict what has no label yet."""
    _show_outcome(urbanshift.predict(run, study, out, data, parse_overrides(changes), days=days), out)


@app.command()
def scenario(
    run: Run,
    study: Study,
    scenario: Annotated[Path, typer.Argument(metavar="SCENARIO", help="A scenario file, as `init` writes it.")],
    out: Out,
    data: Data = None,
    changes: Set = None,
) -> None:
    """Set a what-if beside the base case."""
    _show_outcome(urbanshift.scenario(run, study, scenario, out, data, parse_overrides(changes)), out)


@app.command()
def export(run: Run, out: Annotated[Path, typer.Option(metavar="FILE", help="A new file.")]) -> None:
    """Save a run's forward pass, for JAX alone to load."""
    exported = urbanshift.export(run, out)
    _, arguments = jax.tree.unflatten(exported.in_tree, [shape.str_short() for shape in exported.in_avals])
    typer.echo(f"Wrote {out}, for {', '.join(exported.platforms)}. Its keyword arguments:")
    for name, shape in arguments.items():
        typer.echo(f"  {name}: {shape}")


def main() -> None:
    """Run the command line. A fault that the user can mend is one line, with no traceback."""
    _log_to_stderr()
    # As an exception, it lets temporary files be removed and a half-done write be undone.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (UrbanshiftError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        if "jax" in sys.modules and jax.distributed.is_initialized():
            os._exit(1)  # An orderly exit would wait for the other hosts, which are waiting for this one.
        sys.exit(1)


def parse_overrides(changes: list[str] | None) -> dict[str, Any]:
    """The values of `--set KEY=VALUE` by key. Each is TOML, or else a bare string."""
    overrides = {}
    for change in changes or ():
        key, equals, value = (part.strip() for part in change.partition("="))
        require(key and equals, f"--set takes KEY=VALUE, not {change!r}.")
        try:
            overrides[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = value
    return overrides


def _log_to_stderr() -> None:
    log = logging.getLogger(urbanshift.__name__)
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False


def _show_outcome(outcome: Outcome, out: Path | None = None) -> None:
    typer.echo(outcome.finding)
    for group in outcome.scores:
        _show_section(Section(group, table=score_table(outcome, group).iloc[:, :4]))
    for note in outcome.notes:
        typer.echo(f"Note: {note}")
    if out:
        typer.echo(f"Report: {out / 'report.html'}")


def _show_section(section: Section) -> None:
    terminal = console.Console(markup=False, highlight=False, emoji=False)
    terminal.print(f"\n{section.title}", style="bold")
    if section.text:
        terminal.print(section.text, soft_wrap=True)
    if section.table is not None:
        header, rows, numeric = as_text(section.table)
        shown = table.Table(box=box.SIMPLE_HEAD, show_edge=False)
        for name, is_number in zip(header, numeric, strict=True):
            shown.add_column(name, justify="right" if is_number else "left", overflow="fold")
        for row in rows:
            shown.add_row(*row)
        terminal.print(shown)
