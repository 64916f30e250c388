"""What holds for any input, asked only of the documented calls and of a saved run."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import urbanshift_jax as urbanshift

pytestmark = pytest.mark.slow
SAVED = Path(__file__).parents[1] / "saved_runs" / "format-1" / "footprint"
RUN = SAVED / "run"
PINGS = pd.read_csv(SAVED / "pings.csv", dtype={"person": str}, parse_dates=["time"])
PLACES = pd.read_csv(SAVED / "places.csv")
STUDY = tomllib.loads((SAVED / "study.toml").read_text()) | {"min_probability": 1e-9}
EVENT = pd.Timestamp(STUDY["event"])


def study(pings=PINGS, places=PLACES):
    return STUDY | {"pings": pings, "places": places}


def predict(*tables):
    return urbanshift.predict(RUN, study(*tables))


def with_row(table, **changes):
    return pd.concat([table, table[:1].assign(**changes)], ignore_index=True)


@pytest.fixture(scope="module")
def clean():
    return predict()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["ping out of town", "ping abroad", "ping long ago", "place out of town"])
def test_one_stray_row_moves_nobody_else(clean, kind, seed):
    random = np.random.default_rng(seed)
    away = {axis: PINGS[axis][0] + random.choice([-1, 1]) * random.uniform(0.05, 0.3) for axis in ("lat", "lon")}
    tables = {
        "ping out of town": [with_row(PINGS, **away)],
        "ping abroad": [with_row(PINGS, lat=random.uniform(-60, 0), lon=random.uniform(0, 90))],
        "ping long ago": [with_row(PINGS, time=EVENT - pd.Timedelta(days=random.integers(100, 360)))],
        "place out of town": [PINGS, with_row(PLACES, **away)],
    }
    changed = predict(*tables[kind])
    found, expected = (
        outcome.tables["predictions"].query("person != '0'").set_index(["person", "lat", "lon"]).probability
        for outcome in (changed, clean)
    )
    pd.testing.assert_series_equal(found, expected, rtol=0.03, atol=0.005)
    assert changed.notes == clean.notes


@pytest.mark.parametrize("history_ends", [0, 8])
def test_rows_from_the_event_on_never_change_a_forecast(history_ends):
    random = np.random.default_rng(0)
    before = PINGS[PINGS.time < EVENT - pd.Timedelta(days=history_ends)]
    later = PINGS.assign(
        person=random.integers(60, size=len(PINGS)).astype(str),
        time=EVENT + pd.to_timedelta(random.integers(20 * 24, size=len(PINGS)), "h"),
        lat=PINGS.lat + random.normal(0, 0.02, len(PINGS)),
        category="Shelter",
    )
    alone, followed = predict(before), predict(pd.concat([before, later], ignore_index=True))
    for name, table in alone.tables.items():
        pd.testing.assert_frame_equal(followed.tables[name], table, atol=1e-6)
    assert (followed.finding, followed.notes) == (alone.finding, alone.notes)


def test_every_estimate_lies_within_its_interval(tmp_path):
    urbanshift.train(study(), tmp_path / "run", progress=False)
    crowd = pd.concat([PINGS.assign(person=PINGS.person + f"-{copy}") for copy in range(8)], ignore_index=True)
    cells = urbanshift.predict(tmp_path / "run", study(crowd)).tables["cells"].dropna(subset="expected")
    assert cells.low.notna().any()
    assert ((cells.low.fillna(0) < cells.expected) & (cells.expected < cells.high)).all()


@pytest.mark.parametrize("scenario", [{}, {"reliance": {"Health": 1.0}}, {"close": [], "close_areas": []}])
def test_a_scenario_that_changes_nothing_gives_exactly_zero(scenario):
    outcome = urbanshift.scenario(RUN, study(), scenario)
    assert not any(table.difference.any() for table in outcome.tables.values())
    assert not outcome.tables["people"].movement.any()


def test_ids_come_back_as_they_went_in(clean):
    odd = ["-Kx9a", "'-Kx9a", "+82-10-1", "@5vg-7gq", "007", "7", "1e3", "9007199254740993", "서울 1", 'a,"b"']
    names = dict(zip(PINGS.person.unique(), odd, strict=False))
    renamed = study(PINGS.assign(person=PINGS.person.replace(names)))
    found = urbanshift.predict(RUN, renamed).tables["predictions"].groupby("person").probability.sum()
    expected = clean.tables["predictions"].groupby("person").probability.sum().rename(names).sort_index()
    pd.testing.assert_series_equal(found, expected, rtol=1e-4)
    assert set(urbanshift.scenario(RUN, renamed, {}).tables["people"].person) == set(expected.index)
