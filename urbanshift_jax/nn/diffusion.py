"""A penalty that ties each node's predicted change to its neighbours' (Urban-STA4CLC, eq. 16-17)."""

from typing import Literal

import jax.numpy as jnp
import jraph
from jaxtyping import Array, ArrayLike, Float

from urbanshift_jax.nn.reduce import masked_mean

type Form = Literal["laplacian", "agreement"]


def edge_weights(graph: jraph.GraphsTuple) -> Float[Array, "*batch edges"]:
    """`graph.edges`, or ones if there are none. Self-edges, which also serve as padding, weigh nothing."""
    return jnp.where(jnp.not_equal(graph.senders, graph.receivers), 1.0 if graph.edges is None else graph.edges, 0)


def diffusion_loss(
    change: Float[ArrayLike, "*batch nodes"],
    graph: jraph.GraphsTuple,
    rates: Float[ArrayLike, "2"],
    form: Form = "laplacian",
    axis_name: str | None = None,
) -> Float[Array, ""]:
    """The mean squared residual of the rising nodes, plus that of the falling nodes. An empty side gives zero.

    With a the rate for the node's side, the residual is ŷ - a (I - D⁻¹A) ŷ in the published "laplacian" form. That
    shrinks a smooth field and, for 0 < a < 1, rewards neighbours of opposite sign. In the "agreement" form it is
    ŷ - a D⁻¹A ŷ. Nodes without neighbours do not count.

    Args:
        graph: Its `edges` are the weights of A, or None. Its arrays share any leading axes with `change`.
        rates: a⁺ and a⁻.
        axis_name: Devices over which to take the means.

    >>> pair = jraph.GraphsTuple(None, None, jnp.array([0, 1]), jnp.array([1, 0]), None, jnp.array([2]), jnp.array([2]))
    >>> float(diffusion_loss(jnp.array([2.0, 2.0]), pair, jnp.array([0.5, 0.5]), "agreement"))
    1.0
    """

    def sums(values: Array, weights: Array, senders: Array, receivers: Array) -> tuple[Array, ...]:
        return tuple(jraph.segment_sum(part, receivers, len(values)) for part in (weights * values[senders], weights))

    own = jnp.asarray(change, jnp.float32)
    rise, fall = jnp.asarray(rates)
    over_batch = jnp.vectorize(sums, signature="(n),(e),(e),(e)->(n),(n)")
    total, degree = over_batch(own, edge_weights(graph), graph.senders, graph.receivers)
    linked = degree > 0
    around = total / jnp.where(linked, degree, 1)
    squared = (own - jnp.where(own > 0, rise, fall) * (own - around if form == "laplacian" else around)) ** 2
    return masked_mean(squared, linked & (own > 0), axis_name) + masked_mean(squared, linked & (own < 0), axis_name)
