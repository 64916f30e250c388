import numpy as np
import pytest
from scipy import special, stats
from sklearn.calibration import calibration_curve

from urbanshift_jax.evaluation.bootstrap import compare
from urbanshift_jax.evaluation.calibration import fit_platt, fit_temperature, reliability


def test_platt_scaling_recovers_a_planted_distortion_from_a_histogram():
    logits = np.linspace(-8, 8, 41)
    chance = special.expit(0.5 * logits - 2)
    found = fit_platt([logits, logits], [[1], [0]], 1e6 * np.array([chance, 1 - chance]))
    assert found == pytest.approx((0.5, -2), abs=1e-3)


def test_platt_scaling_of_separable_data_stays_short_of_certainty():
    slope, offset = fit_platt([-1, -1, 1, 1], [0, 0, 1, 1])
    assert special.expit(slope + offset) == pytest.approx(3 / 4, abs=1e-3)


def test_temperature_recovers_a_planted_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(size=(20_000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)


def test_reliability_matches_scikit_learn():
    random = np.random.default_rng(0)
    forecast = random.random(500)
    outcomes = random.random(500) < forecast**2
    curve = reliability(forecast, outcomes)
    np.testing.assert_allclose(
        (curve.observed, curve.forecast), calibration_curve(outcomes, forecast, n_bins=10, strategy="uniform")
    )


def test_a_bootstrap_interval_matches_the_paired_t_interval():
    random = np.random.default_rng(0)
    shared = random.normal(scale=100, size=400)
    errors = {"model": shared + random.normal(size=400), "other": shared}
    scores = {name: lambda drawn, values=values: drawn @ values / 400 for name, values in errors.items()}
    (found,) = compare(scores, 400, group="test", metric="mae", units="weeks")
    assert (found.low, found.high) == pytest.approx(stats.ttest_rel(*errors.values()).confidence_interval(), abs=0.015)
