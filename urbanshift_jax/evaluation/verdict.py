"""Is the model better than the best baseline? One rule for every task, metric and report."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from urbanshift_jax.evaluation.bootstrap import Comparison

COVERAGE_SLACK = 0.05
"""How far below its stated level an interval's coverage may fall before the finding says so."""


class Verdict(NamedTuple):
    """The model against the best baseline. `tested` is false where there was too little data for an interval."""

    result: Literal["better", "worse", "no clear difference"]
    baseline: str
    model_score: float
    baseline_score: float
    tested: bool


def judge(
    scores: Mapping[str, Mapping[str, Mapping[str, float]]],
    comparisons: Iterable[Comparison],
    *,
    group: str,
    metric: str,
    higher_is_better: bool,
) -> Verdict:
    """Better or worse only if the 95% interval of the gap to the best baseline leaves out zero.

    >>> scores = {"town": {"model": {"mae": 58.6}, "trees": {"mae": 58.8}, "yesterday": {"mae": 164.4}}}
    >>> gap = Comparison("town", "mae", "trees", difference=-0.2, low=-3.1, high=2.5, units="weeks")
    >>> judge(scores, [gap], group="town", metric="mae", higher_is_better=False)[:2]
    ('no clear difference', 'trees')
    """
    values = {method: metrics[metric] for method, metrics in scores[group].items() if metric in metrics}
    model_score = values.pop("model")
    best = (max if higher_is_better else min)(values, key=values.__getitem__)
    gap = next((one for one in comparisons if (one.group, one.metric, one.baseline) == (group, metric, best)), None)
    verdict = Verdict("no clear difference", best, model_score, values[best], tested=gap is not None)
    if gap and (gap.low > 0 or gap.high < 0):
        return verdict._replace(result="better" if (gap.low > 0) == higher_is_better else "worse")
    return verdict


def covers_too_little(coverage: float, level: float) -> bool:
    """Whether intervals of a stated `level` held clearly fewer of the observations than that."""
    return coverage < level - COVERAGE_SLACK
