"""What if storms came, or blocks were different? The base case, the scenario, and their difference with an interval."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from urbanshift_jax.errors import InputError, require
from urbanshift_jax.evaluation.cases import side_by_side
from urbanshift_jax.landuse.data import future
from urbanshift_jax.landuse.data.city import SHARE, City
from urbanshift_jax.landuse.data.panel import SEVERITY, Panel, labelled_ends, weeks_of
from urbanshift_jax.landuse.data.recognition import Evidence, evidence_in
from urbanshift_jax.landuse.data.splits import FINAL
from urbanshift_jax.landuse.ensemble import Estimate, padded_inputs
from urbanshift_jax.landuse.forecast import (
    PROBABILITIES,
    RISK,
    Assumptions,
    assumptions_of,
    estimate_table,
    last_period_map,
)
from urbanshift_jax.landuse.intervals import Effects, effects_of, extrapolation
from urbanshift_jax.landuse.predictor import LandusePredictor
from urbanshift_jax.landuse.study import Calendar, Change, LanduseScenario, LanduseStudy, Storm
from urbanshift_jax.tables.columns import normal
from urbanshift_jax.task import Results


@dataclass(frozen=True, kw_only=True)
class Support:
    """What a scenario asks of the model, and what training had to answer it with.

    Attributes:
        storms: Whether any strikes a block. `sees_storms` is whether one can reach the networks at all.
        changed: The attributes that get another value in some block.
    """

    storms: bool
    sees_storms: bool
    changed: list[str]
    evidence: Evidence

    @property
    def constant(self) -> list[str]:
        """The changed attributes that never differed between blocks in training."""
        return [name for name in self.changed if name not in self.evidence.attributes]

    @property
    def learnable(self) -> bool:
        """Whether every part could have been learned. If one is unknown, so is the whole."""
        return not self.constant and (not self.storms or (self.sees_storms and self.evidence.events > 0))

    @property
    def occasions(self) -> int:
        """How many events or periods the least known part was learned from."""
        if not self.storms:
            return self.evidence.periods
        return min(self.evidence.events, self.evidence.periods) if self.changed else self.evidence.events


@dataclass(frozen=True, kw_only=True)
class Response(Results):
    """A scenario's answer.

    Attributes:
        effects: None unless the `support` is enough.
        from_study: Whether the study's tables stood in for the run's evidence.
        event_response: How the series follow a storm, if they do.
    """

    effects: Effects | None
    support: Support
    from_study: bool
    event_response: future.EventResponse | None
    assumptions: Assumptions


def run(predictor: LandusePredictor, study: LanduseStudy, city: City, scenario: LanduseScenario) -> Response:
    """Both cases through the final fit, with the blocks ranked by their risk of decline under the scenario."""
    end = scenario.period or city.surveyed[-1] + study.periods.years
    start = end - study.periods.years
    require(start in city.surveyed, f"The period to {end} starts in {start}, which has no survey. Change `period`.")
    base = predictor.align(study, city)
    storms = [_as_event(base, storm, study.periods, end) for storm in scenario.storms]
    storms = [storm for storm in storms if storm.severity.any()]
    altered = future.with_events(base, storms)
    for change in scenario.changes:
        altered = _changed(altered, change, start)

    fitted = predictor.metadata.response
    responds = scenario.series == "respond"
    panels = [
        predictor.panel(case, study.periods, (end,), partial(future.supply, base, fitted, storms=felt))
        for case, felt in ((base, []), (altered, storms if responds else []))
    ]
    final = predictor.ensemble()
    inputs = [padded_inputs(panel.periods, predictor.metadata.model) for panel in panels]
    estimates = [final.estimate(case) for case in inputs]
    table = side_by_side(*map(_case_table, panels, estimates, strict=True))

    support = Support(
        storms=bool(storms),
        sees_storms=responds or bool(final.decay()),
        changed=list(base.known_by(start).compare(altered.known_by(start)).columns.unique(0)),
        evidence=predictor.metadata.evidence or _evidence_from_study(predictor, base, study.periods),
    )
    effects = None
    if support.learnable:
        moved = [panels[1].attributes[base.attributes.index(name)] for name in support.changed]
        stretch = extrapolation(predictor, panels[1], [*moved, SEVERITY] if storms else moved)
        differences = table["difference_change"]
        effects = effects_of(predictor, inputs, estimates, differences, occasions=support.occasions, stretch=stretch)
    table = _ranked(table, effects)
    return Response(
        protocol={"period": end, "series": scenario.series},
        tables={"scenario": table},
        maps={"scenario": last_period_map(table, city)},
        effects=effects,
        support=support,
        from_study=predictor.metadata.evidence is None,
        event_response=fitted if responds else None,
        assumptions=assumptions_of(predictor, city, panels[1]),
    )


def _case_table(panel: Panel, estimate: Estimate) -> pd.DataFrame:
    table = estimate_table(panel, estimate, panel.periods.chosen)
    return table.set_index(["block", "period"])[["class", "change", *PROBABILITIES]]


def _ranked(table: pd.DataFrame, effects: Effects | None) -> pd.DataFrame:
    """With each block's rank and interval; or, without effects, with nothing but the base case filled in."""
    if effects is None:
        table = table.filter(like="base_").reindex(columns=table.columns)
    risk = table[f"scenario_{RISK}" if effects else f"base_{RISK}"]
    table = table.assign(
        rank=risk.rank(method="first", ascending=False).astype(int),
        difference_change_low=effects.blocks.low if effects else np.nan,
        difference_change_high=effects.blocks.high if effects else np.nan,
    )
    return table.sort_values("rank").reset_index()


