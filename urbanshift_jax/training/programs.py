"""A job's functions, with the member, step and device axes added, ready to compile."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from urbanshift_jax.nn.reduce import device_sum
from urbanshift_jax.training.job import Job
from urbanshift_jax.training.learner import Learner
from urbanshift_jax.training.order import Order
from urbanshift_jax.training.placement import Placement


class Members(NamedTuple):
    """Each member's own `Job.members` arrays, its (seed, index), and whether it is still training."""

    arrays: PyTree
    seeds: Int[Array, "members 2"]
    active: Bool[Array, " members"]


class Programs:
    """The compiled side of training. Seeds are arguments, so a new seed compiles nothing.

    With `together`, members run under `vmap`, which fills an accelerator. Otherwise they run in turn, which keeps
    each within the CPU's caches and skips those that have stopped.
    """

    def __init__(self, job: Job, placement: Placement, together: bool, dispatch_steps: int) -> None:
        self.job = job
        self.placement = placement
        self.together = together
        self.dispatch_steps = dispatch_steps
        by_member = placement.sharding(placement.by_member)
        # It runs once, and optimising a random generator for every weight would take as long as compiling the step.
        quickly = {"xla_backend_optimization_level": 0} if jax.default_backend() == "cpu" else None
        init = jax.vmap(lambda seeds: job.init(_key(seeds, 0)))
        self.init = jax.jit(init, out_shardings=by_member, compiler_options=quickly)
        self.weights = jax.jit(lambda state: jax.tree.map(jnp.copy, jax.vmap(job.weights)(state)))
        self.review = jax.jit(self._review, donate_argnums=(0, 1), out_shardings=by_member)
        self.train = jax.jit(self._train, donate_argnums=1)
        self.validate = jax.jit(self._validate)

    def _train(self, *arguments: PyTree) -> tuple[tuple[PyTree, Array], dict[str, Array]]:
        """`steps, (state, cursor), members, data, order` to the next `(state, cursor)` and each step's metrics."""
        placement = self.placement

        def step(state: PyTree, batch: PyTree, seeds: Array) -> PyTree:
            return self.job.step(state, batch, _key(seeds, 1), axis_name=placement.axis_name)

        def run(steps: Array, carry: PyTree, members: Members, data: Sequence[PyTree], order: Order) -> PyTree:
            def once(carry: PyTree) -> PyTree:
                state, cursor = carry
                state, metrics = self._each_member(step, state, members, data, order, cursor)
                return (state, cursor + 1), metrics

            return _repeat(once, carry, steps, self.dispatch_steps)

        carried = (placement.by_member, placement.whole)
        inputs = (placement.whole, carried, placement.by_member, placement.whole, placement.by_example)
        return placement.spread(run, inputs, (carried, placement.by_step_and_member))(*arguments)

    def _validate(self, *arguments: PyTree) -> tuple[Array, tuple[Array, Array]]:
        """`steps, state, cursor, members, data, order` to the next cursor, and the sums and counts (steps, members)."""
        placement = self.placement

        def score(state: PyTree, batch: PyTree, _: Array) -> PyTree:
            return state, device_sum(self.job.validate(state, batch), placement.axis_name)

        def run(
            steps: Array, state: PyTree, cursor: Array, members: Members, data: Sequence[PyTree], order: Order
        ) -> PyTree:
            def once(cursor: Array) -> PyTree:
                return cursor + 1, self._each_member(score, state, members, data, order, cursor)[1]

            return _repeat(once, cursor, steps, self.dispatch_steps)

        inputs = (
            placement.whole,
            placement.by_member,
            placement.whole,
            placement.by_member,
            placement.whole,
            placement.by_example,
        )
        return placement.spread(run, inputs, (placement.whole, placement.by_step_and_member))(*arguments)

    def _each_member(
        self,
        function: Callable[..., PyTree],
        states: PyTree,
        members: Members,
        data: Sequence[PyTree],
        order: Order,
        cursor: Array,
    ) -> PyTree:
        """`function(state, batch, seeds) -> (state, output)` on the batch at `cursor`, for each active member."""
        dataset, ids, valid = (jnp.asarray(part)[cursor] for part in order)

        @jax.jit  # Traced once, though its shapes are asked for first.
        def work(state: PyTree, member: Members) -> PyTree:
            def on(arrays: PyTree) -> PyTree:
                return function(state, self.job.gather(arrays, ids, valid, member.arrays), member.seeds)

            return jax.lax.switch(dataset, [partial(on, arrays) for arrays in data])

        def unless_stopped(state: PyTree, member: Members) -> PyTree:
            nothing = jax.tree.map(jnp.zeros_like, work.eval_shape(state, member)[1])
            return jax.lax.cond(member.active, work, lambda state, _: (state, nothing), state, member)

        # Training ends when a lone member stops, so it needs no branch.
        one = work if self.placement.members == 1 else unless_stopped
        if len(members.active) == 1:
            return _stacked(one(*jax.tree.map(lambda leaf: leaf[0], (states, members))))
        if self.together:
            return jax.vmap(one)(states, members)
        return jax.lax.map(lambda pair: one(*pair), (states, members))

    def _review(
        self, state: PyTree, best: PyTree, improved: Bool[Array, " members"], rate: Float[Array, " members"]
    ) -> tuple[PyTree, PyTree]:
        """Keep the weights of the members that improved, and set every learner's rate."""

        def keep(new: Array, old: Array) -> Array:
            return jnp.where(jnp.expand_dims(improved, range(1, new.ndim)), new, old)

        def is_learner(node: Any) -> bool:
            return isinstance(node, Learner)

        best = jax.tree.map(keep, jax.vmap(self.job.weights)(state), best)
        state = jax.tree.map(
            lambda node: node.replace(rate=rate) if is_learner(node) else node, state, is_leaf=is_learner
        )
        return state, best


def _key(seeds: Int[Array, "2"], purpose: int) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seeds[0]), 2 * seeds[1] + purpose)


def _stacked(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], tree)


def _repeat(once: Callable[[PyTree], PyTree], carry: PyTree, times: Array, most: int) -> PyTree:
    """Like a scan of `times` steps, whose outputs fill the first rows of `most`. One program serves every length."""
    if most == 1:
        carry, output = once(carry)
        return carry, _stacked(output)
    traced = jax.jit(once)
    blank = jax.tree.map(lambda leaf: jnp.zeros((most, *leaf.shape), leaf.dtype), traced.eval_shape(carry)[1])

    def body(row: Array, both: PyTree) -> PyTree:
        carry, output = traced(both[0])
        return carry, jax.tree.map(lambda rows, value: rows.at[row].set(value), both[1], output)

    return jax.lax.fori_loop(0, times, body, (carry, blank))
