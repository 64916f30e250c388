"""Everything that a landuse report says and shows."""

import numpy as np
import pandas as pd

from urbanshift_jax.errors import InputError
from urbanshift_jax.evaluation.verdict import judge
from urbanshift_jax.landuse import figures
from urbanshift_jax.landuse.config import CLASSES
from urbanshift_jax.landuse.data.city import VISITS, City
from urbanshift_jax.landuse.data.splits import FOLDS, FORWARD, plan
from urbanshift_jax.landuse.evaluate import Evaluation
from urbanshift_jax.landuse.forecast import PROBABILITIES, RISK, Assumptions, Forecast
from urbanshift_jax.landuse.intervals import LEVEL, OCCASION_SPREAD, Effect
from urbanshift_jax.landuse.predictor import Mismatch
from urbanshift_jax.landuse.scenario import Response, Support
from urbanshift_jax.landuse.study import LanduseStudy
from urbanshift_jax.report import prose
from urbanshift_jax.report.content import Section
from urbanshift_jax.report.figures import reliability_figure
from urbanshift_jax.task import Commentary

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
    notes = []
    if results.lacks_forward:
        notes.append(
            f"There is no forward test, because the model was trained on this period, or on one that ends after "
            f"{results.last_start}. A later survey would allow one."
        )
    if results.lacks_folds:
        notes.append(
            "The folds are left out: this looks like the training city under other ids, or with other blocks, "
            "periods or seed, and a run of format 1 cannot tell which fold held out each block. Train it again."
        )
    if not results.scores:
        return Commentary(finding=" ".join(["Nothing can be scored, as there are no folds to use.", *notes]))
    if any(scores["model"]["mae"] >= scores["no_change"]["mae"] for scores in results.scores.values()):
        notes.append("The size of a change is not predicted better than by zero, so go by the classes.")
    notes += _mismatch(results.mismatch)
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
            figure=lambda: reliability_figure(results.reliability),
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
    assumed = results.assumptions
    fall, hold, rise = blocks[PROBABILITIES].sum()
    return Commentary(
        finding=f"From {assumed.start} to {assumed.end}, the commercial share is expected to fall in about "
        f"{fall:,.0f} of {len(blocks):,} blocks, to hold in {hold:,.0f} and to rise in {rise:,.0f}.",
        notes=_assumptions(assumed),
        sections=[
            Section(f"The period to {assumed.end}", figure=lambda: figures.forecast_maps(blocks, RISK)),
            Section("Blocks most at risk of decline", table=blocks.nlargest(SHOWN, RISK)[["block", RISK, "change"]]),
        ],
    )


def response(results: Response) -> Commentary:
    """What the scenario does to the blocks that fall and rise, or why there is no saying; and what was assumed."""
    blocks = results.maps["scenario"]
    end = results.assumptions.end
    notes = _assumptions(results.assumptions)
    if results.from_study:
        notes.append("A run of format 1 does not record how its events and attributes varied; this study's stand in.")
    if results.effects is None:
        base = blocks.rename(columns={"base_class": "class"})
        section = Section("The base case", figure=lambda: figures.forecast_maps(base, f"base_{RISK}"))
        return Commentary(finding=_unanswered(results.support), notes=notes, sections=[section])

    _, change, falling, rising = results.effects
    finding = (
        f"In the model's response to this scenario, the commercial share is expected to fall by {end} in "
        f"{_blocks(falling, blocks['base_probability_decrease'])}, and to rise in "
        f"{_blocks(rising, blocks['base_probability_increase'])}, out of {len(blocks):,}. "
        f"The mean change of share moves by {change.value:+.4f}{_interval(change, '+.4f')}."
    )
    if np.isnan(change.low):
        finding += " There is no interval, so this may be chance: the run has one network and no `splits.folds`."
    elif change.low < 0 < change.high:
        finding += " That is no clear effect."
    if change.low < change.high:
        notes.append(
            "The intervals allow for which blocks were trained on, by a jackknife over networks that each left some "
            f"out, and for learning from only {results.support.occasions} event(s) or period(s). The effect is assumed "
            f"to differ between those by {OCCASION_SPREAD:.0%} of its size."
        )
    ranking = ["rank", "block", f"scenario_{RISK}", f"base_{RISK}", *blocks.filter(like="difference_change")]
    return Commentary(
        finding=finding,
        notes=[prose.NOT_CAUSAL, *_series(results), *notes],
        sections=[
            Section("Risk of decline", figure=lambda: figures.scenario_maps(blocks, RISK)),
            Section("Blocks most at risk under the scenario", table=blocks[ranking].head(SHOWN)),
        ],
    )


