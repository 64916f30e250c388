"""Tables with outages, glitches and odd calendars, and the forecasts that they must give."""

from dataclasses import replace
from datetime import date
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import urbanshift_jax as urbanshift
from urbanshift_jax.activity import report
from urbanshift_jax.activity.data.calendar import Calendar
from urbanshift_jax.activity.data.drivers import daily_rates
from urbanshift_jax.activity.data.features import DRIVERS, make_frame
from urbanshift_jax.activity.evaluate import evaluate
from urbanshift_jax.activity.task import TASK
from urbanshift_jax.commands.answers import load_predictor
from urbanshift_jax.commands.request import Request
from urbanshift_jax.errors import InputError
from urbanshift_jax.evaluation.ranges import Range
from urbanshift_jax.study import validate

ROOT = Path(__file__).parents[2]
SAVED = ROOT / "tests/saved_runs/format-1/activity"
CELLS = ["dp17t3", "dp17t9", "dp17tc", "dp17w1", "dp17w3"]
END = pd.Timestamp("2021-05-02")
NAN = np.nan


@cache
def saved():
    return load_predictor(SAVED / "run")


@cache
def profile_only():
    """The saved run with no correction, so that its forecast is each cell's weekly profile."""
    generator = saved().weights["generator"]
    generator = generator | {"head": jax.tree.map(np.zeros_like, generator["head"])}
    return replace(saved(), weights=saved().weights | {"generator": generator})


def six_places(end=END, days=98):
    """1,000 visits each on a working day, and 500 on the others. The places a and f share the first cell."""
    dates = pd.date_range(end=end, periods=days).repeat(6)
    return pd.DataFrame(
        {
            "date": dates,
            "place": np.tile(list("abcdef"), days),
            "geohash": np.tile([*CELLS, CELLS[0]], days),
            "visits": np.where(dates.day_of_week < 5, 1000, 500),
        }
    )


def at(visits, places, first, last=None):
    """The rows of these places, from `first` to `last` days before the forecast."""
    before = (END - visits["date"]).dt.days + 1
    return visits["place"].isin(list(places)) & before.between(first if last is None else last, first)


def opened(visits, **keys):
    request = Request.open({"task": "activity", "cities": {"town": {"visits": visits, **keys}}})
    return request.study, request.read()


def city(visits, **keys):
    return opened(visits, **keys)[1].cities[0]


def predict(visits, **keys):
    """Visits by date and cell, and the notes."""
    outcome = TASK.predict(profile_only(), *opened(visits, **keys), 14)
    return outcome.tables["predictions"].pivot(index="date", columns="cell", values="predicted"), " ".join(
        outcome.notes
    )


def assert_forecast(found, places=(2, 1, 1, 1, 1), weekend=500):
    dates = pd.to_datetime(found.index)
    np.testing.assert_allclose(found, np.outer(np.where(dates.day_of_week < 5, 1000, weekend), places), rtol=1e-3)


@pytest.mark.parametrize("factor", [100, 10**6])
@pytest.mark.parametrize("days_before", [1, 10])
def test_an_absurd_reading_is_set_aside_and_reported(factor, days_before):
    visits = six_places()
    visits.loc[at(visits, "b", days_before), "visits"] *= factor
    found, notes = predict(visits)
    assert_forecast(found)
    assert "sets aside 1 reading" in notes and f"at b on {END - pd.Timedelta(days=days_before - 1):%Y-%m-%d}" in notes


def test_an_absurd_reading_under_a_new_id_is_set_aside_too():
    visits = six_places()
    visits.loc[len(visits)] = [END - pd.Timedelta(days=9), "typo", CELLS[1], 10**9]
    assert_forecast(predict(visits)[0])


def test_an_absurd_reading_is_scored_as_it_is_and_never_learned_from():
    visits = six_places()
    visits.loc[at(visits, "b", 10) | at(visits, "c", 59), "visits"] = 10**9
    _, data = opened(visits, train=["2021-01-01", "2021-03-31"], test=["2021-04-01", "2021-05-02"])
    assert np.nanmax(data.tests[0].truth) == 10**9 and np.nanmax(data.splits[0].city.visits) == 2000


