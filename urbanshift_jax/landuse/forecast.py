"""Forecasts for the periods that no survey has closed yet."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from urbanshift_jax.landuse.config import CLASSES
from urbanshift_jax.landuse.data import future
from urbanshift_jax.landuse.data.city import VISITS, City
from urbanshift_jax.landuse.data.panel import Panel, unlabelled_ends, weeks_of
from urbanshift_jax.landuse.ensemble import Estimate
from urbanshift_jax.landuse.predictor import LandusePredictor, Mismatch
from urbanshift_jax.landuse.study import LanduseStudy
from urbanshift_jax.task import Results

PROBABILITIES = [f"probability_{name}" for name in CLASSES]
RISK = PROBABILITIES[0]


class Supplied(NamedTuple):
    """The visits end with the week of `last_day`, so `count` of the period's `weeks` are supplied."""

    last_day: np.datetime64
    count: int  # type: ignore[assignment]  # It hides the tuple's method.
    weeks: int


@dataclass(frozen=True, kw_only=True)
class Forecast(Results):
    """`start` and `end` are the years of the last period, which the map shows."""

    start: int
    end: int
    supplied: Supplied
    mismatch: Mismatch


def forecast(predictor: LandusePredictor, study: LanduseStudy, city: City) -> Forecast:
    """The final fit's forecast of each period that starts at a survey and ends after the last."""
    ends = unlabelled_ends(city, study.periods)
    extended, supplied = looking_ahead(predictor, study, city, ends[-1])
    panel = predictor.panel(extended, study.periods, ends)
    table = estimate_table(panel, predictor.ensemble().estimate(panel.periods), panel.periods.chosen)
    return Forecast(
        protocol={"periods": list(ends)},
        tables={"predictions": table},
        maps={"predictions": last_period_map(table, city)},
        start=panel.starts[-1],
        end=ends[-1],
        supplied=supplied,
        mismatch=predictor.mismatch(city, panel),
    )


def looking_ahead(predictor: LandusePredictor, study: LanduseStudy, city: City, end: int) -> tuple[City, Supplied]:
    """The city as the model takes it, with series to the end of that period."""
    weeks = weeks_of(city, study.periods, end)
    last = int(city.last_weeks[VISITS])
    supplied = Supplied(city.day(last), count=sum(week > last for week in weeks), weeks=len(weeks))
    return future.supply(predictor.align(study, city), predictor.metadata.response, weeks.stop), supplied


def estimate_table(panel: Panel, estimate: Estimate[np.ndarray], cases: np.ndarray) -> pd.DataFrame:
    """A row for each of the `cases` (periods, blocks), under the users' ids. A period is named by its end year."""
    period, block = np.nonzero(cases)
    share = np.array([panel.city.share(start)[panel.rows] for start in panel.starts])[cases]
    return pd.DataFrame(
        {
            "block": panel.blocks[block],
            "period": np.array(panel.ends)[period],
            # A share cannot leave the range from 0 to 1.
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
