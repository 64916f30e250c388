"""Time each part of `train` on a simulated city of its paper's size, or of a multiple of it.

The model is the `paper` preset, with packed tokens for activity and two networks for landuse.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

import duckdb
import jax

from benchmarks.cases import ingest
from benchmarks.engine import step_work
from benchmarks.worker import measure, peak_bytes
from urbanshift_jax.activity import simulate as activity_city
from urbanshift_jax.commands import files, results
from urbanshift_jax.commands.request import Request
from urbanshift_jax.footprint import simulate as footprint_city
from urbanshift_jax.landuse import simulate as landuse_city
from urbanshift_jax.training import engine
from urbanshift_jax.training.progress import Progress


def footprint(scale: int, folder: Path) -> dict[str, Any]:
    """Copies of the ingest case's 25,000 people, under new ids."""
    path, pings = folder / "pings.parquet", str(ingest.simulated_file(25_000))
    with duckdb.connect(config={"memory_limit": "1GB", "preserve_insertion_order": False}) as connection:
        query = "SELECT uid + 25000 * range AS uid, d, t, x, y FROM read_csv($1), range($2)"
        connection.execute(f"COPY ({query}) TO $3", [pings, scale, str(path)])
    places = footprint_city.simulate(1, side=200, categories=85, gridded=True).places
    return {"pings": path, "places": places, "event": ingest.EVENT, "split": {"validation": 1000, "test": 1000}}


def activity(scale: int, folder: Path) -> dict[str, Any]:
    """Enough stations to inhabit about 334 cells for each unit of `scale`."""
    periods = {"train": [date(2020, 2, 1), date(2021, 1, 31)], "test": [date(2021, 2, 1), date(2021, 4, 24)]}
    city = activity_city.simulate(places=408 * scale) | periods
    return {"cities": {"city": city}, "model": {"tokens": "inhabited"}}


def landuse(scale: int, folder: Path) -> dict[str, Any]:
    """Three sectors, whose cliques have about as many edges as the paper's 53."""
    return landuse_city.simulate(blocks=1453 * scale, sectors=3) | {"splits": {"folds": 0}}


CITIES = {city.__name__: city for city in (footprint, activity, landuse)}


def run(task: str, scale: int, steps: int, score: bool, folder: Path) -> dict[str, float]:
    """Seconds for each part; `step_s` is within `train`, and `bare_step_s` as the step cases time the same job."""
    request = Request.open(
        CITIES[task](scale, folder) | {"task": task, "preset": "paper", "training": {"max_steps": steps}}
    )
    study = request.study
    figures: dict[str, float] = {}
    times = {}

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        figures[name] = time.perf_counter() - start

    def watch(progress: Progress) -> None:
        if not progress.finished:
            jax.block_until_ready(jax.live_arrays())
            times[progress.step] = time.perf_counter()

    with timed("read_s"):
        data = request.read()
    with timed("prepare_s"):
        job = request.task.job(study, data)
    with timed("train_s"):
        fitted = engine.fit(job, study.training, folder=folder / "checkpoints", watch=watch)
    if len(times) > 2:  # The first dispatch compiles.
        first, last = sorted(times)[1], max(times)
        figures["step_s"] = (times[last] - times[first]) / (last - first)
    figures["peak_bytes"] = peak_bytes("ours")
    if score:
        figures["bare_step_s"] = measure(step_work(job, study.training), 10)["s"]
        with timed("score_s"):
            predictor = request.task.predictor.calibrate(fitted.weights, study, data)
            outcome = request.task.evaluate(predictor, study, data)
        with timed("report_s"):
            files.write(folder, results.contents(outcome, results.chapter(request, outcome, ""), task))
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.end_to_end", description=__doc__)
    parser.add_argument("task", choices=CITIES)
    parser.add_argument("--scale", type=int, default=1, help="times the paper's people, cells or blocks")
    parser.add_argument("--steps", type=int, default=65, help="(default: 65)")
    parser.add_argument("--no-score", action="store_true", help="stop after training")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run(given.task, given.scale, given.steps, not given.no_score, Path(scratch))))
