"""One measurement, in a process of its own: `python -m benchmarks.worker ORDER_JSON` prints its figures as JSON."""

import json
import os
import platform
import resource
import statistics
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

lazy import jax
lazy import jax.numpy as jnp

from benchmarks.case import Work
from benchmarks.cases import all_cases


def measure(work: Work, seconds: float) -> dict[str, float]:
    """The median and quartiles of at least three calls, which go on for `seconds`, after a first call or two."""

    def timed() -> float:
        start = time.perf_counter()
        work.run()
        return time.perf_counter() - start

    first = timed()
    times = [timed()]
    if times[0] < seconds:  # Short work is still warming up; for long work the second call is as good as any.
        times.clear()
    while len(times) < 3 or (sum(times) < seconds and len(times) < 1000):
        times.append(timed())
    low, median, high = (work.scale * value for value in statistics.quantiles(times, method="inclusive"))
    compile_s = max(first - statistics.median(times), 0.0)
    return {"s": median, "low_s": low, "high_s": high, "calls": len(times), "compile_s": compile_s}


def peak_bytes(side: str) -> int:
    """The most memory used so far: the accelerator's, or else the process's."""
    torch = sys.modules.get("torch")
    if side != "ours" and torch and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    if side == "ours" and "jax" in sys.modules and jax.default_backend() != "cpu":
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def machine(seconds: float) -> dict[str, Any]:
    """The device, the versions, and the measured ceilings: a large matrix product, and a pass over a large array."""
    device = jax.devices()[0]
    side, dtype = (2048, jnp.float32) if device.platform == "cpu" else (8192, jnp.bfloat16)
    matrix = jax.random.normal(jax.random.key(0), (side, side), dtype)
    product = jax.jit(lambda a: a @ a)
    product_s = measure(Work(lambda: product(matrix).block_until_ready()), seconds)["low_s"]

    held = [jnp.arange(2**26, dtype=jnp.float32)]
    increment = jax.jit(lambda a: a + 1, donate_argnums=0)
    pass_s = measure(Work(lambda: held.append(increment(held.pop()).block_until_ready())), seconds)["low_s"]

    installed = {package.name.replace("_", "-"): package.version for package in metadata.distributions()}
    return {
        "platform": device.platform,
        "device": _processor() if device.platform == "cpu" else device.device_kind,
        "device_count": jax.device_count(),
        "ceiling_flops_per_s": 2 * side**3 / product_s,
        "ceiling_bytes_per_s": 2 * held[0].nbytes / pass_s,
        "versions": {
            name: installed[name] for name in ("jax", "flax", "torch", "torch-geometric") if name in installed
        },
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, {os.cpu_count()} cores"


def main(order: dict[str, Any]) -> dict[str, Any]:
    """Carry out one order from `benchmarks.suite`."""
    if "case" not in order:
        return machine(order["seconds"])
    case, side = all_cases()[order["case"]], order["side"]
    build = case.ours if side == "ours" else getattr(case, side)[order["configuration"]]
    work = build(order["sizes"])
    return measure(work, order["seconds"]) | {"peak_bytes": peak_bytes(side)} | work.details()


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1])), default=float))
