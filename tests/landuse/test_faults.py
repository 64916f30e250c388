"""Answers say no more than training could teach, agree with themselves, and know the training data again."""

import tomllib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

import urbanshift_jax as urbanshift
from tests import examples
from tests.landuse.city import request
from urbanshift_jax.errors import InputError
from urbanshift_jax.evaluation.ranges import Range
from urbanshift_jax.evaluation.verdict import covers_too_little
from urbanshift_jax.landuse import simulate
from urbanshift_jax.landuse.ensemble import Outputs
from urbanshift_jax.landuse.model import Inputs
from urbanshift_jax.landuse.task import TASK
from urbanshift_jax.study import validate

pytestmark = pytest.mark.slow
PLANTED = simulate.Effects()
SAVED = Path(__file__).parents[1] / "saved_runs/format-1/landuse"
STORM = {"date": "2023-09-15", "severity": 1.5}
BOUNDS = ["difference_change_low", "difference_change_high"]


def city(seed=0):
    """The example, with attributes that have no effect: one of noise, one constant, and one alike in all blocks."""
    given = simulate.simulate(seed=seed)
    rows = given["land_use"]
    noise = np.random.default_rng(seed).normal(size=len(rows))
    return given | {"land_use": rows.assign(noise=noise, zoning=2.0, interest=rows["year"] % 7)}


@cache
def opened():
    one = request(city(), model={"ensemble": 1})
    return one.study, one.read()


@pytest.fixture(scope="module")
def predictor():
    return examples.trained(request(city(), model={"ensemble": 1}), opened()[1])


@pytest.fixture(scope="module")
def scored(predictor):
    return TASK.evaluate(predictor, *opened())


def what_if(predictor, **keys):
    return TASK.scenario(predictor, *opened(), validate(TASK.scenario_settings, keys, name="scenario"))


def with_metadata(predictor, **changes):
    return replace(predictor, metadata=predictor.metadata.model_copy(update=changes))


def width(outcome):
    low, high = outcome.tables["scenario"][BOUNDS].mean()
    return high - low


def assert_no_number(outcome, cause):
    table = outcome.tables["scenario"]
    assert table.filter(regex="^(scenario|difference)_").isna().all(axis=None)
    assert table.filter(like="base_").notna().all(axis=None)
    assert cause in outcome.finding
    assert not any(map(str.isdigit, outcome.finding))


@pytest.mark.parametrize(
    ("keys", "planted"),
    [({"storms": [STORM]}, 1.5 * PLANTED.storm), ({"changes": [{"attribute": "transit", "add": 1}]}, PLANTED.transit)],
    ids=["storm", "transit"],
)
def test_the_interval_covers_a_planted_effect_and_leaves_out_zero(predictor, keys, planted):
    outcome = what_if(predictor, **keys)
    low, high = outcome.tables["scenario"][BOUNDS].to_numpy().T
    assert not covers_too_little(np.mean((low <= planted) & (planted <= high)), 0.95)
    assert "no clear effect" not in outcome.finding
    assert outcome.finding.count("95% interval") == 3
    assert "to fall" in outcome.finding and "to rise" in outcome.finding


def test_an_attribute_without_an_effect_is_not_called_sure(predictor):
    outcome = what_if(predictor, changes=[{"attribute": "noise", "add": 1}])
    low, high = outcome.tables["scenario"][BOUNDS].to_numpy().T
    assert np.mean((low < 0) & (high > 0)) >= 0.95
    assert "no clear effect" in outcome.finding


def test_few_events_and_a_far_reach_widen_the_interval(predictor):
    two = with_metadata(predictor, evidence=replace(predictor.metadata.evidence, events=2))
    usual, doubtful = (what_if(one, storms=[STORM]) for one in (predictor, two))
    assert width(doubtful) > 1.5 * width(usual)
    assert "no clear effect" in doubtful.finding
    mild = with_metadata(predictor, ranges=predictor.metadata.ranges | {"severity of events": Range(0, 0.75)})
    assert width(what_if(mild, storms=[STORM])) > 1.5 * width(usual)


def test_without_folds_the_networks_give_the_interval_and_one_alone_gives_none(predictor):
    alone = what_if(with_metadata(predictor, folds=0), storms=[STORM])
    assert alone.tables["scenario"][BOUNDS].isna().all(axis=None)
    assert "There is no interval" in alone.finding
    five = {"final": predictor.metadata.trials["final"].model_copy(update={"members": list(range(5))})}
    assert 0 < width(what_if(with_metadata(predictor, folds=0, trials=five), storms=[STORM])) < 0.1


@pytest.mark.parametrize("attribute", ["zoning", "interest"])
@pytest.mark.parametrize("storms", [[], [STORM]], ids=["alone", "mixed"])
def test_an_attribute_that_never_differed_between_blocks_gets_no_number(predictor, attribute, storms):
    outcome = what_if(predictor, storms=storms, changes=[{"attribute": attribute, "add": 1}])
    assert_no_number(outcome, f"`{attribute}` never differed")


