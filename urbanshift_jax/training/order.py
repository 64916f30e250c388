"""The order in which examples are seen. It depends on the seed and the epoch alone, never on the devices."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class Order(NamedTuple):
    """A run of batches: each one's dataset (steps,), its example ids (steps, batch), and which are not padding."""

    dataset: np.ndarray
    ids: np.ndarray
    valid: np.ndarray


def in_turn(examples: Sequence[np.ndarray], batch_size: int, devices: int) -> Order:
    """Each dataset's `examples` in batches, padded to one width that the devices share evenly."""
    width = -(-min(batch_size, max(map(len, examples))) // devices) * devices
    batches = [
        (dataset, ids[start : start + batch_size])
        for dataset, ids in enumerate(examples)
        for start in range(0, len(ids), batch_size)
    ]
    return Order(
        np.array([dataset for dataset, _ in batches], np.int32),
        np.array([np.resize(ids, width) for _, ids in batches], np.int32),
        np.arange(width) < np.array([len(ids) for _, ids in batches])[:, None],
    )


def shuffled(examples: Sequence[np.ndarray], batch_size: int, devices: int, seed: int, epochs: Iterable[int]) -> Order:
    """One pass over the examples for each of `epochs`, with the datasets' batches mixed."""
    passes = []
    for epoch in epochs:
        random = np.random.default_rng([seed, epoch])
        order = in_turn([random.permutation(ids) for ids in examples], batch_size, devices)
        mix = random.permutation(len(order.dataset))
        passes.append([part[mix] for part in order])
    return Order(*map(np.concatenate, zip(*passes, strict=True)))