@pytest.mark.parametrize(
    ("changes", "absurd"),
    [
        ({("abcdef", 1, 1): 100}, 0),  # A city-wide surge.
        ({("abcdef", 98, 2): 0}, 0),  # The whole city opens.
        ({("b", 70, 2): 0}, 0),  # One place reopens,
        ({("b", 98, 2): 0}, 0),  # or opens.
        ({("b", day, day): 100 for day in (2, 16, 30)}, 0),  # A stadium.
        ({("b", day, day): 30 for day in (2, 16)}, 0),
        ({("b", 5, 5): 100, ("b", 20, 20): 10**6}, 2),
        ({("b", 7, 4): 10**6}, 4),
        ({("abcdef", 1, 1): 100, ("b", 1, 1): 10**4}, 1),
    ],
)
def test_real_crowds_are_kept(changes, absurd):
    visits = six_places()
    for rows, factor in changes.items():
        visits.loc[at(visits, *rows), "visits"] *= factor
    assert len(city(visits).register.irregular().absurd) == absurd


@pytest.mark.parametrize(("place", "days"), [("f", 2), ("f", 10), ("f", 27), ("b", 27)])
def test_an_outage_leaves_the_forecast_as_it_was(place, days):
    visits = six_places()
    found, notes = predict(visits[~at(visits, place, days, 1)])
    assert_forecast(found)
    assert f"1 place lacking the latest rows, which is taken for an outage: {place}" in notes


def test_a_silent_place_falls_with_the_city():
    visits = six_places()
    visits.loc[at(visits, "abcdef", 14, 1), "visits"] //= 2
    one = city(visits[~at(visits, "f", 14, 1)])
    last_week = one.history(np.array([len(one.dates)]), 35).visits[0, -7:, 0]
    np.testing.assert_allclose(last_week, [1000] * 5 + [500] * 2, rtol=0.01)


def test_a_place_with_no_rows_for_30_days_is_left_out():
    visits = six_places()
    found, notes = predict(visits[~at(visits, "bf", 30, 1)])
    assert list(found) == [CELLS[0], *CELLS[2:]]
    assert_forecast(found, places=(1, 1, 1, 1))
    assert "2 places left out, with no rows for over 28 days: b, f" in notes


@pytest.mark.parametrize("days", [1, 10])
def test_a_place_that_moves_is_counted_once_where_it_is(days):
    visits = six_places()
    visits.loc[at(visits, "f", days, 1), "geohash"] = CELLS[1]
    visits.loc[at(visits, "c", days, 1), "geohash"] = CELLS[3]
    found, notes = predict(visits)
    assert CELLS[2] not in found and "2 places moved to another cell, and counted only there: c, f" in notes
    assert_forecast(found, places=(1, 2, 2, 1))


def test_a_place_whose_id_changes_is_not_counted_twice():
    visits = six_places()
    visits.loc[at(visits, "f", 10, 1), "place"] = "g"
    assert_forecast(predict(visits)[0])


@pytest.mark.parametrize("days", [-900, 20, 900])
@pytest.mark.parametrize("absent", ["unobserved", "zero"])
def test_a_stray_date_decides_neither_the_origin_nor_the_span(days, absent):
    visits = six_places()
    visits.loc[len(visits)] = [END + pd.Timedelta(days=days), "b", CELLS[1], 7]
    found, notes = predict(visits, absent=absent)
    assert_forecast(found)
    assert (
        found.index[0] == "2021-05-03"
        and "1 row left out, dated apart from the rest (2021-01-25 to 2021-05-02)" in notes
    )


@pytest.mark.parametrize("end", ["2021-04-26", "2021-04-30"])
def test_weekdays_never_seen_have_no_forecast_or_zero(end):
    visits = six_places(end).query("date.dt.day_of_week < 5")
    found, notes = predict(visits)
    assert len(found) == 10 and "5 cells have no rows on Saturday, Sunday" in notes
    assert_forecast(found, weekend=NAN)
    found, _ = predict(visits, absent="zero")
    assert len(found) == 14
    assert_forecast(found, weekend=0)


def test_a_weekend_without_rows_in_one_place_or_cell():
    visits = six_places()
    found, _ = predict(visits[~(visits["place"].isin(["b", "f"]) & (visits["date"].dt.day_of_week >= 5))])
    np.testing.assert_allclose(found.iloc[4:6, :3], [[2000, 1000, 1000], [500, NAN, 500]], rtol=1e-3)


