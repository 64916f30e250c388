"""What the engine fits: one generator, for every city that has a training period."""

from collections.abc import Sequence
from functools import partial

from urbanshift_jax.activity import step
from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.errors import require
from urbanshift_jax.training import Dataset, Job, Training
lazy from urbanshift_jax.activity.data.city import City
lazy from urbanshift_jax.activity.data.splits import Data
lazy from urbanshift_jax.activity.rollout import check_size
lazy from urbanshift_jax.activity.study import ActivityStudy


def job(study: ActivityStudy, data: Data) -> Job:
    """The study's job. A test period that could not be scored afterwards is refused first."""
    require(data.splits, "No city has a `train` period. Give one as [2020-01-22, 2020-09-30].")
    for test in data.tests:
        test.city.layout(study.model)
        check_size(test.city, len(test.origins(study.rollout.days)), study.rollout.samples, study.rollout.days)
    datasets = [Dataset(series(split.city, study.model), split.train, split.validation) for split in data.splits]
    return make_job(study.model, study.training, datasets)


def series(city: City, config: ActivityConfig) -> step.Series:
    """The city's arrays for the device."""
    return step.Series(city.visits, city.drivers.on(city.dates), city.layout(config))


def make_job(config: ActivityConfig, training: Training, datasets: Sequence[Dataset]) -> Job:
    """The job for `datasets` whose data are each a `step.Series`."""
    return Job(
        init=partial(step.init_state, config=config, training=training),
        gather=partial(step.gather, history=config.history),
        step=step.train_step,
        validate=step.validate,
        weights=lambda state: state.generator.averaged,
        datasets=datasets,
        cpu_steps=16 if config.tokens == "inhabited" else 4,
    )
