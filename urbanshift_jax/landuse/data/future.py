"""Weeks that have not happened, and storms that did not: how visits and weather are supplied for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from urbanshift_jax.landuse.config import LARGEST, WEEKS_A_YEAR
from urbanshift_jax.landuse.data.city import VISITS, WEATHER, Channel, City

DECAYS = np.geomspace(0.02, 2, 13)


class Event(NamedTuple):
    """A storm that a scenario adds."""

    week: int
    severity: Float[np.ndarray, " blocks"]


@dataclass(frozen=True)
class EventResponse:
    """For each of a city's channels: the jump at an event of severity 1, and its decay a week."""

    jump: list[float]
    decay: list[float]


def fit_response(city: City) -> EventResponse:
    """Least squares on changes over 52 weeks, which cancel a block's level and the season. It reads no label."""
    weeks = np.unique(city.channels[VISITS].week)
    moves = [channel.at(weeks) - channel.at(weeks - WEEKS_A_YEAR) for channel in city.channels]
    jumps = np.zeros((len(DECAYS), len(moves)))
    explained = np.zeros_like(jumps)
    for index, decay in enumerate(DECAYS):
        now, then = (_fading(city.event_weeks, weeks - back, decay) for back in (0, WEEKS_A_YEAR))
        pushes = city.severity @ (now - then)
        for channel, move in enumerate(moves):
            energy = np.sum(pushes**2, where=np.isfinite(move))
            # The faint tail of an event before the first week says nothing of its jump.
            if energy > 1e-2 * city.severity.max(initial=0) ** 2:
                jumps[index, channel] = np.nansum(pushes * move) / energy
                explained[index, channel] = jumps[index, channel] ** 2 * energy
    best = explained.argmax(0)
    return EventResponse(jump=jumps[best, np.arange(len(best))].tolist(), decay=DECAYS[best].tolist())


def last_weeks(channel: Channel, weeks: range, rows: np.ndarray) -> tuple[Float[np.ndarray, " rows"], float]:
    """The last week up to the end of `weeks` that each block has (−∞ if none), and the median of those."""
    past = channel.between(-np.inf, weeks.stop)
    last = np.full(channel.count, -np.inf)
    np.maximum.at(last, past.block, past.week.astype(float))
    own = last[rows % channel.count]
    known = own[np.isfinite(own)]
    return own, np.quantile(known, 0.5, method="lower") if len(known) else -np.inf


def supply(
    city: City, response: EventResponse, weeks: range, rows: np.ndarray, storms: Sequence[Event] = ()
) -> np.ndarray:
    """`City.observed`, with the weeks that a block lacks after its own last, or after most blocks' last, supplied.

    Each repeats the same week of the block's latest year that has it, less the response to the events before that
    week, plus the response to those before its own. Earlier gaps stay masked, as in training. Every week then
    responds to the `storms`.
    """
    series = city.observed(weeks, rows)
    steps = np.array(weeks)
    severity = city.severity[rows]
    _, visits_end = last_weeks(city.channels[VISITS], weeks, rows)
    for index, channel in enumerate(city.channels):
        end = np.minimum(last_weeks(channel, weeks, rows)[0], visits_end)
        source = _same_week(channel, weeks)[rows % channel.count]
        block, step = np.nonzero((steps > end[:, None]) & (source >= 0) & np.isnan(series[..., index]))
        source = source[block, step]
        earlier, which = np.unique(channel.week[source], return_inverse=True)
        then = (severity @ _fading(city.event_weeks, earlier, response.decay[index]))[block, which]
        now = (severity @ _fading(city.event_weeks, steps, response.decay[index]))[block, step]
        series[block, step, index] = channel.value[source] + response.jump[index] * (now - then)
        for storm in storms:
            fading = _fading(np.array([storm.week]), steps, response.decay[index])
            series[..., index] += response.jump[index] * storm.severity[rows, None] * fading
    # Counts are never negative, nor beyond all measure.
    series[..., :WEATHER] = series[..., :WEATHER].clip(0, np.log(LARGEST))
    return series


def with_events(city: City, events: Sequence[Event]) -> City:
    """The city with more events. Its series stay as they are."""
    weeks = np.union1d(city.event_weeks, np.array([event.week for event in events], int))
    severity = np.zeros((len(city.blocks), len(weeks)), np.float32)
    severity[:, np.searchsorted(weeks, city.event_weeks)] = city.severity
    for event in events:
        severity[:, np.searchsorted(weeks, event.week)] += event.severity
    return replace(city, event_weeks=weeks, severity=severity)


def _same_week(channel: Channel, weeks: range) -> np.ndarray:
    """For each block and week, the channel's latest row that lies whole years before it, or on it; else −1."""
    past = channel.between(-np.inf, weeks.stop)
    year, week = np.divmod(past.week - weeks.start, WEEKS_A_YEAR)
    latest = np.full((channel.count, len(weeks) // WEEKS_A_YEAR, WEEKS_A_YEAR), -1)
    np.maximum.at(latest, (past.block, np.maximum(year, 0), week), np.arange(len(year)))
    return np.maximum.accumulate(latest, axis=1).reshape(channel.count, -1)


def _fading(event_weeks: np.ndarray, weeks: np.ndarray, decay: float) -> Float[np.ndarray, "events weeks"]:
    """What is left of each event in each week."""
    lag = weeks - event_weeks[:, None]
    return np.exp(-decay * np.maximum(lag, 0)) * (lag >= 0)
