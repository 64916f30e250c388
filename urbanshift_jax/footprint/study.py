"""The keys of a footprint study, and of its scenarios."""

from datetime import date
from typing import Annotated, Literal, Self

import pydantic

from urbanshift_jax.errors import require
from urbanshift_jax.footprint.config import PRESETS, FootprintConfig
from urbanshift_jax.study import Settings, Study
from urbanshift_jax.tables import Table
from urbanshift_jax.tables.table import check_zone

Day = Annotated[int, pydantic.Field(strict=True, ge=-(10**8), le=10**8)] | date
"""A date, or a day's number where the pings count days."""

Size = pydantic.NonNegativeFloat
"""Below 1, a share of all people. From 1 up, a number of people."""


def day_number(day: int | date) -> int:
    """A count of days, on which dates and numbered days can be subtracted alike."""
    return day.toordinal() if isinstance(day, date) else day


class SplitSettings(Settings):
    """Who is tested, who validates and who trains. People are taken in the order of a hash of their ids.

    Attributes:
        train: By default, everyone who is left.
        test_every: Instead of `test`, the people whose id is a multiple of this number.
        seed: Changes that order.
    """

    test: Size = 0.2
    validation: Size = 0.16
    train: Size | None = None
    test_every: pydantic.PositiveInt | None = None
    seed: int = 0

    @pydantic.field_validator("test", "validation", "train")
    @classmethod
    def _share_or_count(cls, size: float | None) -> float | None:
        require(
            size is None or size < 1 or (size > 1 and size.is_integer()), "give a share below 1, or a count above 1"
        )
        return size


class FootprintStudy(Study):
    """A city's pings, the day of the disruption, and what to learn from them.

    Attributes:
        pings: `person`; `time`, or `day` and `slot`; `lat` and `lon`, or `x` and `y`; optionally `place`, `category`.
        places: `category`; `lat` and `lon`, or `x` and `y`; optionally `count`. By default, the places that the pings
            before the event name.
        event: The first day of the disruption.
        days_before: The most days of history that are used.
        days_after: The days, from `event`, whose visits are predicted.
        skip_days: Days to leave out.
        timezone: The city's, which times in UTC or with an offset need.
        cell_metres: A cell's side.
        slots_per_day: How finely `slot` divides a day.
        min_probability: `predictions.csv` leaves out less likely cells, unless they are predicted to be visited.
    """

    PRESETS = PRESETS

    task: Literal["footprint"] = "footprint"
    pings: Table
    places: Table | None = None
    event: Day
    days_before: int = pydantic.Field(365, ge=1, le=1100)
    days_after: int = pydantic.Field(15, ge=1, le=366)
    skip_days: tuple[Day, ...] = ()
    timezone: Annotated[str, pydantic.AfterValidator(check_zone)] | None = None
    cell_metres: float = pydantic.Field(500, ge=1, le=100_000)
    slots_per_day: int = pydantic.Field(48, ge=1, le=86_400)
    min_probability: float = pydantic.Field(0.05, gt=0, le=1)
    split: SplitSettings = SplitSettings()
    model: FootprintConfig = FootprintConfig()

    @pydantic.model_validator(mode="after")
    def _one_calendar(self) -> Self:
        alike = all(type(day) is type(self.event) for day in self.skip_days)
        require(alike, "`event` and `skip_days` must all be dates, or all be day numbers")
        return self


class Area(Settings):
    """A circle round `lat` and `lon`, or round the cell `x`, `y`. It holds the cell at its centre, however small."""

    radius_metres: pydantic.NonNegativeFloat
    lat: float | None = pydantic.Field(None, ge=-90, le=90)
    lon: float | None = pydantic.Field(None, ge=-180, le=180)
    x: int | None = None
    y: int | None = None

    @pydantic.model_validator(mode="after")
    def _one_centre(self) -> Self:
        given = [value is not None for value in (self.lat, self.lon, self.x, self.y)]
        require(given in ([1, 1, 0, 0], [0, 0, 1, 1]), "an area needs `lat` and `lon`, or else `x` and `y`")
        return self


class FootprintScenario(Settings):
    """What to change.

    Attributes:
        close: Categories whose places all close.
        close_areas: Areas whose places all close.
        reliance: Multiplies everyone's visits to these categories, which are then scaled back to their number.
    """

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    close: tuple[str, ...] = ()
    close_areas: tuple[Area, ...] = ()
    reliance: dict[str, Annotated[float, pydantic.Field(ge=0, le=1e6)]] = pydantic.Field(default_factory=dict)
