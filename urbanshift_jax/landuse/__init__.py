"""Will a block's commercial share rise, hold or fall? Urban-STA4CLC, from raw tables to maps."""

from urbanshift_jax.landuse.config import LanduseConfig
from urbanshift_jax.landuse.data.periods import Periods, random_periods
from urbanshift_jax.landuse.model import Inputs, UrbanSTA4CLC
from urbanshift_jax.landuse.resilience import resilience_index
from urbanshift_jax.landuse.step import Batch, init_state, train_step, whole_batch

__all__ = [
    "Batch",
    "Inputs",
    "LanduseConfig",
    "Periods",
    "UrbanSTA4CLC",
    "init_state",
    "random_periods",
    "resilience_index",
    "train_step",
    "whole_batch",
]
