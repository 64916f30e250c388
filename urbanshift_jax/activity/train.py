"""What the engine fits: one generator, for every city that has a training period."""

from collections.abc import Sequence
from functools import partial

from urbanshift_jax.activity import step
from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.training import Dataset, Job, Training
lazy from urbanshift_jax.activity.data.city import City
lazy from urbanshift_jax.activity.data.splits import for_testing, splits
lazy from urbanshift_jax.activity.rollout import check_size
lazy from urbanshift_jax.activity.study import ActivityStudy


def job(study: ActivityStudy, data: Sequence[City]) -> Job:
    """The study's job. A test period that could not be scored afterwards is refused first."""
    for test in (for_testing(city) for city in data if city.test):
        test.city.series(study.model)
        check_size(test.city, len(test.origins(study.rollout.days)), study.rollout.samples, study.rollout.days)
    datasets = [Dataset(split.city.series(study.model), split.train, split.validation) for split in splits(data)]
    return make_job(study.model, study.training, datasets)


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
