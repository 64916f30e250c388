"""Footprint's answers in words. They name nobody, and show people only in panels without coordinates."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from urbanshift_jax.evaluation.verdict import judge
from urbanshift_jax.footprint.data.features import cut_examples, outside_share
from urbanshift_jax.footprint.data.splits import split_people
from urbanshift_jax.footprint.data.visits import Data
from urbanshift_jax.footprint.evaluate import LIKELY, Evaluation
from urbanshift_jax.footprint.forecast import FAINT, FEWEST_PEOPLE, Answer, Forecast, Novelty
from urbanshift_jax.footprint.scenario import Response
from urbanshift_jax.footprint.study import FootprintStudy
from urbanshift_jax.report.content import Section
from urbanshift_jax.report.prose import NOT_CAUSAL, against_baseline, beyond_training, first_few
from urbanshift_jax.task import Commentary, Results
lazy from urbanshift_jax.footprint import figures
lazy from urbanshift_jax.report.figures import reliability_figure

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
        f"{len(data.ids):,} people were seen in the {data.event} days before the event. Those who were also seen in "
        f"the {data.horizon} days from it have a label, and are split as below."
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
    people = f"{protocol['test_people']:,} test people"
    finding = f"None of the {people} visited a cell of their window, so there is nothing to rank."
    if results.comparisons:
        verdict = judge(
            results.scores, results.comparisons, group="test", metric="average_precision", higher_is_better=True
        )
        against = against_baseline(verdict, BASELINE_NAMES[verdict.baseline])
        finding = f"By average precision on {people}, the model {against}."
    outside = (
        f"{protocol['visits_before_outside_window']:.1%} of these people's visits before the event, and "
        f"{protocol['cells_after_outside_window']:.1%} of the cells that they visited after it, lie outside their "
        f"{protocol['window']} × {protocol['window']} windows. The `city_` scores count those cells as misses."
    )
    text = "Average precision is the area under each curve."
    sections = [Section("Ranking cells", text, figure=lambda: figures.ranking(results.curves))]
    sections += [_footprints(results), _crowds(results)]
    if curve := results.calibration:
        text = f"Cells with a probability of at least {LIKELY}, after calibration on the validation people."
        sections.append(Section("Calibration", text, figure=lambda: reliability_figure({"model": curve})))
    return Commentary(finding=finding, notes=[outside, *_cautions(results.novelty)], sections=sections)


def forecast(results: Forecast) -> Commentary:
    """How much people are expected to move, and where."""
    return Commentary(
        finding=f"In the {results.days} days from {results.event}, the model expects {results.people:,} people to "
        f"visit {results.expected / results.people:.1f} cells each, against {results.earlier / results.people:.1f} "
        f"in the {results.days} days before.",
        notes=[
            "The disruption is taken to be like the one that the model was trained on.",
            *_cautions(results.novelty),
        ],
        sections=[_crowds(results), _footprints(results)],
    )


def response(results: Response) -> Commentary:
    """What the scenario changes, for cells, services and people."""
    people = results.tables["people"]
    services = results.tables["services"]
    moved = people.movement
    most = services.iloc[0]
    finding = (
        f"In the model's response, people visit {people.scenario.mean():.2f} cells each, against "
        f"{people.base.mean():.2f} in the base case; the largest change is at {most.category}, from {most.base:,.0f} "
        f"to {most.scenario:,.0f} expected visitors."
    )
    notes = [NOT_CAUSAL, *_cautions(results.novelty)]
    if results.closes:
        notes.append("Closed places leave the map, and visits to them leave everyone's history. Homes stay open.")
    if results.ignores_reliance:
        notes.append("This model does not see reliance, so it cannot respond to a change in it.")
    sections = [
        _crowds(results),
        _maps("Cells that gain and lose", {"scenario minus base": results.difference}, results.cell_m, diverging=True),
        Section(
            "Services that gain and lose",
            "Each cell's expected visitors, shared among its open places. The largest changes come first.",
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


def _cautions(novelty: Novelty) -> list[str]:
    notes = beyond_training(novelty.departures)
    if novelty.categories:
        notes.append(
            f"{len(novelty.categories)} of the categories were not seen in training, and the model ignores them: "
            f"{first_few(novelty.categories)}."
        )
    if novelty.silent_days > STALE_DAYS:
        notes.append(f"The pings end {novelty.silent_days} days before the event, so the history is stale.")
    return notes


def _footprints(results: Answer) -> Section:
    text = f"People drawn at random. The cross is home, and cells below a probability of {FAINT} are grey."
    return Section("A few footprints", text, figure=lambda: figures.panels(results.panels, results.cell_m))


def _crowds(results: Answer) -> Section:
    most = np.nan_to_num([*results.crowds.values()]).max(initial=FEWEST_PEOPLE + 1)
    return _maps("Visitors in each cell", results.crowds, results.cell_m, limits=(FEWEST_PEOPLE, most))


def _maps(title: str, maps: Mapping[str, np.ndarray], cell_m: float, **colouring: object) -> Section:
    if all(np.isnan(cells).all() for cells in maps.values()):
        return Section(title, f"No cell has {FEWEST_PEOPLE} or more people, so no map is shown.")
    text = f"Cells with fewer than {FEWEST_PEOPLE} people are suppressed, and grey."
    return Section(title, text, figure=lambda: figures.city_maps(maps, cell_m, **colouring))
