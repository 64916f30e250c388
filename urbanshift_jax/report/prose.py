"""The sentences that every task's report needs, written once."""

from collections.abc import Iterable, Sequence

from urbanshift_jax.evaluation.ranges import Departure, Range
from urbanshift_jax.evaluation.verdict import Verdict
from urbanshift_jax.report.content import show

NOT_CAUSAL = "This is the model's response, learned from what went together in the past. It is not a causal effect."

_RELATIONS = frozendict(
    {"better": "is better than", "worse": "is worse than", "no clear difference": "shows no clear difference from"}
)


def against_baseline(verdict: Verdict, name: str | None = None, spec: str = ".3f") -> str:
    """What follows "the model" in a finding. `name` is the baseline's, in words; `spec` formats the scores.

    >>> against_baseline(Verdict("worse", "last_week", 1204.0, 932.0, tested=True), spec=",.0f")
    'is worse than the best baseline, last week (1,204 against 932)'
    """
    name = name or verdict.baseline.replace("_", " ")
    doubt = "" if verdict.tested else ", on too little data to tell"
    scores = f"{verdict.model_score:{spec}} against {verdict.baseline_score:{spec}}"
    return f"{_RELATIONS[verdict.result]} the best baseline, {name} ({scores}{doubt})"


def beyond_training(departures: Sequence[Departure], where: str = "") -> list[str]:
    """A note on the inputs that lie outside their training range, if any do. `where` names a city.

    >>> beyond_training([Departure("C1", trained=Range(0.0, 2.0), found=Range(3.0, 3.0))])
    ['Outside the training range, so trust the result less: C1 is 3 (training: 0 to 2).']
    """
    parts = "; ".join(f"{one.name} is {_span(one.found)} (training: {_span(one.trained)})" for one in departures)
    place = f" in {where}" if where else ""
    return [f"Outside the training range{place}, so trust the result less: {parts}."] if departures else []


def first_few(names: Iterable[str], most: int = 5) -> str:
    """The names with commas, cut short after `most`."""
    listed = list(names)
    return ", ".join(listed[:most]) + (", …" if len(listed) > most else "")


def _span(values: Range) -> str:
    return f"{show(values.low)} to {show(values.high)}" if values.varied else show(values.low)
