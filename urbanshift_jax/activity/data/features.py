"""From past visits and drivers to what the network sees, and from its change back to visits. All on the device."""

from typing import NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from urbanshift_jax.activity.config import VARIANTS, ActivityConfig

POLICIES = frozendict(C1=3, C2=3, C3=2, C4=4, C5=2, C6=3, C7=2, C8=4)
"""OxCGRT's containment indicators, and the highest level of each."""

DRIVERS = ("new_cases", *POLICIES, "weekday", "holiday", "holiday_eve")
"""What is known of a day in advance. `weekday` counts from 0 to 6, which is the last day of the local weekend.
A weekend's day that is worked counts as the working day beside it. `holiday` is 1 on a public holiday,
and ½ on a lone working day between one and another day off."""

CASES = DRIVERS.index("new_cases")
WEEKDAY = DRIVERS.index("weekday")
HOLIDAY = DRIVERS.index("holiday")
EVE = DRIVERS.index("holiday_eve")
LEVELS = slice(CASES + 1, WEEKDAY)

_WEEKEND = (5, 6)
_POLICY_LAGS = (1, 2, 4, 7, 14)
_LEAST_SCATTER = 0.005
_USUAL_LOG_SCATTER = -3.5
_SMALL_TERM = 0.05
"""The size of the constant term, and the most that the growth of cases can be as a term."""


class Frame(flax.struct.PyTreeNode):
    """One forecast's inputs, and the units of its change.

    Attributes:
        features: What the encoder sees of each cell.
        conditions: What the gate sees.
        terms: The change is a mix of these, in proportions that the network chooses for each cell and day.
        log_scatter: The log of each cell's recent scatter, from which the network's spread starts.
        base: The forecast, in visits, when the change is zero.
        scale: The visits in a unit of change or, if `logarithmic`, what is added to visits before their logarithm.
    """

    features: Float[Array, "batch cells features"]
    conditions: Float[Array, "batch conditions"]
    terms: Float[Array, "batch cells terms"]
    log_scatter: Float[Array, "batch cells"]
    base: Float[Array, "batch cells"]
    scale: Float[Array, "batch cells"]
    logarithmic: bool = flax.struct.field(pytree_node=False)

    def visits(self, change: Float[Array, "batch cells"]) -> Float[Array, "batch cells"]:
        """The forecast for this change. It is never negative."""
        step = (self.base + self.scale) * jnp.expm1(jnp.minimum(change, 5)) if self.logarithmic else self.scale * change
        return jnp.maximum(self.base + step, 0)

    def change(self, visits: Float[Array, "batch cells"]) -> Float[Array, "batch cells"]:
        """The change that would forecast these visits."""
        if self.logarithmic:
            return jnp.log((visits + self.scale) / (self.base + self.scale))
        return (visits - self.base) / self.scale


def make_frame(
    visits: Float[Array, "batch history cells"], drivers: Float[Array, "batch days drivers"], config: ActivityConfig
) -> Frame:
    """The frame for the day after `visits` (NaN where unobserved). `DRIVERS` cover those days and the forecast day."""
    holidays = drivers[:, :-1, HOLIDAY]
    if config.inputs == "weeks":
        visits, holidays = _by_weekday(visits, holidays, drivers[..., WEEKDAY].astype(int))
    observed = ~jnp.isnan(visits)
    visits = jnp.where(observed, visits, 0)
    mean = visits.sum(axis=1) / jnp.maximum(observed.sum(axis=1), 1)
    cases = jnp.log1p(drivers[..., CASES]) * ("cases" not in VARIANTS[config.variant])
    policies = drivers[..., LEVELS] * ("policies" not in VARIANTS[config.variant])
    if config.inputs == "change":
        return _last_change(visits, observed, mean, jnp.concatenate([cases[..., None], policies], axis=-1))
    return _weeks(visits, observed, holidays, mean, drivers, _driver_terms(cases, policies))