@pytest.mark.slow
def test_working_days_alone_train_and_score(tmp_path):
    visits = six_places().query("date.dt.day_of_week < 5")
    keys = {"visits": visits, "train": ["2021-02-01", "2021-03-31"], "test": ["2021-04-05", "2021-04-30"]}
    settings = {"task": "activity", "model": {"width": 4, "layers": 0}, "training": {"max_steps": 2}}
    outcome = urbanshift.train(settings | {"cities": {"town": keys}}, tmp_path, progress=False)
    scores = outcome.scores["town"]
    assert scores["model"]["cell_days"] == 20 * 5 and scores["yesterday"]["mae"] == 0
    assert scores["model"]["wape"] < 1 and scores["model"]["rollout_mae"] < 20
    (split,) = opened(**keys)[1].splits
    assert len(split.train) + len(split.validation) == len(pd.bdate_range("2021-02-01", "2021-03-31"))


def test_a_one_day_forecast_is_the_same_whatever_follows_its_day():
    visits = six_places()
    visits.loc[at(visits, "b", 12), "visits"] *= 100
    visits.loc[at(visits, "b", 9, 1), "visits"] *= 100
    visits.loc[at(visits, "c", 6, 1), "geohash"] = CELLS[0]
    visits = visits[~at(visits, "f", 45, 8)]
    whole = city(visits)
    origins = len(whole.dates) - np.arange(20, 0, -1)
    together = whole.history(origins, 35)
    for index, origin in enumerate(origins):
        cut = (
            city(visits[visits["date"] < whole.dates[origin]]) if index % 4 == 0 else whole.before(whole.dates[origin])
        )
        for alone, expected in zip(cut.history(np.array([origin]), 35), together, strict=True):
            np.testing.assert_array_equal(alone[0], expected[index])


def profile_on(day, calendar):
    """The base forecast for a place with 1,000 visits on a working day, 600 on a weekend's first day, else 300."""
    drivers = np.zeros((1, 36, len(DRIVERS)), np.float32)
    drivers[0, :, -3:] = calendar.on(pd.date_range(end=day, periods=36))
    weekday, holiday, _ = drivers[0, :-1, -3:].T
    visits = np.select([(holiday == 1) | (weekday == 6), weekday == 5], [300, 600], 1000.0)
    return jax.jit(make_frame, static_argnums=2)(visits[None, :, None], drivers, saved().metadata.model).base.item()


@pytest.mark.parametrize(
    ("place", "day", "visits"),
    [
        (("USA", "US_IL"), "2021-12-25", 300),
        (("USA", "US_IL"), "2021-12-18", 600),
        (("CHN",), "2020-04-26", 1000),
        (("CHN",), "2020-05-09", 1000),
        (("CHN",), "2020-05-17", 300),
        (("ARE",), "2021-12-17", 600),
        (("ARE",), "2021-12-19", 1000),
        (("ARE",), "2022-01-07", 1000),
        (("ARE",), "2022-01-08", 600),
        (("ARE",), "2022-01-09", 300),
        (("GBR", "UK_ENG"), "2020-08-31", 300),
        (("GBR", "UK_SCT"), "2020-08-31", 1000),
        (("BRA", "BR_SP"), "2020-02-25", 300),
    ],
)
def test_the_calendar_goes_by_date(place, day, visits):
    assert profile_on(day, Calendar.of(*place)) == pytest.approx(visits, rel=1e-3)


def oxcgrt(country, region):
    titles = (
        "C1_School closing,C2_Workplace closing,C3_Cancel public events,C4_Restrictions on gatherings,"
        "C5_Close public transport,C6_Stay at home requirements,C7_Restrictions on internal movement,"
        "C8_International travel controls"
    )
    row = {"CountryName": "Somewhere", "CountryCode": country, "RegionCode": region, "Date": 20200101}
    return pd.DataFrame([row | dict.fromkeys(titles.split(","), 0)])


@pytest.mark.parametrize(
    ("codes", "keys", "calendar"),
    [
        (("GBR", "UK_ENG"), {}, Calendar("GB", "ENG")),
        (("CAN", "CAN_QC"), {"country": "CA"}, Calendar("CA", "QC")),
        (("GBR", "UK_ENG"), {"subdivision": "SCT"}, Calendar("GB", "SCT")),
        (("AUS", "AUS_NT"), {"country": "CA"}, Calendar("CA")),
        (("USA", "US_IL"), {}, Calendar("US")),
        (("USA", "US_IL"), {"subdivision": "IL"}, Calendar("US", "IL")),
        (("CHN", "CN_BJ"), {}, Calendar("CN")),
    ],
)
def test_the_region_is_the_policy_tables(codes, keys, calendar):
    assert city(six_places(days=3), policies=oxcgrt(*codes), **keys).drivers.calendar == calendar


