"""The choices that depend on the launcher and the device, made from what each of them reports."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

from urbanshift_jax.commands.request import cache_compilation
from urbanshift_jax.errors import InputError
from urbanshift_jax.training import Training, hosts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("127.0.0.1:1",), "together"), (("127.0.0.1:1", 2, 2), "from 0 to 1"), (("127.0.0.1", 2, 0), "HOST:PORT")],
)
def test_incomplete_host_options_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        hosts.connect(*arguments)


@pytest.mark.parametrize(
    ("tasks", "node", "local", "visible", "more", "gpus"),
    [
        ("4(x2)", 1, 3, "0,1,2,3", {}, [3]),  # A task for each GPU.
        ("4(x2)", 1, 3, "0", {"SLURM_GPUS_PER_TASK": "1"}, [0]),
        ("2", 0, 1, "0,1", {"SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        ("4", 0, 2, "GPU-5f2e", {}, [0]),  # Bound in some other way.
        ("1(x2)", 1, 0, "0,1,2,3", {}, [0, 1, 2, 3]),  # A task for each node.
        ("4(x2),2", 2, 1, "4,5,6,7", {"SLURM_GPUS_ON_NODE": "4"}, [2, 3]),
        ("2", 0, 1, "", {}, []),
    ],
)
def test_a_slurm_task_takes_its_share_of_the_gpus_that_it_sees(tasks, node, local, visible, more, gpus, monkeypatch):
    step = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": node, "SLURM_LOCALID": local}
    for name, value in (step | {"CUDA_VISIBLE_DEVICES": visible} | more).items():
        monkeypatch.setenv(name, str(value))
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: given.update(options))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    hosts.connect(detect=True)
    assert given.get("local_device_ids", []) == gpus


@pytest.mark.parametrize("several", [False, True])
def test_only_a_lone_host_keeps_compiled_programs(several, monkeypatch):
    changed = {}
    monkeypatch.setattr(jax, "config", SimpleNamespace(values={"jax_compilation_cache_dir": None}))
    jax.config.update = changed.__setitem__
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: several)
    cache_compilation()
    assert ("jax_compilation_cache_dir" in changed) != several


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ({"platform": "cpu"}, jnp.float32),
        ({"platform": "gpu", "compute_capability": "7.0"}, jnp.float32),  # V100
        ({"platform": "gpu", "compute_capability": "7.5"}, jnp.float32),  # T4
        ({"platform": "gpu", "compute_capability": "8.0"}, jnp.bfloat16),  # A100
        ({"platform": "gpu", "compute_capability": "10.0"}, jnp.bfloat16),  # B200
        ({"platform": "gpu", "compute_capability": "gfx942"}, jnp.bfloat16),  # MI300
        ({"platform": "tpu"}, jnp.bfloat16),
    ],
)
def test_auto_is_bfloat16_only_where_the_device_has_it(device, dtype, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(**device)])
    assert Training().dtype == dtype
