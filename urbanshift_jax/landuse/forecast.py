"""Forecasts for the periods that no survey has closed yet."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from urbanshift_jax.landuse.config import CLASSES
from urbanshift_jax.landuse.data import future
from urbanshift_jax.landuse.data.city import VISITS, City
from urbanshift_jax.landuse.data.panel import Panel, unlabelled_ends, weeks_of
from urbanshift_jax.landuse.ensemble import Estimate, padded_inputs
from urbanshift_jax.landuse.predictor import LandusePredictor, Mismatch
from urbanshift_jax.landuse.study import LanduseStudy
from urbanshift_jax.task import Results

PROBABILITIES = [f"probability_{name}" for name in CLASSES]
RISK = PROBABILITIES[0]


@dataclass(frozen=True, kw_only=True)
class Assumptions:
    """What a forecast of the period from `start` to `end` rests on.

    Attributes:
        last_day: The week with which the visits of most blocks end, if any begin by the period's end.
        supplied: How many of the period's `weeks` follow that one.
        ended_early: How many blocks' visits end before it.
        trained_until: See `LandusePredictor`.
    """

    start: int
    end: int
    last_day: np.datetime64 | None
    supplied: int
    weeks: int
    ended_early: int
    trained_until: int | None
    mismatch: Mismatch


@dataclass(frozen=True, kw_only=True)
class Forecast(Results):
    """The map and the `assumptions` are of the last period."""

    assumptions: Assumptions


def forecast(predictor: LandusePredictor, study: LanduseStudy, city: City) -> Forecast:
    """The final fit's forecast of each period that starts at a survey and ends after the last."""
    ends = unlabelled_ends(city, study.periods)
    aligned = predictor.align(study, city)
    panel = predictor.panel(aligned, study.periods, ends, partial(future.supply, aligned, predictor.metadata.response))
    estimate = predictor.ensemble().estimate(padded_inputs(panel.periods, predictor.metadata.model))
    table = estimate_table(panel, estimate, panel.periods.chosen)
    return Forecast(
        protocol={"periods": list(ends)},
        tables={"predictions": table},
        maps={"predictions": last_period_map(table, city)},
        assumptions=assumptions_of(predictor, city, panel),
    )


def assumptions_of(predictor: LandusePredictor, city: City, panel: Panel) -> Assumptions:
    """Of the panel's last period. `city` is as it was read."""
    weeks = weeks_of(city, panel.calendar, panel.ends[-1])
    own, usual = future.last_weeks(city.channels[VISITS], weeks, panel.rows)
    return Assumptions(
        start=panel.starts[-1],
        end=panel.ends[-1],
        last_day=city.day(int(usual)) if np.isfinite(usual) else None,
        supplied=sum(week > usual for week in weeks),
        weeks=len(weeks),
        ended_early=int((np.isfinite(own) & (own < usual)).sum()),
        trained_until=predictor.trained_until(panel),
        mismatch=predictor.mismatch(city, panel),
    )


def estimate_table(panel: Panel, estimate: Estimate[np.ndarray], cases: np.ndarray) -> pd.DataFrame:
    """A row for each of the `cases` (periods, blocks), under the users' ids. A period is named by its end year."""
    period, block = np.nonzero(cases)
    share = np.array([panel.city.share(start)[panel.rows] for start in panel.starts])[cases]
    return pd.DataFrame(
        {
            "block": panel.blocks[block],
            "period": np.array(panel.ends)[period],
            # The ensemble has kept the share between 0 and 1, but only to float32's precision.
            "change": np.clip(estimate.change[cases], -share, 1 - share),
            "class": np.array(CLASSES)[estimate.classes[cases]],
            **dict(zip(PROBABILITIES, estimate.probabilities[cases].T, strict=True)),
            "start_share": share,
        }
    )


def last_period_map(table: pd.DataFrame, city: City) -> pd.DataFrame:
    """The rows of the table's last period, with each block's outline as `geometry`."""
    rows = table[table["period"] == table["period"].max()]
    return rows.assign(geometry=city.shapes[pd.Index(city.blocks).get_indexer(rows["block"])])
