"""Footprint's answers in words. They name nobody, and show people only in panels without coordinates."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from urbanshift_jax.evaluation.verdict import covers_too_little, judge
from urbanshift_jax.footprint import figures
from urbanshift_jax.footprint.data.features import cut_examples, outside_share
from urbanshift_jax.footprint.data.splits import split_people
from urbanshift_jax.footprint.data.visits import Data
from urbanshift_jax.footprint.evaluate import LIKELY, Evaluation
from urbanshift_jax.footprint.forecast import FAINT, FEWEST_PEOPLE, Answer, Forecast
from urbanshift_jax.footprint.scenario import Response
from urbanshift_jax.footprint.study import FootprintStudy
from urbanshift_jax.report.content import Section
from urbanshift_jax.report.figures import reliability_figure
from urbanshift_jax.report.prose import NOT_CAUSAL, against_baseline, beyond_training, first_few
from urbanshift_jax.task import Commentary, Results

BASELINE_NAMES = frozendict(recency="days visited, weighted by recency", days="days visited", copy="a copy of the past")
SERVICES_SHOWN = 12
STALE_DAYS = 7


def describe(study: FootprintStudy, data: Data) -> list[Section]:
    """The grid, and the people of each split."""
    city = data.city
    window = study.model.window
    outside = outside_share(data, cut_examples(data, data.everyone, data.event), window)
    grid = (
        f"{city.grid.rows} × {city.grid.columns} cells of {city.grid.cell_m:g} m, of which "
        f"{city.places.any(-1).sum():,} hold the {city.places.sum():,.0f} places, in {len(city.categories):,} "
        f"categories. {outside:.1%} of the visits before the event lie outside their person's {window} × {window} "
        "window."
    )
    rows = []
    for name, who in split_people(data, study.split).labelled(data)._asdict().items():
        before = data.visitors(0, data.event, who).sum() / max(len(who), 1)
        after = data.visitors(data.event, data.event + data.horizon, who).sum() / max(len(who), 1)
        rows.append((name, len(who), before, after, after / window**2))
    people = (
        f"{len(data.ids):,} people were seen in the {data.days_before} days before the event. Those who were also "
        f"seen in the {data.horizon} days from it have a label, and are split as below."
    )
    columns = ["split", "people", "cells before, each", "cells after, each", "share of a window visited"]
    return [Section("Grid", grid), Section("People", people, pd.DataFrame(rows, columns=columns))]


def evaluation(results: Results) -> Commentary:
    """How the model ranks the test people's cells."""
    if not isinstance(results, Evaluation):
        return Commentary(
            finding="No `test` person was seen both before and after the event, so nobody has a label. "
            "Check `event`, and the sizes in [split]."
        )
    protocol = results.protocol
    people = f"{protocol['test_people']:,} test people who were seen after the event too"
    finding = f"None of the {people} visited a cell of their window, so there is nothing to rank."
    if results.comparisons:
        verdict = judge(
            results.scores, results.comparisons, group="test", metric="average_precision", higher_is_better=True
        )
        against = against_baseline(verdict, BASELINE_NAMES[verdict.baseline])
        finding = f"By average precision on {people}, the model {against}."
    if results.total.low is not None:
        finding += " " + _totals(results)
    outside = (
        f"{protocol['visits_before_outside_window']:.1%} of the scored people's visits before the event, and "
        f"{protocol['cells_after_outside_window']:.1%} of the cells that they visited after it, lie outside their "
        f"{protocol['window']} × {protocol['window']} windows. The `city_` scores count those cells as misses."
    )
    text = "Average precision is the area under each curve."
    sections = [Section("Ranking cells", text, figure=lambda: figures.ranking(results.curves))]
    sections += [_footprints(results), _crowds(results)]
    if curve := results.calibration:
        text = f"Cells with a probability of at least {LIKELY}, after calibration on the validation people."
        sections.append(Section("Calibration", text, figure=lambda: reliability_figure({"model": curve})))
    notes = [outside, *_cautions(results)]
    if left_out := protocol["training_people_left_out"]:
        notes.append(f"The run was trained on {left_out:,} of the test people, who are left out.")
    if results.total.low is None:
        notes.append("This run knows its training people by their ids alone. With other ids, it may be scoring them.")
    return Commentary(finding=finding, notes=notes, sections=sections)


def _totals(results: Evaluation) -> str:
    scores = results.scores["test"]["model"]
    observed = scores["total_observed"]
    inside = scores["total_low"] <= observed <= scores["total_high"]
    text = (
        f"It expected all {results.people:,} test people, silent ones included, to visit {_cells_each(results)}; they "
        f"visited {observed / results.people:.2f}{'' if inside else ', which is outside that interval'}."
    )
    if covers_too_little(coverage := scores.get("cell_coverage", 1), 0.95):
        text += f" The cells' 95% intervals held only {coverage:.0%} of the observed counts."
    return text


