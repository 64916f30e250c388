"""Weeks that have not happened, and storms that did not: how visits and weather are supplied for them."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from urbanshift_jax.landuse.config import WEEKS_A_YEAR
from urbanshift_jax.landuse.data.city import WEATHER, City

DECAYS = np.geomspace(0.02, 2, 13)


@dataclass(frozen=True)
class EventResponse:
    """For each channel of `City.series`: the jump at an event of severity 1, and its decay a week."""

    jump: list[float]
    decay: list[float]

    def to(self, event_weeks: np.ndarray, severity: np.ndarray, weeks: int) -> Float[np.ndarray, "blocks weeks _"]:
        """What these events add to the series, from week 0."""
        parts = [
            jump * _impact(event_weeks, severity, weeks, decay)
            for jump, decay in zip(self.jump, self.decay, strict=True)
        ]
        return np.stack(parts, -1, dtype=np.float32)


def fit_response(city: City) -> EventResponse:
    """Least squares on changes over 52 weeks, which cancel a block's level and the season. It reads no label."""
    moves = city.series[:, WEEKS_A_YEAR:] - city.series[:, :-WEEKS_A_YEAR]
    moves = moves.reshape(-1, moves.shape[-1]).astype(float)
    known, moves = np.isfinite(moves).astype(float), np.nan_to_num(moves)
    jumps, explained = np.zeros((2, len(DECAYS), moves.shape[1]))
    for index, decay in enumerate(DECAYS):
        impact = _impact(city.event_weeks, city.severity, city.series.shape[1], decay)
        pushes = (impact[:, WEEKS_A_YEAR:] - impact[:, :-WEEKS_A_YEAR]).ravel()
        energy = pushes**2 @ known
        # The faint tail of an event before the first week says nothing of its jump.
        seen = energy > 1e-2 * city.severity.max(initial=0) ** 2
        jumps[index] = np.divide(pushes @ moves, energy, where=seen, out=np.zeros_like(energy))
        explained[index] = jumps[index] ** 2 * energy
    best = explained.argmax(0)
    return EventResponse(jumps[best, np.arange(len(best))].tolist(), DECAYS[best].tolist())


def supply(city: City, response: EventResponse, weeks: int) -> City:
    """The city with series of at least `weeks` weeks.

    Each week after a channel's last repeats that week of its last 52, less the response to the events before that
    week, plus the response to those before its own.
    """
    weeks = max(weeks, city.series.shape[1])
    steps, last = np.arange(weeks)[:, None], city.last_weeks[None]
    source = np.where(steps > last, last - (last - steps) % WEEKS_A_YEAR, steps)
    effect, channels = response.to(city.event_weeks, city.severity, weeks), np.arange(last.size)
    origin = (slice(None), np.maximum(source, 0), channels)
    series = np.where(source >= 0, city.series[origin] + (effect - effect[origin]), np.nan)
    return replace(city, series=_possible(series))


def add_event(city: City, week: int, severity: Float[np.ndarray, " blocks"], response: EventResponse | None) -> City:
    """The city with one more event, to which its series respond unless `response` is None."""
    weeks, index = np.unique([*city.event_weeks, week], return_inverse=True)
    total = np.zeros((len(severity), len(weeks)), np.float32)
    total[:, index[:-1]] = city.severity
    total[:, index[-1]] += severity
    effect = response.to(np.array([week]), severity[:, None], city.series.shape[1]) if response else 0
    return replace(city, event_weeks=weeks, severity=total, series=_possible(city.series + effect))


def _impact(event_weeks: np.ndarray, severity: np.ndarray, weeks: int, decay: float) -> np.ndarray:
    lag = np.arange(weeks) - event_weeks[:, None]
    return severity @ (np.exp(-decay * np.maximum(lag, 0)) * (lag >= 0))


def _possible(series: np.ndarray) -> np.ndarray:
    """Counts are never negative."""
    return np.concatenate([np.maximum(series[..., :WEATHER], 0), series[..., WEATHER:]], -1)
