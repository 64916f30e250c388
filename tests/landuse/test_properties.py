"""What holds for any input, through the documented calls alone, on the run of format 1 and its simulated tables."""

import tomllib
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

import urbanshift_jax as urbanshift

pytestmark = pytest.mark.slow
SAVED = Path(__file__).parents[1] / "saved_runs/format-1/landuse"
STUDY = tomllib.loads((SAVED / "study.toml").read_text())
STORM = {"storms": [{"date": "2023-09-15", "severity": 2.0}]}
CHANGES = ["base_change", "scenario_change"]


def tables():
    names = ("land_use", "visits", "sectors", "events")
    return {name: pd.read_csv(SAVED / STUDY[name], dtype={"block": str}) for name in names}


def scenario(keys, given):
    outcome = urbanshift.scenario(SAVED / "run", STUDY | given, keys, data=SAVED)
    return outcome.tables["scenario"].set_index("block").sort_index()


@cache
def clean_storm():
    return scenario(STORM, tables())


def with_row(given, name, **row):
    return given | {name: pd.concat([given[name], pd.DataFrame([row])], ignore_index=True)}


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("visits", {"date": "2024-12-23", "visits": 400}),
        ("visits", {"date": "2023-05-01", "visits": 1e12}),
        ("visits", {"date": "2001-01-01", "visits": 400}),
        ("visits", {"date": "2022-03-09", "visits": 400}),
        ("land_use", {"year": 2024, "commercial_share": 0.5}),
        ("land_use", {"year": 2021, "commercial_share": 0.5}),
        ("land_use", {"year": 1902, "commercial_share": 0.5}),
        ("sectors", {"year": 2021, "sector": "food", "visits": 20_000}),
        ("events", {"date": "2022-10-03", "severity": 1e9}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(map(str, value.values())),
)
def test_one_stray_or_absurd_row_moves_no_other_block(name, row):
    given, clean = tables(), clean_storm()
    block = np.random.default_rng(len(str(row))).choice(clean.index)
    if name == "sectors":  # The table ends a survey early, so that the stray is its latest row.
        given["sectors"] = given["sectors"].query("year == 2020")
        clean = scenario(STORM, given)
    found = scenario(STORM, with_row(given, name, block=block, **row)).drop(block, errors="ignore")
    columns = [*CHANGES, "difference_change", "period"]
    scale = clean[columns].abs().mean()
    assert found.index.equals(clean.index.drop(block))
    assert ((found[columns] - clean[columns].drop(block)).abs() <= 0.03 * scale).all(axis=None)


@pytest.mark.parametrize("seed", range(2))
def test_rows_after_the_origin_never_change_a_forecast(seed):
    """A period reads its own weeks, so for the series the origin is its end. Here they break off a year before that."""
    random, full = np.random.default_rng(seed), tables()
    keys = {"period": 2022, "storms": [{"date": "2022-01-10", "severity": 1.0}]}
    before = {
        "land_use": full["land_use"].query("year <= 2020"),
        "sectors": full["sectors"].query("year <= 2020"),
        "visits": full["visits"].query("date < '2021-07'"),
        "events": full["events"].query("date < '2022-07'"),
    }
    later = {
        "land_use": full["land_use"].query("year > 2020").assign(transit=lambda rows: random.normal(size=len(rows))),
        "sectors": full["sectors"].query("year > 2020").assign(sector="casinos"),
        "visits": pd.DataFrame({"block": full["land_use"]["block"].unique(), "date": "2022-08-01", "visits": 5}),
        "events": pd.DataFrame({"date": ["2022-08-01"], "severity": [random.uniform(1, 3)]}),
    }
    after = {name: pd.concat([before[name], later[name]]) for name in before}
    pd.testing.assert_frame_equal(scenario(keys, after)[CHANGES], scenario(keys, before)[CHANGES], check_exact=True)


@pytest.mark.parametrize("seed", range(3))
def test_every_estimate_lies_within_its_interval(seed):
    random = np.random.default_rng(seed)
    struck = random.choice(clean_storm().index, 10, replace=False).tolist()
    keys = {
        "storms": [{"date": "2023-09-15", "severity": random.uniform(0, 10**seed), "blocks": struck}],
        "changes": [{"attribute": "transit", "add": random.normal(0, 3**seed)}],
    }
    table = scenario(keys, tables())
    assert (table["difference_change_low"] <= table["difference_change"]).all()
    assert (table["difference_change"] <= table["difference_change_high"]).all()
    assert (table["difference_change_low"] < table["difference_change_high"]).all()


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"storms": [{"date": "2023-09-15", "severity": 0}]},
        {"changes": [{"attribute": "transit", "add": 0}, {"attribute": "commercial_share", "multiply": 1}]},
    ],
    ids=["empty", "calm", "same"],
)
def test_a_scenario_that_changes_nothing_gives_exactly_zero(keys):
    assert (scenario(keys, tables()).filter(like="difference") == 0).all(axis=None)


def test_ids_come_back_as_they_went_in():
    given, random = tables(), np.random.default_rng(0)
    old = given["land_use"]["block"].unique()
    odd = ["007", "7", "7.0", "1e3", "-Kx9a", "'-Kx9a", "+82-10-1", "@5vg", "=1+1", "a,b", "종로 1", "9" * 25]
    new = dict(zip(random.permutation(old), [*odd, *(f"b{number}" for number in old)], strict=False))
    outlines = shapely.from_geojson((SAVED / STUDY["blocks"]).read_text()).geoms
    given["blocks"] = pd.DataFrame({"block": old, "geometry": list(outlines)})
    given = {name: rows.assign(block=rows["block"].map(new)) for name, rows in given.items()}
    predicted = urbanshift.predict(SAVED / "run", STUDY | given).tables["predictions"].set_index("block")
    assert sorted(predicted.index) == sorted(new.values()) == list(scenario(STORM, given).index)
    shares = given["land_use"].query("year == 2022").set_index("block")["commercial_share"]
    assert predicted["start_share"].to_dict() == shares.to_dict()