def forecast(results: Forecast) -> Commentary:
    """How much people are expected to move, and where."""
    finding = (
        f"In the {results.days} days from {results.event}, the model expects people to visit {_cells_each(results)}, "
        f"against {results.earlier / results.people:.2f} in the {results.earlier_days} days before. {_whom(results)}"
    )
    alike = (
        "The disruption is taken to be like the one that the model was trained on. One event cannot show how far "
        "disruptions differ, so no interval allows for that."
    )
    notes = [alike, *_in_training(results), *_cautions(results)]
    return Commentary(finding=finding, notes=notes, sections=[_crowds(results), _footprints(results)])


def response(results: Response) -> Commentary:
    """What the scenario changes, for cells, services and people."""
    people = results.tables["people"]
    services = results.tables["services"]
    moved = people.movement
    finding = (
        f"In the model's response, people visit {results.changed_total / results.people:.2f} cells each, against "
        f"{results.total.expected / results.people:.2f} in the base case. {_whom(results)}"
    )
    if len(services):
        most = services.iloc[0]
        base, changed = (f"{x:,.0f}" if x > 0 else f"under {FEWEST_PEOPLE}" for x in (most.base, most.scenario))
        finding += f" The largest change is at {most.category}, from {base} to {changed} expected visitors."
    notes = [NOT_CAUSAL, *_in_training(results), *_cautions(results)]
    if results.closes:
        notes.append("Closed places leave the map, and visits to them leave everyone's history. Homes stay open.")
    if results.ignores_reliance:
        notes.append("This model does not see reliance, so it cannot respond to a change in it.")
    floor = f" Where only one case has that few, it counts as {FEWEST_PEOPLE}."
    sections = [
        _crowds(results),
        _maps(
            "Cells that gain and lose",
            {"scenario minus base": results.difference},
            results.cell_m,
            floor,
            diverging=True,
        ),
        Section(
            "Services that gain and lose",
            "Each cell's expected visitors, shared among its open places. The largest changes come first. A blank "
            f"stands for fewer than {FEWEST_PEOPLE} people.",
            services.head(SERVICES_SHOWN),
        ),
        Section(
            "Whose footprints change most",
            f"Summed over a person's cells, probabilities move by {moved.median():.2f} for the median person, and by "
            f"over {moved.quantile(0.9):.2f} for one in ten. `people.csv` ranks everyone. The cross is home.",
            figure=(lambda: figures.panels(results.panels, results.cell_m)) if moved.any() else None,
        ),
    ]
    unmoved = "The scenario changes nothing in the model's forecast."
    return Commentary(finding=finding if moved.any() else unmoved, notes=notes, sections=sections)


def _cells_each(results: Answer) -> str:
    mean, low, high = (None if cells is None else cells / results.people for cells in results.total)
    return f"{mean:.2f} cells each" + ("" if low is None else f" (95% interval {low:.2f} to {high:.2f})")


def _whom(results: Answer) -> str:
    if results.total.low is None:
        return f"That takes all {results.people:,} people to be seen again, so it is too high if some fall silent."
    return f"That covers all {results.people:,} people, those who fall silent included."


def _in_training(results: Answer) -> list[str]:
    notes = []
    if known := results.novelty.known_people:
        notes.append(
            f"These days begin inside the training period, and the model was trained on at least {known:,} of these "
            "people, so this is no true forecast."
        )
    if results.novelty.areas:
        notes.append("Each area's response is the one that the training people showed after this very event.")
    return notes


def _cautions(results: Answer) -> list[str]:
    novelty = results.novelty
    notes = beyond_training(novelty.departures)
    if novelty.categories:
        notes.append(
            f"{len(novelty.categories)} of the categories were not seen in training, and the model ignores them: "
            f"{first_few(novelty.categories)}."
        )
    if novelty.silent_days > STALE_DAYS:
        notes.append(f"The pings end {novelty.silent_days} days before the event, so the history is stale.")
    if results.total.low is None:
        notes.append("This run has no model of who falls silent, and gives no intervals. Train a new one to have both.")
    return notes


def _footprints(results: Answer) -> Section:
    text = f"People drawn at random. The cross is home, and cells below a probability of {FAINT} are grey."
    return Section("A few footprints", text, figure=lambda: figures.panels(results.panels, results.cell_m))


def _crowds(results: Answer) -> Section:
    most = np.nan_to_num([*results.crowds.values()]).max(initial=FEWEST_PEOPLE + 1)
    return _maps("Visitors in each cell", results.crowds, results.cell_m, limits=(FEWEST_PEOPLE, most))


def _maps(title: str, maps: Mapping[str, np.ndarray], cell_m: float, more: str = "", **colouring: object) -> Section:
    if all(np.isnan(cells).all() for cells in maps.values()):
        return Section(title, f"No cell has {FEWEST_PEOPLE} or more people, so no map is shown.")
    text = f"Cells with fewer than {FEWEST_PEOPLE} people are suppressed, and grey.{more}"
    return Section(title, text, figure=lambda: figures.city_maps(maps, cell_m, **colouring))
