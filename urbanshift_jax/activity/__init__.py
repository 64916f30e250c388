"""A city's map of visits, tomorrow and over the coming weeks, under given cases and policies (PHMIN)."""

from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data.features import DRIVERS, make_frame
from urbanshift_jax.activity.data.layout import lay_out
from urbanshift_jax.activity.model import PHMIN, Discriminator
from urbanshift_jax.activity.step import Batch, init_state, train_step

__all__ = [
    "DRIVERS",
    "PHMIN",
    "ActivityConfig",
    "Batch",
    "Discriminator",
    "init_state",
    "lay_out",
    "make_frame",
    "train_step",
]
