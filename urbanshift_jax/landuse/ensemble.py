"""The networks of one trial put to use: averaged and calibrated."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, Float, Int, PyTree

from urbanshift_jax.inference import all_batches
from urbanshift_jax.landuse.data.graph import pad_edges
from urbanshift_jax.landuse.data.periods import Periods
from urbanshift_jax.landuse.data.scalers import Scalers, standardise
from urbanshift_jax.landuse.model import Inputs


class TrialMetadata(pydantic.BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """A trial's networks, and their calibration on its validation blocks.

    Attributes:
        members: Its places along the weights' first axis.
        prior: The shares of the classes in training.
        prior_weight: How far the choice of a class heeds them; see `metrics.best_prior_weight`.
        last_period: The latest whose labels it was trained on.
    """

    members: list[int]
    prior: list[float]
    temperature: float
    prior_weight: Annotated[float, pydantic.Field(alias="tilt")]
    last_period: int


class Outputs[A: (np.ndarray, Array)](NamedTuple):
    """Of each network. The logits take the classes to be equally common. STGCN has no `relations`."""

    change: Float[A, "networks periods blocks"]
    logits: Float[A, "networks periods blocks 3"]
    relations: Float[A, "networks periods blocks relations"] | None


class Estimate[A: (np.ndarray, Array)](NamedTuple):
    """An ensemble's answer.

    Attributes:
        classes: Chosen for macro F1, which favours rare classes: so not always the likeliest.
        probabilities: Calibrated, with the classes as common as they were in training.
    """

    change: Float[A, "periods blocks"]
    classes: Int[A, "periods blocks"]
    probabilities: Float[A, "periods blocks 3"]


def apply(model: nn.Module, inputs: Inputs, networks: PyTree) -> Outputs[Array]:
    """Unscaled inputs through each of the `networks`, whose "params" and "scalers" have a leading axis."""

    def one(network: PyTree) -> Outputs[Array]:
        scaled = standardise(inputs, Scalers(**network["scalers"]))
        prediction, sown = model.apply({"params": network["params"]}, scaled, mutable="intermediates")
        return Outputs(prediction.change, prediction.logits, relations=next(iter(jax.tree.leaves(sown)), None))

    return jax.lax.map(one, networks)


def run_networks(
    model: nn.Module, networks: PyTree, periods: Periods, visible: np.ndarray | None = None
) -> Outputs[np.ndarray]:
    """`apply`, with the `visible` blocks in the graph. Edges are padded, so that one program serves any of those."""
    inputs = periods.inputs(model.config, visible)
    blocks = len(periods.position)
    most_edges = 2 * blocks * (min(model.config.neighbours, blocks) + 1)
    inputs = inputs._replace(graph=pad_edges(inputs.graph, most_edges))
    return all_batches(apply, model, inputs, networks, cost=periods.series.size * model.config.width)


def select(weights: PyTree, members: list[int]) -> PyTree:
    """Those networks of a run."""
    return jax.tree.map(lambda leaf: leaf[members], {name: weights[name] for name in ("params", "scalers")})


@dataclass(frozen=True, kw_only=True)
class Ensemble:
    """A fold's networks, the forward test's, or the final fit's."""

    model: nn.Module
    networks: PyTree
    trial: TrialMetadata

    def combine(self, outputs: Outputs) -> Estimate[Array]:
        """The networks' mean, calibrated. It can be traced."""
        logits = outputs.logits.mean(0)
        log_prior = np.log(self.trial.prior)[None, None]
        return Estimate(
            change=jnp.asarray(outputs.change.mean(0)),
            classes=jnp.argmax(logits + self.trial.prior_weight * log_prior, -1),
            probabilities=jax.nn.softmax((logits + log_prior) / self.trial.temperature),
        )

    def estimate(self, periods: Periods) -> Estimate[np.ndarray]:
        """For every chosen block."""
        return jax.device_get(self.combine(run_networks(self.model, self.networks, periods)))

    def decay(self) -> list[float]:
        """Each network's learned decay of an event's impact, a week. Those that read no events have none."""
        if "impact" not in self.networks["params"]:
            return []
        return np.exp(self.networks["params"]["impact"]["log_decay"])[
            self.networks["scalers"]["severity_gain"] > 0
        ].tolist()

    def relation_weights(self, periods: Periods, sectors: list[str]) -> dict[str, float]:
        """The mean attention to each relation (eq. 13), over the blocks that take part in it."""
        relations = run_networks(self.model, self.networks, periods).relations if self.model.config.sectors else None
        if relations is None:
            return {}
        weights = np.concatenate(relations[:, periods.chosen]).T
        names = ["nearest blocks", *sectors]
        return {name: float(row[row > 0].mean()) for name, row in zip(names, weights, strict=True) if row.any()}
