"""What a benchmark case is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

type Sizes = Mapping[str, int]

DEVICE_COUNT = "URBANSHIFT_BENCHMARK_DEVICES"
"""The environment variable that tells a worker how many devices to train on. Against a peer, it is one."""


@dataclass(frozen=True)
class Work:
    """Something to time. The first call is timed apart, as compilation.

    Attributes:
        run: Does the work once, and waits for the device.
        scale: Multiplies the measured time, where `run` does a sample of the work (above 1) or repeats it (below 1).
        details: More figures for the JSON, such as `flops` and `exchanged_bytes`.
    """

    run: Callable[[], Any]
    scale: float = 1.0
    details: Callable[[], dict[str, float]] = dict


type Builder = Callable[[Sizes], Work]
"""Sets the work up, in a process of its own. It imports PyTorch, or JAX, only when it is called."""


@dataclass(frozen=True)
class Case:
    """One workload, done our way and the peers' ways.

    Attributes:
        sizes: The workload on the CPU. `--size KEY=N` changes any of them.
        accelerator_sizes: What differs on a GPU or a TPU.
        peers: Each configuration of the published algorithm. The fastest is the peer.
        same_algorithm: Each configuration of the twin that has our savings in arithmetic.
        targets: The ratio to reach, for "cpu" and "gpu".
    """

    name: str
    sizes: Sizes
    ours: Builder
    accelerator_sizes: Sizes = field(default_factory=dict)
    peers: Mapping[str, Builder] = field(default_factory=dict)
    same_algorithm: Mapping[str, Builder] = field(default_factory=dict)
    targets: Mapping[str, float] = field(default_factory=dict)
