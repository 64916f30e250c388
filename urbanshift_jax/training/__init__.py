"""One engine for every model. A task describes a `Job`; `training.engine.fit` runs it."""

from urbanshift_jax.training.config import Training
from urbanshift_jax.training.job import Dataset, Fitted, Job, example_keys
from urbanshift_jax.training.learner import Learner, Optimiser

__all__ = ["Dataset", "Fitted", "Job", "Learner", "Optimiser", "Training", "example_keys"]
