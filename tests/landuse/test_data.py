"""Tables to periods: what each row means, and that nothing after a period's start reaches its attributes."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

from tests.landuse.city import request, tables
from urbanshift_jax.commands.request import Request
from urbanshift_jax.errors import InputError
from urbanshift_jax.landuse.data import future, splits
from urbanshift_jax.landuse.data.graph import nearest_graph
from urbanshift_jax.landuse.data.panel import weeks_of
from urbanshift_jax.landuse.data.scalers import fit_scalers

ROOT = Path(__file__).parents[2]
MELBOURNE = ROOT.parent / "shared/data/melbourne"


def plan(given=None, **overrides):
    opened = request(given, **overrides)
    return splits.plan(opened.study, opened.read())


def arrays(given=None, **overrides):
    return asdict(plan(given, **overrides).panel.periods)


@pytest.fixture(scope="module")
def clean():
    return arrays()


def differing(left, right):
    return {name for name in left if not np.array_equal(left[name], right[name], equal_nan=True)}


def test_labels_are_the_change_of_share_and_weeks_end_with_the_period():
    panel, shares = plan().panel, tables()["land_use"].pivot(index="year", columns="block", values="commercial_share")
    assert panel.ends == (2018, 2020, 2022)
    change = shares[panel.blocks].diff().to_numpy()[1:]
    np.testing.assert_array_equal(panel.periods.change, change)
    np.testing.assert_array_equal(panel.periods.classes, np.sign(change) + 1)
    weeks = weeks_of(panel.city, panel.calendar, 2022)
    assert (len(weeks), str(panel.city.day(weeks[-1]))) == (104, "2022-06-20")  # The next week ends on 3 July.


def test_shuffled_repeated_and_renamed_rows_give_the_same_arrays(clean):
    given = {name: pd.concat([frame, frame[:7]]).sample(frac=1, random_state=0) for name, frame in tables().items()}
    given["blocks"] = given["blocks"].drop_duplicates("block")
    given["visits"] = given["visits"].rename(columns={"block": "zone", "visits": "footfall"})
    assert not differing(clean, arrays(given, visits__columns={"block": "zone", "visits": "footfall"}))


def test_whatever_follows_a_periods_start_or_end_leaves_its_inputs_alone(clean):
    given = tables()
    given["land_use"].loc[given["land_use"]["year"] == 2022, ["commercial_share", "transit"]] = 0.9
    given["sectors"].loc[given["sectors"]["year"] == 2022, ["sector", "visits"]] = ["food", 1]
    given["visits"].loc[given["visits"]["date"] > "2022-06-20", "visits"] = 0
    given["weather"].loc[given["weather"]["date"] > "2022-06-26", "wind"] = 500
    given["events"].loc[len(given["events"])] = [pd.Timestamp("2022-07-01"), "late", "1", 9.0]
    assert differing(clean, arrays(given)) == {"change"}


@pytest.mark.skipif(not MELBOURNE.exists(), reason="needs the Melbourne tables")
def test_editing_melbournes_end_year_changes_labels_and_no_input():
    def periods(**frames):
        opened = Request.open(ROOT / "experiments/melbourne.toml", MELBOURNE, frames)
        return splits.plan(opened.study, opened.read()).panel.periods

    land_use, sectors = (pd.read_csv(MELBOURNE / name) for name in ("land_use.csv", "sectors.csv.gz"))
    land_use.loc[land_use["year"] == 2022, ["commercial_share", "establishments"]] = [0.5, 2]
    before, after = periods(), periods(land_use=land_use, sectors=sectors.query("year != 2022 or places > 3"))
    assert (before.labelled.sum(), before.labelled.any(0).sum()) == (2098, 385)
    assert differing(asdict(before), asdict(after)) == {"change"}


def test_absent_weeks_are_unobserved_and_zero_is_observed():
    given = tables()
    visits = given["visits"]
    visits.loc[visits["block"] == "2", "visits"] = 0
    given["visits"] = visits[(visits["block"] != "1") | ~visits["date"].between("2021-01-01", "2021-03-31")]
    panel, *_ = plan(given, preset="paper")
    observed = panel.periods.inputs(request().study.model).observed[-1]
    missing = dict(zip(panel.blocks, (~observed).sum(1), strict=True))
    assert (missing["1"], missing["2"]) == (13, 0)


def test_a_blank_attribute_takes_its_last_value_but_a_blank_share_is_no_label():
    given = tables()
    survey = given["land_use"].set_index(["block", "year"])
    survey.loc[("1", 2018), "transit"] = survey.loc[("2", 2022), "commercial_share"] = np.nan
    survey.loc[("3", 2018), "commercial_share"] = 0
    panel = plan(given | {"land_use": survey.reset_index()}).panel
    block, periods = {name: index for index, name in enumerate(panel.blocks)}, panel.periods
    transit = periods.attributes[:, block["1"], panel.attributes.index("transit")]
    assert transit[1] == transit[0] != transit[2]
    assert periods.labelled[:, block["2"]].tolist() == [True, True, False]
    assert periods.chosen[:, block["3"]].tolist() == [True, False, True]


def test_events_are_city_wide_without_a_block_and_add_up_within_a_week():
    events = {"date": ["2021-09-06", "2021-09-12", "1935-09-02"], "block": [None, "1", None], "severity": [2, 3, 5]}
    panel = plan(tables() | {"events": pd.DataFrame(events)}).panel
    severity = dict(zip(panel.blocks, panel.periods.severity[-1].sum(-1), strict=True))
    assert (severity["1"], severity["2"], panel.periods.severity[:-1].sum()) == (5, 2, 0)
    week = weeks_of(panel.city, panel.calendar, 2022)[int(panel.periods.event_weeks[-1, 0])]
    assert str(panel.city.day(week)) == "2021-09-06"


def test_weather_is_a_weekly_mean_for_the_city_or_for_each_block():
    days = pd.DataFrame({"date": pd.date_range("2016-07-04", periods=7), "heat": np.arange(7.0)})
    assert (request(tables() | {"weather": days}).read().observed(range(1), np.arange(60))[:, 0, 2] == 3).all()
    city = request(tables() | {"weather": days.assign(block="7")}).read()
    assert city.blocks[city.observed(range(1), np.arange(60))[:, 0, 2] == 3].tolist() == ["7"]


def test_folds_keep_each_block_on_one_side_and_the_forward_test_looks_only_back():
    yearly = tables()
    survey = yearly["land_use"]
    yearly["land_use"] = pd.concat([survey, survey.query("year < 2022").assign(year=lambda rows: rows["year"] + 1)])
    panel, trials, networks, _ = plan(yearly)
    assert panel.ends == (2018, 2019, 2020, 2021, 2022)
    for fold, trial in enumerate(trials[:5]):
        members = networks[5 * fold : 5 * fold + 5]
        assert {int(block) % 5 for block in panel.blocks[trial.test.any(0)]} == {fold}
        for split in members:
            assert (sum(mask.any(0).astype(int) for mask in (*split, trial.test)) == 1).all()
        assert (sum(split.validation for split in members) == trial.development).all()
    forward = trials[5]
    assert (forward.development.any(1).tolist(), forward.test.any(1).tolist()) == ([1, 1, 1, 0, 0], [0, 0, 0, 0, 1])


def test_ids_that_all_fall_in_one_fold_are_hashed():
    given = {
        name: rows.assign(block=rows["block"] + "0") if "block" in rows else rows for name, rows in tables().items()
    }
    assert all(trial.test.any() for trial in plan(given).trials[:5])


def test_the_nearest_graph_is_symmetric_and_finite_for_coincident_blocks():
    position = np.array([[0.0, 0], [0, 0], [200, 0], [900, 0], [50, 0]])
    graph = nearest_graph(position, np.array([[True, True, True, True, False]]), neighbours=1)
    weights = dict(zip(zip(graph.senders[0], graph.receivers[0], strict=True), graph.edges[0], strict=True))
    assert (weights[0, 1], weights[2, 3]) == pytest.approx((10, 1 / 7))
    assert all(weights[to, source] == weight and 4 not in (to, source) for (source, to), weight in weights.items())


def test_the_fitted_response_is_the_planted_dip_and_supplied_weeks_leave_old_storms_out():
    city = request().read()
    response = future.fit_response(city)
    assert (response.jump[0], response.decay[0]) == pytest.approx((-0.2, 0.1), rel=0.15)
    storm, rows = city.event_weeks[-1], np.arange(60)
    stormy = replace(city, channels=[channel.between(0, storm + 20) for channel in city.channels])
    weeks = range(storm, storm + 104)
    supplied = future.supply(stormy, response, weeks, rows)[..., 0]
    np.testing.assert_array_equal(supplied[:, :20], city.observed(weeks, rows)[:, :20, 0])
    worst = city.severity[:, -1].argmax()
    assert supplied[worst, 52] - supplied[worst, 0] == pytest.approx(0.2 * city.severity[worst, -1], rel=0.3)


def test_a_block_in_several_features_is_one_block():
    given = tables()
    island = shapely.transform(given["blocks"]["geometry"][0], lambda points: points - 0.01)
    given["blocks"].loc[60] = ["1", island]
    city = request(given).read()
    assert (len(city.blocks), shapely.get_num_geometries(city.shapes[0])) == (60, 2)


def edit(name, change):
    return lambda given: given | {name: change(given[name])}


@pytest.mark.parametrize(
    ("spoil", "overrides", "message"),
    [
        (
            edit("land_use", lambda rows: rows.assign(commercial_share=rows["commercial_share"] * 100)),
            {},
            "commercial_share",
        ),
        (edit("land_use", lambda rows: rows.assign(commercial_share=0)), {}, "no block has"),
        (edit("land_use", lambda rows: rows.query("year == 2018")), {}, "No period has a survey at both ends"),
        (edit("land_use", lambda rows: rows.query("block in ['1', '2', '3']")), {}, "Only 2 labelled|Only 3 labelled"),
        (
            edit("visits", lambda rows: rows.assign(date=rows["date"] + pd.to_timedelta(rows.index % 2, "D"))),
            {},
            "each block and week",
        ),
        (edit("visits", lambda rows: rows.assign(block=rows["block"] + ".0")), {}, "as numbers"),
        (
            edit("weather", lambda rows: rows.assign(date=rows["date"] - pd.Timedelta(days=9000))),
            {},
            "none of its dates",
        ),
        (dict, {"periods__last": 2021}, "no surveyed period ends in 2021"),
        (dict, {"periods__end": "02-30"}, "a month and a day"),
        (dict, {"model__weeks_per_token": 5}, "weeks_per_token"),
        (dict, {"training__batch_size": 8}, "whole city"),
    ],
)
def test_bad_input_is_named(spoil, overrides, message):
    with pytest.raises(InputError, match=message):
        plan(spoil(tables()), **overrides)


@pytest.mark.parametrize("citywide", [True, False])
def test_inputs_that_are_alike_in_all_blocks_are_read_only_if_asked_for(citywide):
    given = tables()
    everywhere = given | {"events": given["events"].groupby("date", as_index=False)["severity"].max()}
    for city, events_by_block in ((given, True), (everywhere, False)):
        opened = request(city, model={"citywide": citywide})
        panel = splits.plan(opened.study, opened.read()).panel
        scalers = fit_scalers(panel.periods, opened.study.model, panel.periods.chosen)
        read = dict(zip(panel.channels, scalers.series_gain > 0, strict=True))
        assert (read["visits"], read["wind"], scalers.severity_gain > 0) == (
            True,
            citywide,
            citywide or events_by_block,
        )
