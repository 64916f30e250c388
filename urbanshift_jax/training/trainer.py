"""A job on the devices: its data, its state, and its place in the data order."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from urbanshift_jax.errors import require
from urbanshift_jax.training import order
from urbanshift_jax.training.config import Training
from urbanshift_jax.training.job import Job
from urbanshift_jax.training.placement import Placement
from urbanshift_jax.training.programs import Members, Programs

ACCELERATOR_STEPS = 32
"""Steps in a dispatch: enough to hide its cost, and few enough to answer a signal promptly."""


class Trainer:
    """Takes a job's steps. A *round* is the steps from one validation to the next.

    A round's order goes to the devices as it begins; after that, steps move nothing to or from the host.

    Args:
        devices: By default, every device of every host.
        accelerated: Whether to take many steps a dispatch and `vmap` over members. By default, off the CPU.
    """

    def __init__(
        self, job: Job, training: Training, devices: Sequence[Any] | None = None, accelerated: bool | None = None
    ) -> None:
        devices = devices or jax.devices()
        accelerated = devices[0].platform != "cpu" if accelerated is None else accelerated
        self.job = job
        self.training = training
        self.count = 1 if job.members is None else len(jax.tree.leaves(job.members)[0])
        self.placement = placement = Placement(devices, job.split, self.count)
        self.dispatch_steps = ACCELERATOR_STEPS if accelerated else job.cpu_steps
        self.programs = Programs(job, placement, accelerated, self.dispatch_steps)
        self._lengths = [self._place_number(steps) for steps in range(self.dispatch_steps + 1)]

        self.epoch_steps = sum(-(-len(dataset.train) // training.batch_size) for dataset in job.datasets)
        require(self.epoch_steps, "There are no training examples.")
        self.round_steps = self.epoch_steps * training.validate_every
        self.total_steps = min(self.epoch_steps * training.epochs, training.max_steps or 2**63)

        self.data = placement.place([dataset.data for dataset in job.datasets], placement.whole)
        seeds = np.array([(training.seed, index) for index in range(self.count)], np.int32)
        arrays, placed_seeds = placement.place_members((job.members, seeds))
        self.members = Members(arrays, placed_seeds, self._slots(np.ones(self.count, bool)))
        held_out = [dataset.validation for dataset in job.datasets]
        self._held_out = None
        if any(map(len, held_out)):
            self._held_out = placement.place_order(order.in_turn(held_out, training.batch_size, placement.batch_parts))

        self.step = 0
        self.state: PyTree = None
        self.best: PyTree = None
        self._round: int | None = None
        self._cursor: jax.Array
        self._metrics: list[tuple[int, dict[str, jax.Array]]] = []

    def start(self) -> None:
        """Draw the initial weights."""
        self.state = self.programs.init(self.members.seeds)
        self.best = self.programs.weights(self.state)

    def advance(self, steps: int) -> None:
        """Dispatch `steps` steps, without waiting for the last dispatch to end."""
        if self.state is None:
            self.start()
        end = self.step + steps
        while self.step < end:
            self._begin_round()
            steps = min(self.next_dispatch(), end - self.step)
            carry = (self.state, self._cursor)
            (self.state, self._cursor), metrics = self.programs.train(
                self._lengths[steps], carry, *self._inputs(self._order)
            )
            # One dispatch ahead keeps the devices busy; more would only delay the answer to a signal.
            jax.block_until_ready(self._metrics[-1:])
            self._metrics.append((steps, metrics))
            self.step += steps

    def next_dispatch(self) -> int:
        """The most steps that the next dispatch can take."""
        return min(self.dispatch_steps, self.round_steps - self.step % self.round_steps)

    def take_metrics(self) -> dict[str, np.ndarray]:
        """Each metric (steps, members) of the steps since the last call."""
        parts, self._metrics = self._metrics, []
        return self._join(parts) if parts else {}

    def validate(self) -> tuple[np.ndarray, np.ndarray]:
        """Each member's sum of validation losses, and its count."""
        if self._held_out is None:
            return np.zeros(self.count), np.zeros(self.count)
        cursor = self._place_number(0)
        batches = len(self._held_out.dataset)
        parts = []
        for done in range(0, batches, self.dispatch_steps):
            steps = min(self.dispatch_steps, batches - done)
            cursor, part = self.programs.validate(
                self._lengths[steps], self.state, cursor, *self._inputs(self._held_out)
            )
            parts.append((steps, part))
        sums, counts = self._join(parts)
        return sums.sum(0, float), counts.sum(0, float)

    def review(self, improved: np.ndarray, rate: np.ndarray, active: np.ndarray) -> None:
        """Apply a validation's verdict on each member."""
        verdict = self.placement.place_members((improved, rate.astype(np.float32)))
        self.state, self.best = self.programs.review(self.state, self.best, *verdict)
        self.members = self.members._replace(active=self._slots(active))

    def snapshot(self) -> dict[str, np.ndarray]:
        """The state and the best weights by path, free of any trace of the devices."""
        return _by_path(self.placement.fetch({"state": self.state, "best": self.best}))

    def restore(self, arrays: dict[str, np.ndarray], step: int, active: np.ndarray) -> None:
        """Carry on from a `snapshot` taken at `step`."""
        state = self.programs.init.eval_shape(self.members.seeds)
        shapes = {"state": state, "best": self.programs.weights.eval_shape(state)}
        wanted = {path: leaf.shape[1:] for path, leaf in _by_path(shapes).items()}
        found = {path: leaf.shape[1:] for path, leaf in arrays.items()}
        require(found == wanted, "The checkpoint holds a different network. Train into a new folder.")
        tree = self.placement.place_members(jax.tree.unflatten(jax.tree.structure(shapes), map(arrays.get, wanted)))
        self.state = tree["state"]
        self.best = tree["best"]
        self.step = step
        self._round = None
        self.members = self.members._replace(active=self._slots(active))

    def traced(self) -> jax.stages.Traced:
        """A dispatch, to be lowered or compiled for inspection. No state is allocated."""
        self._begin_round()
        carry = (self.programs.init.eval_shape(self.members.seeds), self._cursor)
        return self.programs.train.trace(self._lengths[-1], carry, *self._inputs(self._order))

    def _begin_round(self) -> None:
        number, done = divmod(self.step, self.round_steps)
        if number != self._round:
            training, examples = self.training, [dataset.train for dataset in self.job.datasets]
            epochs = range(number * training.validate_every, (number + 1) * training.validate_every)
            batches = order.shuffled(examples, training.batch_size, self.placement.batch_parts, training.seed, epochs)
            self._round = number
            self._order = self.placement.place_order(batches)
            self._cursor = self._place_number(done)

    def _join(self, dispatches: Sequence[tuple[int, PyTree]]) -> PyTree:
        """The outputs of several dispatches, each with its number of steps, as host arrays (steps, members)."""
        lengths, outputs = zip(*dispatches, strict=True)
        used = (np.arange(self.dispatch_steps) < np.array(lengths)[:, None]).ravel()
        return jax.tree.map(lambda *rows: np.concatenate(rows)[used], *self.placement.fetch(outputs, member_axis=1))

    def _inputs(self, batches: order.Order) -> tuple[Members, PyTree, order.Order]:
        return self.members, self.data, batches

    def _place_number(self, number: int) -> jax.Array:
        return self.placement.place(np.int32(number), self.placement.whole)

    def _slots(self, active: np.ndarray) -> jax.Array:
        idle = len(self.placement.padded) - self.count
        return self.placement.place(np.pad(active, (0, idle)), self.placement.by_member)


def _by_path(tree: PyTree) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in leaves}
