"""What if storms came, or blocks were different? The base case, the scenario and their difference."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from urbanshift_jax.errors import require
from urbanshift_jax.evaluation.cases import side_by_side
from urbanshift_jax.landuse.data import future
from urbanshift_jax.landuse.data.city import SHARE, City
from urbanshift_jax.landuse.data.features import latest
from urbanshift_jax.landuse.data.panel import weeks_of
from urbanshift_jax.landuse.forecast import (
    PROBABILITIES,
    RISK,
    Supplied,
    estimate_table,
    last_period_map,
    looking_ahead,
)
from urbanshift_jax.landuse.predictor import LandusePredictor, Mismatch
from urbanshift_jax.landuse.study import Change, LanduseScenario, LanduseStudy
from urbanshift_jax.tables.columns import normal
from urbanshift_jax.task import Results


@dataclass(frozen=True, kw_only=True)
class Response(Results):
    """`event_response` is how the series followed the `storms`, if they did."""

    storms: int
    event_response: future.EventResponse | None
    reads_severity: bool
    supplied: Supplied
    mismatch: Mismatch


def run(predictor: LandusePredictor, study: LanduseStudy, city: City, scenario: LanduseScenario) -> Response:
    """Both cases through the final fit, with the blocks ranked by their risk of decline under the scenario."""
    end = scenario.period or city.surveyed[-1] + study.periods.years
    start = end - study.periods.years
    require(start in city.surveyed, f"The period to {end} starts in {start}, which has no survey. Change `period`.")
    base, supplied = looking_ahead(predictor, study, city, end)
    weeks = weeks_of(base, study.periods, end)
    response = predictor.metadata.response if scenario.series == "respond" else None
    altered = base
    for storm in scenario.storms:
        require(
            base.week(storm.date) in weeks,
            f"The storm of {storm.date} is outside the period to {end}, whose weeks run from {base.day(weeks.start)} "
            f"to {base.day(weeks.stop) - np.timedelta64(1, 'D')}. Change its `date`, or the scenario's `period`.",
        )
        severity = storm.severity * _selected(base, storm.blocks, start)
        altered = future.add_event(altered, base.week(storm.date), severity, response)
    for change in scenario.changes:
        altered = _changed(altered, change, start)

    ensemble = predictor.ensemble()
    panels = [predictor.panel(case, study.periods, (end,)) for case in (base, altered)]
    cases = [estimate_table(panel, ensemble.estimate(panel.periods), panel.periods.chosen) for panel in panels]
    table = side_by_side(*(case.set_index(["block", "period"])[["class", "change", *PROBABILITIES]] for case in cases))
    table = table.sort_values(f"scenario_{RISK}", ascending=False, kind="stable").reset_index()
    table["rank"] = table.index + 1
    return Response(
        protocol={"period": end, "series": scenario.series},
        tables={"scenario": table},
        maps={"scenario": last_period_map(table, city)},
        storms=len(scenario.storms),
        event_response=response,
        reads_severity=bool(ensemble.decay()),
        supplied=supplied,
        mismatch=predictor.mismatch(city, panels[-1]),
    )


def _selected(city: City, blocks: list[str] | None, start: int) -> np.ndarray:
    if blocks is None:
        return np.ones(len(city.blocks), bool)
    unknown = ", ".join(map(repr, sorted(set(blocks) - set(city.blocks[city.share(start) > 0]))[:5]))
    require(
        not unknown, f"The scenario names blocks that are unknown, or have no commercial use in {start}: {unknown}."
    )
    return pd.Index(city.blocks).isin(blocks)


def _changed(city: City, change: Change, start: int) -> City:
    names = [normal(name) for name in city.attributes]
    require(
        normal(change.attribute) in names,
        f"The scenario changes `{change.attribute}`, but the model's attributes are: {', '.join(city.attributes)}.",
    )
    column, year, survey = names.index(normal(change.attribute)), start - city.years.start, city.survey.copy()
    rows = _selected(city, change.blocks, start) & (city.share(start) > 0)
    known = latest(city, survey[..., column], start)[rows]
    if change.set is not None:
        values = np.full_like(known, change.set)
    else:
        values = known + change.add if change.add is not None else known * change.multiply
    if city.attributes[column] == SHARE:
        require(((values > 0) & (values <= 1)).all(), f"The scenario must leave `{SHARE}` above 0 and at most 1.")
    survey[rows, year, column] = values
    return replace(city, survey=survey)
