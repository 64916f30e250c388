"""What holds for any input, through the documented API alone, with a saved run."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import urbanshift_jax as urbanshift

pytestmark = pytest.mark.slow

RUN = Path(__file__).parents[1] / "saved_runs/format-1/activity/run"
DATES = pd.date_range("2020-03-02", periods=100)
ORIGIN = DATES[70]
CELLS = ["dp17t3", "dp17t9", "dp17tc", "dp17w1", "dp17w3"]
"""Six places lie in these, the last two in the first."""
OPEN = {f"C{number}": 0 for number in range(1, 9)}
SEEDS = range(3)


def tables(seed):
    random = np.random.default_rng(seed)
    means = random.uniform(500, 2000, 6) * np.where(DATES.day_of_week < 5, 1, 0.6)[:, None]
    visits = {
        "date": DATES.repeat(6),
        "place": np.tile(list("abcdef"), len(DATES)),
        "geohash": np.tile([*CELLS, CELLS[0]], len(DATES)),
        "visits": random.poisson(means).ravel(),
    }
    return {
        "visits": pd.DataFrame(visits),
        "cases": pd.DataFrame({"date": DATES, "new_cases": random.poisson(20, len(DATES))}),
        "policies": pd.DataFrame({"date": DATES[:1], **dict.fromkeys(OPEN, 2)}),
    }


def study(city, name="town"):
    return {"task": "activity", "rollout": {"days": 14, "samples": 100}, "cities": {name: city}}


def predict(city):
    return urbanshift.predict(RUN, study(city)).tables["predictions"].set_index(["cell", "date"])


def scenario(city, schedules, name="town", **keys):
    return urbanshift.scenario(RUN, study(city, name), {"days": 14, "schedules": schedules, **keys}).tables


@pytest.mark.parametrize("kind", ["100 times", "a million times", "years later", "years before", "far away"])
@pytest.mark.parametrize("seed", SEEDS)
def test_one_stray_or_absurd_row_moves_no_other_cell(seed, kind):
    city = tables(seed)
    visits = city["visits"].copy()
    row = np.random.default_rng(seed).integers(len(visits) - 6 * 14, len(visits))
    if kind.endswith("times"):
        visits.loc[row, "visits"] *= 100 if kind == "100 times" else 10**6
    elif kind == "far away":
        visits.loc[row, "geohash"] = "s00000"
    else:
        visits.loc[row, "date"] += pd.Timedelta(days=800 if kind == "years later" else -800)
    clean, found = (
        predict(one).drop(city["visits"]["geohash"][row], level="cell") for one in (city, city | {"visits": visits})
    )
    pd.testing.assert_series_equal(found["predicted"], clean["predicted"], rtol=0.03)


def eventful(seed):
    """A place that is absent around the origin and returns, one that moves after it, and a gap in the cases."""
    city = tables(seed)
    visits = city["visits"]
    away = np.random.default_rng(seed).integers(2, 40)
    visits = visits[(visits["place"] != "f") | ~visits["date"].between(DATES[70 - away], DATES[75])].copy()
    visits.loc[(visits["place"] == "b") & (visits["date"] > DATES[95]), "geohash"] = "dp17x0"
    cases = city["cases"].drop(range(66, 72))
    cases.loc[72:, "new_cases"] *= 2
    return city | {"visits": visits, "cases": cases}


def until(city, end):
    return city | {name: city[name][city[name]["date"] < end] for name in ("visits", "cases")}


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_after_an_origin_change_no_scenario_from_it(seed):
    city = eventful(seed)
    city["cases"] = until(city, ORIGIN)["cases"]
    schedules = {"open": [{"policies": OPEN}]}
    whole, cut = (scenario(one, schedules, start=ORIGIN.date()) for one in (city, until(city, ORIGIN)))
    for name in ("scenario", "summary"):
        pd.testing.assert_frame_equal(whole[name], cut[name], check_exact=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_after_a_test_change_none_of_its_forecasts_or_scores(seed):
    city = eventful(seed) | {"test": [DATES[45].date(), DATES[69].date()]}
    whole, cut = (urbanshift.evaluate(RUN, study(one)) for one in (city, until(city, ORIGIN)))
    pd.testing.assert_frame_equal(whole.tables["predictions"], cut.tables["predictions"], check_exact=True)
    assert whole.scores == cut.scores and "rollout_mae" in whole.scores["town"]["model"]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_estimate_lies_within_its_interval(seed):
    city = tables(seed)
    # Noisy counts, a lockdown ahead and a long horizon part the sampled paths from the one with no noise.
    city["visits"]["visits"] *= np.random.default_rng(seed).lognormal(0, 0.1 * seed, len(city["visits"]))
    city["policies"] = pd.DataFrame({"date": DATES[[0, -1]] + pd.Timedelta(days=5), **dict.fromkeys(OPEN, (0, 2))})
    results = scenario(city, {"open": [{"policies": OPEN}], "cases": [{"case_factor": 30}]}, seed=seed, days=120)
    for table, estimate in (
        (predict(city), "predicted"),
        (results["scenario"], "difference"),
        (results["summary"], "percent"),
    ):
        assert table[estimate].between(table["low"], table["high"]).all() and table[estimate].any()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_scenario_that_changes_nothing_gives_exactly_zero(seed):
    city = tables(seed)
    results = scenario(city, {"empty": [], "same": [{"policies": {"C1": 2}, "case_factor": 1}]}, seed=seed)
    assert not results["scenario"][["difference", "low", "high"]].to_numpy().any()
    assert not results["summary"][["difference", "percent", "low", "high"]].to_numpy().any()
    assert results["scenario"]["scenario"].tolist() == results["scenario"]["base"].tolist()


@pytest.mark.parametrize("name", ["007", "-Kx9a", "'=1+1", "서울 <b>", "NA"])
def test_ids_come_back_as_they_went_in(name):
    rows = scenario(tables(0), {name: []}, name)["scenario"]
    assert set(rows["city"]) == set(rows["schedule"]) == {name} and set(rows["cell"]) == set(CELLS)
