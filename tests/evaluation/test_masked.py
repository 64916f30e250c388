import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from urbanshift_jax.errors import InputError
from urbanshift_jax.scoring import masked


def test_blank_is_unobserved_and_zero_is_observed():
    truth, forecast = [0, 10, np.nan], [5, 12, 7]
    assert masked.mae(truth, forecast) == (3.5, 2)
    assert masked.mape(truth, forecast) == (20, 1)
    assert masked.wape(truth, forecast) == (70, 2)
    assert masked.mae(truth, forecast, [False, True, True]) == (2, 1)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    "score",
    [
        masked.mae,
        masked.mape,
        masked.wape,
        lambda truth, forecast: masked.crps(truth, [[1, 1], forecast]),
        lambda truth, forecast: masked.coverage(truth, [0, 0], forecast),
    ],
)
def test_a_forecast_that_is_not_finite_is_an_error_where_observed(score, bad):
    with pytest.raises(InputError, match="NaN or infinite at 1 "):
        score([1, 0], [1, bad])
    assert score([1, np.nan], [1, bad]).entries == 1
    value, entries = score([np.nan, np.nan], [1, 1])
    assert np.isnan(value) and entries == 0


def test_shapes_are_not_broadcast():
    with pytest.raises(InputError, match="shape"):
        masked.mae(np.ones(3), np.ones((3, 1)))


def test_crps_of_a_normal_forecast_is_analytic():
    truth, samples = np.array([-1.0, 0.3]), stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    exact = truth * (2 * stats.norm.cdf(truth) - 1) + 2 * stats.norm.pdf(truth) - np.pi**-0.5
    assert masked.crps(truth, np.tile(samples[::-1, None], 2)).value == pytest.approx(exact.mean(), abs=1e-4)


def test_needs_no_table_library():
    code = "import sys, urbanshift_jax.scoring.masked; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
