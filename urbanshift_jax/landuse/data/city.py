"""A city's tables as arrays by block, year and week. Nothing here is fitted."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import numpy as np
from jaxtyping import Float, Int

SHARE = "commercial_share"
VISITS, PLACES, WEATHER = range(3)
"""The channels of `City.series`; the weather's columns follow from `WEATHER` on."""


@dataclass(frozen=True, kw_only=True)
class City:
    """The blocks that have ever had commercial use. NaN marks what is unknown.

    Attributes:
        shapes: In longitude and latitude. `position` is their centroids in metres.
        years: Every year from the first survey to the last.
        survey: The land-use table's columns, named by `attributes`; the first is the commercial share.
        mass, places: Each sector's visits (its places, if the table has no visits), and its places (or the reverse).
        first_week: The first day of week 0.
        series: log(1 + visits), log(1 + active places), and the weekly means of the `weather` columns.
        last_weeks: The last week in which each channel has a value.
        event_weeks, severity: The weeks that had events, and the summed severity in each block.
    """

    blocks: np.ndarray
    shapes: np.ndarray
    position: Float[np.ndarray, "blocks 2"]
    years: range
    attributes: list[str]
    survey: Float[np.ndarray, "blocks years attributes"]
    sectors: list[str]
    mass: Float[np.ndarray, "blocks years sectors"]
    places: Float[np.ndarray, "blocks years sectors"]
    first_week: np.datetime64
    weather: list[str]
    series: Float[np.ndarray, "blocks weeks channels"]
    last_weeks: Int[np.ndarray, " channels"]
    event_weeks: Int[np.ndarray, " events"]
    severity: Float[np.ndarray, "blocks events"]
    derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def surveyed(self) -> list[int]:
        """The years in which some block's share is known."""
        return [year for year in self.years if np.isfinite(self.share(year)).any()]

    def share(self, year: int) -> Float[np.ndarray, " blocks"]:
        """The commercial share in that year's survey."""
        return self.survey[:, year - self.years.start, 0] if year in self.years else np.full(len(self.blocks), np.nan)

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
