"""What a task hands to the engine, and what it gets back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, PyTree


@dataclass(frozen=True)
class Dataset:
    """Examples of one shape, such as one city's days. A batch never mixes datasets.

    Attributes:
        data: Arrays that go to every device once and stay there.
        train: The ids of the training examples, which `Job.gather` looks up in `data`.
        validation: The ids of the validation examples. With none in any dataset, the last weights are kept.
    """

    data: PyTree
    train: Int[np.ndarray, " train"]
    validation: Int[np.ndarray, " validation"]


@dataclass(frozen=True, kw_only=True)
class Job:
    """A model to train, as pure functions of one member. The engine adds the member and device axes.

    Attributes:
        init: `(key) -> state`, a pytree that holds `Learner`s.
        gather: `(data, ids, valid, member) -> batch`, on the device. Where `valid` is false the id is padding (a
            repeat of a real id), and must count for nothing.
        step: `(state, batch, key, axis_name=None) -> (state, metrics)`. Metrics are scalars of the whole batch,
            among them "loss". The key is the same at every step and on every device: fold `Learner.count` into it.
        validate: `(state, batch) -> (sum, count)` of the validation loss over this device's examples.
        weights: `(state) -> pytree`, the part to keep at the best validation.
        datasets: The examples.
        members: Arrays with a leading axis of folds or seeds; `gather` gets one slice. Each member has its own key,
            schedule, stopping and best weights. None is one member.
        split: What devices share out. With "members", a batch stays whole and `axis_name` is None.
        cpu_steps: Steps in a dispatch on the CPU. Each dispatch faults in its scratch memory afresh, so a step that
            needs much of it gains from several; but XLA runs some programs more slowly inside a loop.
    """

    init: Callable[[PRNGKeyArray], PyTree]
    gather: Callable[[PyTree, Array, Array, PyTree], PyTree]
    step: Callable[..., tuple[PyTree, dict[str, Array]]]
    validate: Callable[[PyTree, PyTree], tuple[Array, Array]]
    weights: Callable[[PyTree], PyTree]
    datasets: Sequence[Dataset]
    members: PyTree = None
    split: Literal["batch", "members"] = "batch"
    cpu_steps: int = 1


@dataclass(frozen=True)
class Fitted:
    """The end of training.

    Attributes:
        weights: Each member's best weights as NumPy arrays, always with a leading member axis.
        history: One row for each validation and member still training: `step`, `epoch`, `member`, `rate`,
            `validation` and the mean of each metric.
    """

    weights: PyTree
    history: list[dict[str, Any]]


def example_keys(key: PRNGKeyArray, ids: Int[Array, " batch"]) -> PRNGKeyArray:
    """One key for each example, so that its noise does not depend on the device that holds it."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, ids)
