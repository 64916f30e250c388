"""Cutting a city into periods: the series of each, the attributes at its start, and the label from its end."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from urbanshift_jax.errors import require
from urbanshift_jax.evaluation.ranges import Departure, Range, ranges_of
from urbanshift_jax.landuse.config import WEEKS_A_YEAR, LanduseConfig
from urbanshift_jax.landuse.data import features
from urbanshift_jax.landuse.data.city import PLACES, VISITS, WEATHER, City, once_per_city
from urbanshift_jax.landuse.data.periods import Periods
from urbanshift_jax.landuse.resilience import resilience_index
from urbanshift_jax.landuse.study import Calendar

SEVERITY = "severity of events"
_CHANNELS = ("visits", "active places", "resilience")

type Weekly = Callable[[range, np.ndarray], np.ndarray]
"""Gives the series of some weeks and blocks, as `City.observed` does."""


@dataclass(frozen=True, kw_only=True)
class Panel:
    """Periods with their names.

    Attributes:
        ends: Each period's end year.
        rows: The blocks that some period chose, as indices into the city's.
        channels, attributes, sectors: The names along the last axes of the series, the attributes and the mass.
            A user's column that has the name of one of ours is followed by its table's.
    """

    city: City
    calendar: Calendar
    ends: tuple[int, ...]
    rows: np.ndarray
    channels: list[str]
    attributes: list[str]
    sectors: tuple[str, ...]
    periods: Periods

    @property
    def starts(self) -> list[int]:
        """Each period's first year."""
        return [end - self.calendar.years for end in self.ends]

    @property
    def blocks(self) -> np.ndarray:
        """The users' ids, along the block axis."""
        return self.city.blocks[self.rows]

    def ranges(self) -> dict[str, Range]:
        """Of each input that is known in some chosen block."""
        periods = self.periods
        series = np.moveaxis(periods.series[periods.chosen], -1, 0)
        inputs = {f"{name} (weekly)": values for name, values in zip(self.channels, series, strict=True)}
        inputs |= dict(zip(self.attributes, periods.attributes[periods.chosen].T, strict=True))
        inputs[SEVERITY] = np.append(periods.severity[periods.chosen], np.float32(0))
        return ranges_of(inputs)

    def in_own_units(self, departure: Departure) -> Departure:
        """With the arcsinh or the logarithm that the input went through undone."""
        if departure.name in (*self.attributes[: len(self.city.attributes)], "resilience (weekly)"):
            undo: Callable = np.sinh
        elif departure.name in (*features.LOGGED, "visits (weekly)", "active places (weekly)"):
            undo = np.expm1
        else:
            return departure
        return departure._replace(
            trained=Range(*map(undo, departure.trained)), found=Range(*map(undo, departure.found))
        )


def weeks_of(city: City, calendar: Calendar, end: int) -> range:
    """The period's weeks: the last whole weeks up to its last day."""
    stop = city.week(np.datetime64(f"{end}-{calendar.end}") + np.timedelta64(1, "D"))
    return range(stop - WEEKS_A_YEAR * calendar.years, stop)


def labelled_ends(city: City, calendar: Calendar) -> tuple[int, ...]:
    """The periods that train and test, counted in steps from `first` if it is given, else back from the last."""
    surveyed = city.surveyed
    counted = np.unique(city.channels[VISITS].week)
    paired = [year for year in surveyed if year - calendar.years in surveyed]
    ends = [year for year in paired if ((city.share(year - calendar.years) > 0) & (city.share(year) >= 0)).any()]
    years = f"The surveys are of {', '.join(map(str, surveyed))}, and a period takes {calendar.years} years."
    for key in ("first", "last"):
        year = getattr(calendar, key)
        require(year is None or year in ends, f"`periods.{key}`: no surveyed period ends in {year}. {years}")

    def covered(end: int) -> np.bool:
        return np.isin(weeks_of(city, calendar, end), counted).mean() >= 0.5

    first = calendar.first or min(filter(covered, ends), default=np.inf)
    last = calendar.last or max(filter(covered, ends), default=-np.inf)
    ends = [end for end in ends if first <= end <= last and (end - (calendar.first or last)) % calendar.step == 0]
    require(
        ends,
        f"No period has a survey at both ends and visits in half of its weeks. {years} The visits run from "
        f"{city.day(counted[0])} to {city.day(counted[-1])}. Check the `[periods]` section.",
    )
    return tuple(ends)


def unlabelled_ends(city: City, calendar: Calendar) -> tuple[int, ...]:
    """The periods that start at a survey and end after the last."""
    surveyed = city.surveyed
    return tuple(year + calendar.years for year in surveyed if year + calendar.years > surveyed[-1])


def common_sectors(city: City, calendar: Calendar, ends: Sequence[int], config: LanduseConfig) -> tuple[str, ...]:
    """The sectors that are a relation at the start of at least one of the periods."""
    counts = [
        (city.by_sector("mass", start)[city.share(start) > 0] > 0).sum(0)
        for start in np.subtract(ends, calendar.years).tolist()
    ]
    return tuple(
        name for name, most in zip(city.sectors, np.max(counts, 0), strict=True) if most > config.sector_blocks
    )


