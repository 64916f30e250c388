import json

import duckdb
import numpy as np
import pandas as pd
import pygeohash
import pytest
import shapely

from urbanshift_jax.errors import InputError
from urbanshift_jax.geo import GeohashGrid, Grid, distance, geohash, local_shapes, near, read_geojson, write_geojson

CITIES = {
    "Tokyo": (35.7, 139.7),
    "Quito": (-0.05, -78.5),
    "Ushuaia": (-54.8, -68.3),
    "Longyearbyen": (78.2, 15.6),
    "Taveuni": (-16.8, 180.0),
}


@pytest.fixture(params=CITIES)
def points(request):
    lat, lon = (np.random.default_rng(0).uniform(-0.2, 0.2, (200, 2)) + CITIES[request.param]).T
    return lat, (lon + 180) % 360 - 180


def test_cells_are_square_in_true_metres(points):
    grid = Grid.fit(*points, 500)
    for step in ([0, 1], [1, 0]):
        metres = distance(*grid.centres(0, 0), *grid.centres(*step))
        np.testing.assert_allclose(metres, 500, rtol=1e-4)
    assert grid.centres(1, 0)[0] > grid.centres(0, 0)[0]
    assert max(grid.shape) < 100


@pytest.mark.parametrize(("kind", "size"), [(Grid, 500), (GeohashGrid, 6)])
def test_a_point_lies_in_its_cell(points, kind, size):
    grid = kind.fit(*points, size)
    row, column = grid.cell(*points)
    assert row.min() >= 0
    np.testing.assert_array_equal(grid.cell(*grid.centres(row, column)), (row, column))
    cells = grid.polygons(row, column)
    lon = points[1] + 360 * np.round((shapely.bounds(cells)[:, 0] - points[1]) / 360)
    assert shapely.dwithin(cells, shapely.points(lon, points[0]), 1e-6).all()
    assert shapely.area(cells).max() < 1e-3


def test_sql_finds_the_same_cells_and_none_on_the_far_side(points):
    grid = Grid.fit(*points, 500)
    antipode = (-grid.lat, grid.lon % 360 - 180)
    frame = pd.DataFrame({"lat": [*points[0], antipode[0]], "lon": [*points[1], antipode[1]]})
    found = np.array(duckdb.from_df(frame).select(", ".join(grid.sql("lat", "lon"))).fetchall())
    np.testing.assert_array_equal(found.T, grid.cell(frame["lat"], frame["lon"]))
    assert found[-1].tolist() == [-1, -1]


@pytest.mark.parametrize(("kind", "size"), [(Grid, 500), (GeohashGrid, 6)])
def test_a_stray_changes_no_grid(points, kind, size):
    lat, lon = (np.append(axis, 0) for axis in points)
    assert near(lat, lon).tolist() == [True] * 200 + [False]
    assert kind.fit(lat, lon, size) == kind.fit(*points, size)
    assert kind.fit(lat, lon, size).cell(0, 0) == (-1, -1)


def test_one_stray_among_three_stations():
    assert near([35.7, 35.71, 0], [139.7, 139.71, 10]).tolist() == [True, True, False]


@pytest.mark.parametrize("precision", [1, 5, 6, 9, 12])
def test_geohashes_match_pygeohash(precision):
    lat, lon = np.random.default_rng(precision).uniform([-90, -180], [90, 180], (100, 2)).T
    lat[0] = lon[0] = 0
    hashes = geohash.encode(lat, lon, precision)
    assert hashes.tolist() == [pygeohash.encode(*point, precision) for point in zip(lat, lon, strict=True)]
    centres = [pygeohash.decode_exactly(one)[:2] for one in hashes.tolist()]
    np.testing.assert_allclose(np.column_stack(geohash.decode(np.char.upper(hashes))), centres, rtol=0, atol=1e-10)


def test_a_geohash_grid_names_its_cells(points):
    grid = GeohashGrid.fit(*points)
    np.testing.assert_array_equal(grid.names(*grid.cell(*points)), geohash.encode(*points))
    np.testing.assert_allclose(grid.cell_m, [611, 1223 * np.cos(np.radians(points[0].mean()))], rtol=0.02)
    with pytest.raises(InputError, match="'wydmia' is not a geohash"):
        geohash.decode(["wydm9q", "wydmia"])


def test_local_shapes_are_in_metres():
    (square,) = local_shapes([shapely.box(10, 60, 10.02, 60.01)])
    np.testing.assert_allclose(square.area, 1116 * 1114, rtol=1e-3)


def test_geojson_round_trip(tmp_path):
    shapes = [shapely.box(0, 0, 1, 1), shapely.Point(2, 3)]
    frame = pd.DataFrame({"block": ["007", '서"'], "x": [0.1, np.nan], "day": pd.Timestamp("2020-04-03")})
    write_geojson(frame.assign(geometry=shapes), tmp_path / "map.geojson")
    assert read_geojson(tmp_path / "map.geojson").fillna({"x": -1}).to_numpy().tolist() == [
        ["007", 0.1, "2020-04-03", shapes[0]],
        ['서"', -1, "2020-04-03", shapes[1]],
    ]


def test_written_rings_follow_rfc_7946(tmp_path):
    holed = shapely.Polygon(shapely.box(0, 0, 3, 3, ccw=False).exterior, [shapely.box(1, 1, 2, 2).exterior])
    frame = pd.DataFrame({"n": [np.inf, 1], "geometry": [holed, shapely.box(179.9, 0, 180.1, 1)]})
    write_geojson(frame, tmp_path / "it's!.zip.partial")
    collection = json.loads((tmp_path / "it's!.zip.partial").read_text())
    ring, split = (shapely.geometry.shape(feature["geometry"]) for feature in collection["features"])
    assert "crs" not in collection
    assert collection["features"][0]["properties"] == {"n": None}
    assert (ring.exterior.is_ccw, ring.interiors[0].is_ccw) == (True, False)
    assert sorted(part.bounds for part in split.geoms) == [(-180, 0, -179.9, 1), (179.9, 0, 180, 1)]


def test_a_lone_point_within_reach_moves_no_border_between_cells(points):
    lat, lon = points
    grid = Grid.fit(lat, lon, 500)
    wider = Grid.fit([*lat, lat.max() + 0.3217], [*lon, lon[0]], 500)
    assert wider.cell(lat.max() + 0.3217, lon[0])[0] >= 0
    np.testing.assert_allclose(wider.centres(*wider.cell(lat, lon)), grid.centres(*grid.cell(lat, lon)), atol=1e-9)
