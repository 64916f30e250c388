"""A city's tables, joined by block. They stay rows until a period asks for them, and nothing here is fitted."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.sparse import csr_array

SHARE = "commercial_share"
VISITS, PLACES, WEATHER = range(3)
"""The places in `City.channels`; the weather's columns follow from `WEATHER` on."""


@dataclass(frozen=True, kw_only=True)
class Channel:
    """One weekly series, as its known values in order of week. With `count` 1, all blocks share those of block 0."""

    week: Int[np.ndarray, " rows"]
    block: Int[np.ndarray, " rows"]
    value: Float[np.ndarray, " rows"]
    count: int

    def between(self, start: float, stop: float) -> Self:
        """The rows from week `start` up to `stop`, which is left out."""
        rows = slice(*np.searchsorted(self.week, [start, stop]))
        return type(self)(week=self.week[rows], block=self.block[rows], value=self.value[rows], count=self.count)

    def at(self, weeks: Int[np.ndarray, " weeks"]) -> Float[np.ndarray, "count weeks"]:
        """The values in these weeks, which ascend; NaN where there is none."""
        rows = self.between(weeks[0], weeks[-1] + 1)
        wanted = np.isin(rows.week, weeks)
        values = np.full((self.count, len(weeks)), np.nan, np.float32)
        values[rows.block[wanted], np.searchsorted(weeks, rows.week[wanted])] = rows.value[wanted]
        return values


@dataclass(frozen=True, kw_only=True)
class City:
    """The blocks that have ever had commercial use. Rows name a block by its index, and NaN marks what is unknown.

    Attributes:
        shapes: In longitude and latitude. `position` is their centroids in metres.
        survey: The land-use table, by year and block. Its first column is the commercial share.
        surveyed: The years that count as surveys of the city.
        sector_rows: `year`, `block`, `sector` (an index into `sectors`), `mass` and `places`. The mass is the visits,
            and either of the two stands in for the other.
        sector_years: Those in which the sector table covers the city, so that a block without a row has no sector.
        first_week: The first day of week 0.
        channels: log(1 + visits), log(1 + active places), and the weekly means of the `weather` columns.
        event_weeks, severity: The weeks that had events, and the summed severity in each block.
        repairs: The audit's notes on what was set aside, which every answer repeats.
    """

    blocks: np.ndarray
    shapes: np.ndarray
    position: Float[np.ndarray, "blocks 2"]
    survey: pd.DataFrame
    surveyed: list[int]
    sectors: list[str]
    sector_rows: pd.DataFrame
    sector_years: list[int]
    first_week: np.datetime64
    weather: list[str]
    channels: list[Channel]
    event_weeks: Int[np.ndarray, " events"]
    severity: Float[np.ndarray, "blocks events"]
    repairs: list[str]
    derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def attributes(self) -> list[str]:
        """The land-use table's columns."""
        return list(self.survey.columns)

    def share(self, year: int) -> Float[np.ndarray, " blocks"]:
        """The commercial share that was found in that year."""
        return self.survey[SHARE].loc[year:year].droplevel("year").reindex(range(len(self.blocks))).to_numpy()

    def known_by(self, year: int) -> pd.DataFrame:
        """Each block's last known value of each attribute."""
        return self.survey.loc[:year].groupby(level="block").last().reindex(range(len(self.blocks)))

    def by_sector(self, column: str, year: int) -> csr_array:
        """The "mass" or the "places", (blocks, sectors), from each block's latest rows up to that year."""
        since = max((listed for listed in self.sector_years if listed <= year), default=0)
        rows = self.sector_rows[self.sector_rows["year"].between(since, year)]
        rows = rows[rows["year"] == rows.groupby("block")["year"].transform("max")]
        shape = (len(self.blocks), len(self.sectors))
        return csr_array((rows[column], (rows["block"], rows["sector"])), shape, np.float32)

    def total_places(self, year: int) -> Float[np.ndarray, " blocks"]:
        """Over all sectors. Before the sector table covers the city, a block without rows is unknown."""
        total = self.by_sector("places", year).sum(1)
        return np.where((total > 0) | any(listed <= year for listed in self.sector_years), total, np.nan)

    def observed(self, weeks: range, rows: np.ndarray) -> Float[np.ndarray, "rows weeks channels"]:
        """The series of the blocks `rows`."""
        values = [channel.at(np.array(weeks))[rows % channel.count] for channel in self.channels]
        return np.stack(values, -1)

    def week(self, day: object) -> int:
        """The week that holds the day."""
        return int((np.datetime64(str(day), "D") - self.first_week).astype(int) // 7)

    def day(self, week: int | np.integer) -> np.datetime64:
        """The week's first day."""
        return self.first_week + np.timedelta64(7 * int(week), "D")


def once_per_city[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Keep `function(city, *settings)` with the city, since the job, the calibration and the scores all ask for it."""

    @wraps(function)
    def remembered(city: City, *settings: Hashable) -> Result:
        if (function, settings) not in city.derived:
            city.derived[function, settings] = function(city, *settings)
        return city.derived[function, settings]

    return remembered
