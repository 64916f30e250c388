from dataclasses import replace

import jax
import numpy as np
import pytest

from benchmarks.cases.activity import random_city
from urbanshift_jax.activity import step
from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data.features import HOLIDAY, WEEKDAY, make_frame, median
from urbanshift_jax.activity.data.layout import lay_out
from urbanshift_jax.activity.rollout import SCORES, Errors
from urbanshift_jax.training import Training

SMALL = ActivityConfig(width=8, layers=0, heads=1, tokens="inhabited")
CELLS, SHAPE, VISITS, DRIVERS = random_city({"rows": 4, "columns": 5, "cells": 3}, days=4)
IDS = np.arange(28, 32)


def random_state(config):
    shapes, random = (
        jax.eval_shape(lambda: step.init_state(jax.random.key(0), config, Training())),
        np.random.default_rng(0),
    )
    return jax.tree.map(lambda leaf: random.normal(0, 0.3, leaf.shape).astype(leaf.dtype), shapes)


@jax.jit
def gradients(state, series, valid):
    return step.gradients(state, step.gather(series, IDS, valid, history=28), np.ones((4, 16), np.float32))


def test_median_matches_numpy_with_ties_and_gaps():
    random = np.random.default_rng(0)
    values, valid = random.integers(4, size=(300, 7)).astype(np.float32), random.random((300, 7)) < 0.5
    expected = np.ma.median(np.ma.array(values, mask=~valid), axis=1).filled(0)
    np.testing.assert_array_equal(jax.jit(median, static_argnums=2)(values, valid, 1)[:, 0], expected)


def test_the_weekly_profile_sees_through_holidays_gaps_and_outliers():
    week = np.array([100, 110, 120, 130, 140, 70, 50], np.float32)
    drivers = np.zeros((3, 29, 12), np.float32)
    drivers[..., WEEKDAY] = (np.arange(29) + 2) % 7
    history = np.tile(np.resize(np.roll(week, -2), 28)[:, None], (3, 1, 2))
    history[:, 21], drivers[:, 21, HOLIDAY], history[:, 7], history[:, 26], history[..., 1] = 1, 1, np.nan, 999, np.nan
    drivers[1, -1, HOLIDAY], history[2, 21:] = 1, np.nan
    frame = jax.jit(make_frame, static_argnums=2)(history, drivers, ActivityConfig(inputs="weeks"))
    np.testing.assert_allclose(frame.base, [[120, 0], [50, 0], [120, 0]], rtol=1e-4, atol=1e-4)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(frame))


@pytest.mark.parametrize(("variant", "sees"), [("full", [True, True]), ("rp", [True, False]), ("rcp", [False, False])])
def test_each_variant_sees_only_its_conditions(variant, sees):
    drivers = np.tile(DRIVERS[:29], (3, 1, 1))
    drivers[1, -1, 0] += 1
    drivers[2, -1, 1:WEEKDAY] += 1
    frame = jax.jit(make_frame, static_argnums=2)(np.ones((3, 28, 1)), drivers, replace(SMALL, variant=variant))
    assert np.any(frame.conditions[1:] != frame.conditions[:1], axis=1).tolist() == sees


def test_padding_and_unobserved_cells_count_for_nothing():
    state, series = random_state(SMALL), step.Series(VISITS, DRIVERS, lay_out(CELLS, SHAPE, SMALL))
    valid, changed = IDS < 30, VISITS.copy()
    changed[30:] *= 3
    first, second = (gradients(state, series._replace(visits=visits), valid) for visits in (VISITS, changed))
    jax.tree.map(np.testing.assert_array_equal, first, second)
    for_generator, *rest = gradients(state, series._replace(visits=VISITS * np.nan), IDS > 0)
    assert not any(leaf.any() for leaf in jax.tree.leaves(for_generator))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(rest))


def test_without_the_mask_every_cell_counts_and_absent_rows_are_zeros():
    config, visits = replace(SMALL, variant="rm", adversarial_weight=0.0), np.full_like(VISITS, 10)
    visits[31, 0] = np.nan
    state = random_state(config)
    state.generator.params["head"] = {"kernel": np.zeros((4, 1), np.float32), "bias": np.float32([0.5])}
    metrics = gradients(state, step.Series(visits, DRIVERS, lay_out(CELLS, SHAPE, config)), IDS == 31)[2]
    assert metrics["loss"] == pytest.approx((19 * 0.5**2 + (0.5 + 10 / 12) ** 2) / 20)


def test_sampled_errors_have_the_calibrated_size_and_correlation():
    errors = Errors(np.float32(2 * SCORES), np.float32(0.6))
    draws = np.asarray(jax.jit(jax.vmap(lambda key: errors.draw(key, 2)))(jax.random.split(jax.random.key(0), 20_000)))
    np.testing.assert_allclose(np.quantile(draws, [0.05, 0.95]), errors.at([0.05, 0.95]), rtol=0.03)
    np.testing.assert_allclose(errors.at([0.95]), 2 * 1.6449, rtol=1e-4)
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(0.6, abs=0.02)