def _blocks(effect: Effect, base: pd.Series) -> str:
    return f"{base.sum() + effect.value:,.1f} blocks, {effect.value:+,.1f} on the base case{_interval(effect, '+,.1f')}"


def _interval(effect: Effect, spec: str) -> str:
    return "" if np.isnan(effect.low) else f" ({LEVEL:.0%} interval {effect.low:{spec}} to {effect.high:{spec}})"


def _unanswered(support: Support) -> str:
    causes = [f"`{name}` never differed between blocks in training" for name in support.constant]
    if support.storms and support.evidence.events == 0:
        causes.append(
            "no training event differed between blocks, so there was no variation to learn a storm's effect from "
            "(bring severities by block)"
        )
    elif support.storms and not support.sees_storms:
        causes.append('this model does not read severities, and sees a storm only with `series = "respond"`')
    return (
        f"The model cannot tell what this scenario would do, and gives no number: {'; '.join(causes)}. "
        "The table holds the base case alone. Any other parts of the scenario can be run by themselves."
    )


def _series(results: Response) -> list[str]:
    fitted = results.event_response
    if not results.support.storms:
        return []
    if fitted is None:
        return ["Visits and weather are left as in the base case."]
    return [
        "Visits and weather respond to the storms as they did to the training events: each unit of severity changes "
        f"visits by {np.expm1(fitted.jump[VISITS]):+.1%}, and that halves every "
        f"{np.log(2) / fitted.decay[VISITS]:.1f} weeks."
    ]


def _assumptions(assumed: Assumptions) -> list[str]:
    notes = []
    if assumed.last_day is None:
        notes.append(f"No block has visits by {assumed.end}, so the answer rests on the attributes alone.")
    elif assumed.supplied:
        notes.append(
            f"The visits of most blocks end with the week of {assumed.last_day}, so {assumed.supplied} of the "
            f"{assumed.weeks} weeks of the period to {assumed.end} are supplied, wherever a block lacks them. Each "
            "repeats the same week of the block's last observed year, without that year's response to events and with "
            "the response to any later ones. The weather is supplied in the same way."
        )
    if assumed.ended_early:
        notes.append(f"The visits of {assumed.ended_early:,} block(s) end early, and are supplied from there.")
    if assumed.trained_until:
        notes.append(
            f"This starts inside the training period, which runs to {assumed.trained_until}. The model has seen what "
            "became of its training blocks by then, so this is no test of it."
        )
    return [*notes, *_mismatch(assumed.mismatch)]


def _mismatch(mismatch: Mismatch) -> list[str]:
    lists = {
        f"The model was not trained with these columns of {table}, and ignores": names
        for table, names in mismatch.ignored.items()
    }
    lists["Sectors not seen in training count only towards a block's places"] = mismatch.unseen_sectors
    lists["Sectors seen in training that this city lacks"] = mismatch.absent_sectors
    lists["Unknown in every block, and taken at the training mean"] = mismatch.blank
    notes = [f"{text}: {', '.join(names)}." for text, names in lists.items() if names]
    return [*mismatch.repairs, *notes, *prose.beyond_training(mismatch.departures)]
