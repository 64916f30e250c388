"""Grids, geohashes, distances and GIS files. Coordinates are WGS 84 degrees, latitude first; lengths are metres."""

from urbanshift_jax.geo import geohash
from urbanshift_jax.geo.files import read_geojson, write_geojson
from urbanshift_jax.geo.grid import GeohashGrid, Grid
from urbanshift_jax.geo.metres import distance, local_shapes, near, project

__all__ = [
    "GeohashGrid",
    "Grid",
    "distance",
    "geohash",
    "local_shapes",
    "near",
    "project",
    "read_geojson",
    "write_geojson",
]
