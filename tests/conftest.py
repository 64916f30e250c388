"""Every test, and every process that a test starts, stays on the CPU and compiles in haste, through one cache.

The tests' programs are many and small, so compiling them takes far longer than running them. The demo's test uses the
compiler's usual settings; set XLA_FLAGS to an empty string for all of them to.
"""

import os
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side, and idle threads would spin.

# For the same reason, workers share out the cores.
if hasattr(os, "sched_setaffinity") and "PYTEST_XDIST_WORKER" in os.environ:
    cores, worker = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
    os.sched_setaffinity(0, cores[worker % len(cores) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])])
