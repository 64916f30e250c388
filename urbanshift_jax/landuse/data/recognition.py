"""What a run remembers of its training data: which blocks they were, and how much there was to learn from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from jaxtyping import Int

from urbanshift_jax.evaluation.fingerprints import fingerprints
from urbanshift_jax.landuse.config import WEEKS_A_YEAR
from urbanshift_jax.landuse.data.panel import Panel, weeks_of
from urbanshift_jax.landuse.data.scalers import differs_between_blocks

_PLACE = -1
"""In place of a period, marks the fingerprint of a block's place."""


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What effects could be learned from. What is alike in all blocks cannot be told from all else in its period.

    Attributes:
        periods: How many periods' worth of years the labels span.
        events: The weeks in them whose severity differed between blocks.
        attributes: The land-use columns that differed between blocks.
    """

    periods: int
    events: int
    attributes: list[str]


class Recognition(NamedTuple):
    """The fold that held out each block, or −1 for a new one; and the training period that the panel's last is."""

    fold: Int[np.ndarray, " blocks"]
    last_period: int | None


def evidence_in(panel: Panel) -> Evidence:
    """Of a panel's labelled cases."""
    periods = panel.periods
    events: set[int] = set()
    weeks: set[int] = set()
    for end, when, severity, cases in zip(
        panel.ends, periods.event_weeks, periods.severity, periods.labelled, strict=True
    ):
        span = weeks_of(panel.city, panel.calendar, end)
        weeks.update(span)
        events.update(span.start + when[(when >= 0) & (np.ptp(severity[cases], axis=0) > 0)].astype(int))
    differs = differs_between_blocks(periods.attributes[:, :, None], periods.labelled)
    return Evidence(
        periods=round(len(weeks) / WEEKS_A_YEAR / panel.calendar.years),
        events=len(events) if differs_between_blocks(periods.severity, periods.labelled) else 0,
        attributes=[name for name, varied in zip(panel.city.attributes, differs, strict=False) if varied],
    )


def training_fingerprints(panel: Panel, fold: Int[np.ndarray, " blocks"]) -> dict[str, np.ndarray]:
    """Each fingerprint that points to one fold, with that fold and its latest period."""
    records = _records(panel)
    records["fold"] = fold[records["block"]]
    records = records[records.groupby("hash")["fold"].transform("nunique") == 1].drop_duplicates("hash", keep="last")
    return {name: records[name].to_numpy() for name in ("hash", "fold", "period")}


def recognise(panel: Panel, stored: Mapping[str, np.ndarray]) -> Recognition:
    """Know a block by its place, or else by most of its surveys, whatever its id; and a period by its changes."""
    records = _records(panel)
    found = records.merge(pd.DataFrame(stored), on="hash", suffixes=("", "_in_training"))
    found["votes"] = np.where(found["period"] == _PLACE, len(panel.ends) + 1, 1)
    votes = np.zeros((len(panel.rows), stored["fold"].max(initial=0) + 1))
    np.add.at(votes, (found["block"], found["fold"]), found["votes"])

    # A block that holds its share may well repeat an earlier period, so only the changes tell.
    changed = np.flatnonzero(panel.periods.labelled[-1] & (panel.periods.change[-1] != 0))
    repeated = found["period_in_training"][(found["period"] == panel.ends[-1]) & found["block"].isin(changed)]
    return Recognition(
        fold=np.where(votes.any(1), votes.argmax(1), -1),
        last_period=int(repeated.mode().max()) if 2 * len(repeated) > len(changed) else None,
    )


def _records(panel: Panel) -> pd.DataFrame:
    """A hash of each block's centre, to about a metre, and of each case's change and land-use columns."""
    periods = panel.periods
    centres = shapely.get_coordinates(shapely.centroid(panel.city.shapes[panel.rows])).round(5)
    period, block = np.nonzero(periods.labelled)
    surveyed = periods.attributes[period, block, : len(panel.city.attributes)]
    cases = np.column_stack([periods.change[period, block], surveyed]).round(5)
    return pd.DataFrame(
        {
            "hash": fingerprints([*centres, *cases]),
            "block": np.concatenate([np.arange(len(centres)), block]),
            "period": np.concatenate([np.full(len(centres), _PLACE), np.array(panel.ends)[period]]),
        }
    )