def test_every_country_of_oxcgrt_has_holidays():
    codes = """ABW AFG AGO ALB AND ARE ARG AUS AUT AZE BDI BEL BEN BFA BGD BGR BHR BHS BIH BLR BLZ BMU BOL BRA BRB BRN
    BTN BWA CAF CAN CHE CHL CHN CIV CMR COD COG COL COM CPV CRI CUB CYP CZE DEU DJI DMA DNK DOM DZA ECU EGY ERI ESP EST
    ETH FIN FJI FRA FRO GAB GBR GEO GHA GIN GMB GRC GRD GRL GTM GUM GUY HKG HND HRV HTI HUN IDN IND IRL IRN IRQ ISL ISR
    ITA JAM JOR JPN KAZ KEN KGZ KHM KIR KOR KWT LAO LBN LBR LBY LIE LKA LSO LTU LUX LVA MAC MAR MCO MDA MDG MEX MLI MLT
    MMR MNG MOZ MRT MUS MWI MYS NAM NER NGA NIC NLD NOR NPL NZL OMN PAK PAN PER PHL PNG POL PRI PRT PRY PSE QAT RKS ROU
    RUS RWA SAU SDN SEN SGP SLB SLE SLV SMR SOM SRB SSD SUR SVK SVN SWE SWZ SYC SYR TCD TGO THA TJK TKM TLS TON TTO TUN
    TUR TWN TZA UGA UKR URY USA UZB VEN VIR VNM VUT YEM ZAF ZMB ZWE"""
    for code in codes.split():
        weekday, holiday, _ = Calendar.of(code).on(pd.date_range("2020-01-01", "2020-12-31")).T
        assert 3 < (holiday == 1).sum() < 45 and np.bincount(weekday.astype(int), minlength=7).min() > 40, code
    assert [Calendar.of(code).country for code in ("MAR", "BGR", "BHR", "RKS")] == ["MA", "BG", "BH", "XK"]


@pytest.mark.parametrize(
    "reports",
    [
        [100] * 14 + ([NAN] * 6 + [700]) * 4,
        [100] * 14 + ([0] * 6 + [700]) * 4,
        [100] * 7 + [0, 0, 300, 100, NAN, NAN, 300],
        [700] + ([NAN] * 6 + [700]) * 4,
        [700] + ([0] * 6 + [700]) * 4,
        [100] * 14 + [NAN] * 6 + [100] * 3 + [NAN, 100],
        [100] * 14 + ([NAN] * 6 + [100]) * 4,
    ],
)
def test_cases_are_a_hundred_a_day_however_they_are_reported(reports):
    dates = pd.date_range("2021-01-01", periods=len(reports) + 5)
    table = pd.DataFrame({"date": dates[:-5], "new_cases": reports}).dropna()
    assert city(six_places(days=3), cases=table).drivers.on(dates)[:, 0].tolist() == [100] * len(dates)


def test_weekly_sums_that_fall_stay_sums_and_few_cases_keep_their_zeros():
    rates, _ = daily_rates(np.array([100] * 7 + [NAN] * 6 + [700] + [NAN] * 6 + [140]))
    assert rates[-2:] == [20, 20]
    assert daily_rates(np.array([0, 2, 0, 0, 1, 0.0]))[0][:-1] == [0, 2, 0, 0, 1, 0]
    assert daily_rates(np.array([50] * 7 + [0.0] * 30))[0][13:] == [0] * 25


@pytest.mark.parametrize("dropped", [[], ["place"]])
def test_hourly_counts_are_summed_into_local_days(dropped):
    hours = pd.date_range("2021-03-13", "2021-03-16", freq="h", tz="America/Chicago", inclusive="left").tz_convert(
        "UTC"
    )
    counts = np.where(hours == "2021-03-15T00:00Z", 501, 1)
    table = pd.DataFrame(
        {"date": hours.strftime("%Y-%m-%dT%H:%MZ"), "place": "a", "geohash": CELLS[0], "visits": counts}
    )
    found = city(table.drop(columns=dropped), timezone="America/Chicago")
    assert found.span == "2021-03-13 to 2021-03-15" and found.visits[-3:, 0].tolist() == [24, 523, 24]
    with pytest.raises(InputError, match="timezone"):
        city(table.drop(columns=dropped))


