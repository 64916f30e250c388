"""Everything that a landuse report says and shows."""

import numpy as np
import pandas as pd

from urbanshift_jax.errors import InputError
from urbanshift_jax.evaluation.verdict import judge
from urbanshift_jax.landuse.config import CLASSES
from urbanshift_jax.landuse.data.city import VISITS, City
from urbanshift_jax.landuse.data.splits import FOLDS, FORWARD, plan
from urbanshift_jax.landuse.evaluate import Evaluation
from urbanshift_jax.landuse.forecast import PROBABILITIES, RISK, Forecast, Supplied
from urbanshift_jax.landuse.predictor import Mismatch
from urbanshift_jax.landuse.scenario import Response
from urbanshift_jax.landuse.study import LanduseStudy
from urbanshift_jax.report import prose
from urbanshift_jax.report.content import Section
from urbanshift_jax.task import Commentary
lazy from urbanshift_jax.landuse import figures

SHOWN = 15
_WHERE = frozendict({FOLDS: "on held-out blocks", FORWARD: "on the last period"})


def describe(study: LanduseStudy, city: City) -> list[Section]:
    """The periods with their class balance, the graph, and the splits."""
    try:
        panel, trials, splits, _ = plan(study, city)
    except InputError:  # `check` gives the cause. Such a city may still be predicted.
        return [Section("Blocks", f"{len(city.blocks):,} blocks, surveyed in {', '.join(map(str, city.surveyed))}.")]
    periods = panel.periods
    graph = periods.inputs(study.model).graph
    sizes = periods.members(study.model).sum(1)
    by_period = {
        "period": [f"{start} to {end}" for start, end in zip(panel.starts, panel.ends, strict=True)],
        "blocks": periods.chosen.sum(1),
        **{name: (periods.labelled & (periods.classes == index)).sum(1) for index, name in enumerate(CLASSES)},
        "series observed": np.isfinite(periods.series[..., VISITS]).mean(-1).mean(1, where=periods.chosen),
        "weeks with events": ((periods.event_weeks >= 0) & periods.severity.any(1)).sum(1),
    }
    edges = {
        "period": by_period["period"],
        "nearest-block edges": (graph.senders != graph.receivers).sum(1),
        "sectors": (sizes > 0).sum(1),
        "largest sector": sizes.max(1, initial=0),
        "sector edges": (sizes * (sizes - 1)).sum(1),
    }
    cases = [
        (trial.name, *((mask & periods.labelled).sum() for mask in (*split, trial.test)))
        for trial, split in zip(trials, splits[:: study.model.ensemble], strict=True)
    ]
    text = f"In block-periods. Each trains {study.model.ensemble} network(s)."
    if study.splits.forward and all(trial.name != FORWARD for trial in trials):
        text += f" There is no forward test, because no period ends by {panel.starts[-1]}."
    inputs = f"Series: {', '.join(panel.channels)}. Attributes: {', '.join(panel.attributes)}."
    return [
        Section("Periods and classes", inputs, pd.DataFrame(by_period)),
        Section("Graph", table=pd.DataFrame(edges)),
        Section("Splits", text, pd.DataFrame(cases, columns=["split", "training", "validation", "test"])),
    ]


def evaluation(results: Evaluation) -> Commentary:
    """Each group's verdict, the maps, the confusions, the calibration, and what the networks learned."""
    notes = _mismatch(results.mismatch)
    too_late = f"the model was trained on periods that end after {results.last_start}"
    if not results.scores:
        cause = f"the run has no folds to use, and {too_late}"
        return Commentary(finding=f"Nothing can be scored: {cause}. Bring a later survey.", notes=notes)
    if results.lacks_forward:
        notes.append(f"There is no forward test, because {too_late}.")
    verdicts = {
        group: judge(results.scores, results.comparisons, group=group, metric="macro_f1", higher_is_better=True)
        for group in results.scores
    }
    sections = [
        Section(
            f"Predicted and observed, in the period to {results.protocol['periods'][-1]}",
            f"Predictions {_WHERE[next(iter(results.scores))]}, by networks that never saw them.",
            figure=lambda: figures.class_maps(results.maps["predictions"]),
        ),
        Section("Which classes are confused", figure=lambda: figures.confusions(results.protocol["confusion"])),
        Section(
            "Calibration",
            "Each class's probability against how often that class came about.",
            figure=lambda: figures.reliability_figure(results.reliability),
        ),
    ]
    if results.decay or results.relations:
        text = "From the final fit. These describe the networks, and are not estimates of causes."
        sections.append(
            Section("What was learned", text, figure=lambda: figures.learned(results.decay, results.relations))
        )
    finding = " ".join(
        f"By macro F1 {_WHERE[group]}, the model {prose.against_baseline(verdict, verdict.baseline)}."
        for group, verdict in verdicts.items()
    )
    return Commentary(finding=finding, notes=notes, sections=sections)


