"""People's visits as they live on the device, and the model's inputs made from them.

Each cell that a person ever visited is one entry, with one bit for each day. An example is a person and a *cut*: the
days before the cut are the input, and the `horizon` days from it are the label. So a date can be moved for free.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from urbanshift_jax.footprint.config import FootprintConfig
from urbanshift_jax.footprint.model import History, Inputs
from urbanshift_jax.footprint.resample import crop_each, paint

RECENCY_DAYS = 30.0
MEMORIES = (RECENCY_DAYS, jnp.inf, 3.0, 10.0, 90.0)
"""Time constants, in days, with which past visits are counted. The first two are the baselines'."""
OWN_MEMORIES = (2.0, 6.0, 20.0)
"""The same, in days on which the person was seen."""
USE_CHANNELS = 6
"""In a map of `features.cell_use`."""


Stored = Any
"""A NumPy array on the host, and a JAX array once it is on the device."""


class People(NamedTuple):
    """A city, its people and the examples cut from them.

    Attributes:
        starts: Where each person's entries begin.
        cells: Each entry's row and column, which may lie beyond the city's edge.
        days: Each entry's days with a visit, packed with the earliest day in the lowest bit.
        slots: `0, 1, …` up to the most entries that one person has. It fixes that size for the compiler.
        person: Whose each example is.
        cut: The first day of each example's label.
        period: Which map of `cell_use` belongs to that cut.
        home: The row and column at the centre of each example's window.
        reliance: Each example's shares of visits by category.
        event: The day of the disruption. A cut before it is an ordinary date.
        horizon: Days in a label.
        context: Each cell's shares of places by category.
        cell_use: How people had used each cell by each of the cuts.
    """

    starts: Int[Stored, " people+1"]
    cells: Int[Stored, "entries 2"]
    days: UInt8[Stored, "entries bytes"]
    slots: Int[Stored, " slots"]
    person: Int[Stored, " examples"]
    cut: Int[Stored, " examples"]
    period: Int[Stored, " examples"]
    home: Int[Stored, "examples 2"]
    reliance: Float[Stored, "examples categories"]
    event: Int[Stored, ""]
    horizon: Int[Stored, ""]
    context: Float[Stored, "rows columns categories"]
    cell_use: Float[Stored, "periods rows columns channels"]


class Entries(NamedTuple):
    """The entries of a batch of examples.

    Attributes:
        cells: The place in the flattened window; one past its end for a cell outside the window or the city.
        past: Whether the cell was visited on each day before the cut.
        ages: Days from each day to the cut; 1 for the day before it.
        visited: Whether the cell was visited in the label's days.
    """

    cells: Int[Array, "batch slots"]
    past: Bool[Array, "batch slots days"]
    ages: Int[Array, "batch days"]
    visited: Bool[Array, "batch slots"]

    def counts(self) -> Float[Array, "batch slots memories"]:
        """Days with a visit, weighted by `exp(−age / memory)` for each of `MEMORIES`."""
        return _remember(self.past, self.ages)


class Setting(NamedTuple):
    """All that is known of a batch of examples besides their entries; `disrupted` is false at an ordinary date."""

    home: Int[Array, "batch 2"]
    reliance: Float[Array, "batch categories"]
    disrupted: Bool[Array, " batch"]
    context: Float[Array, "rows columns categories"]
    cell_use: Float[Array, "batch window window channels"]

    def origins(self, window: int) -> Int[Array, "batch 2"]:
        """The city's row and column at each window's first cell."""
        return self.home - window // 2

    def place(self, cells: Int[Array, "batch slots 2"], window: int) -> Int[Array, "batch slots"]:
        """The city's rows and columns as `Entries.cells`."""
        in_window = cells - self.origins(window)[:, None]
        edge = jnp.array(self.context.shape[:2])[None, None]
        inside = ((cells >= 0) & (cells < edge) & (in_window >= 0) & (in_window < window)).all(-1)
        return jnp.where(inside, in_window[..., 0] * window + in_window[..., 1], window * window)