def test_absent_hours_count_as_zero_where_absent_rows_do():
    hours = pd.date_range("2021-03-01", "2021-03-29", freq="h", inclusive="left")
    table = pd.DataFrame({"date": hours, "place": "a", "geohash": CELLS[0], "visits": 1})
    quiet = (hours.day == 20) & (hours.hour >= 12)
    assert city(table[~quiet], absent="zero").visits[-10:-7, 0].tolist() == [24, 12, 24]


def respond(schedules, **metadata):
    predictor = replace(saved(), metadata=saved().metadata.model_copy(update=metadata))
    scenario = validate(TASK.scenario_settings, {"days": 14, "schedules": schedules}, name="scenario")
    return TASK.scenario(predictor, *opened(six_places()), scenario)


@pytest.mark.parametrize(
    ("change", "metadata", "reason"),
    [
        ({"policies": {"C5": 2}}, {"varied": ("C1",)}, "C5 never varied in training"),
        ({"policies": {"C5": 2}}, {"ranges": {"new_cases": Range(0, 9), "C5": Range(0, 0)}}, "C5 never varied"),
        ({"new_cases": 9}, {"varied": ("C1",)}, "new_cases never varied in training"),
        ({"policies": {"C1": 2}}, {"model": "rp"}, "this variant of the model does not see C1"),
    ],
)
def test_a_change_that_training_could_not_teach_gets_no_number(change, metadata, reason):
    if "model" in metadata:
        metadata = {"model": replace(saved().metadata.model, variant=metadata["model"])}
    outcome = respond({"a": [change]}, **metadata)
    assert f"a in town has no figure: {reason}" in outcome.finding and "%" not in outcome.finding
    for table in outcome.tables.values():
        assert table[["scenario", "difference", "low", "high"]].isna().all(axis=None) and table["base"].notna().all()


def test_a_mixed_schedule_answers_for_the_rest_and_says_what_it_left_out():
    outcome = respond({"mixed": [{"policies": {"C1": 2, "C5": 2}}], "alone": [{"policies": {"C1": 2}}]}, varied=("C1",))
    summary = outcome.tables["summary"]
    assert summary["percent"][0] == summary["percent"][1] != 0 and summary["left_out"].tolist() == ["C5", ""]
    assert "mixed in town leaves out part of its changes: C5 never varied" in outcome.finding


def test_a_table_cannot_bring_in_a_change_that_training_could_not_teach():
    predictor = replace(saved(), metadata=saved().metadata.model_copy(update={"varied": ("C1",)}))
    policies = pd.DataFrame({"date": ["2020-01-01", "2021-05-05"], "C5": [0, 2]})
    plain, found = (TASK.predict(predictor, *opened(six_places(), **keys), 14) for keys in ({}, {"policies": policies}))
    pd.testing.assert_frame_equal(found.tables["predictions"], plain.tables["predictions"])
    assert "learned no response to C5" in " ".join(found.notes)


def test_the_finding_tells_of_a_tie_a_losing_roll_out_and_narrow_intervals():
    results = evaluate(saved(), *opened(six_places(), test=["2021-03-15", "2021-05-02"]))
    finding = report.evaluation(results).finding
    assert (
        "Over 14 days in town, it is worse than the best baseline, last week" in finding and "cover only" not in finding
    )
    results.scores["town"]["model"] |= {"mae": 58.6, "coverage": 0.77, "rollout_coverage": 0.6}
    results.scores["town"]["last_week"]["mae"] = 58.8
    tie = replace(results.comparisons[0], difference=-0.2, low=-3, high=2.5)
    finding = report.evaluation(replace(results, comparisons=[tie])).finding
    assert "shows no clear difference from the best baseline, last week (58.6 against 58.8)" in finding
    assert "only 77% of observations one day ahead" in finding and "only 60% of observations over 14 days" in finding


def test_a_run_with_no_fingerprints_goes_by_name_and_says_so():
    keys = {"visits": six_places(date(2020, 3, 29)), "test": ["2020-02-10", "2020-03-29"]}
    with pytest.raises(InputError, match="in a city of this name"):
        urbanshift.evaluate(SAVED / "run", {"task": "activity", "cities": {"town": keys}})
    renamed = urbanshift.evaluate(SAVED / "run", {"task": "activity", "cities": {"other": keys}})
    assert "knows its training cities only by name" in " ".join(renamed.notes)
