from datetime import date, timedelta
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest

from urbanshift_jax.commands.request import Request
from urbanshift_jax.errors import InputError
from urbanshift_jax.footprint.config import FootprintConfig
from urbanshift_jax.footprint.data import features
from urbanshift_jax.footprint.data.splits import require_whole_labels
from urbanshift_jax.footprint.simulate import simulate
from urbanshift_jax.footprint.step import gather
from urbanshift_jax.footprint.train import job

H, W = (35.68, 139.70), (35.70, 139.76)


def read(pings, **keys):
    request = Request.open({"task": "footprint", "pings": pings, "event": date(2024, 1, 10), "days_after": 2} | keys)
    return request.read(), request


def dated(*rows, extra=()):
    return pd.DataFrame(
        [(p, t, *where, *more) for p, t, where, *more in rows], columns=["person", "time", "lat", "lon", *extra]
    )


def at_event(data):
    return features.cut_examples(data, data.everyone, data.event)


def cell(data, point):
    return [int(index) for index in data.city.grid.cell(*point)]


def assert_same(first, second):
    assert list(first.ids) == list(second.ids)
    assert first.city.grid == second.city.grid
    for one, other in zip((*first.visits, first.city.places), (*second.visits, second.city.places), strict=True):
        np.testing.assert_array_equal(one, other)


def test_home_is_where_the_nights_are_spent_in_local_time():
    pings = dated(("a", "2024-01-01T15:00:00Z", H), ("a", "2024-01-02T03:00:00Z", W), ("a", "2024-01-03T03:00:00Z", W))
    data, _ = read(pings, timezone="Asia/Tokyo")
    assert at_event(data).home.tolist() == [cell(data, H)]
    with pytest.raises(InputError, match="timezone"):
        read(pings)


def test_without_nights_home_is_the_commonest_cell_and_later_nights_do_not_count():
    days = [("a", f"2024-01-0{day} 12:00", where) for day, where in enumerate((H, W, W), 1)]
    data, _ = read(dated(*days, ("a", "2024-01-10 23:00", H)))
    assert at_event(data).home.tolist() == [cell(data, W)]


def test_reliance_counts_repeats_once_and_visits_without_a_category_by_their_cell():
    rows = [
        ("a", "2024-01-01 10:00", H, "p1", "Cafe"),
        ("a", "2024-01-01 10:00", H, "p1", "Cafe"),
        ("a", "2024-01-02 10:00", W, None, None),
        ("a", "2024-01-10 10:00", W, "p9", "Seen only afterwards"),
        ("b", "2024-01-02 10:00", W, "p2", "Cafe"),
        ("b", "2024-01-03 10:00", W, "p3", "Gym"),
        ("b", "2024-01-04 10:00", W, "p3", "Gym"),
    ]
    data, request = read(dated(*rows, extra=("place", "category")))
    assert data.city.categories == ("Cafe", "Gym")
    assert request.audit["pings"].dropped["repeated row"] == 1
    np.testing.assert_allclose(data.city.context[*cell(data, W)], [0.5, 0.5])
    np.testing.assert_allclose(at_event(data).reliance, [[0.75, 0.25], [1 / 3, 2 / 3]])


def test_strays_are_counted_drops_and_never_stretch_the_grid():
    rows = [("a", f"2024-01-0{day} 12:00", where) for day in range(1, 9) for where in (H, W)]
    data, request = read(dated(*rows, ("a", "2024-01-05 13:00", (0, 0)), ("b", "2024-01-05 14:00", (48.8, 2.3))))
    assert_same(data, read(dated(*rows))[0])
    assert sum(request.audit["pings"].dropped.values()) == 2


@pytest.mark.parametrize("point", [H[::-1], (3_950_000.0, 380_000.0)])
def test_swapped_or_projected_coordinates_are_refused(point):
    with pytest.raises(InputError, match="lat"):
        read(dated(("a", "2024-01-01 12:00", point)))


def test_yjmob100k_keeps_both_edges_and_drops_999():
    rows = [(0, 0, 1, 1, 1), (0, 27, 20, 7, 7), (0, 59, 30, 200, 200), (0, 60, 20, 999, 999), (0, 61, 20, 1, 200)]
    data, request = read(pd.DataFrame(rows, columns=["uid", "d", "t", "x", "y"]), event=60, skip_days=[27])
    assert data.city.grid.shape == (200, 200)
    assert data.city.locate(*data.visits.cell.T)[["x", "y"]].to_numpy().tolist() == [[1, 1], [1, 200], [200, 200]]
    assert list(request.audit["pings"].dropped.values()) == [1, 1]


def test_slots_that_may_be_hours_must_be_explained():
    pings = pd.DataFrame([(0, 0, 23, 1, 1), (0, 1, 10, 2, 2), (0, 2, 11, 2, 2)], columns=["uid", "d", "t", "x", "y"])
    with pytest.raises(InputError, match="slots_per_day"):
        read(pings, event=3)
    data, _ = read(pings, event=3, slots_per_day=24)
    assert data.visits.nights.tolist() == [1, 0]


