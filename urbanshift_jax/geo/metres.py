"""Distances and flat maps on the WGS 84 ellipsoid."""

import numpy as np
from numpy.typing import ArrayLike
lazy import pyproj
lazy import shapely

from urbanshift_jax.errors import require

NEVER_STRAY_M = 100_000.0


def _ellipsoid() -> pyproj.Geod:
    return pyproj.Geod(ellps="WGS84")


def _floats(*values: ArrayLike) -> list[np.ndarray]:
    return [np.array(value, float) for value in np.broadcast_arrays(*values)]


def distance(lat1: ArrayLike, lon1: ArrayLike, lat2: ArrayLike, lon2: ArrayLike) -> np.ndarray:
    """Geodesic distance in metres. The arguments broadcast.

    >>> round(float(distance(0, 0, 0, 1)))
    111319
    """
    lat1, lon1, lat2, lon2 = _floats(lat1, lon1, lat2, lon2)
    return np.asarray(_ellipsoid().inv(lon1, lat1, lon2, lat2)[2])


def wrap(lon: ArrayLike) -> np.ndarray:
    """Longitudes, or their differences, in [-180, 180)."""
    return (np.asarray(lon) + 180.0) % 360.0 - 180.0


def _quantile(values: np.ndarray, share: float, weights: ArrayLike | None) -> float:
    weights = None if weights is None else np.asarray(weights, float)
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def middle(lat: ArrayLike, lon: ArrayLike, weights: ArrayLike | None = None) -> tuple[float, float]:
    """The median point, also of a city that straddles the date line."""
    lat, lon = _floats(lat, lon)
    require(lat.size, "There are no points to map. Check the tables' `where` filters and coordinates.")
    # Longitudes are cut opposite one of the points, which is never inside a city.
    seed = _quantile(lon, 0.5, weights)
    return _quantile(lat, 0.5, weights), float(wrap(seed + _quantile(wrap(lon - seed), 0.5, weights)))


def near(lat: ArrayLike, lon: ArrayLike, weights: ArrayLike | None = None) -> np.ndarray:
    """False for strays: points over 100 km from the median, and over three times as far as 80% of the points lie.

    >>> near([48.85, 48.86, 48.87, 48.88, 2.35], [2.35, 2.36, 2.34, 2.33, 48.85]).tolist()
    [True, True, True, True, False]
    """
    metres = distance(lat, lon, *middle(lat, lon, weights))
    # Of three to five points, one may still be a stray.
    share = 0.66 if 2 < metres.size < 6 else 0.8
    return metres <= max(NEVER_STRAY_M, 3 * _quantile(metres, share, weights))


def _plane(origin: tuple[float, float]) -> pyproj.Proj:
    return pyproj.Proj(proj="ortho", lat_0=origin[0], lon_0=origin[1], ellps="WGS84")


def project(lat: ArrayLike, lon: ArrayLike, origin: tuple[float, float] | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Metres east and north on the plane that touches the Earth at `origin` (by default the median point).

    Lengths are true to 0.013% within 100 km of the origin. Points on the far side of the Earth are infinite.
    """
    lat, lon = _floats(lat, lon)
    east, north = _plane(origin or middle(lat, lon))(lon, lat)
    return np.asarray(east), np.asarray(north)


def unproject(east: ArrayLike, north: ArrayLike, origin: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """The latitude and longitude that `project` maps to these metres."""
    east, north = _floats(east, north)
    lon, lat = _plane(origin)(east, north, inverse=True)
    return np.asarray(lat), np.asarray(lon)


def local_shapes(shapes: ArrayLike) -> np.ndarray:
    """Shapely shapes in longitude and latitude, as the same shapes in metres from their median point."""
    return shapely.transform(np.asarray(shapes), lambda points: np.column_stack(project(points[:, 1], points[:, 0])))


def project_sql(lat: str, lon: str, origin: tuple[float, float]) -> tuple[str, str]:
    """`project` as two SQL expressions of the named columns (EPSG method 9840). The far side is NULL."""
    earth = _ellipsoid()
    sin0, cos0 = (f"({float(f(np.radians(origin[0])))!r}::DOUBLE)" for f in (np.sin, np.cos))
    sin, cos, turn = f"sin(radians({lat}))", f"cos(radians({lat}))", f"radians({lon} - ({origin[1]!r}::DOUBLE))"
    radius, radius0 = (f"({earth.a} / sqrt(1 - {earth.es!r}::DOUBLE * {s} * {s}))" for s in (sin, sin0))
    east = f"{radius} * {cos} * sin({turn})"
    north = (
        f"{radius} * ({sin} * {cos0} - {cos} * {sin0} * cos({turn}))"
        f" + {earth.es!r}::DOUBLE * ({radius0} * {sin0} - {radius} * {sin}) * {cos0}"
    )
    visible = f"{sin} * {sin0} + {cos} * {cos0} * cos({turn}) > 0"
    return f"(CASE WHEN {visible} THEN {east} END)", f"(CASE WHEN {visible} THEN {north} END)"
