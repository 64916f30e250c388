"""The landuse task, as the commands see it."""

from urbanshift_jax.landuse import evaluate, report, scenario, simulate, train
from urbanshift_jax.landuse.data.city import City
from urbanshift_jax.landuse.data.read import read
from urbanshift_jax.landuse.predictor import LandusePredictor
from urbanshift_jax.landuse.study import LanduseScenario, LanduseStudy
from urbanshift_jax.task import Task, reported

TASK: Task[LanduseStudy, City, LandusePredictor] = Task(
    study=LanduseStudy,
    scenario_settings=LanduseScenario,
    example=simulate.example,
    read=read,
    describe=report.describe,
    job=train.job,
    predictor=LandusePredictor,
    evaluate=reported(evaluate.evaluate, report.evaluation),
    predict=reported(LandusePredictor.predict, report.forecast),
    scenario=reported(scenario.run, report.response),
)
