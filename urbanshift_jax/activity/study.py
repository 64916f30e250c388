"""The keys of an activity study and of its scenarios."""

from datetime import date
from typing import Annotated, ClassVar, Literal, Self

import pydantic
from pydantic import Field

from urbanshift_jax.activity.config import PRESETS, ActivityConfig
from urbanshift_jax.activity.data.features import POLICIES
from urbanshift_jax.errors import require
from urbanshift_jax.study import Settings, Study
from urbanshift_jax.tables import Table
from urbanshift_jax.tables.table import check_zone

MAX_DAYS = 366
"""The longest roll-out."""


def _in_order(period: tuple[date, date]) -> tuple[date, date]:
    require(period[0] <= period[1], f"the first day, {period[0]}, is after the last, {period[1]}")
    return period


Period = Annotated[tuple[date, date], pydantic.AfterValidator(_in_order)]
Days = Annotated[int, Field(ge=1, le=MAX_DAYS)]
Samples = Annotated[int, Field(ge=2, le=10_000)]


class CityTables(Settings):
    """One `[cities.NAME]` section. docs/activity.md describes each key."""

    visits: Table
    cases: Table | None = None
    policies: Table | None = None
    timezone: Annotated[str, pydantic.AfterValidator(check_zone)] | None = None
    country: str | None = None
    subdivision: str | None = None
    holidays: tuple[date, ...] = ()
    absent: Literal["unobserved", "zero"] = "unobserved"
    train: Period | None = None
    test: Period | None = None

    @pydantic.model_validator(mode="after")
    def _apart(self) -> Self:
        if self.train and self.test:
            apart = self.train[1] < self.test[0] or self.test[1] < self.train[0]
            require(apart, "`train` and `test` overlap, so the scores would be of days that the model has seen")
        return self


class Rollout(Settings):
    """The `[rollout]` section: how far ahead forecasts are scored and made, and with how many samples."""

    days: Days = 14
    samples: Samples = 31


class ActivityStudy(Study):
    """Cities, the days to train and test on in each, and the model."""

    PRESETS: ClassVar = PRESETS

    task: Literal["activity"] = "activity"
    cities: Annotated[dict[str, CityTables], Field(min_length=1)]
    precision: Annotated[int, Field(ge=1, le=9)] = 6
    model: ActivityConfig = ActivityConfig()
    rollout: Rollout = Rollout()


class Change(Settings):
    """New policy levels or case counts, from `start` to `end` inclusive: dates, or days counted from 1."""

    start: Annotated[pydantic.StrictInt, Field(ge=1, le=MAX_DAYS)] | date = 1
    end: Annotated[pydantic.StrictInt, Field(ge=1, le=MAX_DAYS)] | date | None = None
    policies: dict[str, float] = Field(default_factory=dict)
    new_cases: Annotated[float, Field(ge=0, le=1e9)] | None = None
    case_factor: Annotated[float, Field(ge=0, le=1e6)] = 1.0

    @pydantic.field_validator("policies")
    @classmethod
    def _known_levels(cls, policies: dict[str, float]) -> dict[str, float]:
        for name, level in policies.items():
            require(name in POLICIES, f"`{name}` is not a policy; they are {', '.join(POLICIES)}")
            require(0 <= level <= POLICIES[name], f"{name} runs from 0 to {POLICIES[name]}, not to {level:g}")
        return policies


class ActivityScenario(Settings):
    """Named schedules of changes, each rolled out beside the base case on the same noise."""

    city: str | None = None
    start: date | None = None
    days: Days = 28
    samples: Samples = 100
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    schedules: Annotated[dict[str, tuple[Change, ...]], Field(max_length=6)] = Field(default_factory=dict)

    @pydantic.field_validator("schedules")
    @classmethod
    def _not_base(cls, schedules: dict[str, tuple[Change, ...]]) -> dict[str, tuple[Change, ...]]:
        require("base" not in schedules, "`base` is the name of the case with no change; choose another")
        return schedules
