"""From past visits and drivers to what the network sees, and from its change back to visits. All on the device."""

from typing import NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from urbanshift_jax.activity.config import ActivityConfig

POLICIES = {"C1": 3, "C2": 3, "C3": 2, "C4": 4, "C5": 2, "C6": 3, "C7": 2, "C8": 4}
"""OxCGRT's containment indicators, and the highest level of each."""

DRIVERS = ("new_cases", *POLICIES, "weekday", "holiday", "holiday_eve")
"""What is known of a day in advance. `weekday` counts from 0 to 6, which is the last day of the local weekend.
`holiday` is 1 on a public holiday, and ½ on a lone working day between one and another day off."""

WEEKDAY, HOLIDAY, EVE = (DRIVERS.index(name) for name in ("weekday", "holiday", "holiday_eve"))


class Frame(flax.struct.PyTreeNode):
    """One forecast's inputs, and the units of its change.

    Attributes:
        features: What the encoder sees of each cell.
        conditions: What the gate sees.
        terms: The change is a mix of these, in proportions that the network chooses for each cell and day.
        unrest: The log of each cell's recent scatter, from which the network's spread starts.
        base: The forecast, in visits, when the change is zero.
        scale: The visits in a unit of change or, if `logarithmic`, what is added to visits before their logarithm.
    """

    features: Float[Array, "batch cells features"]
    conditions: Float[Array, "batch conditions"]
    terms: Float[Array, "batch cells terms"]
    unrest: Float[Array, "batch cells"]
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
    seen = ~jnp.isnan(visits)
    visits = jnp.where(seen, visits, 0)
    mean = visits.sum(axis=1) / jnp.maximum(seen.sum(axis=1), 1)
    cases = jnp.log1p(drivers[..., :1]) * (config.variant != "rcp")
    policies = drivers[..., 1:WEEKDAY] * (config.variant not in ("rp", "rcp"))
    if config.inputs == "change":
        return _last_change(visits, seen, mean, jnp.concatenate([cases, policies], axis=-1))
    return _weeks(visits, seen, mean, drivers, *_outside(cases[..., 0], policies, drivers))


def _last_change(visits: Array, seen: Array, mean: Array, conditions: Array) -> Frame:
    # A share of the city's mean keeps a nearly empty cell from ruling the squared error.
    scale = mean + 0.1 * mean.mean(axis=1, keepdims=True) + 1
    change = jnp.where(seen[:, -1] & seen[:, -2], visits[:, -1] - visits[:, -2], 0) / scale
    last = jnp.where(seen[:, -1], visits[:, -1], mean)
    differences = jax.lax.collapse(jnp.diff(conditions[:, -3:], axis=1), 1)
    return Frame(change[..., None], differences, jnp.ones_like(last)[..., None], 0 * last, last, scale, False)


def median(values: Array, valid: Bool[Array, "..."], axis: int) -> Array:
    """The median along a short axis of the entries that are `valid`, or 0 with none. The axis is kept.

    It counts ranks, which vectorises over the other axes as XLA's sort does not.
    """
    rows, count = jnp.moveaxis(jnp.where(valid, values, jnp.inf), axis, 0), valid.sum(axis=axis)[None]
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


def _outside(cases: Array, policies: Array, drivers: Array) -> tuple[Array, Array]:
    """The calendar for the gate, and the terms that all cells share: shifts of policy and cases, and a constant."""
    stringency = (policies / jnp.array([[list(POLICIES.values())]], jnp.float32)).mean(axis=-1)
    shifts = stringency[:, -1:] - jnp.stack([stringency[:, -1 - lag] for lag in (1, 2, 4, 7, 14)], axis=1)
    weekly = cases[:, -7:] - cases[:, -14:-7]
    growth = jnp.tanh(jnp.stack([weekly[:, -1], weekly.mean(axis=1)], axis=1))
    holiday, today = drivers[..., HOLIDAY], drivers[:, -1]
    calendar = [holiday[:, -3:], holiday[:, -8:-1].mean(axis=1, keepdims=True), today[:, EVE, None]]
    calendar.append(jax.nn.one_hot(today[:, WEEKDAY].astype(int), 7))
    terms = [shifts, 0.05 * growth, jnp.full_like(shifts[:, :1], 0.05)]
    return jnp.concatenate(calendar, axis=1), jnp.concatenate(terms, axis=1)


def _weeks(visits: Array, seen: Array, mean: Array, drivers: Array, conditions: Array, shared: Array) -> Frame:
    """Arrays here are (batch, channels, cells). The constants bring each input to about unit size."""
    batch, days, cells = visits.shape
    weekday, holiday = drivers[:, -1, WEEKDAY].astype(int), drivers[..., HOLIDAY]
    scale = 1 + 0.03 * mean
    ordinary = seen & (holiday[:, :-1, None] == 0)
    usable = jnp.where(ordinary.any(axis=1, keepdims=True), ordinary, seen)
    by_week = (batch, days // 7, 7, cells)
    levels, rhythm, rest = profile(jnp.log(visits + scale[:, None]).reshape(by_week), usable.reshape(by_week))

    # A holiday on a working day starts from the profile of the weekend's last day.
    weekend = jnp.take_along_axis(rhythm[:, 0], (jnp.array([[5, 6]]) - weekday[:, None])[..., None] % 7, axis=1)
    off = (holiday[:, -1] * (weekday < 5))[:, None, None]
    today = off * weekend[:, 1:] + (1 - off) * rhythm[:, 0, :1]
    base = jnp.maximum(jnp.exp(levels[:, -1, 0] + today[:, 0]) - scale, 0)
    gaps = jnp.concatenate([weekend, rhythm[:, 0, :1]], axis=1) - today

    # Departures from the profile: of the last three days together, of each day of the last week (the latest first),
    # and in earlier weeks, of the forecast's weekday, of yesterday's and of the level.
    last_week = _carry_forward(rest[:, -1], usable[:, -7:], jnp.zeros_like(today))[:, ::-1]
    earlier = rest[:, :-1, 0], rest[:, :-1, -1], levels[:, :-1, 0] - levels[:, -1]
    own = jnp.concatenate([median(rest[:, -1, -3:], usable[:, -3:], 1), last_week, *earlier], axis=1)
    city = (own * (mean / jnp.maximum(mean.sum(axis=1, keepdims=True), 1e-6))[:, None]).sum(axis=2, keepdims=True)
    unrest = jnp.log(abs(rest).sum(axis=(1, 2)) / jnp.maximum(usable.sum(axis=1), 1) + 0.005)[:, None]
    lately = jnp.log(abs(rest[:, -1]).mean(axis=1, keepdims=True) + 0.005)

    def join(*parts: Array) -> Array:
        return jnp.concatenate([jnp.broadcast_to(x, (*x.shape[:2], cells)) for x in parts], axis=1).swapaxes(1, 2)

    # What is city-wide enters only as terms. It would tell the network the date, and it would learn the days by heart.
    departures = _soften(join(own), 10) * 10
    features = jnp.concatenate([departures, join(gaps, unrest + 3.5, lately + 3.5, 1.0 - usable[:, -2:])], axis=2)
    terms = join(_soften(own - city, 5), _soften(city, 5), 0.3 * gaps, shared[..., None])
    return Frame(features, conditions, terms, unrest[:, 0] + 1, base, scale, True)


def _soften(x: Array, rate: float) -> Array:
    """`x` while it is below 1 / `rate`, and growing as its logarithm beyond."""
    return jnp.arcsinh(rate * x) / rate
