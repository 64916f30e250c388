"""A trained network over many examples: in batches sized for the device, on every device, in true float32."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import PyTree

from urbanshift_jax.errors import TrainingError

CPU_VALUES = 2**22
ACCELERATOR_VALUES = 2**28
"""Activations in one device's share of a batch: few enough for the CPU's cache, or enough to fill an accelerator."""

_AXIS = "examples"

type Function[Static] = Callable[[Static, PyTree, PyTree], PyTree]
"""`(static, shared, batch) -> outputs`. Every array of the batch and of the outputs starts with the example axis."""


def batch_size(count: int, cost: int) -> int:
    """How many of `count` examples one device takes at once, if each holds about `cost` activations.

    It is a power of two, so that different counts mostly share a compiled program.
    """
    budget = CPU_VALUES if jax.default_backend() == "cpu" else ACCELERATOR_VALUES
    fitting = 2 ** (max(budget // cost, 1).bit_length() - 1)
    enough = 2 ** (-(-count // jax.local_device_count()) - 1).bit_length()
    return min(fitting, enough)


def each_batch[Static: Hashable](
    function: Function[Static], static: Static, shared: PyTree, examples: PyTree, *, cost: int
) -> Iterator[PyTree]:
    """`function`'s outputs as NumPy arrays, a batch at a time, in order and without padding.

    An output that is NaN or +∞ is an error. −∞ passes, as the logit of what cannot happen.

    Args:
        function: Defined once, at the top of a module, so that it compiles once for each `static` and shape.
        static: What the compiler takes as fixed, such as the Flax module.
        shared: The weights, and the arrays that every example may look into. Each device holds them whole.
        examples: Arrays with a leading axis of at least one example.
        cost: See `batch_size`.
    """
    mesh = Mesh(np.array(jax.local_devices()), (_AXIS,))
    count = len(jax.tree.leaves(examples)[0])
    size = mesh.size * batch_size(count, cost)
    shared = jax.device_put(shared, NamedSharding(mesh, P()))

    def dispatch(start: int) -> PyTree:
        rows = np.minimum(np.arange(start, start + size), count - 1)
        batch = jax.device_put(_take(examples, rows), NamedSharding(mesh, P(_AXIS)))
        return _run(function, static, mesh, shared, batch)

    ahead = dispatch(0)
    for start in range(0, count, size):
        outputs = ahead
        if start + size < count:  # The devices work on the next batch while the caller takes this one.
            ahead = dispatch(start + size)
        yield _checked(_take(outputs, slice(count - start)))


def all_batches[Static: Hashable](
    function: Function[Static], static: Static, shared: PyTree, examples: PyTree, *, cost: int
) -> PyTree:
    """`each_batch`, joined.

    >>> all_batches(lambda power, factor, x: factor * x**power, 2, 10.0, np.arange(3.0), cost=CPU_VALUES).tolist()
    [0.0, 10.0, 40.0]
    """
    batches = each_batch(function, static, shared, examples, cost=cost)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)


def in_true_float32[**Arguments, Output](function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """`function` with full float32 products, which a GPU would round to TF32 and a TPU to bfloat16."""

    def exact(*arguments: Arguments.args, **options: Arguments.kwargs) -> Output:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return exact


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run(function: Function, static: Hashable, mesh: Mesh, shared: PyTree, batch: PyTree) -> PyTree:
    on_device: Callable[..., PyTree] = partial(in_true_float32(function), static)
    if mesh.size > 1:
        on_device = jax.shard_map(on_device, mesh=mesh, in_specs=(P(), P(_AXIS)), out_specs=P(_AXIS), check_vma=False)
    return on_device(shared, batch)


def _take(tree: PyTree, rows: np.ndarray | slice) -> PyTree:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[rows], tree)


def _checked(outputs: PyTree) -> PyTree:
    if not all((leaf < np.inf).all() for leaf in jax.tree.leaves(outputs) if leaf.dtype.kind == "f"):
        raise TrainingError(
            "The model's output is not a finite number. Look for absurd values in the input; if there are none, "
            "train again with a lower `training.learning_rate`."
        )
    return outputs
