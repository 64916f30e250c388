"""The job that the engine fits."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from urbanshift_jax.errors import require
from urbanshift_jax.footprint.config import FootprintConfig
from urbanshift_jax.footprint.data.people import People
from urbanshift_jax.footprint.model import ConditionalUNet
from urbanshift_jax.footprint.step import Batch, gather, init_state, train_step, variables, weighted_loss
from urbanshift_jax.training import Dataset, Job, Learner, Training
lazy from urbanshift_jax.footprint.data.features import assemble, cut_examples, earlier_examples
lazy from urbanshift_jax.footprint.data.splits import require_whole_labels, split_people
lazy from urbanshift_jax.footprint.data.visits import Data
lazy from urbanshift_jax.footprint.study import FootprintStudy


def job(study: FootprintStudy, data: Data) -> Job:
    """Fit the training people at the event, and at earlier cuts; validate at the event."""
    require_whole_labels(data)
    everyone = split_people(data, study.split)
    split = everyone.labelled(data)
    for name, who in split._asdict().items():
        require(
            len(who),
            f"No `{name}` person was seen both before and after the event ({len(data.ids):,} people were seen before "
            f"it). Check `event`, and the sizes in [split].",
        )
    at_event = [cut_examples(data, who, data.event) for who in (split.validation, split.train)]
    earlier = earlier_examples(data, everyone.train, study.model.earlier_examples - len(split.train))
    people = assemble(data, [*at_event, *earlier])
    validation, train = np.split(np.arange(len(people.cut), dtype=np.int32), [len(split.validation)])
    return make_job(people, train, validation, study.model, study.training)


def make_job(
    people: People, train: np.ndarray, validation: np.ndarray, config: FootprintConfig, training: Training
) -> Job:
    """The job that fits a model to the examples `train` of `people`, and validates it on `validation`."""
    model = ConditionalUNet(config, training.dtype)
    gather_batch = partial(gather, config=config)
    shapes = jax.eval_shape(gather_batch, people, np.zeros(1, np.int32), np.ones(1, bool), None).inputs

    def init(key: PRNGKeyArray) -> Learner:
        return init_state(key, jax.tree.map(jnp.zeros_like, shapes), model, training.optimiser)

    def validate(state: Learner, batch: Batch) -> tuple[Array, Array]:
        losses = weighted_loss(model.apply(variables(state), batch.inputs), batch.visited, config.max_weight)
        return jnp.where(batch.valid, losses, 0).sum(), batch.valid.sum()

    return Job(
        init=init,
        gather=gather_batch,
        step=partial(train_step, model=model),
        validate=validate,
        weights=variables,
        datasets=[Dataset(people, train, validation)],
        cpu_steps=8,
    )
