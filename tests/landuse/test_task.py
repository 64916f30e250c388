"""Training on the example, whose effects are known, and everything that uses the trained run."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import f1_score

from tests import examples
from tests.landuse.city import example, request, tables, trained_example
from urbanshift_jax.errors import InputError, TrainingError
from urbanshift_jax.landuse import simulate
from urbanshift_jax.landuse.data.splits import plan
from urbanshift_jax.landuse.ensemble import padded_inputs
from urbanshift_jax.landuse.forecast import PROBABILITIES
from urbanshift_jax.landuse.task import TASK
from urbanshift_jax.study import validate

pytestmark = pytest.mark.slow
PLANTED = simulate.Effects()


@pytest.fixture(scope="module")
def opened():
    return example().study, example().read()


@pytest.fixture(scope="module")
def predictor():
    return trained_example()


@pytest.fixture(scope="module")
def outcome(predictor, opened):
    return TASK.evaluate(predictor, *opened)


def what_if(predictor, opened, **keys):
    return TASK.scenario(predictor, *opened, validate(TASK.scenario_settings, keys, name="scenario"))


def attribute(panel, name):
    return np.sinh(panel.periods.attributes[..., panel.attributes.index(name)])


def planted_terms(panel):
    """What storms, competition and transit add to each change: (periods, blocks, 3)."""
    periods = panel.periods
    storms = (periods.severity * (periods.event_weeks >= 0)[:, None]).sum(-1)
    competition = [
        simulate.rivals_mean(investment, mass.argmax(1), mass.sum(1), periods.position)
        for investment, mass in zip(attribute(panel, "investment"), periods.mass, strict=True)
    ]
    terms = np.stack([storms, competition, attribute(panel, "transit")], -1)
    return terms * [PLANTED.storm, PLANTED.competition, PLANTED.transit]


def learned_shares(predictor, study, city):
    """How much of the planted storm and competition effects the forward test's predictions hold.

    The regression allows for all that a model reads without events and sectors. Storms are smooth in space, so in one
    period they go with the nearest blocks' investment by chance (here by -0.4), and would take the credit for it.
    """
    panel = plan(study, city).panel
    investment = attribute(panel, "investment")[-1]
    graph = panel.periods.inputs(study.model).graph
    edges = pd.DataFrame({"sender": graph.senders[-1], "receiver": graph.receivers[-1]}).query("sender != receiver")
    nearby = edges.assign(investment=investment[edges["sender"]]).groupby("receiver")["investment"].mean()
    terms = np.column_stack([planted_terms(panel)[-1], investment, nearby, np.ones(len(investment))])
    estimate = predictor.ensemble("forward").estimate(padded_inputs(panel.periods, study.model))
    return np.linalg.lstsq(terms, estimate.mean_change[-1])[0][:2]


def test_it_learns_the_planted_effects_and_cannot_without_their_inputs(predictor, opened):
    assert (learned_shares(predictor, *opened) > 0.35).all()
    no_dips = simulate.simulate(effects=simulate.Effects(dip=0))
    blind = request(no_dips, model={"events": False, "sectors": False, "ensemble": 1}, splits__folds=0)
    city = blind.read()
    assert (np.abs(learned_shares(examples.trained(blind, city), blind.study, city)) < 0.15).all()


def test_it_matches_trees_with_its_own_inputs_and_nears_trees_that_are_told_the_planted_terms(outcome, opened):
    panel, trials, *_ = plan(*opened)
    terms, classes = planted_terms(panel), panel.periods.classes
    trees = HistGradientBoostingClassifier(max_depth=3, class_weight="balanced")
    for group, scores in outcome.scores.items():
        own = [trial for trial in trials if trial.group == group]
        told = [trees.fit(terms[one.development], classes[one.development]).predict(terms[one.test]) for one in own]
        best = f1_score(np.concatenate([classes[one.test] for one in own]), np.concatenate(told), average="macro")
        chance = 1 / 3
        assert 0.75 < (scores["model"]["macro_f1"] - chance) / (best - chance) < 1
        assert scores["model"]["mae"] < 0.85 * scores["no_change"]["mae"]
    assert [one.high > 0 for one in outcome.comparisons if one.baseline == "trees_same_inputs"] == [True, True]


def test_predictions_are_whole_and_calibrated(outcome):
    table = outcome.tables["predictions"]
    assert list(table.columns[:7]) == ["block", "period", "change", "class", *PROBABILITIES]
    assert len(table.drop_duplicates(["block", "period"])) == len(table) == 800
    np.testing.assert_allclose(table[PROBABILITIES].sum(axis=1), 1, atol=1e-5)
    assert outcome.scores["folds"]["model"]["calibration_error"] < 0.06


def test_a_storm_lowers_shares_by_about_the_planted_amount_and_most_where_it_strikes(predictor, opened):
    struck = list(range(1, 41))
    table = what_if(predictor, opened, storms=[{"date": "2023-09-15", "severity": 1.5, "blocks": struck}]).tables[
        "scenario"
    ]
    hit = table["block"].astype(int).isin(struck)
    assert 0.4 < table["difference_change"][hit].mean() / (1.5 * PLANTED.storm) < 1.6
    assert table["difference_probability_decrease"][hit].mean() > 0.1
    assert (table["difference_change"][~hit] == 0).all()
    assert table["scenario_probability_decrease"].is_monotonic_decreasing


def test_a_changed_attribute_moves_shares_by_about_the_planted_amount(predictor, opened):
    table = what_if(predictor, opened, changes=[{"attribute": "Transit", "add": 1}]).tables["scenario"]
    assert 0.4 < table["difference_change"].mean() / PLANTED.transit < 1.6


def test_an_empty_scenario_changes_nothing_and_its_base_is_the_prediction(predictor, opened):
    table = what_if(predictor, opened).tables["scenario"].set_index("block")
    assert not table.filter(like="difference").any(axis=None)
    outcome = TASK.predict(predictor, *opened, None)
    predicted = outcome.tables["predictions"].set_index("block")
    pd.testing.assert_series_equal(table["base_change"][predicted.index], predicted["change"], check_names=False)
    assert set(predicted["period"]) == {2024}
    assert "78 of the 104 weeks" in outcome.notes[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"storms": [{"date": "2030-01-01", "severity": 1}]}, "outside the period to 2024"),
        ({"storms": [{"date": "2023-01-01", "severity": 1, "blocks": ["01"]}]}, "'01'"),
        ({"changes": [{"attribute": "height", "set": 1}]}, "attributes are: commercial_share, investment, transit"),
        ({"changes": [{"attribute": "transit", "set": 1, "add": 1}]}, "one of"),
        ({"changes": [{"attribute": "commercial_share", "add": 1}]}, "at most 1"),
        ({"storms": [{"date": "2023-01-01", "severity": 1e300}]}, "severity`: Input should be less than"),
        ({"changes": [{"attribute": "transit", "multiply": 1e300}]}, "multiply`: Input should be less than"),
        ({"period": 2023}, "2021, which has no survey"),
    ],
)
def test_a_bad_scenario_is_named(predictor, opened, keys, message):
    with pytest.raises(InputError, match=message):
        what_if(predictor, opened, **keys)


def test_a_new_city_with_one_survey_is_predicted_and_what_is_new_is_reported(predictor):
    given = tables()
    given["land_use"] = given["land_use"].query("year == 2022").assign(transit=40.0, height=3.0)
    given["sectors"] = given["sectors"].replace({"sector": {"food": "casinos"}})
    city = request(given)
    outcome = TASK.predict(predictor, city.study, city.read(), None)
    assert len(outcome.tables["predictions"]) == len(outcome.maps["predictions"]) == 60
    notes = " ".join(outcome.notes)
    for expected in ("ignores: height", "places: casinos", "trust the result less: transit"):
        assert expected in notes

    lacking = request(given | {"weather": None})
    with pytest.raises(InputError, match="trained with `precipitation`"):
        TASK.predict(predictor, lacking.study, lacking.read(), None)


def test_a_forecast_that_is_not_a_number_is_an_error(predictor, opened):
    weights = predictor.weights | {"params": jax.tree.map(lambda leaf: leaf * np.nan, predictor.weights["params"])}
    with pytest.raises(TrainingError, match="not a finite number"):
        TASK.evaluate(replace(predictor, weights=weights), *opened)


def test_test_labels_reach_no_weight_scaler_or_threshold():
    def train(rewritten):
        given, random = tables(), np.random.default_rng(0)
        for name, column, scale in (("land_use", "commercial_share", 1), ("sectors", "visits", 1e6)):
            rows = given[name].eval(rewritten)
            given[name].loc[rows, column] = scale * random.uniform(0.1, 0.9, rows.sum())
        opened = request(given, model={"ensemble": 1, "width": 8, "sector_blocks": 5}, training={"epochs": 10})
        return examples.trained(opened, opened.read())

    def unchanged(other):
        networks = ([one.weights[name] for name in ("params", "scalers")] for one in (original, other))
        same = jax.tree.map(lambda a, b: (a == b).reshape(len(a), -1).all(1), *networks)
        same, trials = np.all(jax.tree.leaves(same), 0), original.metadata.trials
        return [
            name for name, trial in trials.items() if same[trial.members].all() and trial == other.metadata.trials[name]
        ]

    original = train("year < 0")
    assert unchanged(train(f"block in {[str(block) for block in range(5, 61, 5)]}")) == ["fold 0"]
    assert unchanged(train("year == 2022")) == ["forward"]
