"""The National Hurricane Center's best tracks, as the strongest wind that each storm brought to each block."""

from dataclasses import replace

import numpy as np
import pandas as pd
lazy import shapely

from urbanshift_jax.errors import require
from urbanshift_jax.geo import distance, project
from urbanshift_jax.geo.metres import middle
from urbanshift_jax.tables.columns import Column
from urbanshift_jax.tables.documents import RADII
from urbanshift_jax.tables.source import Source

NAUTICAL_MILE = 1852.0
LEVELS = np.array([34.0, 50.0, 64.0])
"""The winds, in knots, whose radii a track gives. The first is a gale, and the least that counts."""
EYE_RADIUS = 25.0
"""Nautical miles to the strongest wind, where a track does not say."""
REACH = 800 * NAUTICAL_MILE
STEP = 1800
"""Seconds between the positions at which the wind is worked out."""

_COLUMNS = [
    Column("storm", "id"),
    Column("time", "time", history=True),
    Column("name", "text", blank="keep"),
    # A track may run far past any city's latitude.
    *(Column(name, "number") for name in ("lat", "lon")),
    *(Column(name, "count", blank="keep") for name in ("wind", *RADII, "eye_radius")),
]


def reshape(source: Source) -> Source:
    """For each storm and block that met a gale: the peak sustained wind in knots, and its date in UTC."""
    blocks = source.outlines("HURDAT2")
    table = source.table.model_copy(update={"timezone": None})
    fixes = replace(source, table=table, zone=None, drops={"mistyped position": "{lat} IS NULL"}).read(
        _COLUMNS, key=("storm", "time")
    )
    lon, lat = shapely.get_coordinates(shapely.centroid(blocks["geometry"].to_numpy())).T
    city = middle(lat, lon)
    position = np.column_stack(project(lat, lon, city))
    close = fixes["storm"][distance(fixes["lat"], fixes["lon"], *city) < REACH]
    events = [pd.DataFrame()]
    for storm, track in fixes[fixes["storm"].isin(close)].groupby("storm"):
        knots, time = _peak(track, city, position)
        if (gale := knots >= LEVELS[0]).any():
            name = f"{track['name'].iloc[0]} ({storm})"
            peaks = {
                "block": blocks["block"].to_numpy(),
                "date": time.astype("datetime64[D]"),
                "severity": knots.round(1),
            }
            events.append(pd.DataFrame(peaks).assign(name=name)[gale])
    require(len(events) > 1, f"No storm in {source.label} brought a gale to the blocks. Is it the right ocean's file?")
    source.note(
        f"{len(events) - 1:,} of {fixes['storm'].nunique():,} storms brought a gale. "
        "Severity is a block's peak sustained wind in knots, estimated from the track."
    )
    return source.derive(pd.concat(events[1:]))


def _peak(track: pd.DataFrame, city: tuple[float, float], position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The strongest wind at each `position` (metres from `city`), and its time."""
    seconds = track["time"].to_numpy("datetime64[s]").astype(np.int64)
    times = np.union1d(seconds, np.arange(seconds[0], seconds[-1], STEP))

    def along(values: pd.Series | np.ndarray, beyond: float = np.nan) -> np.ndarray:
        values = np.asarray(values, float)
        known = np.isfinite(values)
        return np.interp(times, seconds[known], values[known], beyond, beyond) if known.any() else times * 0 + beyond

    lat, lon = along(track["lat"]), along(np.unwrap(track["lon"], period=360))
    wind, eye = along(track["wind"], 0), along(track["eye_radius"].replace(0, np.nan), EYE_RADIUS)
    radii = np.column_stack([along(track[name]) for name in RADII]).reshape(-1, len(LEVELS), 4)
    centre = np.column_stack(project(lat, lon, city))
    peak, when = np.zeros(len(position)), np.zeros(len(position), np.int64)
    for at in np.flatnonzero((wind >= LEVELS[0]) & (distance(lat, lon, *city) < REACH)):
        east, north = (position - centre[at]).T / NAUTICAL_MILE
        knots = wind_field(east, north, wind[at], eye[at], radii[at])
        peak, when = np.maximum(peak, knots), np.where(knots > peak, times[at], when)
    return peak, when.astype("datetime64[s]")


def wind_field(east: np.ndarray, north: np.ndarray, wind: float, eye: float, radii: np.ndarray) -> np.ndarray:
    """Knots at these nautical miles from a storm's centre, given its `radii` by level and quadrant (NE, SE, SW, NW).

    The wind is the storm's `wind` out to the `eye` radius, falls linearly through the quadrant's radii, and is 0 beyond
    the last. Without radii (before 2004) it falls as the inverse square root of distance: a modified Rankine vortex.
    """
    miles = np.hypot(east, north)
    if np.isnan(radii).any():
        return wind * np.sqrt(eye / np.maximum(miles, eye))
    quadrant = (np.degrees(np.arctan2(east, north)) // 90).astype(int) % 4
    knots = np.zeros_like(miles)
    for one in np.unique(quadrant):
        reached = (radii[:, one] > 0) & (wind >= LEVELS)
        if reached.any():
            rings, levels = radii[reached, one][::-1], LEVELS[reached][::-1]
            # A quadrant that lacks the storm's highest level does not have its strongest wind either.
            core = wind if reached[wind >= LEVELS].all() else levels[0]
            rings = np.maximum.accumulate([min(eye, rings[0]), *rings])
            knots[quadrant == one] = np.interp(miles[quadrant == one], rings, [core, *levels], right=0)
    return knots
