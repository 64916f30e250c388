"""A simulated city in which reliance moves people, by a known amount.

Before the event people go home at night, and by day to haunts that slowly change. Ordinary cells hold places of every
kind, so a footprint says nothing of what its owner relies on; only the categories of the visits do. A few cells are
*hubs* of one category, which nobody visits until the event. After it, people keep only some of their habits, and visit
each hub within `REACH` cells of home with probability `PULL` times their reliance on its category.
"""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from urbanshift_jax.geo import Grid

CATEGORIES = ("Health", "Groceries", "Schools", "Leisure")
EVENT = date(2024, 9, 2)
PULL = 0.9
REACH = 5
KEPT = 0.6
"""The share of their usual visits that people still make after the event."""

_STUDY = """\
# Which cells will each person visit after a disruption? These tables are simulated: put your own in their place.
task = "footprint"

pings = "pings.csv"      # person, time, lat, lon; optionally place and category
places = "places.csv"    # lat, lon, category; optionally count. Leave it out if the pings name their categories
# With other column names: pings = {{ path = "pings.csv", columns = {{ person = "user", time = "seen_at" }} }}

event = {event}       # the first day of the disruption
days_after = 15          # the days whose visits are predicted
cell_metres = 500
# timezone = "Asia/Tokyo"    # needed if the times are in UTC

[split]                  # shares of the people, or counts; the rest train
test = 0.2
validation = 0.16

# The sizes below suit this small city. For a real one, delete them and start from the defaults.
[model]
window = 16              # cells on a side, centred on each home
earlier_examples = 0     # no extra training pairs from before the event

[training]
epochs = 30
"""

_SCENARIO = """\
# What if every school closes, and people come to rely on health services three times as much?
close = ["Schools"]

# Everything within a circle can close too:
# close_areas = [{ lat = 40.0, lon = -40.0, radius_metres = 1500 }]

[reliance]
Health = 3.0
"""


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """The tables that a user would bring, and the truth behind them.

    Attributes:
        event: The study's `event`.
        reliance: Each person's true shares, by category. A person's id is their index.
        hubs: Each hub's `category` and position, as `places` gives them.
        within_reach: Which hubs each person could visit, as (people, hubs).
    """

    pings: pd.DataFrame
    places: pd.DataFrame
    event: date | int
    reliance: pd.DataFrame
    hubs: pd.DataFrame
    within_reach: np.ndarray

    def hub_chances(self, reliance: pd.DataFrame | None = None) -> np.ndarray:
        """The planted effect: each person's probability of visiting each hub, at their own or another `reliance`."""
        shares = self.reliance if reliance is None else reliance
        return PULL * shares[self.hubs.category].to_numpy() * self.within_reach


def example() -> dict[str, str | pd.DataFrame]:
    """The files that `init` writes."""
    city = simulate()
    study = _STUDY.format(event=city.event)
    return {"pings.csv": city.pings, "places.csv": city.places, "study.toml": study, "scenario.toml": _SCENARIO}


