"""What a network knows of its training blocks, and how that turns periods into its inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from urbanshift_jax.landuse.config import CLASSES, LanduseConfig
from urbanshift_jax.landuse.data.periods import Periods
from urbanshift_jax.landuse.model import Inputs

REACH = 4.0
"""Standardised inputs are clipped to this many deviations, and severities to this many training maxima."""


class Scalers(NamedTuple):
    """What one network knows of its training blocks.

    Attributes:
        series_gain, attribute_gain: One over the deviation, or 0 for an input that never varied or is left out.
        severity_gain: One over the largest severity, or 0 if there was no event or events are left out.
        relations: Which relations took part in training. The others have untrained weights, and are left out.
        deviation: Of the change.
        prior: The shares of the classes.
    """

    series_mean: Float[ArrayLike, "*members channels"]
    series_gain: Float[ArrayLike, "*members channels"]
    attribute_mean: Float[ArrayLike, "*members attributes"]
    attribute_gain: Float[ArrayLike, "*members attributes"]
    severity_gain: Float[ArrayLike, "*members"]
    relations: Bool[ArrayLike, "*members relations"]
    deviation: Float[ArrayLike, "*members"]
    prior: Float[ArrayLike, "*members 3"]


def fit_scalers(periods: Periods, config: LanduseConfig, train: Bool[np.ndarray, "periods blocks"]) -> Scalers:
    """Scalers from the `train` blocks and nothing else."""
    scored = train & periods.labelled
    mean, gain = _mean_and_gain(periods.series[train].reshape(-1, periods.series.shape[-1]))
    largest = periods.severity[train].max(initial=0)
    if not config.citywide:
        gain *= differs_between_blocks(periods.series, train)
        largest *= differs_between_blocks(periods.severity, train)
    counts = np.bincount(periods.classes[scored], minlength=len(CLASSES)) + 0.5
    attribute_mean, attribute_gain = _mean_and_gain(periods.attributes[train])
    return Scalers(
        series_mean=mean,
        series_gain=gain,
        attribute_mean=attribute_mean,
        attribute_gain=attribute_gain,
        severity_gain=np.float32(1 / largest if largest > 0 else 0),
        relations=np.concatenate([[True], periods.members(config, train).any((0, 1))]),
        deviation=np.float32(max(periods.change[scored].std(), 1e-4)),
        prior=(counts / counts.sum()).astype(np.float32),
    )


def stacked_scalers(periods: Periods, config: LanduseConfig, trains: Sequence[np.ndarray]) -> Scalers:
    """`fit_scalers` for each network's training blocks, along a first axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *(fit_scalers(periods, config, train) for train in trains))


def differs_between_blocks(
    values: Float[np.ndarray, "periods blocks steps *inputs"], among: Bool[np.ndarray, "periods blocks"]
) -> Bool[np.ndarray, "*inputs"]:
    """Whether at least two blocks differ from the others, each in some step of some period. One could be a stray."""
    odd = np.zeros((values.shape[1], *values.shape[3:]), bool)
    for period, chosen in zip(values, among, strict=True):
        if chosen.any():
            above = period[chosen] > np.fmin.reduce(period[chosen])
            below = period[chosen] < np.fmax.reduce(period[chosen])
            odd[chosen] |= np.where(above.sum(0) <= below.sum(0), above, below).any(1)
    return odd.sum(0) > 1


def _mean_and_gain(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns = np.ascontiguousarray(rows.T, float)
    known = np.isfinite(columns)
    count = np.maximum(known.sum(1), 1)
    mean = columns.sum(1, where=known) / count
    deviation = np.sqrt(np.square(columns - mean[:, None]).sum(1, where=known) / count)
    varies = deviation > 1e-6 * np.abs(mean)
    return mean.astype(np.float32), (varies / np.where(varies, deviation, 1)).astype(np.float32)


def standardise(inputs: Inputs, scalers: Scalers) -> Inputs:
    """The inputs as one network takes them. What is unknown takes the training mean."""

    def scaled(values: ArrayLike, mean: ArrayLike, gain: ArrayLike) -> Array:
        mean, gain = (jnp.broadcast_to(part, jnp.shape(values)) for part in (mean, gain))
        return jnp.where(jnp.isnan(values), 0, jnp.clip((values - mean) * gain, -REACH, REACH))

    trained = jnp.asarray(scalers.relations)
    return inputs._replace(
        series=scaled(inputs.series, scalers.series_mean, scalers.series_gain),
        attributes=scaled(inputs.attributes, scalers.attribute_mean, scalers.attribute_gain),
        severity=jnp.minimum(jnp.multiply(inputs.severity, scalers.severity_gain), REACH),
        deviation=jnp.full(jnp.shape(inputs.deviation), scalers.deviation),
        cliques=tuple(
            bucket._replace(members=jnp.where(trained[bucket.relation][..., None], bucket.members, -1))
            for bucket in inputs.cliques
        ),
    )
