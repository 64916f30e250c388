"""The `paper` UNet on a city of YJMob100K's shape: a training step, and prediction."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
lazy import jax
lazy import torch

from benchmarks.case import Case, Sizes, Work
lazy from benchmarks.engine import product_flops, step_work
lazy from benchmarks.twins import footprint as twins
lazy from urbanshift_jax.footprint.config import FootprintConfig
lazy from urbanshift_jax.footprint.data.people import USE_CHANNELS, People
lazy from urbanshift_jax.footprint.model import ConditionalUNet
lazy from urbanshift_jax.footprint.step import gather
lazy from urbanshift_jax.footprint.train import make_job
lazy from urbanshift_jax.training import Training

SIZES = {"batch": 16, "window": 100, "city": 200, "categories": 85, "people": 1024, "cells": 200}
DAYS_BEFORE, DAYS_AFTER = 60, 15


def random_people(sizes: Sizes) -> People:
    """Random numbers, with `cells` different cells in each person's window."""
    random, count, window = np.random.default_rng(0), sizes["people"], sizes["window"]
    each, side, categories = min(sizes["cells"], window**2), sizes["city"], sizes["categories"]
    home = random.integers(side, size=(count, 2), dtype=np.int32)
    offsets = np.array([random.choice(window**2, each, replace=False) for _ in home])
    cells = home[:, None] - window // 2 + np.stack(np.divmod(offsets, window), -1)
    days = random.random((count * each, DAYS_BEFORE + DAYS_AFTER)) < 0.04
    return People(
        starts=np.arange(count + 1, dtype=np.int32) * each,
        cells=cells.reshape(-1, 2).astype(np.int16),
        days=np.packbits(days, 1, bitorder="little"),
        slots=np.arange(each, dtype=np.int32),
        person=np.arange(count, dtype=np.int32),
        cut=np.full(count, DAYS_BEFORE, np.int32),
        period=np.zeros(count, np.int32),
        home=home,
        reliance=random.dirichlet(np.ones(categories), count).astype(np.float32),
        event=np.int32(DAYS_BEFORE),
        horizon=np.int32(DAYS_AFTER),
        context=random.dirichlet(np.ones(categories), (side, side)).astype(np.float32),
        cell_use=random.random((1, side, side, USE_CHANNELS), np.float32),
    )


def our_step(sizes: Sizes) -> Work:
    ids, training = np.arange(sizes["people"], dtype=np.int32), Training(batch_size=sizes["batch"])
    job = make_job(random_people(sizes), ids, ids[:0], FootprintConfig(window=sizes["window"]), training)
    return step_work(job, training)


def our_prediction(sizes: Sizes) -> Work:
    model = ConditionalUNet(FootprintConfig(window=sizes["window"]), Training().dtype)
    people, ids = jax.device_put((random_people(sizes), np.arange(sizes["batch"]) % sizes["people"]))

    def inputs(people: Any, ids: Any) -> Any:
        return gather(people, ids, ids >= 0, None, config=model.config).inputs

    variables = jax.jit(lambda *given: model.init(jax.random.key(0), inputs(*given)))(people, ids)
    predict = jax.jit(lambda variables, *given: jax.nn.sigmoid(model.apply(variables, inputs(*given))))
    return Work(
        lambda: predict(variables, people, ids).block_until_ready(),
        details=lambda: {"flops": product_flops(predict.trace(variables, people, ids).jaxpr.jaxpr)},
    )


def twin(sizes: Sizes, *, train: bool, shared: bool, compiled: bool) -> Work:
    """Channels-last with fused Adam; on a GPU also bfloat16, `cudnn.benchmark` and, when compiled, CUDA graphs."""
    gpu, window, people = torch.cuda.is_available(), sizes["window"], random_people(sizes)
    device, config = "cuda" if gpu else "cpu", FootprintConfig(window=window)
    torch.backends.cudnn.benchmark = True
    model = twins.UNet(config, sizes["categories"], shared).to(device, memory_format=torch.channels_last).train(train)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)

    # The twin's footprints are painted beforehand, which spares it the unpacking that our step does.
    origins, owner = people.home - window // 2, np.repeat(people.person, len(people.slots))
    days = np.unpackbits(people.days, 1, bitorder="little")
    maps = np.zeros((2, sizes["people"], window, window), np.uint8)
    maps[:, owner, *(people.cells - origins[owner]).T] = [part.any(1) for part in np.split(days, [DAYS_BEFORE], 1)]
    maps, reliance, origins, city = (
        torch.tensor(x, device=device) for x in (maps, people.reliance, origins, people.context)
    )
    city = twins.bordered(city.bfloat16() if gpu else city, window)

    def forward(ids: torch.Tensor) -> torch.Tensor:
        before, after = maps[:, ids].float()
        with torch.autocast(device, torch.bfloat16, enabled=gpu):
            logits = model(before, city, reliance[ids], origins[ids])
        return twins.loss(logits, after, config.max_weight) if train else logits.float().sigmoid()

    function: Callable = torch.compile(forward, mode="reduce-overhead" if gpu else None) if compiled else forward
    steps = 16 if gpu else 1

    def run() -> None:
        for _ in range(steps):
            with torch.set_grad_enabled(train):
                result = function(torch.randint(sizes["people"], (sizes["batch"],), device=device))
            if train:
                result.backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
                optimiser.step()
                optimiser.zero_grad()
        if gpu:
            torch.cuda.synchronize()

    return Work(run, 1 / steps)


def _case(name: str, ours: Callable[[Sizes], Work], train: bool, targets: dict[str, float]) -> Case:
    peers, same_algorithm = (
        {
            "eager": partial(twin, train=train, shared=shared, compiled=False),
            "compiled": partial(twin, train=train, shared=shared, compiled=True),
        }
        for shared in (False, True)
    )
    return Case(name, SIZES, ours, {"batch": 128}, peers, same_algorithm, targets)


CASES = (
    _case("footprint-step", our_step, True, {"cpu": 2, "gpu": 3}),
    _case("footprint-predict", our_prediction, False, {}),
)
