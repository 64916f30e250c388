"""Totals, privacy and leaks, on a simulated city where people fall silent and a district empties."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import urbanshift_jax as urbanshift
from urbanshift_jax.errors import InputError
from urbanshift_jax.footprint.simulate import EVENT, simulate
from urbanshift_jax.footprint.totals import area_responses

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
SANDY = ROOT.parent / "shared" / "data" / "sandy"
FORMAT_1 = ROOT / "tests" / "saved_runs" / "format-1" / "footprint"
TINY = {"window": 16, "stem": 2, "widths": [2], "bottleneck": 2, "tokens": 2, "condition": 2, "earlier_examples": 0}
CITY = simulate(900, side=16)


def in_district(table):
    return (table.lat > 40.009) & (table.lon > -39.988)


def disrupted(pings):
    """A third of the people stop three weeks before the event, and half of the visits to one district end with it."""
    stopped = (pings.person % 3 == 0) & (pings.time > str(EVENT - timedelta(21)))
    kept_away = in_district(pings) & (pings.person % 2 == 0) & (pings.time >= str(EVENT))
    return pings[~stopped & ~kept_away]


PINGS = disrupted(CITY.pings)
AFTER = PINGS[PINGS.time >= str(EVENT)].drop_duplicates(["person", "lat", "lon"])


def study(pings=PINGS, **keys):
    tables = {"task": "footprint", "pings": pings, "places": CITY.places, "event": EVENT}
    return tables | {"model": TINY, "training": {"max_steps": 80, "learning_rate": 0.02}} | keys


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footprint") / "run"
    urbanshift.train(study(), folder, progress=False)
    return folder


def test_totals_of_new_people_agree_with_the_observed_ones(run):
    outcome = urbanshift.evaluate(run, study())
    totals = outcome.scores["test"]["model"]
    assert outcome.protocol["test_people"] < 0.75 * outcome.protocol["people_in_totals"]
    assert totals["total_low"] < totals["total_observed"] < totals["total_high"] < 1.15 * totals["total_expected"]
    assert "all 180 test people, silent ones included" in outcome.finding


def test_a_forecast_covers_those_who_fall_silent(run):
    outcome = urbanshift.predict(run, study())
    cells = outcome.tables["cells"]
    assert cells.expected.sum() == pytest.approx(len(AFTER), rel=0.05)
    table = outcome.tables["predictions"]
    assert table.probability[table.person.astype(int) % 3 == 0].sum() < 0.03 * table.probability.sum()
    assert "inside the training period" in " ".join(outcome.notes)


def test_the_district_empties_at_the_event_of_training_and_at_no_other(run):
    later = study(PINGS.assign(time=PINGS.time + timedelta(70)), event=EVENT + timedelta(70))
    own, other = (urbanshift.predict(run, one) for one in (study(), later))
    tables = (own.tables["cells"], other.tables["cells"])
    learned, unlearned = (cells.expected[in_district(cells)].sum() - in_district(AFTER).sum() for cells in tables)
    # Among so few people chance could explain much of the fall, so the response is shrunk.
    assert 0 < learned < unlearned / 2
    assert "training" not in " ".join(other.notes)


def test_areas_that_differ_only_by_chance_get_no_response_and_small_crowds_never_do():
    random = np.random.default_rng(0)
    mean = np.full((40, 40), 20.0)
    mean[:8] = 0.01
    truth = random.gamma(10, 0.1, mean.shape)
    assert area_responses(random.poisson(mean), mean, mean)[0].std() < 0.02
    observed = random.poisson(mean * truth)
    observed[0, 0] = 4
    factor, variance = area_responses(observed, mean, mean)
    assert (factor[:8] == 1).all()
    # The posterior variance of a gamma-Poisson model with a prior of shape 10, after 20 expected visits.
    assert [((factor - truth)[8:] ** 2).mean(), variance[8:].mean()] == pytest.approx([1 / 30] * 2, rel=0.15)


def test_a_run_without_a_model_of_silence_says_whom_it_covers():
    outcome = urbanshift.predict(FORMAT_1 / "run", FORMAT_1 / "study.toml")
    assert "to be seen again, so it is too high if some fall silent" in outcome.finding
    assert "inside the training period" in " ".join(outcome.notes)


@pytest.mark.skipif(not SANDY.exists(), reason="needs the check-ins")
def test_new_yorkers_and_lower_manhattans_visitors_fall_after_sandy(tmp_path):
    sandy = ROOT / "experiments" / "sandy.toml"
    sizes = {"model": TINY | {"window": 50}, "training.max_steps": 60, "training.learning_rate": 0.02}
    totals = urbanshift.train(sandy, tmp_path / "run", SANDY, sizes, progress=False).scores["test"]["model"]
    assert totals["total_low"] < totals["total_observed"] < totals["total_high"]
    outcome = urbanshift.predict(tmp_path / "run", sandy, data=SANDY)
    low, high = map(float, outcome.finding.split("interval ")[1].split(")")[0].split(" to "))
    assert low < 2.14 < high
    district = outcome.tables["cells"].query("40.70 < lat < 40.745 and -74.02 < lon < -73.972")
    assert district.expected.sum() < 0.85 * district.earlier.sum()


def renamed(pings):
    return pings.assign(person="p" + pings.person.astype(str))


@pytest.mark.parametrize(
    "changed",
    [
        lambda: study(PINGS[PINGS.person != 7], split={"seed": 1}),
        lambda: study(renamed(PINGS)),
        lambda: study(renamed(PINGS), days_before=10, cell_metres=730),
        lambda: study(renamed(PINGS), event=EVENT - timedelta(15)),
        lambda: study(renamed(PINGS).sample(frac=0.9, random_state=0)),
    ],
    ids=[
        "one removed and another seed",
        "renamed",
        "another history and grid",
        "another event",
        "a tenth of rows lost",
    ],
)
def test_training_people_are_recognised_by_content(run, changed):
    with pytest.raises(InputError, match=r"trained on .* of these test people"):
        urbanshift.evaluate(run, changed())


def test_a_few_training_people_are_left_out_and_strangers_with_their_ids_are_scored(run):
    outcome = urbanshift.evaluate(run, study(split={"test": 182}))
    assert (outcome.protocol["training_people_left_out"], outcome.protocol["people_in_totals"]) == (2, 180)
    assert "2 of the test people, who are left out" in " ".join(outcome.notes)
    strangers = study(simulate(300, side=16, seed=1).pings)
    assert urbanshift.evaluate(run, strangers).protocol["training_people_left_out"] == 0


def test_no_value_or_difference_shows_fewer_than_five_people(run):
    few = study(PINGS[PINGS.person < 250])
    response = urbanshift.scenario(run, few, {"close": ["Schools"], "reliance": {"Health": 3}})
    for table in (response.tables["cells"], response.maps["cells"], response.tables["services"]):
        cases = table[["base", "scenario"]]
        assert cases.min().min() >= 5
        assert set(cases.count(axis=1)) == {1, 2}
        assert table.difference.isna().equals(cases.isna().any(axis=1))
    forecast = urbanshift.predict(run, few)
    cells = forecast.tables["cells"]
    assert cells[["earlier", "expected", "low", "high"]].min().min() >= 5
    assert cells.high.isna().equals(cells.expected.isna())
    assert (list(response.personal), list(forecast.personal)) == (["people"], ["predictions"])


@pytest.mark.parametrize("training", [{"precision": "bfloat16", "batch_size": 10**6}, {"batch_size": 10**8}])
def test_training_settings_change_no_answer(run, training):
    few, scenario = PINGS[PINGS.person < 20], {"reliance": {"Health": 1.1}}
    found, expected = (urbanshift.scenario(run, study(few, training=one), scenario) for one in (training, {}))
    assert expected.tables["people"].movement.any()
    pd.testing.assert_frame_equal(found.tables["people"], expected.tables["people"], check_exact=True)
    found, expected = (urbanshift.predict(run, study(few, training=one)) for one in (training, {}))
    pd.testing.assert_frame_equal(found.tables["predictions"], expected.tables["predictions"], check_exact=True)


def test_twenty_people_train_with_an_enormous_batch(tmp_path):
    few = study(PINGS[PINGS.person < 20], training={"batch_size": 10**8, "max_steps": 2})
    urbanshift.check(few)
    assert urbanshift.train(few, tmp_path / "run", progress=False).protocol["people_in_totals"] == 4
