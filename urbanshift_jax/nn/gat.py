"""Graph attention with a network for each kind of edge, and attention over the kinds (Urban-STA4CLC, eq. 13)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from urbanshift_jax.nn.cliques import SLOPE, Cliques, clique_attention


class _Networks(NamedTuple):
    """Every relation's GAT. `sender` and `receiver` are the attention vectors, folded through `kernel`."""

    kernel: Float[Array, "relations inputs features"]
    bias: Float[Array, "relations features"]
    sender: Float[Array, "relations inputs"]
    receiver: Float[Array, "relations inputs"]
    edge: Float[Array, "relations edge_features"]


class _Embeddings(NamedTuple):
    """Nodes as single relations see them. Only those entries count whose node takes part in the relation."""

    values: Float[Array, "entries features"]
    node: Int[Array, " entries"]
    relation: Int[Array, " entries"]
    takes_part: Bool[Array, " entries"]


class RelationGAT(nn.Module):
    """One edge-aware GAT for each relation; each node then attends over the relations that it takes part in.

    `graph.nodes` is (nodes, inputs). `graph.edges` is None, an array of features, or a dict with "features" and an
    integer "relation" (either may be absent; the relation is then 0). Self-edges of the graph are ignored, and each
    relation adds its own with features of zero. A node takes part in relation 0, and in those that send it an edge.
    The weights of the relations, (nodes, relations), are sown as the intermediate "relation_weights".

    Attributes:
        relations: How many relations are given as edges.
        clique_relations: How many further relations are given as `Cliques`, numbered on from `relations`. Their one
            edge feature takes the place of the first of the graph's.

    >>> graph = jraph.GraphsTuple(
    ...     nodes=jnp.ones((3, 5)), edges={"features": jnp.ones(2), "relation": jnp.array([0, 1])},
    ...     senders=jnp.array([0, 1]), receivers=jnp.array([1, 2]),
    ...     n_node=jnp.array([3]), n_edge=jnp.array([2]), globals=None)
    >>> layer = RelationGAT(features=8, relations=2)
    >>> jax.jit(layer.init_with_output)(jax.random.key(0), graph)[0].nodes.shape
    (3, 8)
    """

    features: int = 64
    relations: int = 1
    clique_relations: int = 0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple, cliques: Sequence[Cliques] = ()) -> jraph.GraphsTuple:
        """`graph` with its nodes replaced by their embeddings, (nodes, features)."""
        nodes = jnp.asarray(graph.nodes, self.dtype)
        chex.assert_rank(nodes, 2)
        edge_features, relation = _read_edges(graph)
        count = nodes.shape[0]
        total = self.relations + self.clique_relations
        small = nn.initializers.normal(0.1 * self.features**-0.5)

        def each(name: str, initialiser: nn.initializers.Initializer, *shape: int) -> Array:
            # All relations start alike, so that what the next layer learns from one holds for the others.
            return self.param(name, lambda key: jnp.broadcast_to(initialiser(key, shape), (total, *shape)))

        kernel = each("kernel", nn.initializers.lecun_normal(), nodes.shape[1], self.features)
        networks = _Networks(
            kernel.astype(self.dtype),
            each("bias", nn.initializers.zeros, self.features),
            (kernel * each("sender", small, self.features)[:, None]).sum(-1),
            (kernel * each("receiver", small, self.features)[:, None]).sum(-1),
            # Attention starts in proportion to the exponential of the edge's feature: in a clique, to its gravity.
            each("edge", nn.initializers.ones, edge_features.shape[1]),
        )
        listed = _Networks(*(part[: self.relations] for part in networks))
        parts = [_over_edges(listed, nodes, graph, edge_features, relation)]
        parts += [_over_cliques(networks, nodes, bucket) for bucket in cliques]
        seen = _Embeddings(*map(jnp.concatenate, zip(*parts, strict=True)))

        hidden = nn.tanh(nn.Dense(self.features, dtype=self.dtype, name="relation_hidden")(seen.values))
        scores = nn.Dense(1, use_bias=False, name="relation_score")(hidden)[:, 0]
        weights = jraph.segment_softmax(jnp.where(seen.takes_part, scores, -1e9), seen.node, count)
        if self.is_mutable_collection("intermediates"):
            table = jnp.zeros((count, total)).at[seen.node, seen.relation].add(weights)
            self.sow("intermediates", "relation_weights", table)
        mixed = jraph.segment_sum(weights[:, None] * seen.values, seen.node, count)
        return graph._replace(nodes=mixed.astype(self.dtype))


