"""Visits place by place: which are open, silent, closed or moved, and which readings are absurd.

Days are ordinals. All that is said of a day `origin` rests on the rows before it.
"""

from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

CLOSED_AFTER = 28
"""The days without a row after which a place is closed. A shorter silence is an outage."""

LEAST_REPORTED = 0.25
"""The share of a city's usual visits that must be reported on a day, for the rest to be estimated from it."""

ABSURD_RATIOS = (8, 50, 1000, 1000, 1000)
"""A place's largest one, two, … five readings are absurd if they are this many times the next. More are a pattern."""

FEW_VISITS = 10
"""Added to a reading before another is measured against it, since small counts multiply by chance."""

STRAY_GAP = 7
"""The longest step between days that a few rows at either end of a table may make."""

_NEVER = -1
_ROUNDING = 1e-3


@dataclass(frozen=True, kw_only=True)
class Places:
    """A row for each site and day, in order of day. A site is a place while it lies in one geohash, its area.

    Attributes:
        day, site, visits: Of each row. Visits that have been set aside are NaN.
        place, area: Of each site.
        names: Of each place: its id, or else blank.
        lat, lon: Of each area.
        absent_is_zero: Whether a place with no row had no visits, on a day when the table has rows.
    """

    day: np.ndarray
    site: np.ndarray
    visits: np.ndarray
    place: np.ndarray
    area: np.ndarray
    names: np.ndarray
    lat: np.ndarray
    lon: np.ndarray
    absent_is_zero: bool

    def rows(self, kept: np.ndarray | slice) -> Self:
        """Only these rows."""
        return replace(self, day=self.day[kept], site=self.site[kept], visits=self.visits[kept])

    def between(self, first: int, end: int) -> Self:
        """The rows from the `first` day to the day before `end`."""
        return self.rows(slice(*np.searchsorted(self.day, [first, end])))

    def place_of(self, rows: slice) -> np.ndarray:
        """Whose each of these rows is."""
        return self.place[self.site[rows]]

    def labels(self, sites: np.ndarray) -> list[str]:
        """What a report calls the places of these sites."""
        named = zip(self.names[self.place[sites]], self.area[sites], strict=True)
        return [name or f"a place near {self.lat[area]:.3f} {self.lon[area]:.3f}" for name, area in named]

    def without_strays(self) -> Self:
        """Without the rows that a gap parts from either end, if they make less than two days; or a lone last row."""
        counts = np.bincount(self.day - self.day[0])
        days = np.flatnonzero(counts)
        usual = np.median(counts[days])
        run = np.cumsum(np.diff(days, prepend=0) > STRAY_GAP)
        long_runs = np.flatnonzero(np.bincount(run, counts[days]) >= 2 * usual)
        if len(long_runs):
            days = days[(long_runs[0] <= run) & (run <= long_runs[-1])]
        if len(days) > 2 and counts[days[-1]] == 1 and counts[days[-2]] >= 4:
            days = days[:-1]
        return self.between(self.day[0] + days[0], self.day[0] + days[-1] + 1)


class Irregular(NamedTuple):
    """The places that are not as usual at an origin, by name, and the `place`, `date` and `visits` of absurd rows."""

    silent: list[str]
    closed: list[str]
    moved: list[str]
    absurd: pd.DataFrame