def test_leaving_such_an_attribute_as_it_is_does_no_harm(predictor):
    table = what_if(predictor, changes=[{"attribute": "zoning", "set": 2}]).tables["scenario"]
    assert (table.filter(like="difference") == 0).all(axis=None)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_storm_gets_no_number_after_city_wide_events_alone(preset, tmp_path):
    events = pd.DataFrame({"date": ["2020-10-16", "2021-09-27"], "severity": [111, 43]})
    study = tomllib.loads((SAVED / "study.toml").read_text()) | {"events": events, "preset": preset}
    overrides = {"model.weeks_per_token": 13}
    urbanshift.train(study, tmp_path / "run", SAVED, overrides)
    keys = {"storms": [STORM | {"severity": 111}]}
    outcome = urbanshift.scenario(tmp_path / "run", study, keys, tmp_path / "out", SAVED, overrides)
    assert_no_number(outcome, "no training event differed between blocks")


def test_the_class_and_the_change_agree_in_every_table(predictor, scored):
    scenario = what_if(predictor, storms=[STORM]).tables["scenario"]
    tables = [scored.tables["predictions"], scored.tables["forward_predictions"]]
    tables.append(TASK.predict(predictor, *opened(), None).tables["predictions"])
    for case in ("base_", "scenario_"):
        tables.append(scenario.filter(like=case).rename(columns=lambda name, case=case: name.removeprefix(case)))
    for table in tables:
        direction = np.sign(table["change"]) * (table["change"].abs() > 1e-5)
        assert direction.map({-1: "decrease", 0: "no_change", 1: "increase"}).tolist() == table["class"].tolist()


def test_a_change_is_moved_to_its_class_and_a_wholly_commercial_block_cannot_rise(predictor):
    ensemble = replace(predictor.ensemble(), threshold=0.01)
    share = np.float32([0.5, 0.5, 0.5, 0.5, 0.98, 1.0])
    logits = np.float32([[9, 0, 0], [9, 0, 0], [0, 9, 0], [0, 0, 9], [0, 0, 9], [0, 5, 9]])
    change = np.float32([-0.2, 0.2, 0.2, -0.2, 0.2, 0.2])
    inputs = Inputs(*[None] * 7)._replace(attributes=np.arcsinh(share)[None, :, None])
    estimate = ensemble.combine(Outputs(change[None, None], logits[None, None]), inputs)
    assert estimate.classes[0].tolist() == [0, 0, 1, 2, 2, 1]
    np.testing.assert_allclose(estimate.change[0], [-0.2, -0.010001, 0, 0.010001, 0.02, 0], atol=2e-7)


def renamed(given):
    return {name: rows.assign(block="x" + rows["block"]) if "block" in rows else rows for name, rows in given.items()}


def moved(given):
    shapes = shapely.transform(given["blocks"]["geometry"], lambda points: points + np.array([1.0, 0]))
    return given | {"blocks": given["blocks"].assign(geometry=shapes)}


def resurveyed(given):
    return given | {"land_use": given["land_use"].assign(noise=0.0)}


@pytest.mark.parametrize("disguise", [dict, moved, resurveyed])
def test_a_renamed_block_is_scored_by_the_fold_that_held_it_out(predictor, scored, disguise):
    other = request(disguise(renamed(city())), model={"ensemble": 1})
    outcome = TASK.evaluate(predictor, other.study, other.read())
    found, expected = (one.tables["predictions"].groupby("block")["split"].first() for one in (outcome, scored))
    assert found.tolist() == expected.tolist()
    if disguise is dict:
        assert outcome.scores["folds"]["model"] == pytest.approx(scored.scores["folds"]["model"])


def test_a_training_period_under_later_dates_is_not_scored_by_the_final_fit(predictor):
    given = city()
    for rows in given.values():
        if "year" in rows:
            rows["year"] += 28
        elif "date" in rows:
            rows["date"] += pd.DateOffset(years=28)
    later = request(given, splits__folds=0)
    assert TASK.evaluate(predictor, later.study, later.read()).protocol["ensembles"] == ["forward"]


def test_a_run_of_format_1_scores_its_own_city_and_another_but_not_a_renamed_one():
    study = tomllib.loads((SAVED / "study.toml").read_text())
    assert list(urbanshift.evaluate(SAVED / "run", study, data=SAVED).scores) == ["folds"]
    other = simulate.simulate(blocks=25, periods=1, sectors=1, seed=5)
    assert list(urbanshift.evaluate(SAVED / "run", study | other).scores) == ["folds"]

    given = {
        name: pd.read_csv(SAVED / study[name], dtype={"block": str}) for name in other.keys() - {"blocks", "weather"}
    }
    outlines = shapely.from_geojson((SAVED / "blocks.geojson").read_text()).geoms
    given["blocks"] = pd.DataFrame({"block": given["land_use"]["block"].unique(), "geometry": list(outlines)})
    with pytest.raises(InputError, match="training city under other ids"):
        urbanshift.evaluate(SAVED / "run", study | renamed(given))


def test_an_answer_about_a_training_period_says_so(predictor):
    def says_so(outcome):
        return any("inside the training period" in note for note in outcome.notes)

    assert says_so(what_if(predictor, period=2022))
    assert not says_so(what_if(predictor))
    given = city()
    earlier = request(given | {"land_use": given["land_use"].query("year < 2022")})
    assert says_so(TASK.predict(predictor, earlier.study, earlier.read(), None))
    other = request(moved(city(seed=1)))
    keys = validate(TASK.scenario_settings, {"period": 2022}, name="scenario")
    assert not says_so(TASK.scenario(predictor, other.study, other.read(), keys))
