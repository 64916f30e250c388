"""From visits to examples: homes, reliance, the use of each cell, and the examples cut at earlier dates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from urbanshift_jax.footprint.data.city import shares, within
from urbanshift_jax.footprint.data.people import RECENCY_DAYS, People
from urbanshift_jax.footprint.data.visits import Data, Visits, run_starts

CUT_SPACING = 7
"""Days between earlier cuts, so that each falls on the event's weekday."""
PRESENCE_MEMORIES = (7.0, 30.0, np.inf)
"""Time constants, in days, with which the days that a person was seen are counted."""
SLOT_STEP = 64
"""A person's slots are rounded up to a multiple of this, so that different groups often share a compiled program."""


class Examples(NamedTuple):
    """Examples as `People` holds them, but with `person` an index into `Data.ids`."""

    person: np.ndarray
    cut: np.ndarray
    home: np.ndarray
    reliance: np.ndarray


def cut_examples(data: Data, who: np.ndarray, cut: int) -> Examples:
    """The people `who` (in ascending order, each seen before `cut`), with the homes and reliance they had by then."""
    visits = data.visits.of(who)
    visits = visits.take(visits.pings > 0)
    # A record keeps its days but only a total of its pings, which are spread evenly over those days.
    share = visits.days_in(0, cut) / visits.days_in(0, data.event) if cut < data.event else np.float32(1)
    visits = visits._replace(
        pings=visits.pings.astype(np.float32) * share, nights=visits.nights.astype(np.float32) * share
    )
    cuts = np.full(len(who), cut, np.int32)
    return Examples(person=who, cut=cuts, home=_homes(visits), reliance=shares(by_category(data, visits)[who]))


def _homes(visits: Visits) -> np.ndarray:
    """Each person's cell with the most nights. All pings break a tie, as between cells with no night at all."""
    entries = visits.entry_starts()
    people = run_starts(visits.person[entries])
    nights = np.add.reduceat(visits.nights, entries).astype(float)
    claim = nights + np.add.reduceat(visits.pings, entries).astype(float) / 2**26
    best = np.repeat(np.maximum.reduceat(claim, people), np.diff(people, append=len(claim)))
    winners = np.flatnonzero(claim == best)
    first = np.searchsorted(winners, people)
    home = entries[winners[first]]
    return visits.cell[home].astype(np.int32)


def by_category(data: Data, visits: Visits) -> np.ndarray:
    """Pings by category, as (people, categories). A ping without one counts with its cell's shares."""
    visits = visits.take(visits.pings > 0)
    rows, columns, categories = data.city.places.shape
    # What one ping counts for: a row for each cell, and then a row for each category.
    worth = np.vstack([data.city.context.reshape(-1, categories), np.eye(categories, dtype=np.float32)])
    cell = visits.cell[:, 0].astype(np.int32) * columns + visits.cell[:, 1]
    row = np.where(visits.category >= 0, rows * columns + visits.category.astype(np.int32), cell)
    starts = np.searchsorted(visits.person, np.arange(len(data.ids) + 1))
    pings = sparse.csr_array((visits.pings.astype(np.float32), row, starts), shape=(len(data.ids), len(worth)))
    return pings @ worth


def regularity(data: Data) -> np.ndarray:
    """For each person, 1 and the logarithm of the share of recorded days on which they were seen, for each memory."""
    packed = np.bitwise_or.reduceat(data.visits.days, run_starts(data.visits.person))
    present = np.unpackbits(packed, axis=1, count=data.history.stop, bitorder="little")
    ages = np.arange(data.history.stop)[::-1, None]
    fading: np.ndarray = np.exp(-ages / PRESENCE_MEMORIES)
    weights = (fading * data.recorded[: data.history.stop, None]).astype(np.float32)
    share: np.ndarray = present @ weights / weights.sum(0)
    logs = np.log(share + 0.01)
    return np.column_stack([np.ones(len(logs)), logs])


def earlier_examples(data: Data, who: np.ndarray, most: int) -> list[Examples]:
    """Up to `most` more examples from the people `who`, latest first, whose labels end before the event.

    A cut needs as many days behind it as a label has, and data on most of the label's days.
    """
    latest = data.event - -(-data.horizon // CUT_SPACING) * CUT_SPACING
    parts = []
    for cut in range(latest, data.history.start + data.horizon - 1, -CUT_SPACING):
        if most > 0 and data.recorded[cut : cut + data.horizon].mean() >= 0.75:
            usable = who[(data.present(0, cut) & data.present(cut, cut + data.horizon))[who]][:most]
            parts += [cut_examples(data, usable, cut)] if len(usable) else []
            most -= len(usable)
    return parts


def assemble(data: Data, parts: Sequence[Examples]) -> People:
    """The arrays for the device: the examples of `parts` in turn, and the entries of their people only."""
    examples = Examples(*map(np.concatenate, zip(*parts, strict=True)))
    who, person = np.unique(examples.person, return_inverse=True)
    cuts, period = np.unique(examples.cut, return_inverse=True)
    entries = data.entries.of(who)
    starts = np.searchsorted(entries.person, np.append(who, len(data.ids))).astype(np.int32)
    return People(
        starts=starts,
        cells=entries.cell,
        days=entries.days,
        slots=np.arange(-(-np.diff(starts).max() // SLOT_STEP) * SLOT_STEP, dtype=np.int32),
        person=person.astype(np.int32),
        cut=examples.cut,
        period=period.astype(np.int32),
        home=examples.home,
        reliance=examples.reliance,
        event=np.int32(data.event),
        horizon=np.int32(data.horizon),
        context=data.city.context,
        cell_use=np.stack([cell_use(data, cut) for cut in cuts]),
    )


def cell_use(data: Data, cut: int) -> np.ndarray:
    """How everyone had used each cell before `cut`, as (rows, columns, `USE_CHANNELS`); zeros in an empty cell."""
    days = data.entries.days_in(0, cut)
    recency = data.entries.days_in(0, cut, RECENCY_DAYS)
    counted = (days > 0, days > 1, np.minimum(recency, 1), days, recency)
    visitors, returning, recent, days, recency = data.on_map(data.entries, *counted)
    thousands = len(data.ids) / 1000
    channels = {
        "places": np.log1p(data.city.places.sum(-1)) / 2,
        "visitors": np.log1p(visitors / thousands) / 2,
        "recent visitors": np.log1p(recent / thousands) / 2,
        "days of an average visitor": np.log((days / 2 + 1) / (visitors + 1)),
        "share who came back": 3 * (returning + 1) / (visitors + 3) - 1,
        "share of days that are recent": np.log((10 * recency + 2) / (days + 2)),
    }
    return np.stack([*channels.values()], -1, dtype=np.float32)


def outside_share(data: Data, examples: Examples, window: int) -> float:
    """The share of these people's pings before the event that lie outside their windows."""
    visits = data.visits.of(examples.person)
    origins = (examples.home - window // 2).astype(np.int16)
    inside = within(visits.cell - origins[np.searchsorted(examples.person, visits.person)], (window, window))
    return float(visits.pings[~inside].sum() / visits.pings.sum())