@once_per_city
def cut(
    city: City,
    calendar: Calendar,
    ends: tuple[int, ...],
    config: LanduseConfig,
    sectors: tuple[str, ...],
    weekly: Weekly | None,
) -> Panel:
    """The periods that end in `ends`, with `sectors` as relations. A period is about the blocks that start above 0.

    The series are those that were observed, unless `weekly` gives others.
    """
    starts = [end - calendar.years for end in ends]
    shares = np.array([city.share(start) for start in starts])
    rows = np.flatnonzero((shares > 0).any(0))
    require(len(rows), f"No block has a commercial share above 0 in {', '.join(map(str, starts))}.")
    spans = [weeks_of(city, calendar, end) for end in ends]
    series = [
        _tokens(_completed((weekly or city.observed)(weeks, rows), city, rows, start), config.weeks_per_token)
        for weeks, start in zip(spans, starts, strict=True)
    ]
    attributes = [_attributes(city, calendar, start, config) for start in starts]
    event_weeks, severity = _events(city, rows, spans)
    periods = Periods(
        series=np.stack(series),
        event_weeks=event_weeks,
        severity=severity,
        attributes=np.stack([table.to_numpy(np.float32)[rows] for table in attributes]),
        mass=np.stack([_mass(city, rows, start, sectors) for start in starts]),
        position=city.position[rows],
        chosen=shares[:, rows] > 0,
        change=(np.array([city.share(end) for end in ends]) - shares)[:, rows],
        threshold=calendar.threshold,
    )
    return Panel(
        city=city,
        calendar=calendar,
        ends=ends,
        rows=rows,
        channels=[*_CHANNELS, *_apart(city.weather, _CHANNELS, "weather")],
        attributes=list(attributes[0].columns),
        sectors=sectors,
        periods=periods,
    )


def with_columns(city: City, survey: list[str], weather: list[str]) -> City:
    """The city with exactly these land-use and weather columns, in this order."""
    if (survey, weather) == (city.attributes, city.weather):
        return city
    for table, wanted, present in (("land_use", survey, city.attributes), ("weather", weather, city.weather)):
        missing = ", ".join(f"`{name}`" for name in wanted if name not in present)
        require(not missing, f"{table}: the model was trained with {missing}. Add it, or name it in `columns`.")
    channels = [*city.channels[:WEATHER], *(city.channels[WEATHER + city.weather.index(name)] for name in weather)]
    return replace(city, survey=city.survey[survey], weather=weather, channels=channels)


def _apart(names: Sequence[str], taken: Collection[str], table: str) -> list[str]:
    return [f"{name} of {table}" if name in taken else name for name in names]


def _attributes(city: City, calendar: Calendar, start: int, config: LanduseConfig) -> pd.DataFrame:
    """The land-use table's columns, and then the history. arcsinh tames counts and areas, and spares shares."""
    history = features.history(city, start, calendar.years, calendar.threshold) if config.history else {}
    surveyed = np.arcsinh(city.known_by(start).to_numpy().T)
    return pd.DataFrame(dict(zip(_apart(city.attributes, history, "land_use"), surveyed, strict=True)) | history)


def _mass(city: City, rows: np.ndarray, start: int, sectors: Sequence[str]) -> np.ndarray:
    index = pd.Index(city.sectors).get_indexer(sectors)
    mass = np.zeros((len(rows), len(sectors)), np.float32)
    mass[:, index >= 0] = city.by_sector("mass", start)[rows][:, index[index >= 0]].toarray()
    return mass


def _completed(series: np.ndarray, city: City, rows: np.ndarray, start: int) -> np.ndarray:
    """With the resilience index, which sees these weeks and no others; and with places, if none are counted weekly."""
    if not len(city.channels[PLACES].value):
        series[..., PLACES] = np.log1p(city.total_places(start))[rows, None]
    index, known = resilience_index(np.expm1(series[..., VISITS], dtype=float))
    return np.insert(series, WEATHER, np.where(known, np.arcsinh(index), np.nan), axis=-1)


def _tokens(series: np.ndarray, weeks: int) -> np.ndarray:
    """The mean of each run of `weeks` weeks, over those that are known."""
    runs = series.reshape(len(series), -1, weeks, series.shape[-1])
    count = np.isfinite(runs).sum(2)
    return (np.nansum(runs, 2) / np.where(count, count, np.nan)).astype(np.float32)


def _events(city: City, rows: np.ndarray, weeks: Sequence[range]) -> tuple[np.ndarray, np.ndarray]:
    """Each period's events, with those of as long before it, whose impact may linger. Padding has no severity."""
    within = [np.flatnonzero(np.isin(city.event_weeks, range(span.start - len(span), span.stop))) for span in weeks]
    most = max(1, *map(len, within))
    when = np.zeros((len(weeks), most), np.float32)
    severity = np.zeros((len(weeks), len(rows), most), np.float32)
    for period, events in enumerate(within):
        when[period, : len(events)] = city.event_weeks[events] - weeks[period].start
        severity[period, :, : len(events)] = city.severity[rows[:, None], events]
    return when, severity
