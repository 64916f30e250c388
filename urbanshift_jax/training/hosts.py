"""Several processes that train one model. With one process, nothing here touches the network."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.serialization
import jax
import numpy as np
from jax.experimental import multihost_utils

from urbanshift_jax.errors import require

_leader = 0


def connect(
    coordinator: str | None = None, processes: int | None = None, process: int | None = None, *, detect: bool = False
) -> None:
    """Join the other hosts, if there are any. Call it before anything that uses a device.

    Args:
        coordinator: `HOST:PORT` of process 0, which listens at that address only.
        processes: How many there are, with `coordinator`.
        process: This one's number from 0, with `coordinator`.
        detect: Let JAX find the other hosts of the Slurm step, Open MPI job or TPU slice. It is never assumed, since
            the tasks of one step may just as well be separate runs.
    """
    explicit = [value is not None for value in (coordinator, processes, process)]
    require(
        all(explicit) or not any(explicit),
        "Give the coordinator, the number of processes and this process's number together.",
    )
    options: dict[str, Any] = {}
    if coordinator is not None and processes is not None and process is not None:
        require(0 <= process < processes, f"The process number must be from 0 to {processes - 1}, not {process}.")
        require(coordinator.rpartition(":")[2].isdigit(), f"The coordinator must be HOST:PORT, not {coordinator}.")
        options = {
            "coordinator_address": coordinator,
            "coordinator_bind_address": os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
            "num_processes": processes,
            "process_id": process,
            "cluster_detection_method": "deactivate",
        }
    if (detect or (processes or 1) > 1) and not jax.distributed.is_initialized():
        jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from the engine.
        if (gpus := slurm_gpus(os.environ)) and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
            options["local_device_ids"] = gpus
        jax.distributed.initialize(**options)


def slurm_gpus(environment: Mapping[str, str]) -> list[int]:
    """Which of its visible GPUs this task of a Slurm step takes; none outside Slurm.

    JAX alone would take the one numbered as the task is on its node. But a task may see only its own GPUs, and a node
    may have more GPUs than tasks.
    """
    visible = len([name for name in environment.get("CUDA_VISIBLE_DEVICES", "").split(",") if name])
    if "SLURM_STEP_TASKS_PER_NODE" not in environment:
        return []
    # "2(x3),1" is two tasks on each of three nodes, and one on the fourth.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
    by_node = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
    tasks = by_node[int(environment["SLURM_NODEID"])]
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", visible))
    if "SLURM_GPUS_PER_TASK" in environment or visible < max(tasks, on_node):
        return list(range(visible))
    share = visible // tasks
    first = share * int(environment["SLURM_LOCALID"])
    return list(range(first, first + share))


def choose_leader(progress: int) -> None:
    """Make the host whose folder has the most `progress` the leader; among equals, the first. Every host must call it.

    Workers may be numbered anew after a restart, so process 0 need not be the one that holds the run.
    """
    global _leader
    if jax.process_count() > 1:
        _leader = int(multihost_utils.process_allgather(np.int32(progress)).argmax())


def is_leader() -> bool:
    """Whether this is the one process that reads and writes the run folder."""
    return jax.process_index() == _leader


def from_leader(produce: Callable[[], Any]) -> Any:
    """What `produce()` gives on the leader, on every host: lists and dicts of arrays and plain values."""
    if jax.process_count() == 1:
        return produce()
    packed = np.frombuffer(flax.serialization.msgpack_serialize(produce()) if is_leader() else b"", np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(packed.size), is_leader()))
    shared = multihost_utils.broadcast_one_to_all(packed if is_leader() else np.zeros(size, np.uint8), is_leader())
    return flax.serialization.msgpack_restore(np.asarray(shared, np.uint8).tobytes())


def highest(values: Sequence[int]) -> list[int]:
    """The highest of each value on any host, so that all act alike on one host's signal or clock."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(0).tolist()