class Register:
    """What the rows so far say of each place. It reads them day by day, and only forwards.

    Args:
        cell_of_area: From 0 to `cells`, which stands for all that lies outside them.
    """

    def __init__(self, places: Places, cell_of_area: np.ndarray, cells: int) -> None:
        count = len(places.names)
        self.places = places
        self.cells = cells
        self.cell_of_site = cell_of_area[places.area]
        self.origin = _NEVER
        self.rows_read = 0
        self.opened = np.full(count, _NEVER)
        self.last = np.full(count, _NEVER)
        self.moved = np.full(count, _NEVER)
        self.site = np.zeros(count, int)
        self.latest_opening = np.full(cells + 1, _NEVER)
        self.largest = np.full((count, len(ABSURD_RATIOS) + 1), np.nan, np.float32)
        self.ceiling = np.full(count, np.inf, np.float32)
        self.without_surge = places.visits.copy()

    def advance(self, origin: int) -> Self:
        """Read the rows before `origin`."""
        assert origin >= self.origin
        self.origin = origin
        days = self.places.day
        while self.rows_read < len(days) and days[self.rows_read] < origin:
            rows = slice(self.rows_read, int(np.searchsorted(days, days[self.rows_read], side="right")))
            self._read_sites(days[rows.start], self.places.site[rows])
            self._read_visits(rows)
            self.rows_read = rows.stop
        return self

    def _read_sites(self, day: int, site: np.ndarray) -> None:
        place = self.places.place[site]
        opens = day - self.last[place] > CLOSED_AFTER
        self.opened[place[opens]] = day
        self.latest_opening[self.cell_of_site[site[opens]]] = day
        self.moved[place[(self.last[place] != _NEVER) & (self.site[place] != site)]] = day
        self.last[place] = day
        self.site[place] = site

    def _read_visits(self, rows: slice) -> None:
        place = self.places.place_of(rows)
        visits = self.places.visits[rows]
        # What most of the day's places do together is real, however far it lies above their records.
        ratios = visits / (self.largest[place, 0] + FEW_VISITS)
        ratios = np.sort(ratios[~np.isnan(ratios)])
        if len(ratios) > 1:
            self.without_surge[rows] /= max(ratios[(len(ratios) - 1) // 2], 1)

        among_largest = ~(visits <= self.largest[place, -1])
        place = place[among_largest]
        largest = -np.sort(-np.column_stack([self.largest[place], visits[among_largest]]))[:, :-1]
        self.largest[place] = largest
        # A place that is new, or has had only zeros, is measured against the day's middling place.
        middling = np.sort(visits)[(len(visits) - 1) // 2]
        ceilings = ABSURD_RATIOS * (np.where(largest[:, 1:] == 0, middling, largest[:, 1:]) + FEW_VISITS)
        ceiling = np.where(largest[:, :-1] > ceilings, ceilings, np.inf).min(axis=1)
        is_new = np.isnan(largest[:, -1])
        self.ceiling[place] = np.where(is_new, ABSURD_RATIOS[-1] * (middling + FEW_VISITS), ceiling)

    def absurd(self, rows: slice = slice(None)) -> np.ndarray:
        """Which of these rows are set aside."""
        return self.without_surge[rows] > self.ceiling[self.places.place_of(rows)]

    def _status(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each place is open, and whether it is closed.

        It is neither if another has opened in its cell since its last row, as when an id changes.
        """
        replaced = self.last[place] < self.latest_opening[self.cell_of_site[self.site[place]]]
        closed = ~replaced & (self.last[place] < self.origin - CLOSED_AFTER) & (not self.places.absent_is_zero)
        return ~replaced & ~closed, closed

    def history(self, days: int) -> np.ndarray:
        """The last `days` of visits (days, cells) as they bear on a forecast, NaN where they are not known.

        Each place counts in the cell where it is now, and a closed one counts nowhere. Where an open place has no
        reading, or an absurd one, it gets its usual visits on that weekday, as they rose or fell in the city that day.
        """
        first = self.origin - days
        rows = slice(int(np.searchsorted(self.places.day, first)), self.rows_read)
        members = np.flatnonzero(self.last >= first)
        number = np.empty(len(self.last), int)
        number[members] = np.arange(len(members))
        member = number[self.places.place_of(rows)]
        is_open, closed = self._status(members)
        cell = np.where(closed, self.cells, self.cell_of_site[self.site[members]])
        day = self.places.day[rows] - first
        visits = np.where(self.absurd(rows), np.nan, self.places.visits[rows])
        if self.places.absent_is_zero:
            return self._sums(day, cell[member], visits, days)[0]

        known = ~np.isnan(visits)
        day = day[known]
        member = member[known]
        visits = visits[known]
        total, present = self._sums(day, cell[member], visits, days)
        usual, level = _usual_visits(day, member, visits, days, len(members))
        reported = _tally((day, cell[member]), (days, self.cells + 1), usual[member, day % 7])[:, :-1]
        start = np.maximum(self.opened[members] - first, 0)
        end = np.where(is_open, days, self.last[members] + 1 - first)
        expected = np.empty_like(reported)
        for weekday in range(7):
            expected[weekday::7] = self._running(start, end, cell, days, usual[:, weekday])[weekday::7]
        level[reported.sum(axis=1) < LEAST_REPORTED * expected.sum(axis=1)] = np.nan
        missing = expected - reported
        estimated = total + missing * level[:, None]
        return np.select([missing > _ROUNDING, present > 0], [estimated, total], np.nan).astype(np.float32)

    def observed(self, first: int) -> np.ndarray:
        """The visits (days, cells) from the `first` day as counted, NaN where one of a cell's sites lacks a row.

        A site counts from its first row to its last, or to the origin if its place is still open there.
        """
        days = self.origin - first
        rows = slice(self.rows_read)
        site = self.places.site[rows]
        day = self.places.day[rows] - first
        total, present = self._sums(day, self.cell_of_site[site], self.places.visits[rows], days)
        if self.places.absent_is_zero:
            return total
        start = np.full(len(self.cell_of_site), days)
        end = np.zeros_like(start)
        np.minimum.at(start, site, day)
        np.maximum.at(end, site, day + 1)
        place = np.flatnonzero(self.last != _NEVER)
        end[self.site[place[self._status(place)[0]]]] = days
        expected = self._running(start, np.maximum(start, end), self.cell_of_site, days)
        return np.where((present > 0) & (present >= expected), total, np.nan)

    def _sums(self, day: np.ndarray, cell: np.ndarray, visits: np.ndarray, days: int) -> tuple[np.ndarray, np.ndarray]:
        """Each cell-day's visits, NaN on days with no row at all, and its number of rows."""
        shape = (days, self.cells + 1)
        present = _tally((day, cell), shape)
        total = np.where(present.any(axis=1, keepdims=True), _tally((day, cell), shape, visits), np.nan)
        return total[:, :-1].astype(np.float32), present[:, :-1]

    def _running(
        self, start: np.ndarray, end: np.ndarray, cell: np.ndarray, days: int, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """The sum (days, cells) of the `weights` that each hold from a `start` to the day before an `end`."""
        shape = (days + 1, self.cells + 1)
        return (_tally((start, cell), shape, weights) - _tally((end, cell), shape, weights)).cumsum(axis=0)[:-1, :-1]

    def irregular(self) -> Irregular:
        """A place is silent if it lacks the latest day's row. Moves count for eight weeks."""
        places = self.places
        place = np.flatnonzero(self.last != _NEVER)
        is_open, closed = self._status(place)
        silent = is_open & (self.last[place] < self.last.max()) & (not places.absent_is_zero)
        absurd = places.rows(np.flatnonzero(self.absurd(slice(self.rows_read))))
        readings = {
            "place": places.labels(absurd.site),
            "date": [date.fromordinal(day) for day in absurd.day],
            "visits": absurd.visits,
        }
        return Irregular(
            silent=places.labels(self.site[place[silent]]),
            closed=places.labels(self.site[place[closed]]),
            moved=places.labels(self.site[self.moved >= self.origin - 2 * CLOSED_AFTER]),
            absurd=pd.DataFrame(readings),
        )


def _usual_visits(
    day: np.ndarray, place: np.ndarray, visits: np.ndarray, days: int, places: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows as the product of each place's usual visits (places, 7) on the weekday and the city's level (days,)."""
    weekly = (place, day % 7)
    of_place = _tally(weekly, (places, 7), visits)
    of_day = np.bincount(day, visits, days)
    level = np.ones(days)
    for _ in range(3):
        usual = of_place / np.maximum(_tally(weekly, (places, 7), level[day]), _ROUNDING)
        level = of_day / np.maximum(np.bincount(day, usual[weekly], days), _ROUNDING)
    return usual, level


def _tally(
    index: tuple[np.ndarray, np.ndarray], shape: tuple[int, int], weights: np.ndarray | None = None
) -> np.ndarray:
    return np.bincount(index[0] * shape[1] + index[1], weights, shape[0] * shape[1]).reshape(shape)
