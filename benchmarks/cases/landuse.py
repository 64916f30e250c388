"""The `paper` Urban-STA4CLC on a city of Cape Coral's shape: a training step, prediction, and the resilience index."""

from functools import partial

import numpy as np
lazy import jax
lazy import torch

from benchmarks.case import Builder, Case, Sizes, Work
lazy from benchmarks.engine import product_flops, step_work
lazy from benchmarks.twins import landuse as twins
lazy from benchmarks.twins.resilience import resilience_loop
lazy from urbanshift_jax.landuse import LanduseConfig, Periods, random_periods, resilience_index, whole_batch
lazy from urbanshift_jax.landuse.data.periods import Split
lazy from urbanshift_jax.landuse.step import build_model
lazy from urbanshift_jax.landuse.train import make_job
lazy from urbanshift_jax.training import Training

SIZES = {"blocks": 1453, "periods": 4, "weeks": 104, "sectors": 53, "attributes": 38}
SAMPLED_BLOCKS = 4


def random_city(sizes: Sizes) -> Periods:
    """Sector sizes fall as a power of their rank: at 1,453 blocks from 620 to 21, about 750,000 edges a period."""
    falling = np.arange(1, sizes["sectors"] + 1) ** (np.log(21 / 620) / np.log(53))
    members = np.maximum(np.round(620 / 1453 * sizes["blocks"] * falling), 21)
    return random_periods(sizes["periods"], sizes["blocks"], sizes["weeks"], members.tolist(), sizes["attributes"])


def our_step(sizes: Sizes) -> Work:
    city = random_city(sizes)
    training = Training(batch_size=1, learning_rate=0.005)
    splits = [Split(train=city.chosen, validation=~city.chosen)] * sizes["members"]
    return step_work(make_job(city, splits, LanduseConfig(), training), training)


def our_prediction(sizes: Sizes) -> Work:
    model = build_model(LanduseConfig(), sizes["sectors"], Training().dtype)
    inputs = whole_batch(random_city(sizes), LanduseConfig()).inputs
    variables = jax.jit(model.init)(jax.random.key(0), inputs)
    predict = jax.jit(model.apply)
    return Work(
        lambda: jax.block_until_ready(predict(variables, inputs)),
        details=lambda: {"flops": product_flops(predict.trace(variables, inputs).jaxpr.jaxpr)},
    )


def twin(sizes: Sizes, *, form: str, train: bool, chunk: int | None = None, compiled: bool = False) -> Work:
    """With fused Adam, and inputs and edge features made beforehand; on a GPU, bfloat16 and no chunks."""
    jax.config.update("jax_platforms", "cpu")  # It only prepares the arrays, and must leave a GPU's memory alone.
    gpu = torch.cuda.is_available()
    kind = getattr(twins, form)
    device = "cuda" if gpu else "cpu"
    batch = whole_batch(random_city(sizes), LanduseConfig())
    data = twins.load(batch, device, dense=issubclass(kind, twins.SameAlgorithmTwin))
    model = kind(6, sizes["attributes"], sizes["sectors"], chunk=None if gpu else chunk).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 0.005, fused=True)
    if compiled and not gpu:
        # A compiled loop over chunks would be unrolled, so the chunk and the graph layers are compiled apart.
        model.attend = torch.compile(model.attend, dynamic=False)
        model.relations = (
            torch.compile(model.relations, dynamic=False) if kind is not twins.FusedTwin else model.relations
        )
        for gat in model.gats if kind is twins.FusedTwin else ():
            gat.compile(dynamic=True)
    function = model.loss if train else model.forward
    function = torch.compile(function, mode="reduce-overhead") if compiled and gpu else function

    def run() -> None:
        with torch.set_grad_enabled(train), torch.autocast(device, torch.bfloat16, enabled=gpu):
            result = function(data)
        if train:
            result.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
        if gpu:
            torch.cuda.synchronize()

    return Work(run, sizes.get("members", 1))


def random_visits(sizes: Sizes) -> np.ndarray:
    """Counts around a level that drifts."""
    random = np.random.default_rng(0)
    drift = 0.03 * random.standard_normal((sizes["blocks"], sizes["weeks"])).cumsum(1)
    return random.poisson(500 * np.exp(drift)).astype(float)


def our_resilience(sizes: Sizes) -> Work:
    return Work(partial(resilience_index, random_visits(sizes)))


def looped_resilience(sizes: Sizes) -> Work:
    sample = random_visits(sizes)[:SAMPLED_BLOCKS]
    return Work(lambda: [resilience_loop(row) for row in sample], sizes["blocks"] / len(sample))


def _twins(train: bool) -> tuple[dict[str, Builder], dict[str, Builder]]:
    build = partial(twin, train=train)
    peers = {
        "eager, masked attention": partial(build, form="Twin", chunk=32),
        "eager, fused attention": partial(build, form="FusedTwin", chunk=128),
        "compiled": partial(build, form="FusedTwin", chunk=128, compiled=True),
    }
    same_algorithm = {
        "eager, fused attention": partial(build, form="SameAlgorithmTwin", chunk=512),
        "eager, rematerialised": partial(build, form="RematerialisedTwin", chunk=32),
        "compiled": partial(build, form="RematerialisedTwin", chunk=32, compiled=True),
    }
    return peers, same_algorithm


CASES = (
    Case("landuse-step", SIZES | {"members": 1}, our_step, {}, *_twins(True), {"cpu": 15, "gpu": 10}),
    Case("landuse-predict", SIZES, our_prediction, {}, *_twins(False)),
    Case(
        "resilience",
        {"blocks": 1453, "weeks": 260},
        our_resilience,
        peers={"SciPy loop": looped_resilience},
        targets={"cpu": 100},
    ),
)
