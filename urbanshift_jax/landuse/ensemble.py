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
from urbanshift_jax.landuse.config import DECREASE, INCREASE, LanduseConfig
from urbanshift_jax.landuse.data.graph import pad_edges
from urbanshift_jax.landuse.data.periods import Periods
from urbanshift_jax.landuse.data.scalers import Scalers, standardise
from urbanshift_jax.landuse.model import Inputs

ROUNDING = 1e-6
"""More than float32 can lose of a share."""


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
    """Of each network. The logits take the classes to be equally common."""

    change: Float[A, "networks periods blocks"]
    logits: Float[A, "networks periods blocks 3"]


class Estimate[A: (np.ndarray, Array)](NamedTuple):
    """An ensemble's answer.

    Attributes:
        change: `mean_change`, moved to the nearest value that its class and the start's share allow.
        classes: Chosen for macro F1, which favours rare classes: so not always the likeliest.
        probabilities: Calibrated, with the classes as common as they were in training.
        mean_change: The networks' own. It follows the inputs smoothly, where `change` jumps with the class.
    """

    change: Float[A, "periods blocks"]
    classes: Int[A, "periods blocks"]
    probabilities: Float[A, "periods blocks 3"]
    mean_change: Float[A, "periods blocks"]


def apply(model: nn.Module, inputs: Inputs, networks: PyTree) -> Outputs[Array]:
    """Unscaled inputs through each of the `networks`, whose "params" and "scalers" have a leading axis."""

    def one(network: PyTree) -> Outputs[Array]:
        prediction = model.apply({"params": network["params"]}, standardise(inputs, Scalers(**network["scalers"])))
        return Outputs(prediction.change, prediction.logits)

    return jax.lax.map(one, networks)


def _attention(model: nn.Module, shared: tuple[Inputs, Array], networks: PyTree) -> tuple[Array, Array]:
    """For each network and relation: the chosen blocks' summed attention, and how many of them take part."""
    inputs, chosen = shared

    def one(network: PyTree) -> tuple[Array, Array]:
        scaled = standardise(inputs, Scalers(**network["scalers"]))
        _, sown = model.apply({"params": network["params"]}, scaled, mutable="intermediates")
        weights = jax.tree.leaves(sown)[0] * chosen[..., None]
        return weights.sum((0, 1)), (weights > 0).sum((0, 1))

    return jax.lax.map(one, networks)


def padded_inputs(periods: Periods, config: LanduseConfig, visible: np.ndarray | None = None) -> Inputs:
    """Inputs whose shapes do not depend on who is visible, so that one program serves them all."""
    inputs = periods.inputs(config, visible)
    blocks = len(periods.position)
    return inputs._replace(graph=pad_edges(inputs.graph, 2 * blocks * (min(config.neighbours, blocks) + 1)))


def run_networks(model: nn.Module, inputs: Inputs, networks: PyTree) -> Outputs[np.ndarray]:
    """`apply` on every device."""
    return all_batches(apply, model, inputs, networks, cost=np.size(inputs.series) * model.config.width)


def select(weights: PyTree, members: list[int]) -> PyTree:
    """Those networks of a run."""
    return jax.tree.map(lambda leaf: leaf[members], {name: weights[name] for name in ("params", "scalers")})


@dataclass(frozen=True, kw_only=True)
class Ensemble:
    """A fold's networks, the forward test's, or the final fit's. `threshold` is that of eq. 2."""

    model: nn.Module
    networks: PyTree
    trial: TrialMetadata
    threshold: float

    def combine(self, outputs: Outputs, inputs: Inputs) -> Estimate[Array]:
        """The networks' mean, calibrated, with a class and a change that agree. It can be traced."""
        mean_change = jnp.asarray(outputs.change.mean(0))
        logits = outputs.logits.mean(0)
        log_prior = np.log(self.trial.prior)[None, None]
        share = jnp.sinh(jnp.asarray(inputs.attributes)[..., 0])
        least = self.threshold + ROUNDING
        # A share stays between 0 and 1, so a wholly commercial block cannot rise.
        impossible = jnp.stack([share < least, jnp.zeros_like(share, bool), 1 - share < least], -1)
        classes = jnp.where(impossible, -jnp.inf, logits + self.trial.prior_weight * log_prior).argmax(-1)
        fall = jnp.clip(mean_change, -share, -least)
        rise = jnp.clip(mean_change, least, 1 - share)
        return Estimate(
            change=jnp.where(classes == DECREASE, fall, jnp.where(classes == INCREASE, rise, 0)),
            classes=classes,
            probabilities=jax.nn.softmax((logits + log_prior) / self.trial.temperature),
            mean_change=mean_change,
        )

    def estimate(self, inputs: Inputs) -> Estimate[np.ndarray]:
        """From `padded_inputs`."""
        return jax.device_get(self.combine(run_networks(self.model, inputs, self.networks), inputs))

    def decay(self) -> list[float]:
        """Each network's learned decay of an event's impact, a week. Those that read no events have none."""
        impact = self.networks["params"].get("impact")
        return np.exp(impact["log_decay"])[self.networks["scalers"]["severity_gain"] > 0].tolist() if impact else []

    def relation_weights(self, periods: Periods, sectors: list[str]) -> dict[str, float]:
        """The mean attention to each relation (eq. 13), over the blocks that take part in it."""
        config = self.model.config
        if not config.sectors or config.architecture == "stgcn":
            return {}
        shared = (padded_inputs(periods, config), periods.chosen)
        sums = all_batches(_attention, self.model, shared, self.networks, cost=periods.series.size * config.width)
        relations = zip(["nearest blocks", *sectors], *(part.sum(0) for part in sums), strict=True)
        return {name: float(attention / count) for name, attention, count in relations if count}
