"""One stray row, absurd value or odd name decides nothing for the other blocks, in training or in a forecast."""

import tracemalloc
from dataclasses import asdict
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import shapely

from tests.landuse.city import request, tables
from urbanshift_jax.errors import InputError
from urbanshift_jax.landuse.data import future
from urbanshift_jax.landuse.data.panel import cut, unlabelled_ends, weeks_of
from urbanshift_jax.landuse.data.recognition import evidence_in
from urbanshift_jax.landuse.data.scalers import fit_scalers
from urbanshift_jax.landuse.data.splits import plan

RESPONSE = future.EventResponse(jump=[-0.2, 0, 0.5, 0, 0], decay=[0.1] * 5)


def prepared(given):
    """Training's panel, its scalers, the fitted response, and the panel of a forecast."""
    opened = request(given)
    study, city = opened.study, opened.read()
    panel = plan(study, city).panel
    ends = unlabelled_ends(city, study.periods)
    ahead = cut(city, study.periods, ends, study.model, panel.sectors, partial(future.supply, city, RESPONSE))
    return panel, fit_scalers(panel.periods, study.model, panel.periods.chosen), future.fit_response(city), ahead


@cache
def clean():
    return prepared(tables())


def added(name, **row):
    given = tables()
    row = pd.DataFrame([row]).astype({"date": "datetime64[s]"} if "date" in row else {})
    return given | {name: pd.concat([given[name], row], ignore_index=True)}


