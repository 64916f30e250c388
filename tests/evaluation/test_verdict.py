import numpy as np
import pandas as pd
import pytest

from urbanshift_jax.evaluation.bootstrap import Comparison
from urbanshift_jax.evaluation.cases import side_by_side
from urbanshift_jax.evaluation.fingerprints import fingerprints
from urbanshift_jax.evaluation.verdict import judge
from urbanshift_jax.report.prose import against_baseline

SCORES = {"town": {"model": {"mae": 58.6}, "trees": {"mae": 58.8}, "last_week": {"mae": 93.5}, "none": {}}}


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [
        (-3.0, 2.0, "shows no clear difference from"),
        (-3.0, 0.0, "shows no clear difference from"),
        (np.nan, np.nan, "shows no clear difference from"),
        (-3.0, -0.1, "is better than"),
        (0.1, 2.0, "is worse than"),
    ],
)
def test_only_an_interval_that_leaves_out_zero_names_a_winner(low, high, words):
    gaps = [
        Comparison("town", "mae", "last_week", -34.9, -40, -30, "weeks"),
        Comparison("village", "mae", "trees", -9, -10, -8, "weeks"),
        Comparison("town", "mae", "trees", -0.2, low, high, "weeks"),
    ]
    verdict = judge(SCORES, gaps, group="town", metric="mae", higher_is_better=False)
    assert against_baseline(verdict, spec=".1f") == f"{words} the best baseline, trees (58.6 against 58.8)"


def test_a_higher_score_turns_the_verdict_round_and_no_interval_decides_nothing():
    gap = Comparison("town", "mae", "last_week", -34.9, -40, -30, "weeks")
    assert judge(SCORES, [gap], group="town", metric="mae", higher_is_better=True)[:2] == ("worse", "last_week")
    untested = judge(SCORES, [], group="town", metric="mae", higher_is_better=False)
    assert (untested.result, untested.tested) == ("no clear difference", False)


def test_tables_side_by_side_have_a_difference_for_numbers_alone():
    table = side_by_side(pd.DataFrame({"class": ["a"], "risk": [0.5]}), pd.DataFrame({"class": ["b"], "risk": [0.75]}))
    assert table.to_dict("records") == [
        {"base_class": "a", "base_risk": 0.5, "scenario_class": "b", "scenario_risk": 0.75, "difference_risk": 0.25}
    ]


def test_a_fingerprint_never_changes_because_runs_store_it():
    records = [np.array([0.0, 2.0, np.nan]), np.float32([-0.0, 2.0, -np.nan])]
    assert fingerprints(records).tolist() == [17904470755167475776] * 2
