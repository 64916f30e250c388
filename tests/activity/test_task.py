"""From simulated tables to scores, forecasts and scenarios."""

import tomllib
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

from experiments.activity_transfer import trained
from urbanshift_jax.activity.data.features import POLICIES
from urbanshift_jax.activity.data.splits import for_testing
from urbanshift_jax.activity.evaluate import one_day
from urbanshift_jax.activity.simulate import POLICY_EFFECT, example, simulate
from urbanshift_jax.activity.task import TASK
from urbanshift_jax.errors import InputError, TrainingError
from urbanshift_jax.study import override, validate
from urbanshift_jax.tables import Audit
from urbanshift_jax.training import engine

pytestmark = pytest.mark.slow
FILES, TABLES = example(), simulate()


def open_study(tables=TABLES, overrides=None):
    overrides = {f"cities.riverton.{name}": table for name, table in tables.items()} | (overrides or {})
    study = validate(TASK.study, override(tomllib.loads(FILES["study.toml"]), overrides), name="study")
    return study, TASK.read(study, Audit())


def holdout(city):
    test = for_testing(city)
    return test.city, test.days


def scenario(predictor, **keys):
    keys = {"days": 14, "samples": 31} | keys
    return TASK.scenario(predictor, *open_study(), validate(TASK.scenario_settings, keys, name="scenario"))


@pytest.fixture(scope="module")
def run():
    study, data = open_study()
    predictor = trained(study, data.cities, engine.fit)
    return predictor, TASK.evaluate(predictor, study, data)


def test_it_beats_every_baseline_with_calibrated_intervals(run):
    scores, rows = run[1].scores["riverton"], run[1].tables["predictions"]
    assert list(scores) == ["model", "last_week", "yesterday", "historical_average", "trees"]
    assert len(run[1].comparisons) == 5 and all(comparison.high < 0 for comparison in run[1].comparisons)
    assert scores["trees"]["mae"] < scores["last_week"]["mae"]
    assert 0.85 < scores["model"]["coverage"] < 0.95 and 0.8 < scores["model"]["rollout_coverage"] < 0.98
    assert list(rows)[:5] == ["city", "date", "cell", "observed", "predicted"]
    assert (rows["observed"] - rows["predicted"]).abs().mean() == pytest.approx(scores["model"]["mae"], rel=1e-5)
    assert "is better than the best baseline" in run[1].finding


def test_a_scenario_recovers_the_planted_effect(run):
    schedules = tomllib.loads(FILES["scenario.toml"])["schedules"] | {"nothing": []}
    rows = scenario(run[0], schedules=schedules).tables["scenario"]
    now = (TABLES["policies"].iloc[-1][list(POLICIES)] / pd.Series(POLICIES)).mean()
    before, after = (rows[(rows["date"] >= "2021-05-02") == later] for later in (False, True))
    totals = after.groupby("schedule")[["base", "scenario"]].sum()
    for name, level in (("lockdown", 1), ("reopening", 0)):
        effect = np.log(totals.loc[name, "scenario"] / totals.loc[name, "base"])
        assert effect == pytest.approx(POLICY_EFFECT * (level - now), rel=0.3)
    for unchanged in (before, rows[rows["schedule"] == "nothing"]):
        assert len(unchanged) and not unchanged[["difference", "low", "high"]].to_numpy().any()


def test_without_policies_it_cannot_and_test_labels_never_reach_training(run):
    settings = {"model.variant": "rp", "model.layers": 0, "training.epochs": 10}
    visits = TABLES["visits"].copy()
    visits.loc[visits["date"] >= "2021-02-01", "visits"] *= 7
    study, data = open_study(TABLES, settings)
    cities = data.cities
    blind = trained(study, cities, engine.fit)
    again = trained(study, open_study(TABLES | {"visits": visits}, settings)[1].cities, engine.fit)
    jax.tree.map(np.testing.assert_array_equal, blind.weights, again.weights)
    assert blind.metadata == again.metadata

    error = one_day(blind, for_testing(cities[0]), {}).scores["model"]["mae"]
    assert error > 1.3 * run[1].scores["riverton"]["model"]["mae"]
    drivers = replace(cities[0].drivers, policies=0 * cities[0].drivers.policies)
    city, days = holdout(cities[0])
    np.testing.assert_array_equal(
        blind.next_day(city, days)[0], blind.next_day(replace(city, drivers=drivers), days)[0]
    )


def test_a_forecast_depends_on_neither_its_batch_nor_its_own_day(run):
    predictor, (city, days) = run[0], holdout(open_study()[1].cities[0])
    together = predictor.next_day(city, days[:5])[0]
    np.testing.assert_allclose(predictor.next_day(city, days[4:5])[0], together[4:], rtol=1e-5)
    future = replace(city.places, visits=city.places.visits * (city.places.day < city.dates[days[4]].toordinal()))
    np.testing.assert_array_equal(predictor.next_day(replace(city, places=future), days[:5])[0], together)