def replaced(name, column, value):
    given = tables()
    rows = given[name].astype({column: float})
    own = rows.index[rows["block"] == "7"] if "block" in rows else rows.index
    rows.loc[own[len(own) // 2], column] = value
    return given | {name: rows}


STRAYS = {
    "late visits": lambda: added("visits", block="7", date="2024-12-23", visits=400),
    "early visits": lambda: added("visits", block="7", date="1990-01-01", visits=400),
    "another weekday": lambda: added("visits", block="7", date="2016-06-29", visits=400),
    "one count of places": lambda: added("visits", block="7", date="2016-06-27", visits=400, places=3),
    "late survey": lambda: added("land_use", block="7", year=2024, commercial_share=0.5),
    "survey in between": lambda: added("land_use", block="7", year=2019, commercial_share=0.5),
    "early survey": lambda: added("land_use", block="7", year=2014, commercial_share=0.5),
    "mistyped survey": lambda: added("land_use", block="7", year=1822, commercial_share=0.5),
    "sectors in between": lambda: added("sectors", block="7", year=2019, sector="casinos", visits=9000),
    "early sectors": lambda: added("sectors", block="7", year=2001, sector="food", visits=9000),
    "late weather": lambda: added("weather", date="2031-01-01", wind=20.0),
    "early weather": lambda: added("weather", date="1931-01-01", wind=20.0),
    "absurd visits": lambda: replaced("visits", "visits", 1e12),
    "absurd attribute": lambda: replaced("land_use", "transit", -1e14),
    "absurd sector": lambda: replaced("sectors", "visits", 1e12),
    "absurd severity": lambda: replaced("events", "severity", 300),
}


@pytest.mark.parametrize("stray", STRAYS)
def test_a_stray_leaves_the_other_blocks_inputs_as_they_were(stray):
    panel, scalers, response, ahead = prepared(STRAYS[stray]())
    clean_panel, clean_scalers, clean_response, clean_ahead = clean()
    for found, expected in ((panel, clean_panel), (ahead, clean_ahead)):
        assert found.ends == expected.ends
        others = found.blocks != "7"
        for name in ("series", "severity", "attributes", "mass", "change"):
            np.testing.assert_array_equal(*(asdict(one.periods)[name][:, others] for one in (found, expected)), name)
    assert scalers.severity_gain == clean_scalers.severity_gain
    np.testing.assert_allclose(scalers.series_gain, clean_scalers.series_gain, rtol=0.03)
    np.testing.assert_allclose(scalers.attribute_gain[:3], clean_scalers.attribute_gain[:3], rtol=0.03)
    assert response.jump[0] == pytest.approx(clean_response.jump[0], rel=0.03)
    assert bool(panel.city.repairs) == any(word in stray for word in ("absurd", "survey", "weekday"))


def test_absurd_weather_is_a_blank_day():
    found, expected = (prepared(replaced("weather", "wind", value))[0] for value in (1e9, np.nan))
    np.testing.assert_array_equal(found.periods.series, expected.periods.series)


def test_weather_far_into_the_period_leaves_the_weeks_before_it_supplied():
    wind = prepared(added("weather", date="2024-06-20", wind=20.0))[-1].periods.series[..., -1]
    np.testing.assert_array_equal(wind[..., :-1], clean()[-1].periods.series[..., :-1, -1])


def test_weeks_to_come_may_be_given_for_some_blocks_and_are_supplied_for_the_others():
    given = tables()
    visits = given["visits"].query("block != '9' or date < '2022-03'")
    closed = pd.DataFrame({"block": "7", "date": pd.date_range("2024-01-01", periods=20, freq="7D"), "visits": 0})
    opened = request(given | {"visits": pd.concat([visits, closed])})
    city, rows = opened.read(), np.arange(60)
    weeks = weeks_of(city, opened.study.periods, 2024)
    found, expected = (future.supply(one, RESPONSE, weeks, rows)[..., 0] for one in (city, clean()[0].city))
    given_weeks = (city.blocks == "7")[:, None] & np.isin(weeks, city.week("2024-01-01") + np.arange(20))
    np.testing.assert_array_equal(found[city.blocks != "9"], np.where(given_weeks, 0, expected)[city.blocks != "9"])
    assert found[city.blocks == "9"].mean() == pytest.approx(expected[city.blocks == "9"].mean(), rel=0.01)


def test_one_local_row_among_city_wide_events_is_nothing_to_learn_from():
    events = {"date": ["2017-09-04", "2019-09-02", "2021-09-06"], "block": [None, None, "7"], "severity": [2, 3, 1]}
    panel, scalers, *_ = prepared(tables() | {"events": pd.DataFrame(events)})
    assert (evidence_in(panel).events, scalers.severity_gain) == (0, 0)
    assert (evidence_in(clean()[0]).events, evidence_in(clean()[0]).periods) == (6, 3)


@pytest.mark.parametrize(
    ("weather", "attribute"), [("week", "verdict"), ("visits", "places"), ("resilience", "change"), ("value", "index")]
)
def test_any_name_works_for_weather_and_attributes(weather, attribute):
    given = tables()
    given["weather"] = given["weather"].rename(columns={"wind": weather})
    given["land_use"] = given["land_use"].rename(columns={"transit": attribute})
    found, expected = prepared(given)[0], clean()[0]
    assert sorted(found.ranges().values()) == sorted(expected.ranges().values())
    column = found.city.attributes.index(attribute)
    np.testing.assert_array_equal(found.periods.attributes[..., column], expected.periods.attributes[..., 2])
    channel = 3 + found.city.weather.index(weather)
    np.testing.assert_array_equal(found.periods.series[..., channel], expected.periods.series[..., 5])


def test_a_severity_past_all_measure_is_an_error():
    with pytest.raises(InputError, match="severity"):
        request(replaced("events", "severity", 1e300)).read()


@pytest.mark.parametrize("key", ["ensemble", "width", "neighbours"])
def test_an_absurd_model_is_refused_before_a_table_is_read(key):
    with pytest.raises(InputError, match=f"`model.{key}` must be at most"):
        request(model={key: 100_000})


def test_memory_follows_the_rows_and_not_the_span_of_years_times_the_sectors():
    count, random = 2000, np.random.default_rng(0)
    ids = np.arange(count).astype(str)
    by_year = pd.DataFrame({"block": np.tile(ids, 3), "year": np.repeat([1980, 2020, 2022], count)})
    opened = request(
        {
            "blocks": pd.DataFrame(
                {"block": ids, "geometry": shapely.buffer(shapely.points(random.random((count, 2)) / 10), 1e-4)}
            ),
            "land_use": by_year.assign(commercial_share=random.uniform(0.1, 0.9, len(by_year))),
            "sectors": by_year.assign(sector=[f"s{n}" for n in random.integers(1000, size=len(by_year))], places=1),
            "visits": pd.DataFrame(
                {"block": "0", "date": pd.date_range("1980-01-07", "2022-07-01", freq="7D"), "visits": 5}
            ),
        },
        model={"ensemble": 1},
    )
    tracemalloc.start()
    try:
        plan(opened.study, opened.read())
        assert tracemalloc.get_traced_memory()[1] < 60e6  # One array of blocks, years and sectors would take 344 MB.
    finally:
        tracemalloc.stop()
