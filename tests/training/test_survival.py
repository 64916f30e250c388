"""Real processes: killed, restarted, on other device counts, and joined over loopback."""

import json
import os
import random
import signal
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests import toy
from tests.processes import finish, loopback_address, python, started
from urbanshift_jax.runs.writing import SCRATCH
from urbanshift_jax.training import Training
from urbanshift_jax.training.engine import fit

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("URBANSHIFT_TEST_KILLS", 2))
SETTINGS = {"epochs": 2 * KILLS, "batch_size": 8, "learning_rate": 0.02, "patience": 2, "checkpoint_seconds": 0}
SIGNS = [1, -1, 1]


def script(folder, **options):
    return "-m", "tests.toy", folder, json.dumps({"training": SETTINGS, "signs": SIGNS} | options)


def result(output):
    return json.loads(output.splitlines()[-1])


def wait_for_step(process, step=0):
    for line in process.stdout:
        if line.strip().isdigit() and int(line) >= step:
            return int(line)
    raise AssertionError(process.stderr.read()[-3000:])


def has_sockets(process):
    """Where there is no /proc to tell, None."""
    links = Path(f"/proc/{process.pid}/fd")
    return any("socket:" in os.path.realpath(link) for link in links.glob("[!0]*")) if links.exists() else None


@pytest.fixture(scope="module")
def unbroken():
    return fit(toy.job(Training(**SETTINGS), signs=SIGNS), Training(**SETTINGS))


def assert_close(got, unbroken):
    np.testing.assert_allclose(got["w"], unbroken.weights["w"], atol=1e-5)
    assert got["history"] == [pytest.approx(row, rel=1e-4) for row in unbroken.history]


def test_sigkill_at_any_moment_resumes_bit_for_bit(tmp_path, unbroken):
    chance = random.Random(0)
    for kill in range(KILLS):
        with started(*script(tmp_path)) as process:
            wait_for_step(process, wait_for_step(process) + 2)
            # Every other kill waits for a save to begin, and the rest fall anywhere.
            while kill % 2 == 0 and not any(tmp_path.glob(f"{SCRATCH}*")) and process.poll() is None:
                time.sleep(0.0005)
            time.sleep(chance.uniform(0, 0.1 if kill % 2 else 0.005))
            process.kill()
            finish(process, -signal.SIGKILL)
    resumed = fit(toy.job(Training(**SETTINGS), signs=SIGNS), Training(**SETTINGS), folder=tmp_path)
    np.testing.assert_array_equal(resumed.weights["w"], unbroken.weights["w"])
    assert resumed.history == unbroken.history
    assert len(list(tmp_path.iterdir())) == 2


def test_one_host_opens_no_port_and_resumes_on_another_number_of_devices(tmp_path, unbroken):
    with started(*script(tmp_path), devices=4) as process:
        wait_for_step(process, 7)
        assert not has_sockets(process)
        process.terminate()
        assert "Stopped and saved" in finish(process, 143)[1]
    output, _ = python(*script(tmp_path, split="members"), devices=2)
    assert int(output.split()[0]) >= 7
    assert_close(result(output), unbroken)


@contextmanager
def two_hosts(folder, split, disks=("a", "b")):
    """Each has a folder of its own, as on a TPU slice with no shared disk."""
    address = loopback_address()
    with ExitStack() as stack:
        joining = [{"coordinator": address, "processes": 2, "process": index} for index in range(2)]
        yield [
            stack.enter_context(started(*script(folder / disks[options["process"]], split=split, hosts=options)))
            for options in joining
        ]


def test_two_hosts_train_to_the_result_of_one_through_a_kill_and_a_preemption(tmp_path, unbroken):
    with two_hosts(tmp_path, "batch") as (leader, follower):
        wait_for_step(leader, 4)
        assert has_sockets(leader) is not False
        follower.kill()
    with two_hosts(tmp_path, "members") as (leader, follower):
        assert wait_for_step(follower) >= 4
        wait_for_step(follower, 8)
        follower.terminate()
        for process in (leader, follower):
            finish(process, 143)
    with two_hosts(tmp_path, "batch", disks=("b", "a")) as processes:  # The workers come back under other numbers.
        for process in processes:
            assert wait_for_step(process) >= 8
        for process in processes:
            assert_close(result(process.stdout.read()), unbroken)
            finish(process)
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