def test_predicting_a_new_city_with_a_closed_station_and_no_weekly_rhythm(run):
    tables = simulate(places=7, days=480, rhythm=0, seed=1)
    truth = tables["visits"].query("place != 'station 0'")
    closed = tables["visits"].query("place == 'station 0' and date < '2021-01-01'").assign(lat=40.1)
    tables["visits"] = pd.concat([truth[truth["date"] <= "2021-04-10"], closed])
    tables["cases"] = tables["cases"].iloc[:-20].assign(new_cases=10**6)
    outcome = TASK.predict(run[0], *open_study(tables), days=14)
    rows, notes = outcome.tables["predictions"], " ".join(outcome.notes)
    assert (rows["date"].min(), rows["date"].max()) == ("2021-04-11", "2021-04-24")
    assert ((rows["low"] >= 0) & (rows["low"] < rows["predicted"]) & (rows["predicted"] < rows["high"])).all()
    assert rows["predicted"].sum() == pytest.approx(truth.query("date > '2021-04-10'")["visits"].sum(), rel=0.15)
    assert "1 cells, unobserved" in notes and "less: new_cases is" in notes
    assert "to 2021-04-04, then stay at its last week's mean, 1,000,000 a day" in notes
    assert outcome.maps["predictions"]["cell"].tolist() == sorted(rows["cell"].unique())


def test_the_exported_pass_serves_any_city(run):
    city, days = holdout(open_study()[1].cities[0])
    predictor, forward = run[0], run[0].export()
    drivers, layout = city.drivers.on(city.dates), city.layout(predictor.model.config)
    history = city.history(days[:3], predictor.model.config.history).visits
    span = days[:3, None] + np.arange(-predictor.model.config.history, 1)
    exported = jax.export.export(jax.jit(forward.function))(**forward.arguments)
    found = exported.call(history=history, drivers=drivers[span], position=layout[0], neighbours=layout[1])
    predicted, (low, high) = predictor.next_day(city, days[:3])
    np.testing.assert_allclose(
        [found[name] for name in ("predicted", "low", "high")], [predicted, low, high], rtol=1e-4
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"city": "atlantis"}, "has riverton"),
        ({"start": "2022-01-01"}, "after two observed days"),
        ({"schedules": {"a": [{"start": "2020-01-01"}]}}, "schedules.a"),
        ({"schedules": {"a": [{"start": 5, "end": 4}]}}, "schedules.a"),
        ({"schedules": {"a": [{"policies": {"C9": 1}}]}}, "not a policy"),
        ({"schedules": {"a": [{"policies": {"C1": 4}}]}}, "0 to 3"),
        ({"schedules": {"base": []}}, "choose another"),
        ({"days": 366, "samples": 10_000, "schedules": {name: [] for name in "abcdef"}}, "fewer samples"),
    ],
)
def test_a_bad_scenario_is_refused(run, keys, message):
    with pytest.raises(InputError, match=message):
        scenario(run[0], **keys)


def test_other_cells_no_days_and_broken_weights_are_refused(run):
    with pytest.raises(InputError, match="precision = 6"):
        TASK.evaluate(run[0], *open_study(overrides={"precision": 5}))
    with pytest.raises(InputError, match="from 1 to 366"):
        TASK.predict(run[0], *open_study(), days=0)
    generator = jax.tree.map(lambda leaf: leaf * np.nan, run[0].weights["generator"])
    broken = replace(run[0], weights=run[0].weights | {"generator": generator})
    with pytest.raises(TrainingError, match="not a finite number"):
        TASK.evaluate(broken, *open_study(overrides={"cities.riverton.train": None}))


def in_city(name, visits, **keys):
    study = validate(TASK.study, {"cities": {name: TABLES | {"visits": visits, **keys}}}, name="study")
    return study, TASK.read(study, Audit())


@pytest.mark.parametrize("kept", [40, 39, 3])
def test_training_days_are_known_under_other_names_and_without_some_places(run, kept):
    visits = TABLES["visits"]
    visits = visits[visits["place"].isin(visits["place"].unique()[:kept])].assign(
        place=lambda rows: "x" + rows["place"]
    )
    with pytest.raises(InputError, match="its counts are those of riverton"):
        TASK.evaluate(run[0], *in_city("renamed", visits, test=["2021-01-31", "2021-03-01"]))


def test_another_city_under_the_same_name_is_scored(run):
    visits = TABLES["visits"].assign(visits=simulate(seed=1)["visits"]["visits"]).dropna()
    outcome = TASK.evaluate(run[0], *in_city("riverton", visits, test=["2021-01-20", "2021-01-31"]))
    assert outcome.scores["riverton"] and "taken for another city" in " ".join(outcome.notes)


def test_a_forecast_inside_the_training_period_says_so(run):
    inside = "inside the training period, 2020-02-01 to 2021-01-31"
    assert inside in scenario(run[0], start="2021-01-25").finding
    assert "training period" not in scenario(run[0], start="2021-02-01").finding
    early = TABLES["visits"].query("date < '2021-01-20'")
    assert inside in TASK.predict(run[0], *in_city("renamed", early), 14).finding
    other = early.assign(visits=early["visits"] + 1)
    assert "training period" not in TASK.predict(run[0], *in_city("riverton", other), 14).finding


def test_training_days_are_never_scored_and_too_large_a_roll_out_is_refused_before_training(run):
    earlier = {"cities.riverton.train": None, "cities.riverton.test": ["2021-01-31", "2021-03-01"]}
    with pytest.raises(InputError, match="trained on, 2020-02-01 to 2021-01-31"):
        TASK.evaluate(run[0], *open_study(overrides=earlier))
    with pytest.raises(InputError, match="fewer samples"):
        TASK.job(*open_study(simulate(places=200), {"rollout.samples": 10_000, "rollout.days": 40}))