def test_one_stray_row_decides_neither_the_slots_nor_a_numbered_grid():
    pings = simulate(10, side=8, gridded=True).pings
    hourly = pings.assign(t=pings.t // 2)
    with pytest.raises(InputError, match="slots_per_day"):
        read(pd.concat([hourly, hourly[:1].assign(t=40)]), event=42)
    assert_same(read(pd.concat([pings, pings[:1].assign(x=9000)]), event=42)[0], read(pings, event=42)[0])


def on_days(days, strays=(), **keys):
    """Ten people on each of these days from the event, and one ping on each of the `strays`."""
    rows = [(person, day) for day in (*range(-20, -10), *days) for person in range(10)] + [(0, day) for day in strays]
    pings = dated(*((person, str(date(2024, 1, 10) + timedelta(day)) + " 12:00", H) for person, day in rows))
    return read(pings, days_after=15, **keys)[0]


@pytest.mark.parametrize(
    ("days", "strays", "message"),
    [
        (range(3), [], "cover only 3 of the 15"),
        (range(3), [365], "cover only 3 of the 15"),
        (range(12), [14], "cover only 12 of the 15"),
        ([*range(3), *range(365, 380)], [], "cover only 3 of the 15"),
        ([0, 1, 2, 14], [], "Only 4 of the 15"),
        ([], [5, 365], "end before the event"),
    ],
)
def test_labels_that_the_pings_do_not_cover_are_refused(days, strays, message):
    with pytest.raises(InputError, match=message):
        require_whole_labels(on_days(days, strays))


def test_labels_may_have_empty_days():
    weekdays = on_days([day for day in range(21) if day % 7 not in (0, 6)])
    blackout = on_days([0, 1, 2, 14], skip_days=[date(2024, 1, day) for day in range(13, 24)])
    for data, days in ((weekdays, 10), (blackout, 4)):
        require_whole_labels(data)
        assert data.recorded[data.event :].sum() == days


def test_one_stray_ping_decides_neither_end_of_the_history():
    data = on_days([], strays=[-300, -1])
    assert (data.days_before, data.event - data.history[-1]) == (20, 11)


def test_row_order_column_names_and_the_number_of_passes_change_nothing(monkeypatch):
    city = simulate(12, side=8)
    clean, _ = read(city.pings, places=city.places, event=city.event)
    monkeypatch.setattr("urbanshift_jax.footprint.data.pings.ROWS_IN_A_PASS", 300)
    pings = {"path": city.pings.sample(frac=1, random_state=0).rename(columns={"person": "who"})}
    pings["columns"] = {"person": "who"}
    assert_same(read(pings, places=city.places[::-1], event=city.event)[0], clean)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"event": 60}, "must be a date"),
        ({"event": date(2004, 1, 10)}, "No ping lies"),
        ({"event": date(2024, 3, 1)}, "end before the event"),
        ({"days_after": 15}, "days_after = 2"),
        ({"split": {"test_every": 5}}, "whole number"),
        ({"split": {"test": 30}}, "only 1 of"),
        ({}, "No `train` person"),
        ({"cell_metres": 1}, "limit"),
        ({"places": pd.DataFrame({"lat": [48.8], "lon": [2.3], "category": ["Cafe"]})}, "No place lies near"),
        ({"places": pd.DataFrame({"lat": H[:1], "lon": H[1:], "category": ["cafe"]})}, "Spell them alike"),
    ],
)
def test_a_study_that_cannot_train_says_why(keys, message):
    rows = [("a", f"2024-01-{day:02} 12:00", (H, W)[day % 2], "Cafe") for day in range(1, 12)]
    with pytest.raises(InputError, match=message):
        data, request = read(dated(*rows, extra=("category",)), **keys)
        job(request.study, data)


def test_batches_at_the_event_and_at_earlier_cuts_hold_the_cells_that_pandas_finds():
    city = simulate(10, side=10, days_before=70, gridded=True)
    data, _ = read(city.pings, places=city.places, event=70, days_after=15)
    parts = [at_event(data), *features.earlier_examples(data, np.arange(10), 15)]
    assert [(len(part.cut), part.cut[0]) for part in parts] == [(10, 70), (10, 49), (5, 42)]
    people, ids = features.assemble(data, parts), np.arange(25)
    batch = jax.jit(partial(gather, config=FootprintConfig(window=5, history=1)))(people, ids, ids >= 0, None)
    for index, (person, cut, home) in enumerate(zip(people.person, people.cut, people.home, strict=True)):
        rows = city.pings.query(f"uid == {data.ids[person]}").eval(f"y = y + 1 - {home[0]}\nx = x + 1 - {home[1]}")
        rows = rows.query("0 <= x < 5 and 0 <= y < 5")
        past, label = rows[rows.d < cut], rows[rows.d.between(cut, cut + 14)]
        for found, expected in ((batch.inputs.footprint, past), (batch.visited, label)):
            assert set(map(tuple, np.argwhere(found[index]))) == set(zip(expected.y, expected.x, strict=True))
        recency = np.exp((past.drop_duplicates(["d", "x", "y"]).d - cut) / 30).sum()
        history = batch.inputs.history
        np.testing.assert_allclose(np.where(history.cells < 25, history.recency, 0)[index].sum(), recency, rtol=1e-5)


def test_no_input_depends_on_the_days_from_the_event_on():
    city = simulate(10, side=10, gridded=True)

    def inputs(pings):
        data, _ = read(pings, places=city.places, event=city.event, days_after=15)
        ids = np.arange(10)
        found = gather_inputs(features.assemble(data, [at_event(data)]), ids, ids >= 0, None).inputs
        cells, recency, listed, *rest = found.history
        return found[:4], [values[cells < 36] for values in (cells, recency, listed)], rest

    gather_inputs = jax.jit(partial(gather, config=FootprintConfig(window=6, history=1)))
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-6), inputs(city.pings), inputs(city.pings.query("d < 42")))