def _by_weekday(visits: Array, holidays: Array, weekday: Int[Array, "batch days"]) -> tuple[Array, Array]:
    """The history, shifted where need be so that each seventh day before the forecast has its `weekday`.

    Ordinary weeks stay as they are. Those before a weekend moved shift with it, and a day out of turn is unobserved.
    """
    days = visits.shape[1]
    position = jnp.arange(days)[None]
    wanted = (weekday[:, -1:] + position) % 7
    shift = (wanted - weekday[:, :-1] + 3) % 7 - 3
    source = jnp.clip(position + shift, 0, days - 1)
    found = jnp.take_along_axis(weekday, source, axis=1, mode="clip") == wanted
    shifted = jnp.take_along_axis(visits, source[..., None], axis=1, mode="clip")
    return jnp.where(found[..., None], shifted, jnp.nan), jnp.take_along_axis(holidays, source, axis=1, mode="clip")


def _last_change(visits: Array, observed: Array, mean: Array, drivers: Array) -> Frame:
    # A share of the city's mean keeps a nearly empty cell from ruling the squared error.
    scale = mean + 0.1 * mean.mean(axis=1, keepdims=True) + 1
    change = jnp.where(observed[:, -1] & observed[:, -2], visits[:, -1] - visits[:, -2], 0) / scale
    return Frame(
        features=change[..., None],
        conditions=jax.lax.collapse(jnp.diff(drivers[:, -3:], axis=1), 1),
        terms=jnp.ones_like(mean)[..., None],
        log_scatter=jnp.zeros_like(mean),
        base=jnp.where(observed[:, -1], visits[:, -1], mean),
        scale=scale,
        logarithmic=False,
    )


