"""The activity task, as the commands call it."""

from urbanshift_jax.activity import report, scenario
from urbanshift_jax.activity.data.read import read
from urbanshift_jax.activity.data.splits import Data
from urbanshift_jax.activity.evaluate import evaluate
from urbanshift_jax.activity.predictor import ActivityPredictor
from urbanshift_jax.activity.simulate import example
from urbanshift_jax.activity.study import ActivityScenario, ActivityStudy
from urbanshift_jax.activity.train import job
from urbanshift_jax.task import Task, reported

TASK: Task[ActivityStudy, Data, ActivityPredictor] = Task(
    study=ActivityStudy,
    scenario_settings=ActivityScenario,
    example=example,
    read=read,
    describe=report.describe,
    job=job,
    predictor=ActivityPredictor,
    evaluate=reported(evaluate, report.evaluation),
    predict=reported(ActivityPredictor.predict, report.forecast),
    scenario=reported(scenario.run, report.response),
)