def simulate(
    people: int = 600,
    *,
    side: int = 24,
    categories: int = len(CATEGORIES),
    days_before: int = 42,
    days_after: int = 15,
    pings_a_day: float = 1.5,
    haunts: int = 12,
    gridded: bool = False,
    seed: int = 0,
) -> Simulation:
    """A city of `side` × `side` cells of 500 m, in the middle of the Atlantic.

    Args:
        haunts: Cells that a person goes to at one time or another.
        gridded: Write YJMob100K's layout, in which cells, days and categories are numbered, and visits have no
            category.
    """
    random = np.random.default_rng(seed)
    names = np.array([*CATEGORIES, *(f"Category {index + 1}" for index in range(len(CATEGORIES), categories))])
    names = np.arange(1, categories + 1) if gridded else names[:categories]
    # Hubs lie on a lattice of odd rows and columns, so that stepping to an even row leaves a hub for an ordinary cell.
    lattice = np.argwhere(np.ones((side // 2, side // 2))) * 2 + 1
    hubs = lattice[random.permutation(len(lattice))[: max(categories, side**2 // 20)]]
    hub_kinds = np.arange(len(hubs)) % categories
    is_hub = np.zeros((side, side), bool)
    is_hub[*hubs.T] = True
    counts = random.poisson(8 / categories, (side, side, categories)) * ~is_hub[..., None]
    counts[*hubs.T, hub_kinds] = 12

    homes = random.integers(side, size=(people, 1, 2))
    usual = np.concatenate([homes, homes + random.normal(0, side / 10, (people, haunts, 2)).round()], 1)
    usual = usual.clip(0, side - 1).astype(np.int16)
    usual[..., 0] -= is_hub[usual[..., 0], usual[..., 1]]
    reliance = pd.DataFrame(random.dirichlet(np.full(categories, 0.8 / categories), people), columns=names)
    within_reach = np.logical_and.reduce([abs(usual[:, :1, axis] - hubs[:, axis]) <= REACH for axis in range(2)])

    days = days_before + days_after
    person = np.repeat(np.arange(people, dtype=np.int32), random.poisson(pings_a_day * days, people))
    day = random.integers(days, size=len(person), dtype=np.int16)
    kept = (day < days_before) | (random.random(len(day), np.float32) < KEPT)
    person = person[kept]
    day = day[kept]
    # The favourite haunt moves down the person's list as time passes, so recent visits say more than old ones.
    haunt = (day * (0.4 * haunts / days) + random.exponential(haunts / 5, len(day))).astype(np.int32) % haunts + 1
    at_home = random.random(len(day), np.float32) < 0.3
    cell = usual[person, np.where(at_home, 0, haunt)]
    slot = np.where(at_home, 44, 18).astype(np.int8) + random.integers(np.where(at_home, 4, 20), dtype=np.int8)

    hub_table = _locate(hubs, side, gridded).assign(category=names[hub_kinds])
    drawn, hub = np.nonzero(within_reach)
    goes = random.random(len(hub)) < PULL * reliance.to_numpy()[drawn, hub_kinds[hub]]
    drawn = drawn[goes].astype(np.int32)
    hub = hub[goes]
    pings = _locate(np.concatenate([cell, hubs[hub].astype(np.int16)]), side, gridded)
    pings.insert(0, "person", np.concatenate([person, drawn]))
    day = np.concatenate([day, days_before + random.integers(days_after, size=len(hub), dtype=np.int16)])
    slot = np.concatenate([slot, random.integers(18, 38, len(hub), np.int8)])
    filled = np.argwhere(counts)
    places = _locate(filled[:, :2], side, gridded).assign(category=names[filled[:, 2]], count=counts[*filled.T])
    if gridded:
        pings = pings.assign(d=day, t=slot).rename(columns={"person": "uid"})[["uid", "d", "t", "x", "y"]]
        pings = pings.iloc[np.argsort((pings.uid.to_numpy() * np.int64(days) + day) * 48 + slot, kind="stable")]
        places = places.rename(columns={"category": "POIcategory", "count": "POI_count"})
    else:
        steps = (day.astype(int) - days_before) * 48 + slot
        pings.insert(1, "time", np.datetime64(EVENT, "s") + steps * np.timedelta64(30, "m"))
        kinds = (random.random((len(person), 1)) > reliance.to_numpy().cumsum(1)[person, :-1]).sum(1)
        pings["category"] = pd.Series(names[np.concatenate([kinds, hub_kinds[hub]])]).mask(slot >= 44)
        pings = pings.sort_values(["person", "time"])
    return Simulation(
        pings=pings.reset_index(drop=True),
        places=places,
        event=days_before if gridded else EVENT,
        reliance=reliance,
        hubs=hub_table,
        within_reach=within_reach,
    )


def _locate(cells: np.ndarray, side: int, gridded: bool) -> pd.DataFrame:
    if gridded:
        return pd.DataFrame({"x": cells[:, 1] + 1, "y": cells[:, 0] + 1})
    lat, lon = np.round(Grid(side, side, 40.0, -40.0, 500.0).centres(*np.indices((side, side))), 5)
    return pd.DataFrame({"lat": lat[*cells.T], "lon": lon[*cells.T]})
