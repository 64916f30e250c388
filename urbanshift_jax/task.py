"""What the commands ask of a task, and what a task gives back."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Protocol, Self

import jax
import pandas as pd
import pydantic
from jaxtyping import PyTree

from urbanshift_jax.evaluation.bootstrap import Comparison
from urbanshift_jax.report.content import Section
from urbanshift_jax.study import Settings, Study
from urbanshift_jax.tables import Audit
from urbanshift_jax.training import Job


@dataclass(frozen=True, kw_only=True)
class Results:
    """The numbers of an answer. A task's subclass adds those that only its report shows.

    Attributes:
        scores: `{group: {method: {metric: value}}}`, with "model" first and the headline metric first. A metric that
            is undefined on this data is left out.
        comparisons: The model against each baseline, with paired bootstrap intervals.
        protocol: How the numbers were obtained, as JSON values.
        tables: Written as NAME.csv.
        maps: Written as NAME.geojson: frames whose `geometry` column holds Shapely shapes in longitude and latitude.
        personal: The tables that have a row for each person. Their files are readable by their owner alone.
    """

    scores: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    comparisons: Sequence[Comparison] = ()
    protocol: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    maps: dict[str, pd.DataFrame] = field(default_factory=dict)
    personal: Collection[str] = ()


@dataclass(frozen=True, kw_only=True)
class Commentary:
    """The words and figures of an answer. They show no person's id or location.

    Attributes:
        finding: The report's opening sentences.
        notes: Assumptions and warnings, such as unseen categories or inputs outside the training range.
        sections: The body of the report.
    """

    finding: str
    notes: Sequence[str] = ()
    sections: Sequence[Section] = ()


@dataclass(frozen=True, kw_only=True)
class Outcome(Results, Commentary):
    """What training, scoring, predicting or running a scenario returns."""


def reported[**Arguments, R: Results](
    compute: Callable[Arguments, R], comment: Callable[[R], Commentary]
) -> Callable[Arguments, Outcome]:
    """Join a function that gives only numbers to the one that puts them into words."""

    def answer(*arguments: Arguments.args, **options: Arguments.kwargs) -> Outcome:
        results = compute(*arguments, **options)
        numbers = {one.name: getattr(results, one.name) for one in fields(Results)}
        return Outcome(**numbers, **vars(comment(results)))

    return answer


@dataclass(frozen=True)
class Forward:
    """A forward pass with its weights inside, and its named arguments. Their shapes may be symbolic."""

    function: Callable[..., Any]
    arguments: Mapping[str, jax.ShapeDtypeStruct]


class Metadata(pydantic.BaseModel):
    """What a trained model knows besides its arrays. It is stored as JSON, so a new field needs a default."""

    model_config = pydantic.ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Predictor[S, Data](Protocol):
    """A trained model, calibrated. A run folder stores its `weights` and `metadata`, and nothing else of it."""

    @property
    def weights(self) -> dict[str, Any]:
        """Nested dicts of NumPy arrays: the network, and whatever else is an array."""

    @property
    def metadata(self) -> Metadata:
        """The model's configuration, category order, calibration and training ranges."""

    @classmethod
    def calibrate(cls, weights: PyTree, study: S, data: Data) -> Self:
        """From the job's best weights, which have a leading member axis. It sees no test label."""

    @classmethod
    def restore(cls, weights: dict[str, Any], metadata: Mapping[str, Any]) -> Self:
        """From a run folder of any format."""

    def predict(self, study: S, data: Data, days: int | None) -> Results:
        """Predict what has no label yet. A task that has no use for `days` refuses it."""

    def export(self) -> Forward:
        """The forward pass, for `jax.export`."""


@dataclass(frozen=True, kw_only=True)
class Task[S: Study, Data, P: Predictor]:
    """A task's parts, in the order in which the commands use them. None of them writes a file or prints.

    Attributes:
        study, scenario_settings: The keys of the task's study files, and of its scenario files.
        example: A small simulated city by file name: its tables, a commented `study.toml` and a `scenario.toml`.
        read: Tables to arrays, for every command. Nothing is fitted, and labels may be absent.
        describe: For `check`: the grid or graph, the splits and the class balance.
        job: What the engine fits. It refuses a study that could not be scored afterwards.
        evaluate: Scores on the study's test data. With no test data there are none, and the finding says why.
        scenario: The base case, the scenario and their difference.
    """

    study: type[S]
    scenario_settings: type[Settings]
    example: Callable[[], Mapping[str, str | pd.DataFrame]]
    read: Callable[[S, Audit], Data]
    describe: Callable[[S, Data], Sequence[Section]]
    job: Callable[[S, Data], Job]
    predictor: type[P]
    evaluate: Callable[[P, S, Data], Outcome]
    predict: Callable[[P, S, Data, int | None], Outcome]
    scenario: Callable[[P, S, Data, Any], Outcome]
