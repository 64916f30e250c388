"""What the engine makes of each task's step: the accelerator's program, and the CPU's."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest

from tests import examples
from tests.processes import python
from urbanshift_jax import TASKS
from urbanshift_jax.training.trainer import Trainer


def trainer_for(task, accelerated=False, **overrides):
    request = examples.request(task, **overrides)
    job = request.task.job(request.study, request.read())
    return Trainer(job, request.study.training, accelerated=accelerated)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["paper", "default"])
@pytest.mark.parametrize("task", TASKS)
def test_the_step_lowers_for_accelerators_without_cpu_workarounds(task, preset):
    traced = trainer_for(task, accelerated=True, preset=preset, training__precision="bfloat16").traced()
    for platform in ("cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text(debug_info=True)
        assert "cpu_path" not in program
        assert "callback" not in program.replace("source_info", "")
        assert "bf16" in program
    assert "cpu_path" in traced.lower(lowering_platforms=("cpu",)).as_text(debug_info=True)
    state, _ = traced.out_info[0]
    assert {leaf.dtype.name for leaf in jax.tree.leaves(state)} <= {"float32", "int32"}


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_training_traces_once_donates_its_state_and_moves_nothing_within_a_round(task):
    plain = trainer_for(task)
    traces = []

    def step(*arguments, **options):
        traces.append(None)
        return plain.job.step(*arguments, **options)

    datasets = [replace(s, train=s.train[: plain.training.batch_size + 1]) for s in plain.job.datasets]
    trainer = Trainer(replace(plain.job, step=step, datasets=datasets), replace(plain.training, validate_every=2))
    trainer.advance(1)
    traced, before = len(traces), jax.tree.leaves(trainer.state)
    with jax.transfer_guard("disallow_explicit"):
        trainer.advance(trainer.round_steps - 1)
    assert all(leaf.is_deleted() for leaf in before)
    everyone = np.ones(trainer.count, bool)
    trainer.review(everyone, everyone / 2, everyone)
    trainer.advance(2)
    assert len(traces) == traced


@pytest.mark.slow
def test_one_device_four_devices_and_pmap_agree():
    output, _ = python("-m", "tests.training.on_devices", *TASKS, devices=4)
    gaps = json.loads(output.splitlines()[-1])
    assert list(gaps) == list(TASKS)
    for task, found in gaps.items():
        assert max(found.values()) < 1e-3, (task, found)
