"""The default model on the simulated city, from training to scenarios."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests import examples as studies
from urbanshift_jax.errors import InputError
from urbanshift_jax.footprint.data import features
from urbanshift_jax.footprint.data.splits import split_people
from urbanshift_jax.footprint.simulate import simulate
from urbanshift_jax.footprint.study import FootprintScenario
from urbanshift_jax.footprint.task import TASK

pytestmark = pytest.mark.slow
CITY = simulate(1500)
"""With the example's 600 people, the network stops early, and has learned only 0.6 of the response to reliance."""


def opened(**overrides):
    request = studies.request("footprint", **{"pings": CITY.pings} | overrides)
    return request.study, request.read()


def train(**overrides):
    request = studies.request("footprint", **{"pings": CITY.pings} | overrides)
    data = request.read()
    trained = studies.trained(request, data)
    trained = TASK.predictor.restore(trained.weights, trained.metadata.model_dump(mode="json"))
    return trained, request.study, data, TASK.evaluate(trained, request.study, data)


@pytest.fixture(scope="module")
def run():
    return train()


def hub_cells(data):
    return np.stack(data.city.grid.cell(CITY.hubs.lat, CITY.hubs.lon), 1)


def ranking_of_hubs(trained, study, data):
    """Among hubs within reach, how well the forecast tells a test person's favourite category from the rest (AUC)."""
    table = TASK.evaluate(trained, study.model_copy(update={"min_probability": 1e-30}), data).tables["predictions"]
    hubs = pd.DataFrame(hub_cells(data), columns=["row", "column"]).reset_index(names="hub")
    table = table.merge(hubs).astype({"person": int})
    table = table[CITY.within_reach[table.person, table.hub]]
    return roc_auc_score(CITY.hub_chances()[table.person, table.hub] > 0.45, table.probability)


def test_it_learns_that_reliance_moves_people_and_cannot_without_reliance(run):
    trained, study, data, outcome = run
    assert ranking_of_hubs(trained, study, data) > 0.9
    assert all(comparison.low > 0 for comparison in outcome.comparisons)
    assert outcome.scores["test"]["model"]["calibration_error"] < 0.05

    assert ranking_of_hubs(*train(model__concat=False, model__modulation=False, training__epochs=4)[:3]) < 0.6


def respond(run, **changes):
    trained, study, data, _ = run
    outcome = TASK.scenario(trained, study, data, FootprintScenario(**changes))
    hubs = pd.DataFrame(hub_cells(data), columns=["row", "column"]).merge(outcome.tables["cells"], "left")
    # A suppressed count is taken as none.
    hubs["difference"] = hubs.scenario.fillna(0) - hubs.base.fillna(0)
    return outcome, hubs.assign(category=CITY.hubs.category, truth=CITY.hub_chances().sum(0))


def test_an_empty_scenario_changes_nothing(run):
    outcome, _ = respond(run)
    assert not any(table.difference.any() for table in outcome.tables.values())
    assert "changes nothing" in outcome.finding


def test_shifting_reliance_moves_visitors_between_hubs_as_planted(run):
    _, hubs = respond(run, reliance={"Health": 5})
    shifted = CITY.reliance.assign(Health=5 * CITY.reliance.Health)
    hubs["planted"] = CITY.hub_chances(shifted.div(shifted.sum(axis=1), axis=0)).sum(0) - hubs.truth
    totals = hubs.groupby(hubs.category == "Health")[["difference", "planted"]].sum()
    assert (totals.difference / totals.planted).between(1 / 1.5, 1.5).all(), totals