def forecast(results: Forecast) -> Commentary:
    """How many blocks fall, hold and rise in the last period, and which are most at risk."""
    blocks = results.maps["predictions"]
    fall, hold, rise = blocks[PROBABILITIES].sum()
    return Commentary(
        finding=f"From {results.start} to {results.end}, the commercial share is expected to fall in about "
        f"{fall:,.0f} of {len(blocks):,} blocks, to hold in {hold:,.0f} and to rise in {rise:,.0f}.",
        notes=[*_supplied(results.supplied, results.end), *_mismatch(results.mismatch)],
        sections=[
            Section(f"The period to {results.end}", figure=lambda: figures.forecast_maps(blocks, RISK)),
            Section("Blocks most at risk of decline", table=blocks.nlargest(SHOWN, RISK)[["block", RISK, "change"]]),
        ],
    )


def response(results: Response) -> Commentary:
    """What the scenario does to the blocks that fall, and what was assumed."""
    blocks = results.maps["scenario"]
    end = results.protocol["period"]
    risks = [f"{case}_{RISK}" for case in ("scenario", "base", "difference")]
    scenario, base, _ = blocks[risks].sum()
    return Commentary(
        finding=f"In the model's response to this scenario, the commercial share is expected to fall in "
        f"{scenario:,.1f} of {len(blocks):,} blocks by {end}, against {base:,.1f} in the base case; the mean change of "
        f"share moves by {blocks['difference_change'].mean():+.4f}.",
        notes=[prose.NOT_CAUSAL, *_supplied(results.supplied, end), *_storms(results), *_mismatch(results.mismatch)],
        sections=[
            Section("Risk of decline", figure=lambda: figures.scenario_maps(blocks, RISK)),
            Section("Blocks most at risk under the scenario", table=blocks[["rank", "block", *risks]].head(SHOWN)),
        ],
    )


def _storms(results: Response) -> list[str]:
    if not results.storms:
        return []
    notes = ["Visits and weather are left as in the base case."]
    if fitted := results.event_response:
        notes = [
            "Visits and weather respond to the storms as they did to the training events: each unit of severity "
            f"changes visits by {np.expm1(fitted.jump[VISITS]):+.1%}, and that halves every "
            f"{np.log(2) / fitted.decay[VISITS]:.1f} weeks."
        ]
    if not results.reads_severity:
        notes.append(
            "The model does not read severities, and sees a storm only through the series. It needs `model.events`, "
            "and training events whose severity differs by block (or `model.citywide = true`)."
        )
    return notes


def _supplied(supplied: Supplied, end: int) -> list[str]:
    note = (
        f"The visits end with the week of {supplied.last_day}, so {supplied.count} of the {supplied.weeks} weeks of "
        f"the period to {end} are supplied. Each repeats the same week of the last observed year, without that year's "
        "response to events and with the response to any later ones. The weather is supplied in the same way."
    )
    return [note] if supplied.count else []


def _mismatch(mismatch: Mismatch) -> list[str]:
    lists = {
        f"The model was not trained with these columns of {table}, and ignores": names
        for table, names in mismatch.ignored.items()
    }
    lists["Sectors not seen in training count only towards a block's places"] = mismatch.unseen_sectors
    lists["Sectors seen in training that this city lacks"] = mismatch.absent_sectors
    lists["Unknown in every block, and taken at the training mean"] = mismatch.blank
    notes = [f"{text}: {', '.join(names)}." for text, names in lists.items() if names]
    return [*notes, *prose.beyond_training(mismatch.departures)]
