import shutil
import signal
from dataclasses import replace

import jax
import numpy as np
import pytest

from tests import toy
from urbanshift_jax.errors import InputError, TrainingError, UrbanshiftError
from urbanshift_jax.runs import store
from urbanshift_jax.training import Dataset, Learner, Optimiser, Training, order
from urbanshift_jax.training.engine import fit
from urbanshift_jax.training.trainer import Trainer

TRAINING = Training(epochs=6, batch_size=8, learning_rate=0.05, patience=3, decay_patience=2)
JOB = toy.job(TRAINING, signs=[1, -1, 1])


@pytest.fixture(scope="module")
def unbroken():
    return fit(JOB, TRAINING)


def stop_at(step, number=signal.SIGINT):
    return lambda progress: signal.raise_signal(number) if progress.step == step - 1 else None


def interrupted(folder, *steps):
    for step in steps:
        with pytest.raises(KeyboardInterrupt):
            fit(JOB, TRAINING, folder=folder, watch=stop_at(step))


def assert_same(fitted, other):
    np.testing.assert_array_equal(fitted.weights["w"], other.weights["w"])
    assert fitted.history == other.history


def test_it_finds_the_least_squares_slope():
    training = replace(TRAINING, epochs=80, patience=10)
    np.testing.assert_allclose(fit(toy.job(training, noise=0), training).weights["w"][0], toy.SLOPE, atol=1e-2)


def test_a_seed_decides_the_result(unbroken):
    assert_same(fit(JOB, TRAINING), unbroken)
    assert not np.allclose(fit(JOB, replace(TRAINING, seed=1)).weights["w"], unbroken.weights["w"])
    assert not np.allclose(unbroken.weights["w"][0], unbroken.weights["w"][2])


def test_each_member_has_its_own_schedule_stop_and_best_weights(unbroken):
    rates = [[row["rate"] for row in unbroken.history if row["member"] == member] for member in range(2)]
    assert rates == [[0.05] * 6, [0.05, 0.05, 0.05, 0.025]]
    after_one_epoch = fit(JOB, replace(TRAINING, epochs=1))
    np.testing.assert_array_equal(unbroken.weights["w"][1], after_one_epoch.weights["w"][1])


def test_validations_before_min_epochs_choose_nothing():
    fitted = fit(JOB, replace(TRAINING, min_epochs=3))
    assert [row["member"] for row in fitted.history].count(1) == 6  # It never improves, and stops at 4 otherwise.
    np.testing.assert_array_equal(
        fitted.weights["w"][1], fit(JOB, replace(TRAINING, epochs=3, min_epochs=3)).weights["w"][1]
    )


def test_a_lowered_rate_shortens_the_step():
    moves = []
    for rate in (1.0, 0.25):
        trainer = Trainer(toy.job(TRAINING), TRAINING)
        trainer.start()
        trainer.review(np.array([True]), np.array([rate]), np.array([True]))
        trainer.advance(1)
        moves.append(trainer.state.params["w"] - trainer.best["w"])
    np.testing.assert_allclose(moves[1], moves[0] / 4, rtol=1e-4)


def test_the_average_of_the_weights_follows_its_definition():
    learner = Learner.create({"w": np.float32(1)}, Optimiser(0.1), averaging=3)
    update, expected = jax.jit(Learner.apply), 1.0
    for count in range(1, 15):
        learner = update(learner, {"w": np.float32(1)})
        expected += (float(learner.params["w"]) - expected) / min(1 + (count - 1) / 4, 3)
    assert float(learner.averaged["w"]) == pytest.approx(expected, abs=1e-6)
    assert Learner.create({"w": np.float32(1)}, Optimiser()).averaged == {"w": 1}


def test_without_validation_the_last_weights_are_kept():
    job = toy.job(TRAINING, datasets=[toy.dataset(17, 0, held_out=0)])
    trainer = Trainer(job, TRAINING)
    trainer.advance(7)
    fitted = fit(job, replace(TRAINING, max_steps=7))
    np.testing.assert_array_equal(fitted.weights["w"], trainer.state.params["w"])
    assert [(row["step"], row["validation"]) for row in fitted.history] == [(3, None), (6, None), (7, None)]


@pytest.mark.parametrize("batch_size", [1, 4, 8])
def test_padding_is_never_scored(batch_size):
    dataset = toy.dataset(9, 0)
    trainer = Trainer(toy.job(TRAINING, datasets=[dataset]), replace(TRAINING, batch_size=batch_size))
    trainer.start()
    errors = dataset.data["x"][9:] @ np.asarray(trainer.state.params["w"][0]) - dataset.data["y"][9:]
    np.testing.assert_allclose(trainer.validate(), [[errors @ errors], [5]], rtol=1e-5)


