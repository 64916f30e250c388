"""The footprint task, as the commands see it."""

from urbanshift_jax.footprint import report, scenario
from urbanshift_jax.footprint.data.read import read
from urbanshift_jax.footprint.data.visits import Data
from urbanshift_jax.footprint.evaluate import evaluate
from urbanshift_jax.footprint.predictor import FootprintPredictor
from urbanshift_jax.footprint.simulate import example
from urbanshift_jax.footprint.study import FootprintScenario, FootprintStudy
from urbanshift_jax.footprint.train import job
from urbanshift_jax.task import Task, reported

TASK: Task[FootprintStudy, Data, FootprintPredictor] = Task(
    study=FootprintStudy,
    scenario_settings=FootprintScenario,
    example=example,
    read=read,
    describe=report.describe,
    job=job,
    predictor=FootprintPredictor,
    evaluate=reported(evaluate, report.evaluation),
    predict=reported(FootprintPredictor.predict, report.forecast),
    scenario=reported(scenario.run, report.response),
)
