"""Urban-STA4CLC in PyTorch, written from the paper: as published, and with our savings in arithmetic.

Both take the arrays of a `landuse.step.Batch`, and a Flax parameter tree through `weights_of`.
"""

import math
import typing
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

# PyTorch Geometric 2.8.1 scripts two pooling classes as it is imported, and PyTorch 2.16 has no TorchScript.
with mock.patch.object(torch.jit, "script", lambda definition: definition, create=True):
    from torch_geometric import inspector
    from torch_geometric.nn import GATConv
    from torch_geometric.utils import scatter, softmax


def eval_type(hint, names):
    """PyTorch Geometric's own calls a private function of `typing`, whose arguments have changed in Python 3.15."""
    holder = SimpleNamespace(__annotations__={"hint": hint})
    return typing.get_type_hints(holder, names)["hint"]


inspector.eval_type = eval_type

HEADS = 4
CYCLES = 2
DIFFUSION_WEIGHT = 0.05


def load(batch, device="cpu", dense=False):
    """The batch on the device. Its periods are laid side by side as one graph, which is PyG's way to batch."""

    def tensor(array, dtype=None):
        return torch.as_tensor(np.array(array), dtype=dtype, device=device)

    inputs, (periods, blocks) = batch.inputs, batch.change.shape
    offset = blocks * np.arange(periods)[:, None]
    senders, receivers = np.asarray(inputs.graph.senders) + offset, np.asarray(inputs.graph.receivers) + offset
    real = senders != receivers
    edges, weights = np.stack([senders[real], receivers[real]]), np.asarray(inputs.graph.edges)[real]
    data = SimpleNamespace(
        series=tensor(inputs.series).flatten(0, 1),
        observed=tensor(inputs.observed).flatten(0, 1),
        event_weeks=tensor(inputs.event_weeks),
        severity=tensor(inputs.severity),
        attributes=tensor(inputs.attributes).flatten(0, 1),
        edges=tensor(edges, torch.long),
        edge_weights=tensor(weights),
        change=tensor(batch.change).flatten(),
        classes=tensor(batch.classes, torch.long).flatten(),
        weight=tensor(batch.weight).flatten(),
        deviation=float(inputs.deviation[0]),
        sectors=[],
    )
    for bucket in inputs.cliques:
        relation, members, log_mass, position = map(np.asarray, bucket)
        kilometres = np.maximum(np.linalg.norm(position[..., None, :] - position[..., None, :, :], axis=-1), 10) / 1000
        gravity = log_mass[..., None] + log_mass[..., None, :] - 2 * np.log(kilometres)
        real, others = members >= 0, ~np.eye(members.shape[-1], dtype=bool)
        nodes = np.maximum(members, 0) + offset[..., None]
        if dense:
            parts = tensor(relation, torch.long), tensor(nodes, torch.long), tensor(real), tensor(gravity * others)
            data.sectors.append((*(part.flatten(0, 1) for part in parts), tensor(np.flatnonzero(real))))
            continue
        for clique, number in enumerate(relation[0]):
            inside = real[:, clique]
            local = inside.cumsum().reshape(inside.shape) - 1
            period, to, source = np.nonzero(inside[:, :, None] & inside[:, None] & others)
            pairs = tensor([local[period, source], local[period, to]], torch.long)
            features = tensor(gravity[period, clique, to, source, None], torch.float32)
            data.sectors.append((int(number), tensor(nodes[:, clique][inside], torch.long), pairs, features))
    return data


