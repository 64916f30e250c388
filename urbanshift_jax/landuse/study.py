"""What a landuse study and its scenarios may say."""

import datetime
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from urbanshift_jax.errors import require
from urbanshift_jax.landuse.config import LARGEST, PRESETS, LanduseConfig
from urbanshift_jax.study import Settings, Study
from urbanshift_jax.tables import Table

LARGEST_MODEL = frozendict(ensemble=100, width=2048, neighbours=1000)

Year = Annotated[int, Field(ge=1800, le=2200)]
Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
BlockId = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)]


class Calendar(Settings):
    """The `[periods]` section. A period is named by the year in which it ends.

    Attributes:
        years: A period's length.
        step: Years from one period to the next.
        first, last: The periods that train and test. By default, all with both surveys and visits in half their weeks.
        end: The month and day on which a period ends.
        threshold: The largest change of share that counts as none.
    """

    years: int = Field(default=2, ge=1, le=10)
    step: int = Field(default=1, ge=1)
    first: Year | None = None
    last: Year | None = None
    end: str = "06-30"
    threshold: float = Field(default=1e-5, ge=0, lt=1)

    @field_validator("end")
    @classmethod
    def _is_a_day(cls, end: str) -> str:
        try:
            return datetime.datetime.strptime(f"2001-{end}", "%Y-%m-%d").strftime("%m-%d")
        except ValueError:
            raise ValueError('give a month and a day that every year has, such as "06-30"') from None


class SplitSettings(Settings):
    """The `[splits]` section.

    Attributes:
        folds: How many folds of blocks are tested in turn; 0 for none.
        forward: Whether the last period is tested after training on those that end by its start.
    """

    folds: int = Field(default=5, ge=0, le=20)
    forward: bool = True

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        require(self.folds != 1, "folds must be 0, or 2 or more")
        require(self.folds or self.forward, "keep the folds or the forward test, so that there is a score")
        return self


class LanduseStudy(Study):
    """A city's tables, its periods and the model."""

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS

    task: Literal["landuse"] = "landuse"
    blocks: Table
    land_use: Table
    visits: Table
    sectors: Table | None = None
    weather: Table | None = None
    events: Table | None = None
    periods: Calendar = Calendar()
    splits: SplitSettings = SplitSettings()
    model: LanduseConfig = LanduseConfig()

    @model_validator(mode="after")
    def _can_be_trained(self) -> Self:
        for key, most in LARGEST_MODEL.items():
            require(getattr(self.model, key) <= most, f"`model.{key}` must be at most {most:,}")
        return self


class Storm(Settings):
    """An event to add, with a severity in the units of the study's events, in some blocks or in all."""

    date: datetime.date
    severity: float = Field(ge=0, le=LARGEST)
    blocks: list[BlockId] | None = None


class Change(Settings):
    """A column of the land-use table to set, add to or multiply at the period's start, in some blocks or in all."""

    attribute: str
    set: Number | None = None
    add: Number | None = None
    multiply: Number | None = None
    blocks: list[BlockId] | None = None

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        require([self.set, self.add, self.multiply].count(None) == 2, "give one of `set`, `add` and `multiply`")
        return self


class LanduseScenario(Settings):
    """What if these storms came, or these blocks were different?

    Attributes:
        period: Its end year. By default, the period that starts at the latest survey.
        series: Whether visits and weather respond to the storms as they did to the training events.
    """

    period: Year | None = None
    series: Literal["respond", "unchanged"] = "respond"
    storms: list[Storm] = Field(default_factory=list)
    changes: list[Change] = Field(default_factory=list)
