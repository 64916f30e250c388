"""A map as a list of cells, so that arithmetic is spent only where it can reach a forecast."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from urbanshift_jax.activity.config import ActivityConfig


class Layout(NamedTuple):
    """The cells in one order: the inhabited, then the others that the network needs.

    Attributes:
        position: Each token's row and column, from the middle of the map. The tokens are the first cells.
        stem: Each cell's neighbourhood, row by row. An index past the end of a list of cells reads as zero.
        head: The same for the cells that get an output, which are also the first.
    """

    position: Float[ArrayLike, "tokens 2"]
    stem: Int[ArrayLike, "listed taps"]
    head: Int[ArrayLike, "outputs taps"]


def lay_out(cells: Int[np.ndarray, "cells 2"], shape: tuple[int, int], config: ActivityConfig) -> Layout:
    """The layout of a map of `shape` rows and columns, whose inhabited `cells` are each a row and a column.

    >>> layout = lay_out(np.array([[0, 0], [4, 4]]), (9, 9), ActivityConfig(tokens="inhabited"))
    >>> len(layout.position), len(layout.stem), len(layout.head)
    (2, 13, 2)
    """
    reach = config.kernel // 2
    offsets = np.indices((config.kernel, config.kernel)).reshape(2, -1).T - reach

    def around(centres: np.ndarray) -> np.ndarray:
        rows, columns = np.moveaxis(centres[:, None] + offsets, -1, 0)
        inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
        return np.where(inside, rows * shape[1] + columns, -1)

    inhabited = cells[:, 0] * shape[1] + cells[:, 1]
    needed = np.arange(shape[0] * shape[1]) if config.whole_map else around(cells)
    order = np.concatenate([inhabited, np.setdiff1d(needed[needed >= 0], inhabited)])
    listed = np.stack(np.divmod(order, shape[1]), axis=1)

    wanted = around(listed)
    sorter = np.argsort(order)
    found = sorter[np.searchsorted(order, wanted, sorter=sorter) % len(order)]
    neighbours = np.where(order[found] == wanted, found, len(order)).astype(np.int32)
    tokens = listed if config.tokens == "all" else cells
    position = (tokens - (np.array(shape) - 1) / 2).astype(np.float32)
    return Layout(position, neighbours, neighbours if config.variant == "rm" else neighbours[: len(cells)])
