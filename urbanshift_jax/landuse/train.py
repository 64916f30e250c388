"""The job that the engine fits, whose members are the networks of every fold, the forward test and the final fit."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from urbanshift_jax.landuse import step
from urbanshift_jax.landuse.config import LanduseConfig
from urbanshift_jax.landuse.data.periods import Periods, Split
from urbanshift_jax.training import Dataset, Job, Learner, Training
lazy from urbanshift_jax.landuse.data.city import City
lazy from urbanshift_jax.landuse.data.splits import plan
lazy from urbanshift_jax.landuse.study import LanduseStudy


def job(study: LanduseStudy, city: City) -> Job:
    """The study's job."""
    planned = plan(study, city)
    return make_job(planned.panel.periods, planned.splits, study.model, study.training)


def make_job(periods: Periods, splits: Sequence[Split], config: LanduseConfig, training: Training) -> Job:
    """A job with one member for each split. Each stops on the balanced cross-entropy of its validation blocks."""
    model = step.build_model(config, periods.mass.shape[-1], training.dtype)
    data, members = step.training_arrays(periods, config, splits)
    shapes = jax.eval_shape(step.first_batch, data, members).inputs._replace(cliques=())

    def init(key: PRNGKeyArray) -> Learner:
        blank = jax.tree.map(lambda leaf: jnp.zeros((1, *leaf.shape[1:]), leaf.dtype), shapes)
        return step.init_state(key, blank, model, training.optimiser)

    def validate(state: Learner, batch: step.Batch) -> tuple[Array, Array]:
        count = jnp.count_nonzero(batch.weight).astype(jnp.float32)
        prediction = model.apply({"params": state.params}, batch.inputs)
        return count * step.losses(prediction, batch, config)["classes"], count

    return Job(
        init=init,
        gather=step.gather,
        step=partial(step.train_step, model=model),
        validate=validate,
        weights=lambda state: state.params,
        datasets=[Dataset(data, train=np.array([step.TRAIN]), validation=np.array([step.VALIDATION]))],
        members=members,
        split="members",
    )