def test_closed_hubs_lose_their_visitors(run):
    _, hubs = respond(run, close=["Schools"])
    totals = hubs[hubs.category == "Schools"].sum(numeric_only=True)
    assert 0.6 < -totals.difference / totals.truth < 1.4

    hub = CITY.hubs.iloc[hubs.truth.argmax()]
    _, hubs = respond(run, close_areas=[{"lat": hub.lat, "lon": hub.lon, "radius_metres": 0}])
    assert hubs.difference.idxmin() == hub.name
    assert 0.6 < -hubs.difference.min() / hubs.truth.max() < 1.4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"close": ["schools"]}, "nearest are .'Schools'"),
        ({"close_areas": [{"lat": -40, "lon": 40, "radius_metres": 500}]}, "outside the city"),
        ({"close_areas": [{"x": 1, "y": 1, "radius_metres": 500}]}, "`lat` and `lon`"),
    ],
)
def test_a_scenario_that_misses_the_city_is_refused(run, changes, message):
    with pytest.raises(InputError, match=message):
        respond(run, **changes)


def test_test_labels_change_no_weight_or_threshold():
    trained, study, data, outcome = train(training__max_steps=8)
    pings, tested = CITY.pings.copy(), data.ids[split_people(data, study.split).test].astype(int)
    labels = pings.person.isin(tested) & (pings.time >= str(CITY.event))
    pings.loc[labels, ["lat", "category"]] = [40.3, "New"]
    pings.loc[labels & (pings.index % 2 == 0), "lat"] = 40.0
    again, *_, changed = train(pings=pings[~labels | (pings.person % 3 > 0)], training__max_steps=8)
    jax.tree.map(np.testing.assert_array_equal, again.weights, trained.weights)
    assert again.metadata == trained.metadata
    assert changed.scores["test"]["model"]["f1"] < outcome.scores["test"]["model"]["f1"] / 2


def test_a_new_city_without_labels_is_predicted_and_its_differences_are_reported(run):
    other = simulate(30, side=17, categories=5, days_before=14, seed=1)
    study, data = opened(pings=other.pings[other.pings.time < str(other.event)], places=other.places)
    outcome = TASK.predict(run[0], study, data, None)
    table = outcome.tables["predictions"]
    assert list(table)[:5] == ["person", "row", "column", "probability", "predicted"]
    assert set(table.person) == set(map(str, range(30)))
    assert table.row.between(0, data.city.grid.rows - 1).all()
    assert "ignores them: Category 5." in " ".join(outcome.notes)
    assert "days of history is 14 (training: 42)" in " ".join(outcome.notes)


def test_the_exported_function_gives_the_same_probabilities(run):
    trained, _, data, _ = run
    first = features.cut_examples(data, np.array([0]), data.event)
    (windows,) = trained.windows(data, first)
    people, forward = features.assemble(data, [first]), trained.export()
    found = jax.export.export(jax.jit(forward.function))(**forward.arguments).call(
        cells=people.cells[None].astype(np.int32),
        days=np.unpackbits(people.days, 1, bitorder="little")[None, :, : data.event] > 0,
        home=first.home,
        reliance=first.reliance,
        context=data.city.context,
        activity=features.cell_use(data, data.event),
    )
    np.testing.assert_allclose(found, windows.probability, atol=1e-4)


def test_reports_name_nobody_place_nobody_and_map_no_small_crowd(run):
    strangers = simulate(300, seed=1).pings
    study, data = opened(pings=strangers.assign(person="secret" + strangers.person.astype(str)), split__test=0.5)
    outcomes = [
        TASK.evaluate(run[0], study, data),
        TASK.predict(run[0], study, data, None),
        TASK.scenario(run[0], study, data, FootprintScenario(close=["Schools"])),
    ]
    for outcome in outcomes:
        shown = [outcome.finding, *outcome.notes]
        for section in outcome.sections:
            shown += [section.text, "" if section.table is None else section.table.to_csv()]
            for axes in section.figure().axes if section.figure else ():
                shown.append(axes.get_title())
                assert not axes.images or not (len(axes.get_xticks()) or len(axes.get_yticks()))
        assert "secret" not in " ".join(shown)
        (crowds,) = (section.figure() for section in outcome.sections if section.title == "Visitors in each cell")
        assert min(axes.images[0].get_array().min() for axes in crowds.axes if axes.images) >= 5
        assert len(outcome.maps["cells"]) < data.city.grid.rows * data.city.grid.columns
    assert outcomes[0].maps["cells"][["observed", "expected"]].min().min() >= 5
