"""PHMIN on a city of Seoul's shape: a training step with all cells and with packed ones, prediction and a roll-out."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy import jax
lazy import torch

from benchmarks.case import Case, Sizes, Work
lazy from benchmarks.engine import product_flops, step_work
lazy from benchmarks.twins import activity as twins
lazy from urbanshift_jax.activity.config import PRESETS, ActivityConfig
lazy from urbanshift_jax.activity.data.layout import lay_out
lazy from urbanshift_jax.activity.rollout import SCORES, Errors, Starts, roll_out, some_paths
lazy from urbanshift_jax.activity.step import Series, forecast, gather, init_state
lazy from urbanshift_jax.activity.train import make_job
lazy from urbanshift_jax.training import Dataset, Training

CITY = {"rows": 49, "columns": 38, "cells": 334}
SIZES = {"batch": 8, **CITY}
HISTORY, DAYS = 28, 256


def random_city(sizes: Sizes, days: int = DAYS) -> tuple[np.ndarray, tuple[int, int], np.ndarray, np.ndarray]:
    """The inhabited cells, the map's shape, and random visits and drivers for a history and then `days`."""
    random, shape = np.random.default_rng(0), (sizes["rows"], sizes["columns"])
    chosen = random.permutation(shape[0] * shape[1])[: sizes["cells"]]
    visits = random.lognormal(7, 0.3, (HISTORY + days, len(chosen))).astype(np.float32)
    visits[random.random(visits.shape) < 0.01] = np.nan
    drivers = random.integers(3, size=(HISTORY + days, 12)).astype(np.float32)
    drivers[:, -3], drivers[:, -2:] = np.arange(len(drivers)) % 7, random.random((len(drivers), 2)) < 0.03
    return np.stack(np.divmod(np.sort(chosen), shape[1]), axis=1), shape, visits, drivers


def _series(sizes: Sizes, config: Any, days: int = DAYS) -> Any:
    cells, shape, visits, drivers = random_city(sizes, days)
    return Series(visits, drivers, lay_out(cells, shape, config))


def _generator(config: Any) -> tuple[Any, Any]:
    """The model, and weights none of which is zero."""
    state, random = jax.eval_shape(lambda: init_state(jax.random.key(0), config, Training())), np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: random.normal(0, 0.05, leaf.shape).astype(np.float32), state.generator.params)
    return state.model, jax.device_put(params)


def our_step(sizes: Sizes, tokens: str) -> Work:
    config, training = replace(ActivityConfig(), tokens=tokens), Training(batch_size=sizes["batch"])
    ids = HISTORY + np.arange(4 * sizes["batch"]) % DAYS
    return step_work(make_job(config, training, [Dataset(_series(sizes, config), ids, ids[:0])]), training)


def our_prediction(sizes: Sizes) -> Work:
    model, params = _generator(ActivityConfig())
    arguments = jax.device_put((params, _series(sizes, model.config), HISTORY + np.arange(sizes["batch"]) % DAYS))

    @jax.jit
    def predict(params: Any, series: Any, ids: Any) -> Any:
        batch = gather(series, ids, ids >= 0, history=HISTORY)
        frame, change, _ = forecast(model, params, batch.layout, batch.history, batch.drivers)
        return frame.visits(change)

    return Work(
        lambda: predict(*arguments).block_until_ready(),
        details=lambda: {"flops": product_flops(predict.trace(*arguments).jaxpr.jaxpr)},
    )


def our_rollout(sizes: Sizes) -> Work:
    """The `default` preset, as `predict` and `scenario` run it."""
    model, params = _generator(ActivityConfig(**PRESETS["default"]["model"]))
    history, errors = model.config.history, Errors(SCORES.astype(np.float32), np.float32(0.5))
    series = _series(sizes, model.config, history - HISTORY + sizes["days"])
    expected = np.ones((1, 7, sizes["cells"]), bool)
    starts = Starts(series.visits[None, :history], expected, series.drivers[None], np.zeros(1, np.int32))
    every_path = partial(
        jax.make_jaxpr(some_paths, static_argnums=0), model, (params, errors, series.layout, starts, 0)
    )
    return Work(
        lambda: roll_out(model, params, errors, series.layout, starts, sizes["samples"], 0),
        details=lambda: {"flops": product_flops(every_path(np.arange(sizes["samples"] + 1)).jaxpr)},
    )


def twin(sizes: Sizes, *, train: bool, tokens: str, listed: bool, compiled: bool) -> Work:
    """Channels-last with fused Adam; on a GPU also bfloat16, `cudnn.benchmark` and, when compiled, CUDA graphs."""
    gpu, config = torch.cuda.is_available(), replace(ActivityConfig(), tokens=tokens)
    device, (cells, shape, *days) = "cuda" if gpu else "cpu", random_city(sizes)
    torch.backends.cudnn.benchmark = True
    city = twins.Map(cells, shape, config, lay_out(cells, shape, config) if listed else None)
    gan = twins.GAN(config, city).to(device, memory_format=torch.channels_last)
    networks, optimiser = (gan.generator, gan.discriminator), torch.optim.Adam(gan.parameters(), fused=True)
    visits, drivers = (torch.tensor(array, device=device) for array in days)
    for name in ("forecast", "generate", "deceive", "judge"):
        function = torch.autocast(device, torch.bfloat16, enabled=gpu)(getattr(gan, name))
        setattr(gan, name, torch.compile(function, mode="reduce-overhead" if gpu else None) if compiled else function)
    steps, span = 16 if gpu else 1, torch.arange(HISTORY + 1, device=device)

    def run() -> None:
        for _ in range(steps):
            torch.compiler.cudagraph_mark_step_begin()
            ids = torch.randint(DAYS, (sizes["batch"], 1), device=device) + span
            window, noise = visits[ids], torch.randn(sizes["batch"], config.noise, device=device)
            if not train:
                with torch.no_grad():
                    gan.forecast(window[:, :-1], drivers[ids], noise)
                continue
            gan.backward(window[:, :-1], drivers[ids], window[:, -1], noise)
            for network in networks:
                torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
        if gpu:
            torch.cuda.synchronize()

    return Work(run, 1 / steps)


def _case(name: str, ours: Any, train: bool, tokens: str, targets: dict[str, float]) -> Case:
    peers, same_algorithm = (
        {mode: partial(twin, train=train, compiled=mode == "compiled", **form) for mode in ("eager", "compiled")}
        for form in ({"tokens": "all", "listed": False}, {"tokens": tokens, "listed": True})
    )
    return Case(name, SIZES, ours, {"batch": 64}, peers, same_algorithm, targets)


CASES = (
    _case("activity-step", partial(our_step, tokens="all"), True, "all", {"cpu": 1.2, "gpu": 2}),
    _case("activity-step-packed", partial(our_step, tokens="inhabited"), True, "inhabited", {"cpu": 10, "gpu": 5}),
    _case("activity-predict", our_prediction, False, "all", {}),
    Case("activity-rollout", {**CITY, "days": 28, "samples": 100}, our_rollout),
)
