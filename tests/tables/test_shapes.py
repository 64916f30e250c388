"""GIS files and columns of shapes, written by GeoPandas."""

import gzip
import json
import shutil

import geopandas
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shapely

from urbanshift_jax.errors import InputError
from urbanshift_jax.tables import Column, OtherNumbers, Table

BLOCK = Column("block", "id")
OUTLINES = [BLOCK, Column("geometry", "geometry")]
POINTS = [BLOCK, Column("lat", "latitude"), Column("lon", "longitude")]
SHAPES = [shapely.box(-73.99, 40.75, -73.98, 40.76), shapely.box(-73.98, 40.75, -73.96, 40.76)]
BLOCKS = geopandas.GeoDataFrame({"block": ["007", "서울"]}, geometry=SHAPES, crs=4326)
CENTRES = BLOCKS.set_geometry(shapely.centroid(SHAPES), crs=4326)
LONG_ISLAND_FEET = 2263


def gdal(name, **options):
    def write(frame, folder):
        frame.to_file(folder / name, **options)
        return folder / name

    return write


def zipped_shapefile(frame, folder):
    (folder / "packed" / "within").mkdir(parents=True)
    frame.to_file(folder / "packed" / "within" / "blocks.shp")
    return folder / shutil.make_archive(folder / "blocks", "zip", folder / "packed")


def written(method, **options):
    def write(frame, folder):
        getattr(frame, method)(folder / "blocks", **options)
        return folder / "blocks"

    return write


def postgis(spell):
    def write(frame, _):
        return pd.DataFrame({"block": frame["block"], "geom": spell(frame.geometry.to_numpy(), frame.crs.to_epsg())})

    return write


WAYS = {
    "shapefile": gdal("blocks.shp"),
    "shapefile by a pattern": lambda frame, folder: gdal("blocks.shp")(frame, folder).with_suffix(".*"),
    "zipped shapefile": zipped_shapefile,
    "GeoPackage": gdal("blocks.gpkg"),
    "FlatGeobuf": gdal("blocks.fgb"),
    "GeoJSON": gdal("blocks.geojson"),
    "GeoJSON lines": gdal("blocks.geojsonl", driver="GeoJSONSeq"),
    "GeoJSON sequence": gdal("blocks.geojsons", driver="GeoJSONSeq"),
    "GeoParquet": written("to_parquet"),
    "Feather": written("to_feather"),
    "GeoDataFrame": lambda frame, _: frame,
    "GeoDataFrame with another name": lambda frame, _: frame.rename_geometry("outline"),
    "GeoArrow": lambda frame, _: pa.table(frame.to_arrow()),
}
POSTGIS = {
    "EWKB": postgis(lambda shapes, code: shapely.to_wkb(shapely.set_srid(shapes, code), hex=True, include_srid=True)),
    "EWKT": postgis(lambda shapes, code: [f"SRID={code};{shape}" for shape in shapes]),
}


def same(rows):
    assert rows["block"].tolist() == ["007", "서울"]
    assert shapely.hausdorff_distance(rows["geometry"], SHAPES).max() < 1e-6


@pytest.mark.parametrize("system", [4326, LONG_ISLAND_FEET])
@pytest.mark.parametrize("way", WAYS | POSTGIS)
def test_outlines_in_any_file_and_system(load, tmp_path, way, system):
    same(load((WAYS | POSTGIS)[way](BLOCKS.to_crs(system), tmp_path), OUTLINES))


@pytest.mark.parametrize("system", [4326, LONG_ISLAND_FEET])
@pytest.mark.parametrize("way", ["shapefile", "GeoParquet", "GeoDataFrame with another name"])
def test_points_serve_as_lat_and_lon(load, tmp_path, way, system):
    rows = load(WAYS[way](CENTRES.to_crs(system), tmp_path), POINTS)
    np.testing.assert_allclose(rows[["lat", "lon"]], [[40.755, -73.985], [40.755, -73.97]], rtol=0, atol=1e-7)


@pytest.mark.parametrize("store", [lambda rows: rows, pl.from_pandas, pd.DataFrame.to_parquet])
def test_columns_of_wkb(load, store):
    same(load(store(BLOCKS.to_wkb()), OUTLINES))
    assert load(store(CENTRES.to_wkb()), POINTS)["lat"].tolist() == CENTRES.geometry.y.tolist()