class Twin(nn.Module):
    """The published model: scaled dot-product attention, and one `GATConv` for each relation over its members.

    Args:
        chunk: Blocks whose temporal attention is computed at once.
    """

    def __init__(self, channels, attributes, sectors, width=64, chunk=None):
        super().__init__()
        self.chunk = chunk
        self.log_decay, self.rates = nn.Parameter(torch.tensor(math.log(0.1))), nn.Parameter(torch.full((2,), 0.5))
        self.embed = nn.Linear(channels + 2 * CYCLES, width)
        self.query, self.key, self.value, self.out, self.relation_hidden = (nn.Linear(width, width) for _ in range(5))
        self.gats = nn.ModuleList(GATConv(attributes, width, edge_dim=1, fill_value=0.0) for _ in range(sectors + 1))
        self.relation_score = nn.Linear(width, 1, bias=False)
        self.fuse, self.change, self.classes = nn.Linear(2 * width, width), nn.Linear(width, 1), nn.Linear(width, 3)

    def forward(self, data):
        steps = data.series.shape[1]
        weeks = torch.arange(steps, device=data.series.device, dtype=torch.float32)
        lag = weeks - data.event_weeks[..., None]
        impact = data.severity @ (torch.exp(-self.log_decay.exp() * lag.clamp(min=0)) * (lag >= 0))
        bias = impact.flatten(0, 1).float().masked_fill(~data.observed, -1e4)
        angles = math.pi * weeks[:, None] / steps * 2 ** torch.arange(CYCLES, device=weeks.device)
        codes = torch.cat([angles.sin(), angles.cos()], -1).expand(len(bias), -1, -1)
        share = data.observed / data.observed.sum(1, keepdim=True).clamp(min=1)
        parts = (part.split(self.chunk or len(bias)) for part in (torch.cat([data.series, codes], -1), bias, share))
        temporal = self.out(torch.cat([self.attend(*chunk) for chunk in zip(*parts, strict=True)]))

        nodes, values = map(torch.cat, zip(*self.relations(data), strict=True))
        scores = self.relation_score(torch.tanh(self.relation_hidden(values))).float()
        spatial = scatter(softmax(scores, nodes, num_nodes=len(bias)) * values, nodes, dim_size=len(bias))
        fused = F.relu(self.fuse(torch.cat([temporal, spatial], -1)))
        return torch.tanh(data.deviation * self.change(fused).float())[:, 0], self.classes(fused).float()

    def attend(self, tokens, bias, share):
        hidden = self.embed(tokens)
        query, key, value = (
            layer(hidden).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        mixed = F.scaled_dot_product_attention(query, key, value, bias[:, None, None].to(query.dtype))
        return (share[:, None, None].to(mixed.dtype) @ mixed).flatten(1)

    def relations(self, data):
        everyone = torch.arange(len(data.attributes), device=data.attributes.device)
        yield everyone, self.gats[0](data.attributes, data.edges, data.edge_weights[:, None])
        for number, members, pairs, gravity in data.sectors:
            yield members, self.gats[number](data.attributes[members], pairs, gravity)

    def loss(self, data):
        change, logits = self(data)
        scored = data.weight > 0
        entropy = (F.cross_entropy(logits, data.classes, reduction="none") * data.weight).sum() / scored.sum()
        squared = ((change - data.change) ** 2 * scored).sum() / scored.sum()
        senders, receivers = data.edges
        degree = scatter(data.edge_weights, receivers, dim_size=len(change))
        around = scatter(data.edge_weights * change[senders], receivers, dim_size=len(change)) / degree.clamp(min=1e-30)
        diffusion = 0
        for rate, side in zip(self.rates, (change > 0, change < 0), strict=True):
            counted = side & (degree > 0)
            diffusion += ((change - rate * (change - around)) ** 2 * counted).sum() / counted.sum().clamp(min=1)
        return entropy + (squared + DIFFUSION_WEIGHT * diffusion) / data.deviation**2

    def weights_of(self, params):
        """A Flax tree of parameters, or of their gradients, under this module's names."""
        temporal, spatial, heads = params["temporal"], params["spatial"], params["heads"]
        named = {"log_decay": params["impact"]["log_decay"], "rates": heads["rates"]}
        for name in ("embed", "query", "key", "value", "out"):
            named |= {f"{name}.weight": temporal[f"{name}_kernel"].T, f"{name}.bias": temporal[f"{name}_bias"]}
        for name, layer in (spatial | heads).items():
            if isinstance(layer, dict):
                named |= {f"{name}.{'bias' if key == 'bias' else 'weight'}": part.T for key, part in layer.items()}
        # PyG widens an edge's feature and narrows it again. If a unit vector narrows it, our weight widens it.
        unit = np.eye(spatial["bias"].shape[1], 1, dtype=np.float32)
        for number in range(len(self.gats)):
            gat = {
                "lin.weight": spatial["kernel"][number].T,
                "bias": spatial["bias"][number],
                "att_src": spatial["sender"][number, None, None],
                "att_dst": spatial["receiver"][number, None, None],
                "lin_edge.weight": unit * spatial["edge"][number],
                "att_edge": unit.T[None],
            }
            named |= {f"gats.{number}.{name}": part for name, part in gat.items()}
        return {name: torch.as_tensor(np.array(part)) for name, part in named.items()}


class FusedTwin(Twin):
    """The published model on PyTorch's fused attention kernel, which gives no gradient to a mask.

    The event bias rides in extra channels of the keys instead.
    """

    def attend(self, tokens, bias, share):
        hidden = self.embed(tokens)
        query, key, value = (
            layer(hidden).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        depth, spare = query.shape[-1], 8 if query.is_cuda else 1
        carried = (bias[:, None, :, None] / spare).to(key.dtype).expand(-1, HEADS, -1, spare)
        query, key = F.pad(query / math.sqrt(depth), (0, spare), value=1.0), torch.cat([key, carried], -1)
        mixed = F.scaled_dot_product_attention(query, key, F.pad(value, (0, spare)), scale=1.0)
        return (share[:, None, None].to(mixed.dtype) @ mixed)[..., :depth].flatten(1)


class SameAlgorithmTwin(Twin):
    """Projections folded through the series, rematerialised chunks, and dense cliques. Load its data with `dense`."""

    def attend(self, tokens, bias, share):
        embedding = torch.cat([self.embed.weight, self.embed.bias[:, None]], 1)
        query, key, value = (
            (layer.weight @ embedding + F.pad(layer.bias[:, None], (tokens.shape[-1], 0))).unflatten(0, (HEADS, -1))
            for layer in (self.query, self.key, self.value)
        )
        scoring = query.mT @ key[..., :-1] / math.sqrt(query.shape[1])
        pooled = self.pool(scoring, tokens, bias, share)
        return torch.einsum("bhc,hdc->bhd", pooled, value).flatten(1)

    def pool(self, scoring, tokens, bias, share):
        values, keys = F.pad(tokens, (0, 1), value=1.0), torch.cat([tokens, bias[..., None]], -1)
        queries = F.pad(values[:, None] @ scoring, (0, 1), value=1.0).flatten(1, 2)
        mixed = F.scaled_dot_product_attention(queries[:, None], keys[:, None], values[:, None], scale=1.0)
        return (share[:, None, None].to(mixed.dtype) @ mixed[:, 0].unflatten(1, (HEADS, -1)))[:, :, 0]

    def relations(self, data):
        everyone = torch.arange(len(data.attributes), device=data.attributes.device)
        yield everyone, self.gats[0](data.attributes, data.edges, data.edge_weights[:, None])
        kernel, bias, sender, receiver, widen, narrow = (
            torch.stack([gat.get_parameter(name) for gat in self.gats])
            for name in ("lin.weight", "bias", "att_src", "att_dst", "lin_edge.weight", "att_edge")
        )
        sender, receiver, edge = sender[:, 0] @ kernel, receiver[:, 0] @ kernel, narrow[:, 0] @ widen
        for relation, nodes, real, gravity, slots in data.sectors:
            inputs = data.attributes[nodes]
            as_sender = (sender[relation] @ inputs.mT).masked_fill(~real[:, None], -1e9)
            scores = F.leaky_relu(
                torch.addcmul(as_sender + inputs @ receiver[relation].mT, edge[relation], gravity), 0.2
            )
            values = torch.baddbmm(bias[relation, None], scores.softmax(-1) @ inputs, kernel[relation].mT)
            yield nodes.flatten()[slots], values.flatten(0, 1)[slots]


class RematerialisedTwin(SameAlgorithmTwin):
    """The same, with the softmax written out and recomputed in the backward pass, exactly as ours is."""

    def pool(self, scoring, tokens, bias, share):
        def weigh(scoring, bias):
            values = F.pad(tokens, (0, 1), value=1.0)
            scores = torch.baddbmm(bias[:, None], (values[:, None] @ scoring).flatten(1, 2), tokens.mT)
            return (share[:, None, None] @ scores.softmax(-1).unflatten(1, (HEADS, -1)))[:, :, 0] @ values

        return checkpoint(weigh, scoring, bias, use_reentrant=False, preserve_rng_state=False)