@pytest.mark.parametrize("devices", [1, 3, 4])
def test_an_epoch_sees_each_example_once_in_batches_that_ignore_the_devices(devices):
    examples = [np.arange(17), np.arange(100, 109), np.arange(0)]
    dataset, ids, valid = order.shuffled(examples, 5, devices, 0, [3])
    assert ids.shape[1] % devices == 0
    for index, wanted in enumerate(examples):
        assert sorted(ids[dataset == index][valid[dataset == index]]) == list(wanted)
        assert set(ids[dataset == index].ravel()) == set(wanted)
    alone = order.shuffled(examples, 5, 1, 0, [3])
    assert ids[valid].tolist() == alone.ids[alone.valid].tolist()
    later = order.shuffled(examples, 5, 1, 0, [4])
    assert ids[valid].tolist() != later.ids[later.valid].tolist()


def test_the_accelerator_path_takes_the_same_steps():
    states = []
    for accelerated in (False, True):
        trainer = Trainer(JOB, TRAINING, accelerated=accelerated)
        trainer.advance(7)
        before = np.array(trainer.state.params["w"])
        trainer.review(np.ones(3, bool), np.ones(3), np.array([True, False, True]))
        trainer.advance(6)
        np.testing.assert_array_equal(trainer.state.params["w"][1], before[1])
        states.append((trainer.state.params["w"], trainer.take_metrics()["loss"], trainer.validate()))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), *states)


def test_ctrl_c_and_sigterm_save_first_and_the_run_resumes_exactly(tmp_path, unbroken):
    before = signal.getsignal(signal.SIGINT)
    interrupted(tmp_path, 3, 10, 23)
    with pytest.raises(SystemExit, match="143"):
        fit(JOB, TRAINING, folder=tmp_path, watch=stop_at(26, signal.SIGTERM))
    steps = []
    assert_same(fit(JOB, TRAINING, folder=tmp_path, watch=lambda progress: steps.append(progress.step)), unbroken)
    assert steps == [26, 27, 28, 29, 30]
    assert_same(fit(JOB, TRAINING, folder=tmp_path), unbroken)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["step-000000026", "step-000000030"]
    assert signal.getsignal(signal.SIGINT) is before


def flip_a_bit(folder):
    victim = max((path for path in (folder / "arrays").rglob("*") if path.is_file()), key=lambda p: p.stat().st_size)
    content = bytearray(victim.read_bytes())
    content[len(content) // 2] ^= 1
    victim.write_bytes(content)


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(tmp_path, unbroken, caplog):
    interrupted(tmp_path, 4, 8)
    flip_a_bit(tmp_path / "step-000000008")
    assert_same(fit(JOB, TRAINING, folder=tmp_path), unbroken)
    assert "step-000000008 is damaged" in caplog.text


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda folder: (folder / "facts.json").write_text(""),
        lambda folder: (folder / "checksums.json").write_text("{}"),
        lambda folder: shutil.rmtree(folder / "arrays"),
    ],
)
def test_damage_with_nothing_to_fall_back_on_is_refused(tmp_path, damage):
    store.save(tmp_path / "step-000000004", {"w": np.arange(1000.0)}, {})
    damage(tmp_path / "step-000000004")
    with pytest.raises(InputError, match="step-000000004 is damaged"):
        fit(JOB, TRAINING, folder=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["step-000000004"]


@pytest.mark.parametrize("room", [10, 1000])
def test_a_write_that_runs_out_of_room_loses_nothing_that_was_saved(tmp_path, unbroken, room):
    """The kernel's limit on file size fails a write part-way, as a full disk does."""
    resource = pytest.importorskip("resource")
    interrupted(tmp_path, 4)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(progress):
        if progress.step == progress.total_steps - 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))

    try:
        with pytest.raises(UrbanshiftError, match=r"Cannot write in .*too large"):
            fit(JOB, TRAINING, folder=tmp_path, watch=fill_the_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [path.name for path in tmp_path.iterdir()] == ["step-000000004"]
    assert_same(fit(JOB, TRAINING, folder=tmp_path), unbroken)


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    def step(state, batch, key, axis_name=None):
        return toy.step(state, batch | {"y": batch["y"] / (state.count != 2)}, key, axis_name)

    with pytest.raises(TrainingError, match=r"loss is not finite at step 3.*learning_rate"):
        fit(replace(toy.job(TRAINING), step=step), replace(TRAINING, checkpoint_seconds=0), folder=tmp_path)
    arrays, metadata = store.load(max(tmp_path.iterdir()))
    assert metadata["step"] == 2
    assert all(np.isfinite(array).all() for array in arrays.values())


def test_a_nan_in_the_data_is_named():
    dataset = toy.dataset(9, 0)
    dataset.data["y"][2] = np.nan
    with pytest.raises(TrainingError, match=r"data holds NaN.*'y'"):
        fit(toy.job(TRAINING, datasets=[dataset]), TRAINING)


def test_out_of_memory_gives_advice():
    def init(key):
        return toy.job(TRAINING).init(key).replace(stats=jax.numpy.zeros((2**24, 2**24)))

    with pytest.raises(TrainingError, match=r"^Out of memory.* lower training.batch_size"):
        fit(replace(toy.job(TRAINING), init=init), TRAINING)


def test_a_job_without_examples_is_refused():
    with pytest.raises(InputError, match="no training examples"):
        fit(toy.job(TRAINING, datasets=[Dataset({}, np.arange(0), np.arange(0))]), TRAINING)