@pytest.mark.parametrize("way", ["GeoPackage", "FlatGeobuf", "GeoJSON", "GeoJSON lines"])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times_in_a_gis_file_keep_their_zone_or_their_lack_of_one(load, tmp_path, way, zone):
    pings = CENTRES.assign(time=pd.Timestamp("2020-04-03 10:30", tz=zone))
    rows = load(WAYS[way](pings, tmp_path), [Column("time", "time")], zone="Asia/Tokyo")
    assert set(rows["time"]) == {pd.Timestamp("2020-04-03 10:30")}


def test_geoarrow_s_own_encoding_is_named(load, tmp_path):
    with pytest.raises(InputError, match="as WKB"):
        load(written("to_parquet", geometry_encoding="geoarrow")(BLOCKS, tmp_path), OUTLINES)


def test_polygons_are_no_points(load):
    with pytest.raises(InputError, match="is not a point"):
        load(BLOCKS, POINTS)


@pytest.mark.parametrize("way", ["GeoPackage", "GeoParquet", "GeoDataFrame", "EWKB"])
def test_empty_shapes_are_a_counted_drop(load, audit, tmp_path, way):
    empty = geopandas.GeoDataFrame({"block": ["c", "d"]}, geometry=[shapely.Polygon(), None], crs=4326)
    same(load((WAYS | POSTGIS)[way](pd.concat([BLOCKS, empty], ignore_index=True), tmp_path), OUTLINES))
    assert audit["t"].dropped == {"blank geometry": 2}


def test_empty_and_wrapped_points(load, audit):
    text = 'block,wkt\na,POINT EMPTY\nb,"MULTIPOINT ((2 48))"\nc,POINT Z (2 48 35)\n'
    assert load(text, POINTS).to_numpy().tolist() == [["b", 48, 2], ["c", 48, 2]]
    assert audit["t"].dropped == {"blank lat": 1}


def test_a_geopackage_s_layer_is_the_one_with_the_columns(load, tmp_path):
    path = tmp_path / "city.gpkg"
    BLOCKS.rename(columns={"block": "road"}).to_file(path, layer="roads")
    BLOCKS.to_file(path, layer="2020")
    same(load(path, OUTLINES))
    BLOCKS[:1].to_file(path, layer="2010")
    with pytest.raises(InputError, match=r"'2020', '2010'.*`sheet`"):
        load(path, OUTLINES)
    same(load(path, OUTLINES, sheet="2020"))


def test_a_shapefile_is_all_its_files(load, tmp_path):
    folder = tmp_path / "it's here!"
    folder.mkdir()
    path = WAYS["shapefile"](BLOCKS.to_crs(LONG_ISLAND_FEET), tmp_path)
    for one in tmp_path.glob("blocks.*"):
        one.rename(folder / one.name)
    path = folder / path.name
    same(load(path, OUTLINES))
    before = Table.of(path).fingerprint()
    path.with_suffix(".prj").unlink()
    assert Table.of(path).fingerprint() != before
    with pytest.raises(InputError, match=r"not in degrees.*\.prj"):
        load(path, OUTLINES)
    path.with_suffix(".dbf").unlink()
    with pytest.raises(InputError, match=r"lacks its \.dbf"):
        load(path, OUTLINES)


def test_a_feature_s_own_id_is_a_column_only_if_it_is_asked_for(load):
    features = [{"type": "Feature", "id": n, "properties": {"n": 1, "block": "2020/04/03"}} for n in (7, 9)]
    text = gzip.compress(json.dumps({"type": "FeatureCollection", "features": features}).encode())
    assert load(text, [BLOCK], columns={"block": "id"})["block"].tolist() == ["7", "9"]
    assert load(text, [BLOCK, OtherNumbers()]).to_numpy().tolist() == [["2020/04/03", 1]] * 2


def test_a_feature_with_a_misspelt_type_is_kept(load, tmp_path):
    text = WAYS["GeoJSON"](BLOCKS.to_crs(LONG_ISLAND_FEET), tmp_path).read_text()
    same(load(text.replace('"Feature"', '"feature"', 1), OUTLINES))


def test_geojson_lines_that_are_cut_short(load, tmp_path):
    text = WAYS["GeoJSON lines"](pd.concat([BLOCKS, BLOCKS]), tmp_path).read_bytes()
    with pytest.raises(InputError, match="line 4"):
        load(text[:-20], OUTLINES)
