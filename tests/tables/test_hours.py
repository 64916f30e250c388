"""Times within a day: the night on which the clocks go back, and counts by the hour."""

import numpy as np
import pandas as pd
import pytest

from urbanshift_jax.errors import InputError
from urbanshift_jax.tables import Column

CHICAGO = "America/Chicago"
PINGS = [Column("person", "id"), Column("time", "time"), Column("place", "id"), Column("lat", "latitude")]
VISITS = [
    Column("date", "date"),
    Column("lat", "latitude"),
    Column("visits", "count"),
    Column("place", "id", required=False, blank="keep"),
]
KEY = ("place", "date")
SPELLINGS = {
    "UTC": lambda times: times.tz_convert("UTC").strftime("%Y-%m-%dT%H:%M:%SZ"),
    "Unix": lambda times: times.as_unit("s").astype("int64"),
    "offsets": lambda times: times.strftime("%Y-%m-%d %H:%M%z"),
    "local": lambda times: times.strftime("%Y-%m-%d %H:%M"),
    "zone": lambda times: times,
}


def hours(first, last, zone=CHICAGO, step="h"):
    return pd.date_range(first, last, freq=step, tz=zone, inclusive="left")


def counts(times, spelling="UTC", visits=10, place="a"):
    return pd.DataFrame({"date": SPELLINGS[spelling](times), "lat": 41.9, "visits": visits, "place": place})


def by_day(rows):
    return dict(zip(rows["date"].dt.strftime("%m-%d"), rows["visits"], strict=True))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("moves", [0, 1e-4])
def test_all_pings_count_when_the_clocks_go_back(load, audit, spelling, moves):
    times = hours("2020-11-01", "2020-11-02", step="30min")
    pings = pd.DataFrame({"person": 1, "time": SPELLINGS[spelling](times), "place": "a"})
    pings["lat"] = 41.9 + moves * np.arange(50)
    key = ("person", "time", "place")
    assert load(pings, PINGS, key=key, zone=CHICAGO)["time"].tolist() == sorted(times.tz_localize(None))
    assert not audit["t"].dropped
    assert len(load(pd.concat([pings, pings]), PINGS, key=key, zone=CHICAGO)) == 50
    assert audit["t"].dropped == {"repeated row": 50}


def test_pings_within_a_second_are_not_repeats(load):
    times = ["2020-04-03T10:00:00.25Z", "2020-04-03T10:00:00.75Z", "2020-04-03T05:00:00.750-05:00"]
    pings = pd.DataFrame({"person": 1, "time": times, "place": "a", "lat": [41.1, 41.2, 41.2]})
    assert len(load(pings, PINGS, key=("person", "time", "place"), zone=CHICAGO)) == 2


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("unnamed", [[], ["place"]], ids=["places", "no places"])
def test_hours_are_summed_into_local_days(load, length, spelling, unnamed):
    times = hours("2020-10-31", "2020-11-03")
    crowd = np.where(times == pd.Timestamp("2020-11-02 00:00Z"), 1010, 10)
    rows = counts(times, spelling, crowd).drop(columns=unnamed)
    expected = {"10-31": 240, "11-01": 1250, "11-02": 240}
    assert by_day(load(rows, VISITS, key=KEY, zone=CHICAGO)) == expected
    if spelling in ("offsets", "zone"):
        assert by_day(load(rows, VISITS, key=KEY)) == expected
    elif spelling != "local":
        with pytest.raises(InputError, match="`timezone`"):
            load(rows, VISITS, key=KEY)


def test_utc_without_a_mark_and_rows_that_start_at_midnight(load, length):
    times = hours("2020-04-03", "2020-04-05").tz_convert("UTC")
    rows = counts(times[np.argsort(times.hour)], "local")
    assert by_day(load(rows, VISITS, key=KEY, zone=CHICAGO, timezone="UTC")) == {"04-03": 240, "04-04": 240}


def test_london_s_offsets_are_local_although_some_are_zero(load, length):
    rows = counts(hours("2020-03-28", "2020-03-31", "Europe/London"), "offsets")
    assert by_day(load(rows, VISITS, key=KEY)) == {"03-28": 240, "03-29": 230, "03-30": 240}


def test_plain_dates_stay_as_written_in_any_zone(load, length):
    rows = counts(hours("2020-04-03", "2020-04-05", "UTC", "D"))
    assert by_day(load(rows, VISITS, key=KEY, zone=CHICAGO)) == {"04-03": 10, "04-04": 10}


def test_an_hour_in_a_column_of_its_own(load):
    rows = pd.DataFrame({"date": "2020-04-03", "hour": range(1, 25), "lat": 41.9, "visits": range(24), "place": "a"})
    with pytest.raises(InputError, match=r'date = \["date", "hour"\]'):
        load(rows, VISITS, key=KEY)
    assert by_day(load(rows, VISITS, key=KEY, columns={"date": ["date", "hour"]})) == {"04-03": 276}


def test_a_repeated_hour_counts_once_and_a_corrected_position_splits_no_day(load, audit):
    rows = counts(hours("2020-04-03", "2020-04-04"), "local")
    rows.loc[20:, "lat"] = 41.91
    found = load(pd.concat([rows, rows[:2]]), VISITS, key=KEY)
    assert found[["lat", "visits"]].to_numpy().tolist() == [[41.91, 240]]
    assert audit["t"].dropped == {"repeated row": 2}


def test_days_that_utc_cuts_in_two_are_dropped(load, audit):
    rows = counts(hours("2020-04-03", "2020-04-06", "UTC"))
    assert by_day(load(rows, VISITS, key=KEY, zone="Asia/Tokyo")) == {"04-04": 240, "04-05": 240}
    assert audit["t"].dropped == {"on a day that lacks some of its hours": 24}


def test_an_outage_is_no_quiet_day_but_short_sundays_and_sparse_places_are_whole(load):
    times = hours("2020-06-01", "2020-06-29")
    outage = (times.day == 10) & (times.hour >= 12)
    sparse = times[np.random.default_rng(0).random(len(times)) < 0.3]
    shop = times[(times.hour >= 8) & (times.hour < np.where(times.day_of_week == 6, 14, 20))]
    rows = pd.concat([counts(times[~outage]), counts(shop, place="shop"), counts(sparse, place="sparse")])
    found = load(rows, VISITS, key=KEY, zone=CHICAGO).groupby("place")["visits"].sum()
    assert found.to_dict() == {"a": 27 * 240, "shop": 10 * len(shop), "sparse": 10 * len(sparse)}
    zeros_left_out = [*VISITS[:2], Column("visits", "count", sparse=True), VISITS[3]]
    assert load(rows, zeros_left_out, key=KEY, zone=CHICAGO)["visits"].sum() == rows["visits"].sum()


def test_running_totals_are_never_summed(load):
    text = "date,total_cases\n2020-04-03 08:00,5\n2020-04-03 20:00,6\n"
    with pytest.raises(InputError, match="disagree"):
        load(text, [VISITS[0], Column("total_cases", "count")], key=("date",))
