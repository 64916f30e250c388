"""Who visited which cell on which days."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from urbanshift_jax.footprint.data.city import City, within


class Visits(NamedTuple):
    """One record for each person, cell and category, in that order.

    Attributes:
        person: An index into `Data.ids`.
        cell: The row and column. After the event it may lie beyond the city's edge.
        category: An index into `City.categories`, or -1 where the visits carry none.
        days: The days with a visit, eight to a byte, with the earliest in the lowest bit.
        pings: Pings before the event.
        nights: Those of them between 20:00 and 08:00.
    """

    person: np.ndarray
    cell: np.ndarray
    category: np.ndarray
    days: np.ndarray
    pings: np.ndarray
    nights: np.ndarray

    def take(self, keep: np.ndarray) -> Visits:
        """The records where `keep` holds."""
        return self if keep.all() else Visits(*(values[keep] for values in self))

    def of(self, who: np.ndarray) -> Visits:
        """The records of the people `who`."""
        return self.take(np.isin(self.person, who, kind="table"))

    def days_in(self, start: int, stop: int, memory: float = np.inf) -> np.ndarray:
        """The days from `start` up to `stop` on which each record was visited, weighted by `exp(−age / memory)`."""
        ages = stop - np.arange(8 * self.days.shape[1]).reshape(-1, 8)
        weights = np.exp(-abs(ages) / memory) * ((ages > 0) & (ages <= stop - start))
        bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little")
        total = np.zeros(len(self.days), np.float32)
        for byte in np.flatnonzero(weights.any(1)):
            total += (bits @ weights[byte]).astype(np.float32)[self.days[:, byte]]
        return total

    def entry_starts(self) -> np.ndarray:
        """Where the records of each person and cell begin."""
        return run_starts(self.person, *self.cell.T)


@dataclass(frozen=True, kw_only=True)
class Data:
    """A study's city and people. Days count from the first day of history that is used.

    Attributes:
        ids: Everyone who was seen before the event, in order.
        event: The day of the event.
        horizon: Days in a label.
        recorded: Which days, up to the label's last, have more than a stray ping or two.
        skipped: Which of the same days are in `skip_days`.
        last_day: The last recorded day of the whole table.
        signatures: Numbers that tell each person from all others, whatever their id (see `pings.SIGNATURE`).
    """

    city: City
    ids: np.ndarray
    visits: Visits
    event: int
    horizon: int
    recorded: np.ndarray
    skipped: np.ndarray
    last_day: int
    signatures: np.ndarray

    @property
    def everyone(self) -> np.ndarray:
        """Each person's index."""
        return np.arange(len(self.ids))

    @property
    def history(self) -> range:
        """From the first recorded day before the event to the last."""
        days = np.flatnonzero(self.recorded[: self.event])
        return range(days[0], days[-1] + 1)

    @property
    def days_before(self) -> int:
        """From the first recorded day to the event."""
        return self.event - self.history.start

    @cached_property
    def entries(self) -> Visits:
        """One record for each person and cell. Only its `person`, `cell` and `days` speak for all categories."""
        if (self.visits.category < 0).all():
            return self.visits
        starts = self.visits.entry_starts()
        firsts = Visits._make(values[starts] for values in self.visits)
        return firsts._replace(days=np.bitwise_or.reduceat(self.visits.days, starts))

    @cached_property
    def has_label(self) -> np.ndarray:
        """Which people were seen in the label's days. For the others, silence may be a lost device."""
        return self.present(self.event, self.event + self.horizon)

    def present(self, start: int, stop: int) -> np.ndarray:
        """Which people have a visit in the days from `start` up to `stop`."""
        found = self.visits.person[self.visits.days_in(start, stop) > 0]
        return np.bincount(found, minlength=len(self.ids)) > 0

    def visitors(self, start: int, stop: int, who: np.ndarray | None = None) -> np.ndarray:
        """How many people (of `who`) visited each cell in the days from `start` up to `stop`, as (rows, columns)."""
        entries = self.entries if who is None else self.entries.of(who)
        return self.on_map(entries, entries.days_in(start, stop) > 0)[0]

    def on_map(self, visits: Visits, *values: np.ndarray) -> list[np.ndarray]:
        """Each of the records' `values`, summed in each cell of the city."""
        rows, columns = self.city.grid.shape
        cell = visits.cell[:, 0].astype(np.intp) * columns + visits.cell[:, 1]
        cell[~within(visits.cell, (rows, columns))] = rows * columns
        return [np.bincount(cell, one, rows * columns + 1)[:-1].reshape(rows, columns) for one in values]


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys begins."""
    changed = np.ones(len(keys[0]), bool)
    changed[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(changed)