def _read_edges(graph: jraph.GraphsTuple) -> tuple[Float[Array, "edges features"], Int[Array, " edges"]]:
    edges = graph.edges if isinstance(graph.edges, Mapping) else {"features": graph.edges}
    count, given = jnp.shape(graph.senders), edges.get("features")
    features = jnp.zeros(count) if given is None else jnp.asarray(given, jnp.float32)
    relation = jnp.asarray(edges.get("relation", jnp.zeros(count, jnp.int32)))
    return features[:, None] if features.ndim == 1 else features, relation


def _over_edges(
    networks: _Networks, nodes: Array, graph: jraph.GraphsTuple, features: Array, relation: Array
) -> _Embeddings:
    """An entry for every node and relation. Inputs are averaged before they are projected, which spares the edges."""
    count, relations = nodes.shape[0], len(networks.kernel)
    senders, receivers, entries = jnp.asarray(graph.senders), jnp.asarray(graph.receivers), count * relations
    entry, real = receivers * relations + relation, senders != receivers
    as_sender, as_receiver = ((nodes @ vector.T).ravel() for vector in (networks.sender, networks.receiver))
    scores = as_sender[senders * relations + relation] + as_receiver[entry]
    scores += (features * networks.edge[relation]).sum(-1)
    scores = jnp.where(real, nn.leaky_relu(scores, SLOPE), -jnp.inf)
    own = nn.leaky_relu(as_sender + as_receiver, SLOPE)

    peak = jax.lax.stop_gradient(jnp.maximum(own, jraph.segment_max(scores, entry, entries)))
    weights, own = jnp.exp(scores - peak[entry]), jnp.exp(own - peak)
    sums = jraph.segment_sum(weights[:, None] * nodes[senders], entry, entries)
    sums += own[:, None] * jnp.repeat(nodes, relations, axis=0)
    means = sums / (own + jraph.segment_sum(weights, entry, entries))[:, None]

    means = means.astype(nodes.dtype).reshape(count, relations, nodes.shape[1])
    values = jnp.einsum("nri,rif->nrf", means, networks.kernel) + networks.bias[None]
    node, kind = jnp.divmod(jnp.arange(entries), relations)
    reached = jraph.segment_sum(real.astype(jnp.int32), entry, entries) > 0
    return _Embeddings(values.reshape(entries, values.shape[-1]), node, kind, reached | (kind == 0))


def _over_cliques(networks: _Networks, nodes: Array, cliques: Cliques) -> _Embeddings:
    """An entry for every slot of every clique."""
    real, relation = jnp.asarray(cliques.members) >= 0, jnp.asarray(cliques.relation)
    members, own = jnp.maximum(cliques.members, 0), _Networks(*(part[relation] for part in networks))
    inputs = nodes[members]
    as_sender, as_receiver = ((inputs * vector[:, None]).sum(-1) for vector in (own.sender, own.receiver))
    means = clique_attention(cliques, inputs, as_sender, as_receiver, own.edge[:, 0])
    values = means.astype(nodes.dtype) @ own.kernel + own.bias[:, None]
    takes_part = real & (real.sum(1, keepdims=True) > 1)
    kind = jnp.repeat(relation, members.shape[1])
    return _Embeddings(values.reshape(members.size, values.shape[-1]), members.ravel(), kind, takes_part.ravel())