def _selected(city: City, blocks: list[str] | None, start: int) -> np.ndarray:
    """The named blocks or, if none are named, all that the period is about."""
    chosen = city.share(start) > 0
    if blocks is None:
        return chosen
    unknown = ", ".join(map(repr, sorted(set(blocks) - set(city.blocks[chosen]))[:5]))
    require(
        not unknown, f"The scenario names blocks that are unknown, or have no commercial use in {start}: {unknown}."
    )
    return pd.Index(city.blocks).isin(blocks)


def _as_event(city: City, storm: Storm, calendar: Calendar, end: int) -> future.Event:
    weeks = weeks_of(city, calendar, end)
    require(
        city.week(storm.date) in weeks,
        f"The storm of {storm.date} is outside the period to {end}, whose weeks run from "
        f"{city.day(weeks.start)} to {city.day(weeks.stop) - np.timedelta64(1, 'D')}. Change its `date`, or the "
        "scenario's `period`.",
    )
    struck = _selected(city, storm.blocks, end - calendar.years)
    return future.Event(week=city.week(storm.date), severity=storm.severity * struck)


def _changed(city: City, change: Change, start: int) -> City:
    name = {normal(name): name for name in city.attributes}.get(normal(change.attribute))
    require(
        name,
        f"The scenario changes `{change.attribute}`, but the model's attributes are: {', '.join(city.attributes)}.",
    )
    rows = np.flatnonzero(_selected(city, change.blocks, start))
    known = city.known_by(start)[name].to_numpy()[rows]
    if change.set is not None:
        values = np.full_like(known, change.set)
    else:
        values = known + change.add if change.add is not None else known * change.multiply
    if name == SHARE:
        require(((values > 0) & (values <= 1)).all(), f"The scenario must leave `{SHARE}` above 0 and at most 1.")
    survey = city.survey.copy()
    survey.loc[pd.MultiIndex.from_product([[start], rows]), name] = values
    return replace(city, survey=survey)


def _evidence_from_study(predictor: LandusePredictor, city: City, calendar: Calendar) -> Evidence:
    """For run format 1: that of the study's periods within the training years, held to what the scalers show."""
    run = predictor.metadata
    try:
        ends = tuple(end for end in labelled_ends(city, calendar) if end <= run.trials[FINAL].last_period)
    except InputError:
        ends = ()
    unknown = Evidence(periods=1, events=0, attributes=city.attributes)
    found = evidence_in(predictor.panel(city, calendar, ends)) if ends else unknown
    scalers = predictor.ensemble().networks["scalers"]
    gains = dict(zip(city.attributes, scalers["attribute_gain"].max(0), strict=False))
    events = 0
    if scalers["severity_gain"].any():  # Without `citywide`, that shows that some event differed between blocks.
        events = found.events if run.model.citywide else max(found.events, 1)
    return replace(found, events=events, attributes=[name for name in found.attributes if gains[name]])
