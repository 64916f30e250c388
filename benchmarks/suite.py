"""Running a case: each side in its own process, in turn, so that neither holds the other's memory or threads."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.case import DEVICE_COUNT, Case, Sizes


class WorkerError(Exception):
    """A measurement failed. The message is the last line that its process printed."""


def ask(order: Mapping[str, Any], devices: int = 1) -> dict[str, Any]:
    """One worker's figures. JAX's compilation cache is off, so that compile times are real."""
    environment = {DEVICE_COUNT: str(devices), "JAX_NUM_CPU_DEVICES": str(devices), "JAX_ENABLE_COMPILATION_CACHE": "0"}
    command = [sys.executable, "-m", "benchmarks.worker", json.dumps(order)]
    done = subprocess.run(
        command, env=os.environ | environment, cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if "Error" in line] or [f"exit status {done.returncode}"]
        raise WorkerError(lines[-1].strip()[:300])
    return json.loads(done.stdout.splitlines()[-1])


def run_case(
    case: Case, machine: Mapping[str, Any], changes: Sizes, *, seconds: float, peers: bool, device_counts: Sequence[int]
) -> dict[str, Any]:
    """Our time beside the fastest configuration of each form of the twin, all on one device; then ours on more."""
    sizes = {**case.sizes, **(case.accelerator_sizes if machine["platform"] != "cpu" else {})}
    sizes |= {key: value for key, value in changes.items() if key in sizes}
    order = {"case": case.name, "sizes": sizes, "seconds": seconds}
    ours = _attempt(order | {"side": "ours"})
    result = {"case": case.name, "sizes": sizes, **machine, "target": case.targets.get(machine["platform"])}
    result |= {"ours_s": ours.get("s"), "ours": ours}
    if "error" in ours:
        return result
    if ours.get("flops"):
        result["share_of_ceiling"] = ours["flops"] / ours["s"] / machine["ceiling_flops_per_s"]

    for side, key, ratio in (("peers", "peer", "ratio"), ("same_algorithm", "same_algorithm", "same_algorithm_ratio")):
        tried = {name: _attempt(order | {"side": side, "configuration": name}) for name in getattr(case, side) if peers}
        times = {name: figures["s"] for name, figures in tried.items() if "s" in figures}
        # The configuration that failed may have been the fastest, so a ratio needs them all.
        best = min(times, key=times.__getitem__, default=None) if len(times) == len(tried) else None
        result |= {key: best, f"{key}_s": times.get(best), ratio: best and times[best] / ours["s"], f"{key}_all": tried}

    if "exchanged_bytes" in ours:
        result["by_device_count"] = {count: _attempt(order | {"side": "ours"}, count) for count in device_counts}
    return result


def failures(result: Mapping[str, Any]) -> list[str]:
    """Each measurement of a case that could not be made, with its error."""
    attempts = {"ours": result["ours"]}
    for key in ("peer_all", "same_algorithm_all", "by_device_count"):
        attempts |= {f"{key.removesuffix('_all')} {name}": figures for name, figures in result.get(key, {}).items()}
    return [f"{result['case']}, {name}: {figures['error']}" for name, figures in attempts.items() if "error" in figures]


def _attempt(order: Mapping[str, Any], devices: int = 1) -> dict[str, Any]:
    try:
        figures = ask(order, devices)
    except WorkerError as error:
        figures = {"error": str(error)}
    name = " ".join(
        filter(None, (order["case"], order["side"], order.get("configuration"), devices > 1 and f"×{devices}"))
    )
    print(f"{name}: {figures.get('error') or format(figures['s'], '.4g') + ' s'}", file=sys.stderr)
    return figures
