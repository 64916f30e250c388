"""Publishers' layouts, on made-up rows."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest
import shapely

from urbanshift_jax.errors import InputError
from urbanshift_jax.geo import write_geojson
from urbanshift_jax.landuse.data.read import read
from urbanshift_jax.landuse.study import LanduseStudy
from urbanshift_jax.study import validate
from urbanshift_jax.tables import Column, OneOf, OtherNumbers

DATE, BLOCK, YEAR = Column("date", "date", history=True), Column("block", "id"), Column("year", "integer")
POINT = [Column("lat", "latitude"), Column("lon", "longitude")]
PINGS = [Column("person", "id"), Column("time", "time"), *POINT]
GRIDDED = [Column("person", "id"), *(Column(name, "integer") for name in ("day", "slot", "x", "y"))]
POLICIES = [DATE, *(Column(f"C{n}", "number", blank="keep") for n in range(1, 9)), Column("country", "text")]
CASES = [DATE, OneOf([Column("new_cases", "number")], [Column("total_cases", "count")])]
COUNTS = [Column("visits", "count"), Column("places", "count")]
WEEKLY, SECTORS = [BLOCK, DATE, *COUNTS], [BLOCK, YEAR, Column("sector", "category"), *COUNTS]
LAND_USE = [BLOCK, YEAR, Column("commercial_share", "number"), OtherNumbers()]
EVENTS = [DATE, Column("severity", "count"), Column("name", "text"), Column("block", "id", required=False)]
BLOCKS = pd.DataFrame(
    {
        "block": ["120010001001000", "120030001001000"],
        "geometry": [shapely.box(-82.4, 29.6, -82.3, 29.7), shapely.box(-82.3, 29.6, -82.2, 29.7)],
    }
)
WEST, EAST = BLOCKS["block"]


def records(frame):
    return frame.astype({"date": "str"} if "date" in frame else {}).to_numpy().tolist()


def test_yjmob_keeps_both_edges_and_drops_hidden_cells(load, audit):
    rows = load("uid,d,t,x,y\n0,0,0,1,200\n0,74,47,200,1\n1,60,5,999,999\n", GRIDDED)
    assert records(rows) == [["0", 0, 0, 1, 200], ["0", 74, 47, 200, 1]]
    assert audit["t"].dropped == {"cell hidden as 999": 1}


@pytest.mark.parametrize("category", ["POIcategory", "category"])
def test_yjmob_places_take_their_names_from_the_lookup(load, save, category):
    text, columns = (
        f"x,y,{category},POI_count\n1,1,2,4\n",
        [*GRIDDED[3:], Column("category", "category"), Column("count", "count")],
    )
    names = save("\ufeffFood\r\nShopping\r\n", "names.csv")
    assert records(load(text, columns)) == [[1, 1, "2", 4]]
    assert records(load(text, columns, lookup=names)) == [[1, 1, "Shopping", 4]]


SKMOB = {"columns": ["lat", "lng", "datetime", "uid"], "index": [0], "data": [[35.5, 139.5, 1585872000, 7]]}


@pytest.mark.parametrize(
    "text",
    [
        "id,user_id,tracked_at,longitude,latitude\n0,7,2020-04-02 15:00:00+00:00,139.5,35.5\n",
        "id,user_id,started_at,finished_at,geom\n0,7,2020-04-02 15:00:00+00:00,2020-04-03,POINT (139.5 35.5)\n",
        ",lat,lng,datetime,uid\n0,35.5,139.5,2020-04-03 00:00:00,7\n",
        json.dumps(["<class 'skmob.core.trajectorydataframe.TrajDataFrame'>", json.dumps(SKMOB), {}, ["datetime"]]),
    ],
    ids=["positionfixes", "staypoints", "skmob csv", "skmob json"],
)
def test_mobility_libraries(load, text):
    assert records(load(text, PINGS, zone="Asia/Tokyo")) == [["7", pd.Timestamp("2020-04-03"), 35.5, 139.5]]


TITLES = [
    "School closing",
    "Workplace closing",
    "Cancel public events",
    "Restrictions on gatherings",
    "Close public transport",
    "Stay at home requirements",
    "Restrictions on internal movement",
    "International travel controls",
]
LEVELS = [3, 2, 1, 4, 0, 3, 2, 4]


def oxcgrt(suffixes=("",) * 8, regions=("",)):
    levels = {}
    for number, (title, suffix, level) in enumerate(zip(TITLES, suffixes, LEVELS, strict=True), 1):
        levels |= {f"C{number}NV_{title}": 1} if suffix else {}
        levels |= {f"C{number}{suffix}_{title}": level, f"C{number}{suffix}_Flag": 1}
    place = {"CountryName": "Japan", "CountryCode": "JPN", "RegionName": list(regions), "Date": 20200403}
    return pd.DataFrame(place | levels | {"ConfirmedCases": 9})


@pytest.mark.parametrize("suffixes", [("",) * 8, (*"MMMMMMM", "EV")], ids=["2021", "final"])
def test_oxcgrt_levels(load, suffixes):
    text = oxcgrt(suffixes).to_csv(index=False)
    assert records(load(text, POLICIES)) == [["2020-04-03", *LEVELS, "JPN"]]
    assert records(load(text, CASES)) == [["2020-04-03", 9]]


def test_early_oxcgrt_is_renumbered_and_keeps_blank_apart_from_zero(load):
    names = [*TITLES[:3], TITLES[4], "Public information campaigns", *TITLES[6:]]
    header = ",".join(f"S{number}_{title}" for number, title in enumerate(names, 1))
    rows = load(f"CountryName,CountryCode,Date,{header},\nJapan,JPN,20200403,2,,0,1,0,2,3,\t\n", POLICIES)
    np.testing.assert_array_equal(rows.iloc[0, 1:9].astype(float), [2, np.nan, 0, np.nan, 1, np.nan, 2, 3])


def test_several_jurisdictions_are_listed(load):
    text = oxcgrt(regions=("", "Osaka")).to_csv(index=False)
    with pytest.raises(InputError, match=r"2 jurisdictions.*Japan / Osaka.*`where`"):
        load(text, POLICIES)
    assert len(load(text, POLICIES, where={"RegionName": ""})) == 1


JHU = """FIPS,Admin2,Province_State,Country_Region,Lat,1/12/20,1/13/20
17031.0,Cook,Illinois,US,41.8,1,3
17097.0,Lake,Illinois,US,42.3,10,30
27031.0,Cook,Minnesota,US,47.9,100,300
"""


def test_jhu_areas_are_chosen_and_summed(load):
    assert records(load(JHU, CASES, where={"FIPS": 17031})) == [["2020-01-12", 1], ["2020-01-13", 3]]
    assert load(JHU, CASES, where={"Province_State": "Illinois"})["total_cases"].tolist() == [11, 33]
    world = "Province/State,Country/Region,Lat,Long,1/22/2020\n,Japan,36,138,2\n"
    assert records(load(world, CASES)) == [["2020-01-22", 2]]


@pytest.mark.parametrize("where", [{}, {"Admin2": "Cook"}, {"Admin2": "Nowhere"}])
def test_jhu_needs_one_city(load, where):
    with pytest.raises(InputError, match="`where`"):
        load(JHU, CASES, where=where)


def patterns(*places):
    names = ["placekey", "parent_placekey", "naics_code", "longitude", "polygon_wkt", "raw_visit_counts"]
    return pd.DataFrame(places, columns=names).assign(latitude=29.65, date_range_start="2022-09-26T00:00:00-04:00")


SHOPS = [("a", None, 722511, -82.35, "P1", 100), ("b", None, 4451, -82.36, "P1", 100)]


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_a_shared_polygon_counts_once(load, audit, case):
    others = [("c", None, 722513, -82.25, "P2", 100), ("d", None, 7225, -80.0, "P3", 9)]
    text = patterns(*SHOPS, *others).rename(columns=case).to_csv(index=False)
    assert records(load(text, WEEKLY, blocks=BLOCKS)) == [[WEST, "2022-09-26", 100, 2], [EAST, "2022-09-26", 100, 1]]
    assert audit["t"].dropped == {"outside every block": 1}
    assert records(load(text, SECTORS, blocks=BLOCKS)) == [
        [WEST, 2022, "445", 50, 1],
        [WEST, 2022, "722", 50, 1],
        [EAST, 2022, "722", 100, 1],
    ]


def test_a_mall_includes_its_shops(load):
    mall = [
        ("m", None, 531120, -82.35, "P1", 90),
        ("a", "m", 7225, -82.35, "P1", 90),
        ("b", "m", 4451, -82.36, "P2", 7),
    ]
    assert records(load(patterns(*mall), WEEKLY, blocks=BLOCKS)) == [[WEST, "2022-09-26", 90, 3]]


def test_safegraph_joins_its_places_and_adds_up_a_divided_polygon(load, save, audit):
    rows = patterns(SHOPS[0], ("b", None, 4451, -82.36, "P1", 20), ("c", None, 4451, -82.36, "P4", 5))
    weekly = rows[["placekey", "parent_placekey", "date_range_start", "raw_visit_counts"]].to_csv(index=False)
    places = rows[:2].drop(columns=["date_range_start", "raw_visit_counts"]).rename(columns=str.upper)
    with pytest.raises(InputError, match="`lookup`"):
        load(weekly, WEEKLY, blocks=BLOCKS)
    found = load(weekly, WEEKLY, blocks=BLOCKS, lookup=save(places.to_csv(index=False), "places.csv"))
    assert records(found) == [[WEST, "2022-09-26", 120, 2]]
    assert audit["t"].dropped == {"place not in `lookup`": 1}


def test_parcels_become_shares_of_area(load):
    shapes = [
        shapely.box(-82.39, 29.61, -82.38, 29.62),
        shapely.box(-82.38, 29.61, -82.35, 29.62),
        shapely.box(-82.29, 29.61, -82.28, 29.62),
    ]
    parcels = pd.DataFrame({"year": 2020, "DOR_UC": ["011", "001", "001"], "geometry": shapes, "LND_VAL": [10, 30, 5]})
    options = {"format": "parcels", "blocks": BLOCKS, "columns": {"use": "DOR_UC", "value": "LND_VAL"}}
    rows = load(parcels, LAND_USE, commercial=[11], **options)
    assert rows[["block", "parcels", "value"]].to_numpy().tolist() == [[WEST, 2, 20], [EAST, 1, 5]]
    np.testing.assert_allclose(rows["commercial_share"], [0.25, 0])
    with pytest.raises(InputError, match=r"`commercial`.*'001'"):
        load(parcels, LAND_USE, commercial=["retail"], **options)


@pytest.mark.parametrize(
    ("units", "values"), [("standard", (1, 10, 68)), ("metric", (25.4, 4.4704, 20)), ("tenths", (254, 44.7040, 200))]
)
def test_ghcn_units_flags_and_missing_values(load, units, values):
    rain, wind, heat = values
    text = (
        "STATION,DATE,LATITUDE,PRCP,PRCP_ATTRIBUTES,AWND,TMAX,WDF5\n"
        f'USW00012816,2016-01-01,29.7,{rain},"T,,W,2400",{wind},  {heat},350\n'
        f'USW00012816,2016-01-02,29.7,{rain},",O,W",-9999,{heat},10\n'
    )
    rows = load(text, [DATE, OtherNumbers()], units=units)
    assert list(rows) == ["date", "max_temperature", "precipitation", "wind"]
    np.testing.assert_allclose(rows.iloc[:, 1:], [[20, 25.4, 4.4704], [20, np.nan, np.nan]])
    with pytest.raises(InputError, match="`units`"):
        load(text, [DATE, OtherNumbers()])


FEMA = """disasterNumber,declarationType,incidentType,declarationTitle,ihProgramDeclared,incidentBeginDate,incidentEndDate,fipsStateCode,fipsCountyCode,designatedArea
3615,EM,Tropical Storm,TROPICAL STORM HELENE,0,2024-09-22T00:00:00.000Z,2024-10-07T00:00:00.000Z,12,001,Alachua (County)
4828,DR,Hurricane,HURRICANE HELENE,1,2024-09-23T00:00:00.000Z,2024-10-07T00:00:00.000Z,12,001,Alachua (County)
4834,DR,Hurricane,HURRICANE MILTON,0,2024-10-05T00:00:00.000Z,,12,001,Alachua (County)
3622,EM,Hurricane,HURRICANE MILTON,0,2024-10-05T00:00:00.000Z,,12,000,Statewide
4834,DR,Hurricane,HURRICANE MILTON,1,2024-10-05T00:00:00.000Z,,12,115,Sarasota (County)
"""  # noqa: E501


def test_fema_counts_each_storm_once_in_each_county(load):
    assert records(load(FEMA, EVENTS, blocks=BLOCKS)) == [
        ["2024-09-22", 3, "HURRICANE HELENE", WEST],
        ["2024-10-05", 1, "HURRICANE MILTON", EAST],
        ["2024-10-05", 2, "HURRICANE MILTON", WEST],
    ]


def test_fema_needs_a_county_if_the_blocks_name_none(load):
    blocks = BLOCKS.assign(block=["west", "east"])
    with pytest.raises(InputError, match=r"2 counties.*`where`"):
        load(FEMA, EVENTS, blocks=blocks)
    assert load(FEMA, EVENTS, blocks=blocks, where={"fipsCountyCode": 1})["severity"].tolist() == [3, 2]


def hurdat2(radii, last=""):
    fixes = [
        f"20220928, {time},  , HU, {lat}N,  82.4W, 100,  950, {radii}{last}\n"
        for time, lat in (("0000", 28.0), ("1200", 31.0))
    ]
    return "AL092022,                IAN,      2,\n" + "".join(fixes)


def blocks_east_of_the_track(miles):
    lon = -82.4 + np.array(miles) * 1852 / 96_830
    return pd.DataFrame({"block": [f"{one:03}" for one in miles], "geometry": shapely.points(lon, 29.65)})


def test_hurdat2_winds_follow_the_radii(load):
    text = hurdat2(", ".join(["100"] * 4 + ["60"] * 4 + ["40"] * 4), ", 20")
    rows = load(text, EVENTS, blocks=blocks_east_of_the_track([10, 30, 80, 120])).sort_values("block")
    assert rows["block"].tolist() == ["010", "030", "080"]
    np.testing.assert_allclose(rows["severity"], [100, 82, 42], atol=1)
    assert set(rows["date"]) == {pd.Timestamp("2022-09-28")}


def test_hurdat2_winds_are_on_the_side_of_their_quadrant(load):
    text = hurdat2("100, 100, 10, 10, " + ", ".join(["0"] * 8), ",")
    assert load(text, EVENTS, blocks=blocks_east_of_the_track([-50, 50]))["block"].tolist() == ["050"]


def test_hurdat2_without_radii_is_a_rankine_vortex(load):
    rows = load(hurdat2(", ".join(["-999"] * 12), ","), EVENTS, blocks=blocks_east_of_the_track([100]))
    np.testing.assert_allclose(rows["severity"], [50], atol=0.5)


def test_hurdat2_cut_short(load):
    with pytest.raises(InputError, match="middle of storm AL092022"):
        load(hurdat2(", ".join(["0"] * 12)).rsplit("20220928", 1)[0], EVENTS, blocks=BLOCKS)


def test_an_option_of_another_format_is_refused(load):
    with pytest.raises(InputError, match="`units` is an option of GHCN"):
        load("date,rain\n2020-01-01,1\n", [DATE, OtherNumbers()], units="metric")


def test_jhu_sums_namesakes_that_are_chosen_by_their_ids(load):
    text = JHU + "18089.0,Lake,Indiana,US,41.4,1000,3000\n"
    assert load(text, CASES, where={"FIPS": [17031, 17097, 18089]})["total_cases"].tolist() == [1011, 3033]


def test_oxcgrt_s_simplified_file_and_its_region(load):
    names = [*(f"C{number}M" for number in range(1, 8)), "C8EV"]
    header = ",".join(f"{name}_combined_numeric" for name in names)
    text = f"CountryName,CountryCode,RegionName,RegionCode,Date,{header}\n"
    text += "United Kingdom,GBR,England,UK_ENG,20200403,2.5,2,0.5,4,0,3,2,4\n"
    assert records(load(text, [*POLICIES, Column("region", "text")])) == [["2020-04-03", *LEVELS, "GBR", "UK_ENG"]]


LOTS = [shapely.box(-82.39, 29.61, -82.38, 29.62), shapely.box(-82.38, 29.61, -82.37, 29.62)]
PARCELS = {"format": "parcels", "blocks": BLOCKS, "commercial": ["shop"]}


@pytest.mark.parametrize("kept", [["geometry"], ["geometry", "area"], ["lat", "lon", "area"]], ids="+".join)
def test_flats_share_the_lot_of_their_building(load, kept):
    lots = [LOTS[0], *[LOTS[1], LOTS[1].reverse()] * 10]
    rows = pd.DataFrame({"geometry": lots, "area": 900.0, "lat": 29.615, "lon": [lot.centroid.x for lot in lots]})
    rows = rows[kept].assign(parcel=range(21), year=2020, use=["shop"] + ["flat"] * 20)
    found = load(rows, LAND_USE, **PARCELS)
    assert (found["commercial_share"][0], found["parcels"][0]) == (pytest.approx(0.5), 21)


def test_flats_keep_floor_areas_of_their_own(load):
    rows = pd.DataFrame({"geometry": LOTS[0], "area": [10, 30, 60], "use": ["shop", "flat", "flat"], "year": 2020})
    assert load(rows, LAND_USE, **PARCELS)["commercial_share"][0] == 0.1


@pytest.mark.parametrize("area", [{}, {"area": [200, 200, 100]}, {"area": [150, 50, 100]}])
def test_a_parcel_in_two_parts_is_one(load, area):
    shapes = [*LOTS, shapely.box(-82.37, 29.61, -82.36, 29.62)]
    rows = pd.DataFrame({"parcel": list("aab"), "use": ["shop", "shop", "home"], "geometry": shapes, **area})
    found = load(pd.concat([rows, rows[:1]]).assign(year=2020), LAND_USE, **PARCELS)
    assert (found["commercial_share"][0], found["parcels"][0]) == (pytest.approx(2 / 3), 2)
    with pytest.raises(InputError, match="disagree for parcel 'a'"):
        load(pd.concat([rows, rows[:1].assign(use="home")]).assign(year=2020), LAND_USE, **PARCELS)


def test_one_polygon_among_points_takes_no_weight_from_them(load):
    shapes = [LOTS[0], *shapely.points([-82.36, -82.35, -82.34], 29.65)]
    rows = pd.DataFrame({"geometry": shapes, "use": ["shop", "home", "home", "home"], "year": 2020, "n": 3})
    found = load(rows, LAND_USE, columns={"commercial": "n", "lot": "n"}, **PARCELS)
    assert found[["commercial_share", "commercial", "lot"]].to_numpy().tolist() == [[0.25, 3, 3]]


GHCN_LONG = """USW00012816,20160101,PRCP,254,,,W,2400
USW00012816,20160101,TMAX,200,,,W,
USW00012816,20160101,WDF5,350,,,W,
USW00012816,20160102,PRCP,9000,,X,W,2400
USW00012816,20160102,TMAX,-50,,,W,
"""


@pytest.mark.parametrize("header", ["", "ID,DATE,ELEMENT,DATA_VALUE,M_FLAG,Q_FLAG,S_FLAG,OBS_TIME\n"])
def test_ghcn_s_long_form_gets_a_column_for_each_element(load, length, header):
    rows = load(header + GHCN_LONG, [DATE, OtherNumbers()])
    assert list(rows) == ["date", "max_temperature", "precipitation"]
    np.testing.assert_allclose(rows.iloc[:, 1:], [[20, 25.4], [-5, np.nan]])


def test_any_long_table_gets_a_column_for_each_quantity(load):
    rows = load("date,variable,value\n2020-01-01,Rain,1\n2020-01-01,wind,20\n", [DATE, OtherNumbers()])
    assert rows.iloc[0, 1:].to_dict() == {"rain": 1, "wind": 20}


def test_ghcn_parts_may_have_different_elements(load, save):
    save("STATION,DATE,PRCP,TMAX\nUSW00012816,2016-01-01,1,20\n", "parts/a.csv")
    parts = save("STATION,DATE,AWND,PRCP\nUSC00083321,2016-01-01,5,3\n", "parts/b.csv").with_name("*")
    rows = load(parts, [DATE, OtherNumbers()], units="metric")
    assert rows.iloc[0, 1:].to_dict() == {"max_temperature": 20, "precipitation": 2, "wind": 5}


GSOD = """STATION,DATE,PRCP,TEMP,WDSP,GUST,MAX
72214612816,2016-01-01," 1.00","  68.0"," 10.0",999.9,9999.9
72214612816,2016-01-02,99.99,"  32.0",999.9,999.9,"  50.0"
"""


@pytest.mark.parametrize("options", [{}, {"units": "standard"}])
def test_gsod_is_not_taken_for_ghcn(load, options):
    rows = load(GSOD, [DATE, OtherNumbers()], **options)
    assert list(rows) == ["date", "max_temperature", "precipitation", "temperature", "wind"]
    np.testing.assert_allclose(rows.iloc[:, 1:], [[np.nan, 25.4, 20, 5.14444], [10, np.nan, 0, np.nan]], atol=1e-5)
    rain_alone = "".join(",".join(line.split(",")[:3]) + "\n" for line in GSOD.splitlines())
    np.testing.assert_array_equal(load(rain_alone, [DATE, OtherNumbers()], **options)["precipitation"], [25.4, np.nan])


def test_one_block_without_a_census_id_leaves_the_others_their_counties(load):
    blocks = pd.concat([BLOCKS, BLOCKS[:1].assign(block="harbour")])
    rows = load(FEMA, EVENTS, blocks=blocks)
    assert rows.groupby("block")["severity"].max().to_dict() == {WEST: 3, EAST: 1, "harbour": 3}


def test_hurdat2_keeps_a_fix_at_99_west(load, audit):
    text = hurdat2(", ".join(["-999"] * 12), ",").replace("82.4W", "99.0W")
    blocks = pd.DataFrame({"block": ["a"], "geometry": [shapely.Point(-99, 29.65)]})
    assert load(text, EVENTS, blocks=blocks)["severity"].tolist() == [100]
    assert not audit["t"].dropped


def test_hurdat2_s_mistyped_positions_are_a_counted_drop(load, audit):
    unknown = ", -999" * 14
    typos = f"19690929, 0600,  , EX, 63.3N    7.5E,  70{unknown}\n19690929, 1200,  , EX, 38.83,  51.0W,  50{unknown}\n"
    rows = load(f"AL211969, UNNAMED, 2,\n{typos}" + hurdat2(", ".join(["-999"] * 12)), EVENTS, blocks=BLOCKS)
    assert rows["severity"].tolist() == [100, 100]
    assert audit["t"].dropped == {"mistyped position": 2}


def test_a_publisher_s_file_that_passed_through_other_programs(load):
    tidied = oxcgrt().rename(columns={"CountryName": "country_name", "CountryCode": "Country Code"})
    assert records(load(tidied, POLICIES)) == [["2020-04-03", *LEVELS, "JPN"]]
    grouped = 'Province/State,Country/Region,4/13/20\n,,cases\n,Japan,"7,370"\n'
    assert records(load(grouped, CASES)) == [["2020-04-13", 7370]]
    local = FEMA.replace("2024-09-22T00:00:00.000Z", "2024-09-21T20:00:00-04:00")
    assert records(load(local, EVENTS, blocks=BLOCKS))[0][0] == "2024-09-22"
    parcels = pd.DataFrame({"block": "a", "year": 2020, "use": ["shop", "Shop.", "ｓｈｏｐ", "home"]})
    assert load(parcels, LAND_USE, **PARCELS)["commercial_share"][0] == 0.75


STUDY = """
task = "landuse"
blocks = "blocks.geojson"
land_use = { path = "parcels.csv", format = "parcels", commercial = ["shop"] }
visits = "patterns-*.csv"
sectors = "patterns-*.csv"
weather = { path = "ghcn.csv", units = "standard" }
events = "fema.csv"
"""


def test_a_study_of_publishers_files_needs_no_code(save, tmp_path, audit):
    write_geojson(BLOCKS.rename(columns={"block": "GEOID20"}), tmp_path / "blocks.geojson")
    save("year,use,lat,lon\n2022,shop,29.65,-82.35\n2022,home,29.65,-82.35\n2024,shop,29.65,-82.35\n", "parcels.csv")
    for week in ("2022-09-26", "2022-10-03"):
        save(patterns(*SHOPS).assign(date_range_start=week).to_csv(), f"patterns-{week}.csv")
    save("STATION,DATE,PRCP\nUSW00012816,2022-09-27,1.00\n", "ghcn.csv")
    save(FEMA, "fema.csv")
    city = read(validate(LanduseStudy, tomllib.loads(STUDY), name="study", folder=tmp_path), audit)
    assert (city.share(2022).tolist(), city.share(2024).tolist(), city.sectors) == ([0.5], [1], ["445", "722"])
    assert (city.weather, audit["visits"].dates) == (["precipitation"], ("2022-09-26", "2022-10-03"))
    assert city.severity.tolist() == [[3, 2]]