def look_up(people: People, ids: Int[Array, " batch"], window: int) -> tuple[Entries, Setting]:
    """Unpack the examples `ids`."""
    person = people.person[ids]
    cut = people.cut[ids]
    setting = Setting(
        home=people.home[ids],
        reliance=people.reliance[ids],
        disrupted=cut == people.event,
        context=people.context,
        cell_use=crop_each(people.cell_use, people.period[ids], people.home[ids] - window // 2, window),
    )
    entries = people.starts[person][:, None] + people.slots[None]
    real = entries < people.starts[person + 1][:, None]
    entries = jnp.where(real, entries, 0)
    cells = jnp.where(real, setting.place(people.cells[entries].astype(jnp.int32), window), window * window)

    days = jnp.unpackbits(people.days[entries], axis=-1, bitorder="little").astype(bool) & real[..., None]
    ages = cut[:, None] - jnp.arange(days.shape[-1])[None]
    in_label = (ages <= 0) & (ages > -people.horizon)
    visited = (days & in_label[:, None]).any(-1)
    return Entries(cells=cells, past=days & (ages > 0)[:, None], ages=ages, visited=visited), setting


def model_inputs(entries: Entries, setting: Setting, config: FootprintConfig) -> Inputs:
    """What the network sees. It knows nothing of the cells that are visited only from the cut on."""
    known = entries.past.any(-1)
    cells = jnp.where(known, entries.cells, config.window**2)
    footprint = paint(cells, known.astype(jnp.float32), config.window)
    history = _history(entries._replace(cells=cells), setting, config) if config.history else None
    return Inputs(footprint, setting.context, setting.reliance, setting.origins(config.window), history)


def _remember(days: Bool[Array, "batch slots days"], ages: Array, memories: tuple[float, ...] = MEMORIES) -> Array:
    weights = jnp.exp(-jnp.maximum(ages, 0)[..., None] / jnp.array(memories)[None, None])
    return jnp.matmul(days.astype(jnp.float32), weights, precision=jax.lax.Precision.HIGHEST)


def _history(entries: Entries, setting: Setting, config: FootprintConfig) -> History:
    past = entries.past
    counts = entries.counts()
    present = past.any(1, keepdims=True)
    active = _remember(present, entries.ages)
    # A clock that ticks only on days when the person is seen is not misled by gaps in the data.
    own_ages = jax.lax.cumsum(present[:, 0].astype(jnp.float32), 1, reverse=True)
    newest = jnp.where(past, entries.ages[:, None], past.shape[-1]).min(-1)
    oldest = jnp.where(past, entries.ages[:, None], 1).max(-1)
    features = [
        counts,
        counts / jnp.maximum(active, 1e-3),
        _remember(past, own_ages, OWN_MEMORIES),
        jnp.stack([newest, oldest], -1) / RECENCY_DAYS,
    ]
    person = [
        active[:, 0] / 4,
        counts.sum(1) / jnp.maximum(active[:, 0], 1e-3),
        past.any(-1).sum(1, keepdims=True) / 20,
    ]
    recency = counts[..., 0]
    maps = _surroundings(paint(entries.cells, jnp.log1p(recency), config.window))
    return History(
        cells=entries.cells,
        recency=recency,
        features=_log(jnp.concatenate(features, -1)),
        person=jnp.concatenate([_log(jnp.concatenate(person, -1)), setting.disrupted[:, None]], -1),
        maps=jnp.concatenate([maps, setting.cell_use], -1) if config.spatial else maps,
    )


def _surroundings(visits: Float[Array, "batch window window"]) -> Float[Array, "batch window window 4"]:
    """The visits themselves, how many lie close by and farther off, and how near home is."""
    cells = np.arange(visits.shape[1], dtype=np.float32)
    maps = [visits]
    for reach in (1, 3):
        blur = np.exp(-0.5 * ((cells[:, None] - cells) / reach) ** 2) * (abs(cells[:, None] - cells) <= 4 * reach)
        maps.append(jnp.log1p(50 / reach * (blur @ visits @ blur)) / 2)
    offsets = cells - len(cells) // 2
    nearness = np.log1p(50 / (1 + np.hypot(offsets[:, None], offsets))) - 1
    return jnp.stack([*maps, jnp.broadcast_to(nearness, visits.shape)], -1)


def _log(values: Array) -> Array:
    """A logarithm with a floor, scaled so that counts of days come out near ±1."""
    return jnp.log(values + 0.01) / 2