def median(values: Array, valid: Bool[Array, "..."], axis: int) -> Array:
    """The median along a short axis of the entries that are `valid`, or 0 with none. The axis is kept.

    It counts ranks, which vectorises over the other axes as XLA's sort does not.
    """
    rows = jnp.moveaxis(jnp.where(valid, values, jnp.inf), axis, 0)
    count = valid.sum(axis=axis)[None]
    rank = sum((rows >= row[None]).astype(jnp.int32) for row in rows)
    low, high = (jnp.where(rank > place, rows, jnp.inf).min(axis=0) for place in ((count - 1) // 2, count // 2))
    return jnp.expand_dims(jnp.where(count[0] > 0, (low + high) / 2, 0), axis)


class Profile(NamedTuple):
    """Log visits as a level for each week, plus a rhythm for each weekday (the forecast's first), plus the rest."""

    levels: Float[Array, "batch weeks 1 cells"]
    rhythm: Float[Array, "batch 1 7 cells"]
    rest: Float[Array, "batch weeks 7 cells"]


def profile(logs: Float[Array, "batch weeks 7 cells"], usable: Bool[Array, "batch weeks 7 cells"]) -> Profile:
    """Tukey's median polish of the `usable` days. A week with none keeps the level of the nearest week before it."""
    rhythm = median(logs - median(logs, usable, 2), usable, 1)
    levels = median(logs - rhythm, usable, 2)
    rhythm = median(logs - levels, usable, 1)
    known = usable.any(axis=2, keepdims=True)
    levels = _carry_forward(levels, known, median(levels, known, 1))
    return Profile(levels, rhythm, jnp.where(usable, logs - levels - rhythm, 0))


def _carry_forward(values: Array, known: Array, start: Array) -> Array:
    """Along axis 1, each unknown entry takes the last known one, or else `start`."""
    filled = [start]
    for index in range(values.shape[1]):
        filled.append(jnp.where(known[:, index, None], values[:, index, None], filled[-1]))
    return jnp.concatenate(filled[1:], axis=1)


def _driver_terms(cases: Array, policies: Array) -> Float[Array, "batch terms"]:
    """The terms that all cells share: shifts of the mean policy level, the weekly growth of cases, and a constant."""
    stringency = (policies / jnp.array([[list(POLICIES.values())]], jnp.float32)).mean(axis=-1)
    shifts = stringency[:, -1:] - jnp.stack([stringency[:, -1 - lag] for lag in _POLICY_LAGS], axis=1)
    weekly = cases[:, -7:] - cases[:, -14:-7]
    growth = jnp.tanh(jnp.stack([weekly[:, -1], weekly.mean(axis=1)], axis=1))
    return jnp.concatenate([shifts, _SMALL_TERM * growth, jnp.full_like(shifts[:, :1], _SMALL_TERM)], axis=1)


def _calendar(drivers: Array) -> Float[Array, "batch conditions"]:
    """The last three days' holidays, the last week's share of them, whether one comes next, and the weekday."""
    holiday = drivers[..., HOLIDAY]
    last_week = holiday[:, -8:-1].mean(axis=1, keepdims=True)
    weekday = jax.nn.one_hot(drivers[:, -1, WEEKDAY].astype(int), 7)
    return jnp.concatenate([holiday[:, -3:], last_week, drivers[:, -1, EVE, None], weekday], axis=1)


def _weeks(visits: Array, observed: Array, holidays: Array, mean: Array, drivers: Array, driver_terms: Array) -> Frame:
    """The frame of `inputs = "weeks"`. Until they are joined, its parts are (batch, channels, cells)."""
    batch, days, cells = visits.shape
    scale = 1 + 0.03 * mean
    ordinary = observed & (holidays[..., None] == 0)
    usable = jnp.where(ordinary.any(axis=1, keepdims=True), ordinary, observed)
    by_week = (batch, days // 7, 7, cells)
    weekly = profile(jnp.log(visits + scale[:, None]).reshape(by_week), usable.reshape(by_week))
    rhythm, alternatives = _day_rhythm(weekly.rhythm[:, 0], drivers[:, -1])

    own = _residuals(weekly, usable)
    share_of_city = mean / jnp.maximum(mean.sum(axis=1, keepdims=True), 1e-6)
    of_city = (own * share_of_city[:, None]).sum(axis=2, keepdims=True)
    scatter = abs(weekly.rest).sum(axis=(1, 2)) / jnp.maximum(usable.sum(axis=1), 1)
    log_scatter = jnp.log(scatter + _LEAST_SCATTER)
    recent_log_scatter = jnp.log(abs(weekly.rest[:, -1]).mean(axis=1) + _LEAST_SCATTER)

    def join(*parts: Array) -> Float[Array, "batch cells channels"]:
        return jnp.concatenate([jnp.broadcast_to(x, (*x.shape[:2], cells)) for x in parts], axis=1).swapaxes(1, 2)

    # What is city-wide enters only as terms. It would tell the network the date, and it would learn the days by heart.
    return Frame(
        features=join(
            10 * _soften(own, 10),  # Residuals are about a tenth, and features about one.
            alternatives,
            log_scatter[:, None] - _USUAL_LOG_SCATTER,
            recent_log_scatter[:, None] - _USUAL_LOG_SCATTER,
            1.0 - usable[:, -2:],
        ),
        conditions=_calendar(drivers),
        terms=join(_soften(own - of_city, 5), _soften(of_city, 5), 0.3 * alternatives, driver_terms[..., None]),
        log_scatter=log_scatter + 1,
        base=jnp.maximum(jnp.exp(weekly.levels[:, -1, 0] + rhythm[:, 0]) - scale, 0),
        scale=scale,
        logarithmic=True,
    )


def _day_rhythm(rhythm: Float[Array, "batch 7 cells"], drivers: Float[Array, "batch drivers"]) -> tuple[Array, Array]:
    """The forecast day's rhythm, and how far from it lie those of the weekend's two days and of its own weekday.

    A holiday starts from the weekend's last day.
    """
    weekday = drivers[:, WEEKDAY].astype(int)
    days_to_weekend = (jnp.array([_WEEKEND]) - weekday[:, None]) % 7
    weekend = jnp.take_along_axis(rhythm, days_to_weekend[..., None], axis=1)
    day_off = drivers[:, HOLIDAY, None, None]
    today = day_off * weekend[:, 1:] + (1 - day_off) * rhythm[:, :1]
    return today, jnp.concatenate([weekend, rhythm[:, :1]], axis=1) - today


def _residuals(weekly: Profile, usable: Array) -> Float[Array, "batch channels cells"]:
    """How the history departs from the last week's profile."""
    levels, _, rest = weekly
    last_three_days = median(rest[:, -1, -3:], usable[:, -3:], 1)
    latest_first = _carry_forward(rest[:, -1], usable[:, -7:], jnp.zeros_like(last_three_days))[:, ::-1]
    same_weekday = rest[:, :-1, 0]
    weekday_before = rest[:, :-1, -1]
    earlier_levels = levels[:, :-1, 0] - levels[:, -1]
    return jnp.concatenate([last_three_days, latest_first, same_weekday, weekday_before, earlier_levels], axis=1)


def _soften(x: Array, rate: float) -> Array:
    """`x` while it is below 1 / `rate`, and growing as its logarithm beyond."""
    return jnp.arcsinh(rate * x) / rate
