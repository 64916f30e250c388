"""Where arrays live: what the devices share out, and what each holds whole."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import PyTree

from urbanshift_jax.training.order import Order

AXIS = "devices"


class Placement:
    """Devices that share out either each batch or the members.

    Attributes:
        axis_name: The axis that a batch is split over, or None if each device sees whole batches.
        batch_parts: How many devices share a batch.
        padded: The member in each slot. The last one repeats, idle, until the devices have equal shares.
    """

    def __init__(self, devices: Sequence[Any], split: str, members: int) -> None:
        self.mesh = Mesh(np.array(devices), (AXIS,))
        self.axis_name = AXIS if split == "batch" and len(devices) > 1 else None
        self.batch_parts = len(devices) if self.axis_name else 1
        member_parts = len(devices) // self.batch_parts
        self.members = members
        self.padded = np.minimum(np.arange(-(-members // member_parts) * member_parts, dtype=np.int32), members - 1)
        self.whole = P()
        self.by_member = P(AXIS) if member_parts > 1 else P()
        self.by_step_and_member = P(None, *self.by_member)
        by_example = P(None, AXIS) if self.axis_name else P()
        self.by_example: Any = Order._make([self.whole, by_example, by_example])

    def spread(self, function: Callable[..., Any], inputs: PyTree, outputs: PyTree) -> Callable[..., Any]:
        """`function` of one device's share, run on them all. Unchecked, `shard_map` behaves just as `pmap` does."""
        if self.mesh.size == 1:
            return function
        return jax.shard_map(function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False)

    def sharding(self, spec: P) -> NamedSharding:
        """`spec` on these devices."""
        return NamedSharding(self.mesh, spec)

    def place(self, tree: PyTree, spec: P) -> PyTree:
        """Host arrays, the same on every host, put on the devices."""

        def put(leaf: Any) -> jax.Array:
            leaf = np.asarray(leaf)
            return jax.make_array_from_process_local_data(self.sharding(spec), leaf, leaf.shape)

        return jax.tree.map(put, tree)

    def place_members(self, tree: PyTree) -> PyTree:
        """Host arrays with a leading member axis, padded and put on the devices."""
        return self.place(jax.tree.map(lambda leaf: np.asarray(leaf)[self.padded], tree), self.by_member)

    def place_order(self, order: Order) -> Order:
        """Each device's share of every batch."""
        return Order(*map(self.place, order, self.by_example, strict=True))

    def fetch(self, tree: PyTree, member_axis: int = 0) -> PyTree:
        """Host copies of the real members' arrays. Every host must call it."""

        def get(leaf: jax.Array) -> np.ndarray:
            local = leaf.is_fully_addressable or leaf.is_fully_replicated
            whole = jax.device_get(leaf) if local else multihost_utils.process_allgather(leaf, tiled=True)
            return np.take(whole, np.arange(self.members), member_axis)

        return jax.tree.map(get, tree)
