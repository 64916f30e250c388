"""What the tables mean: each case is a kind of input that users bring."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from experiments.activity_baselines import arima
from urbanshift_jax.activity import baselines
from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data.city import LEAD_IN
from urbanshift_jax.activity.data.features import DRIVERS
from urbanshift_jax.activity.data.splits import for_testing, for_training
from urbanshift_jax.activity.evaluate import errors
from urbanshift_jax.activity.simulate import simulate
from urbanshift_jax.activity.task import TASK
from urbanshift_jax.errors import InputError
from urbanshift_jax.geo import geohash
from urbanshift_jax.study import read_toml, validate
from urbanshift_jax.tables import Audit

ROOT = Path(__file__).parents[2]
DATES = pd.date_range("2020-03-01", periods=6)
PLACES = {"a": (40.0, -88.0), "b": (40.0001, -88.0001), "far": (40.05, -88.0)}


def rows(**visits):
    """One row for each number of each place; None has no row."""
    records = [
        (day, place, *PLACES[place], count)
        for place, counts in visits.items()
        for day, count in zip(DATES, counts, strict=False)
        if count is not None
    ]
    return pd.DataFrame(records, columns=["date", "place", "lat", "lon", "visits"])


def read(visits=None, **keys):
    audit, keys = Audit(), {"visits": rows(a=[1] * 6) if visits is None else visits, **keys}
    (city,) = TASK.read(validate(TASK.study, {"cities": {"town": keys}}, name="study"), audit).cities
    return city, " ".join(audit.frame().to_numpy().ravel())


def maps(city):
    return [[None if np.isnan(count) else count for count in cell] for cell in city.visits[LEAD_IN:].T.tolist()]


def driver(city, name, dates=DATES):
    return city.drivers.on(dates)[:, DRIVERS.index(name)].tolist()


def test_an_absent_row_is_unobserved_and_a_zero_is_observed():
    table = rows(a=[5, None, 0, None, 7], far=[1, 1, 1, None, 1])
    assert maps(read(table)[0]) == [[5, None, 0, None, 7], [1, 1, 1, None, 1]]
    assert maps(read(table, absent="zero")[0]) == [[5, 0, 0, None, 7], [1, 1, 1, None, 1]]


@pytest.mark.parametrize("dropped", [[], ["place"]])
def test_a_cell_is_not_halved_while_one_of_its_places_is_missing(dropped):
    city, audit = read(rows(a=[1] * 6, b=[None, 10, None, 10, 10, None]).drop(columns=dropped))
    assert maps(city) == [[1, 11, None, 11, 11, None]]
    assert "2 cell-days are unobserved" in audit


def test_a_repeated_row_counts_once_only_under_a_place_id():
    table = rows(a=[3, 4]).iloc[[0, 0, 1]]
    city, audit = read(table)
    assert maps(city) == [[3, 4]] and "dropped" in audit
    assert maps(read(table.drop(columns="place"))[0]) == [[6, 4]]


def test_places_with_blank_ids_or_corrected_coordinates():
    table = rows(a=[1, 1, 1], b=[2, 2, 2], far=[4, 4, 4])
    table.loc[table["place"] != "a", "place"] = None
    table.loc[1, "lat"] += 1e-5
    assert maps(read(table)[0]) == [[3, 3, 3], [4, 4, 4]]


def test_order_names_and_geohashes_make_no_difference():
    table = simulate(places=9, days=10)["visits"]
    clean, _ = read(table)
    names = {"place": "shop", "date": "day", "visits": "footfall", "lat": "y_coord", "lon": "x_coord"}
    renamed = {"path": table.sample(frac=1, random_state=0).rename(columns=names), "columns": names}
    hashed = table.assign(geohash=geohash.encode(table["lat"], table["lon"], 8)).drop(columns=["lat", "lon"])
    for other in (read(renamed)[0], read(hashed)[0]):
        assert maps(other) == maps(clean) and other.names.tolist() == clean.names.tolist()
    assert set(clean.names) == set(hashed["geohash"].str[:6])
    with pytest.raises(InputError, match="precision = 5"):
        read(hashed.assign(geohash=hashed["geohash"].str[:5]))


@pytest.mark.parametrize("stray", [(0.0, 0.0), (-33.0, 151.0)])
def test_a_stray_point_is_a_counted_drop(stray):
    table = rows(a=[1] * 6, far=[2] * 6)
    table.loc[len(table)] = [DATES[0], "stray", *stray, 9]
    city, audit = read(table)
    assert maps(city) == [[1] * 6, [2] * 6] and "dropped" in audit and max(city.grid.shape) < 20


def test_cases_are_zero_before_the_first_report_and_steady_after_the_last():
    cases = pd.DataFrame({"date": [DATES[2], None, DATES[4]], "new_cases": [4, 99, 6]})
    city, audit = read(cases=cases)
    assert driver(city, "new_cases") == [0, 0, 4, 4, 6, pytest.approx(14 / 3)]
    assert "dropped: blank date" in audit


@pytest.mark.parametrize(
    ("totals", "new"),
    [([5, 15, 25, 3, 45, 55], [0, 10, 10, 0, 20, 10]), ([900, 910, 920, 700, 710, 720], [0, 10, 10, 0, 10, 10])],
)
def test_a_total_that_falls_gives_no_spike(totals, new):
    city, audit = read(cases=pd.DataFrame({"date": DATES, "total_cases": totals}))
    assert driver(city, "new_cases") == new and "falls on 1 day" in audit


def test_a_blank_policy_carries_forward_and_zero_is_no_measure():
    city, audit = read(policies=pd.DataFrame({"date": DATES[1:5], "C1": [2, None, 0, 1], "C2": [1, 1, 1, None]}))
    assert driver(city, "C1") == [0, 2, 2, 0, 1, 1] and driver(city, "C2") == [0, 1, 1, 1, 1, 1]
    assert "C3, C4" in audit
    with pytest.raises(InputError, match="C1"):
        read(policies=pd.DataFrame({"date": DATES[:1], "C1": [70]}))
    with pytest.raises(InputError, match="C1 to C8"):
        read(policies=pd.DataFrame({"date": DATES[:1], "stringency": [70]}))


def test_the_calendar_follows_the_country():
    week = pd.date_range("2020-11-23", periods=7)
    city, _ = read(policies=pd.DataFrame({"date": DATES[:1], "C1": [0], "country": ["USA"]}))
    assert driver(city, "holiday", week) == [0, 0, 0, 1, 0.5, 0, 0]
    assert driver(city, "holiday_eve", week) == [0, 0, 1, 0, 0, 0, 0]
    assert driver(city, "weekday", week) == [0, 1, 2, 3, 4, 5, 6]
    assert driver(read(country="IL")[0], "weekday", week) == [1, 2, 3, 4, 5, 6, 0]
    assert driver(read(holidays=[date(2020, 11, 25)])[0], "holiday", week) == [0, 0, 1, 0, 0, 0, 0]
    with pytest.raises(InputError, match="`country`"):
        read(country="Narnia")


def test_no_training_pair_spans_a_gap_and_later_cells_stay_unknown():
    table = simulate(places=5, days=240)["visits"]
    table = table[~table["date"].between("2020-03-01", "2020-05-31")]
    late = table[(table["place"] == "station 0") & (table["date"] > "2020-08-10")].assign(place="new", lat=40.2)
    periods = {"train": ["2020-01-01", "2020-07-31"], "test": ["2020-08-01", "2020-08-27"]}
    city, _ = read(pd.concat([table, late]), **periods)
    split = for_training(city)
    used = city.dates[np.sort(np.concatenate([split.train, split.validation]))]
    assert used.equals(pd.date_range("2020-01-03", "2020-02-29").append(pd.date_range("2020-06-03", "2020-07-31")))
    without = for_training(read(table, **periods)[0]).city
    assert split.city.grid == without.grid == for_testing(city).city.grid != city.grid
    assert split.city.span == "2020-01-01 to 2020-07-31"


def test_a_test_period_before_training_is_hidden_from_it():
    periods = {"train": ["2020-02-01", "2020-03-30"], "test": ["2020-01-10", "2020-01-31"]}
    city, _ = read(simulate(places=3, days=90)["visits"], **periods)
    assert np.isnan(for_training(city).city.visits[city.within(city.test)]).all()


@pytest.mark.parametrize(
    ("periods", "message"),
    [
        ({"train": ["2020-03-01", "2020-03-04"], "test": ["2020-03-04", "2020-03-06"]}, "overlap"),
        ({"train": ["2020-03-04", "2020-03-01"]}, "is after the last"),
        ({"train": ["2019-01-01", "2019-06-01"]}, "run from 2020-03-01 to 2020-03-06"),
        ({"test": ["2021-01-01", "2021-06-01"]}, "cities.town.test"),
    ],
)
def test_periods_that_cannot_be_used(periods, message):
    with pytest.raises(InputError, match=message):
        city, _ = read(**periods)
        for_training(city) if city.train else for_testing(city)


def test_a_map_too_large_for_every_cell_to_be_a_token():
    table = rows(a=[1] * 6, far=[1] * 6)
    table.loc[table["place"] == "far", "lon"] = -87.9
    study = validate(TASK.study, {"precision": 8, "cities": {"town": {"visits": table}}}, name="study")
    (city,) = TASK.read(study, Audit()).cities
    assert len(city.layout(ActivityConfig(tokens="inhabited")).position) == 2
    with pytest.raises(InputError, match="inhabited"):
        city.layout(ActivityConfig())


def test_arima_recovers_an_autoregression():
    random, steps = np.random.default_rng(0), [0.0]
    for shock in random.normal(0, 0.02, 299):
        steps.append(-0.7 * steps[-1] + shock)
    logs = 7 + np.cumsum(steps)
    dates = pd.date_range("2020-01-01", periods=300)
    city, _ = read(pd.DataFrame({"date": dates, "lat": 40, "lon": -88, "visits": np.expm1(logs).round()}))
    days = np.arange(250, 300)
    best = np.expm1(logs[days - 1] - 0.7 * np.array(steps)[days - 1])
    np.testing.assert_allclose(arima(city, LEAD_IN + days, (1, 1, 0))[:, 0], best, rtol=0.01)


@pytest.mark.slow
def test_baselines_on_the_real_cities():
    folder = ROOT.parent / "shared/data/covid"
    if not folder.exists():
        pytest.skip("the real data is not here")
    study = validate(TASK.study, read_toml(ROOT / "experiments/covid.toml"), name="study", folder=folder)
    published = {
        "boston": (4840, 250.9, 423.3, 474.1),
        "chicago": (11408, 93.5, 164.4, 190),
        "seoul": (30636, 932, 2774, 3500),
    }
    for whole in TASK.read(study, Audit()).cities:
        test = for_testing(whole)
        found = [errors(test.truth, baseline(test.city, test.days))["mae"] for baseline in baselines.SIMPLE.values()]
        assert (test.scored.sum(), *found) == pytest.approx(published[whole.name], rel=5e-4)
