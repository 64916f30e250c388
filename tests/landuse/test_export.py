"""The exported model gives `predict`'s table, on inputs that are built from the tables as docs/landuse.md says."""

import jax
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.spatial.distance import cdist

from tests.landuse.city import request, tables, trained_example
from urbanshift_jax.landuse import resilience_index
from urbanshift_jax.landuse.task import TASK

WEEKS = pd.date_range(end="2022-06-20", periods=104, freq="7D")


def history(shares, places):
    """`shares` is blocks by survey, and `places` blocks by (survey, sector), both up to 2020."""
    share, total = shares[2020], places[2020].sum(axis=1)
    columns = [np.log1p(total), np.log1p(total * share), np.log1p(total - total * share), 1 / total.clip(lower=1)]
    columns += [share == 1, share - shares.mean(axis=1), (shares.diff(axis=1).iloc[:, 1:].abs() <= 1e-5).mean(axis=1)]
    for before in (shares[2018], np.nan):  # There was no survey in 2019, so the sectors of 2018 stand in.
        change = share - before
        direction = np.sign(change) * (change.abs() > 1e-5)
        growth = np.log1p(total) - np.log1p(places[2018].sum(axis=1))
        columns += [
            change,
            direction,
            direction.abs(),
            growth,
            np.log1p((places[2020] - places[2018]).abs().sum(axis=1)),
        ]
    return np.column_stack(columns)


def arguments(given, metadata):
    """The period from 2020 to 2022."""
    blocks = given["blocks"]["block"]
    survey = given["land_use"].query("year == 2020").set_index("block").loc[blocks, metadata.land_use]
    shares = given["land_use"].pivot(index="block", columns="year", values="commercial_share").loc[blocks]
    mass = given["sectors"].pivot(index="block", columns=["year", "sector"], values="visits").loc[blocks].fillna(0)

    visits = given["visits"].pivot(index="block", columns="date", values="visits").loc[blocks, WEEKS].to_numpy()
    index, known = resilience_index(visits)
    weather = given["weather"].resample("W-MON", on="date", closed="left", label="left").mean().loc[WEEKS]
    channels = [np.log1p(visits), np.log1p(mass[2020].sum(axis=1).to_numpy())[:, None]]
    channels += [np.where(known, np.arcsinh(index), np.nan), *weather[metadata.weather].to_numpy().T]
    weekly = np.stack(np.broadcast_arrays(*channels), -1)

    events = given["events"].assign(week=(given["events"]["date"] - WEEKS[0]).dt.days // 7).query("-104 <= week < 104")
    severity = events.pivot_table("severity", "block", "week", "sum").reindex(blocks).fillna(0)

    degrees = shapely.get_coordinates(shapely.centroid(given["blocks"]["geometry"]))
    position = (degrees - degrees.mean(0)) * 111_195 * [np.cos(np.radians(degrees[:, 1].mean())), 1]
    metres = cdist(position, position)
    near = np.isin(metres.argsort(1).argsort(1), range(1, 11))
    senders, receivers = np.nonzero(near | near.T)

    sectors = [name for name in metadata.sectors if name in mass[2020]]
    members = np.where(mass[2020][sectors].T > 0, np.arange(len(blocks)), -1)
    return {
        "series": weekly.reshape(len(blocks), 8, 13, -1).mean(2),
        "event_weeks": severity.columns,
        "severity": severity,
        "attributes": np.hstack([np.arcsinh(survey), history(shares, mass)]),
        "senders": senders,
        "receivers": receivers,
        "edge_weights": 100 / metres[senders, receivers],
        "relation": [1 + metadata.sectors.index(name) for name in sectors],
        "members": members,
        "log_mass": np.log1p(mass[2020][sectors].T),
        "position": position[members],
    }


@pytest.mark.slow
def test_the_exported_model_gives_the_table_of_predict():
    given, predictor, random = tables(), trained_example(), np.random.default_rng(0)
    given["land_use"] = given["land_use"].query("year <= 2020")
    # On a perfect grid, rounding would decide which blocks are the nearest.
    given["blocks"]["geometry"] = [
        shapely.transform(shape, lambda points: points + random.normal(0, 3e-4, 2))
        for shape in given["blocks"]["geometry"]
    ]
    city = request(given)
    table = TASK.predict(predictor, city.study, city.read(), None).tables["predictions"]
    table = table.set_index("block").loc[given["blocks"]["block"]]

    forward = predictor.export()
    exported = jax.export.deserialize(jax.export.export(jax.jit(forward.function))(**forward.arguments).serialize())
    built = arguments(given, predictor.metadata)
    found = exported.call(**{name: np.array([built[name]], like.dtype) for name, like in forward.arguments.items()})
    assert table["class"].nunique() == 3
    assert np.array(["decrease", "no_change", "increase"])[found["classes"][0]].tolist() == table["class"].tolist()
    np.testing.assert_allclose(found["change"][0], table["change"], atol=1e-4)
    np.testing.assert_allclose(found["probabilities"][0], table.filter(like="probability"), atol=2e-3)
