"""Who attends to whom in each period: the nearest blocks, and the competitors in each sector."""

import jraph
import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from urbanshift_jax.nn.cliques import NEAREST_M, Cliques, bucket_by_size

UNIT_M = 100.0
"""The distance at which a neighbour's weight is 1."""


def nearest_graph(
    position: Float[np.ndarray, "blocks 2"], visible: Bool[np.ndarray, "periods blocks"], neighbours: int
) -> jraph.GraphsTuple:
    """Relation 0: each visible block and its nearest visible blocks, joined both ways, weighted by inverse distance.

    Every array starts with the period axis. Edges are padded with self-edges of block 0.
    """
    pairs = [_nearest_pairs(position, np.flatnonzero(row), neighbours) for row in visible]
    most = max(pair.shape[1] for pair in pairs)
    receivers, senders = np.stack([np.pad(pair, [(0, 0), (0, most - pair.shape[1])]) for pair in pairs], 1)
    metres = np.linalg.norm(position[senders] - position[receivers], axis=-1)
    weights = (UNIT_M / np.maximum(metres, NEAREST_M)).astype(np.float32)
    n_node, n_edge = (np.full((len(visible), 1), count, np.int32) for count in (len(position), most))
    return jraph.GraphsTuple(None, weights, receivers, senders, None, n_node, n_edge)


def pad_edges(graph: jraph.GraphsTuple, count: int) -> jraph.GraphsTuple:
    """A `nearest_graph` with `count` edges in every period."""
    lists = {name: getattr(graph, name) for name in ("edges", "senders", "receivers")}
    padded = {name: np.pad(part, [(0, 0), (0, count - part.shape[1])]) for name, part in lists.items()}
    return graph._replace(n_edge=np.full_like(graph.n_edge, count), **padded)


def _nearest_pairs(position: np.ndarray, blocks: np.ndarray, neighbours: int) -> np.ndarray:
    if len(blocks) < 2:
        return np.zeros((2, 0), np.int32)
    found = blocks[KDTree(position[blocks]).query(position[blocks], min(neighbours + 1, len(blocks)))[1]]
    own = np.broadcast_to(blocks[:, None], found.shape)
    own, other = own[own != found], found[own != found]
    codes = np.unique([own * len(position) + other, other * len(position) + own])
    return np.array(np.divmod(codes, len(position)), np.int32)


def sector_members(
    mass: Float[np.ndarray, "periods blocks sectors"], visible: Bool[np.ndarray, "periods blocks"], fewest: int
) -> Bool[np.ndarray, "periods blocks sectors"]:
    """The visible blocks of each sector, in the periods in which it has more than `fewest` of them."""
    present = (mass > 0) & visible[..., None]
    return present & (present.sum(1, keepdims=True) > fewest)


def sector_cliques(
    position: Float[np.ndarray, "blocks 2"],
    mass: Float[np.ndarray, "periods blocks sectors"],
    members: Bool[np.ndarray, "periods blocks sectors"],
    room: np.ndarray | None = None,
) -> tuple[Cliques, ...]:
    """Sector s as relation s + 1, in buckets by size.

    Args:
        room: Slots to keep for each sector, so that different `members` give the same shapes.
    """
    room = members.sum(1).max(0) if room is None else room
    buckets = []
    for sectors in bucket_by_size(room):
        inside = members[..., sectors].swapaxes(1, 2)
        blocks = np.argsort(~inside, axis=-1, kind="stable")[..., : room[sectors[0]]]
        real = np.take_along_axis(inside, blocks, -1)
        log_mass = np.log1p(np.take_along_axis(mass[..., sectors].swapaxes(1, 2), blocks, -1))
        buckets.append(
            Cliques(
                np.tile(np.array(sectors, np.int32) + 1, (len(mass), 1)),
                np.where(real, blocks, -1).astype(np.int32),
                np.where(real, log_mass, 0).astype(np.float32),
                position[blocks].astype(np.float32),
            )
        )
    return tuple(buckets)
