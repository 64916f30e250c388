"""The paper's baselines: ARIMA, and DeepST and a plain conditional GAN on whole maps, which the engine trains."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
lazy from statsmodels.tsa.arima.model import ARIMA

from experiments.common import Fit
from urbanshift_jax.activity import step
from urbanshift_jax.activity.baselines import Baseline
from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data.city import City
from urbanshift_jax.activity.data.features import DRIVERS, HOLIDAY, WEEKDAY, make_frame
from urbanshift_jax.activity.data.splits import Split
from urbanshift_jax.activity.train import series
from urbanshift_jax.inference import all_batches
from urbanshift_jax.nn.conv import Conv3x3
from urbanshift_jax.nn.reduce import masked_mean
from urbanshift_jax.training import Dataset, Job, Learner, Training, example_keys

_CONFIG = ActivityConfig(tokens="inhabited", kernel=1)
"""The networks share the published PHMIN's history and scale."""

_ADVERSARIAL_WEIGHT = 0.01  # Beside an absolute error, as in Isola et al. (2017).


class Maps(NamedTuple):
    """A batch as maps (batch, rows, columns, days) in units of each cell's scale. Unobserved days hold its mean."""

    past: Array
    drivers: Array


def _tile(vector: Array, like: Array) -> Array:
    return jnp.broadcast_to(vector[:, None, None], (*like.shape[:3], vector.shape[1]))


class DeepST(nn.Module):
    """Zhang et al. (2016): the closeness, period and trend sequences are convolved apart, fused early and convolved
    again; the calendar is fused late. With daily maps the sequences are days 1–3, 7 and 14, and 21 and 28."""

    width: int = 32
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, maps: Maps, noise: Array) -> Float[Array, "batch rows columns"]:
        convolve = partial(Conv3x3, dtype=self.dtype)
        sequences = (maps.past[..., -np.array(lags)] for lags in ((1, 2, 3), (7, 14), (21, 28)))
        x = jnp.concatenate([nn.relu(convolve(self.width // 2)(sequence)) for sequence in sequences], axis=-1)
        x = nn.relu(convolve(self.width)(nn.relu(convolve(self.width)(x))))
        today = maps.drivers[:, -1]
        calendar = jnp.column_stack([jax.nn.one_hot(today[:, WEEKDAY].astype(int), 7), today[:, HOLIDAY]])
        late = nn.Dense(1, kernel_init=nn.initializers.zeros)(nn.relu(nn.Dense(self.width)(calendar)))
        return (convolve(1)(x) + _tile(late, x))[..., 0]


class ConditionalNetwork(nn.Module):
    """Either half of a conditional GAN (Mirza and Osindero, 2014), which sees levels and no differences.

    Its condition is the last two maps, the cases and the policies. `extra` is noise, or a map to judge.
    """

    width: int = 32
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, maps: Maps, extra: Array) -> Float[Array, "batch rows columns"]:
        today = maps.drivers[:, -1]
        levels = jnp.column_stack([jnp.log1p(today[:, 0]) / 8, today[:, 1:WEEKDAY] / 4])
        if extra.ndim == 2:
            x, levels = maps.past[..., -2:], jnp.column_stack([levels, extra])
        else:
            x = jnp.concatenate([maps.past[..., -2:], extra[..., None]], axis=-1)
        # A dense layer's output, added everywhere, stands for convolving the vector tiled as channels.
        x = Conv3x3(self.width, self.dtype)(x) + _tile(nn.Dense(self.width, dtype=self.dtype)(levels), x)
        x = nn.leaky_relu(Conv3x3(self.width, self.dtype)(nn.leaky_relu(x, 0.2)), 0.2)
        return Conv3x3(1, self.dtype)(x)[..., 0].astype(jnp.float32)


NETWORKS = frozendict(deepst=DeepST, cgan=ConditionalNetwork)


class _Batch(NamedTuple):
    days: step.Batch
    cells: Array
    canvas: Array

    def paint(self, values: Array) -> Array:
        """From (batch, cells, ...) to (batch, rows, columns, ...)."""
        blank = jnp.zeros((len(values), *self.canvas.shape, *values.shape[2:]))
        return blank.at[:, self.cells[:, 0], self.cells[:, 1]].set(values)

    def pick(self, maps: Array) -> Array:
        return maps[:, self.cells[:, 0], self.cells[:, 1]]

    def inputs(self) -> tuple[Maps, Array]:
        """The maps, and each cell's scale."""
        history, drivers = self.days.history, self.days.drivers
        scale = make_frame(history, drivers, _CONFIG).scale
        filled = jnp.where(jnp.isnan(history), jnp.nan_to_num(jnp.nanmean(history, axis=1, keepdims=True)), history)
        return Maps(self.paint((filled / scale[:, None]).swapaxes(1, 2)), drivers), scale


def _arrays(city: City) -> PyTree:
    return series(city, _CONFIG), city.cells, np.zeros(city.grid.shape, bool)


def _gather(data: PyTree, ids: Array, valid: Array, member: None = None) -> _Batch:
    return _Batch(step.gather(data[0], ids, valid, history=_CONFIG.history), *data[1:])


def _forecast(network: nn.Module, params: PyTree, batch: _Batch) -> Array:
    maps, scale = batch.inputs()
    return nn.relu(batch.pick(network.apply(params, maps, jnp.zeros((len(scale), _CONFIG.noise)))) * scale)


def _init(network: nn.Module, training: Training, key: PRNGKeyArray) -> list[Learner]:
    maps = Maps(jnp.zeros((1, 1, 1, _CONFIG.history)), jnp.zeros((1, 1, len(DRIVERS))))
    extras = [jnp.zeros((1, _CONFIG.noise))] + [jnp.zeros((1, 1, 1))] * isinstance(network, ConditionalNetwork)
    return [
        Learner.create(network.init(jax.random.fold_in(key, index), maps, extra), training.optimiser)
        for index, extra in enumerate(extras)
    ]


def _step(
    network: nn.Module, state: list[Learner], batch: _Batch, key: PRNGKeyArray, axis_name: str | None = None
) -> tuple[list[Learner], dict[str, Array]]:
    (maps, scale), observed = batch.inputs(), batch.days.observed
    real = jnp.where(observed, batch.days.target / scale, 0)
    keys = example_keys(jax.random.fold_in(key, state[0].count), batch.days.ids)
    noise = jax.vmap(lambda key: jax.random.normal(key, (_CONFIG.noise,)))(keys)

    def cross_entropy(params: PyTree, visits: Array, sign: int) -> Array:
        logits = batch.pick(network.apply(params, maps, batch.paint(visits)))
        return masked_mean(jax.nn.softplus(sign * logits), observed, axis_name)

    def generate(params: PyTree) -> tuple[Array, Any]:
        fake = jnp.where(observed, batch.pick(network.apply(params, maps, noise)), 0)
        if len(state) == 1:
            return masked_mean((fake - real) ** 2, observed, axis_name), fake
        error = masked_mean(abs(fake - real), observed, axis_name)
        return error + _ADVERSARIAL_WEIGHT * cross_entropy(state[1].params, fake, -1), fake

    generator, loss, fake = state[0].descend(generate, axis_name)
    critics = [
        critic.descend(
            lambda params: (cross_entropy(params, real, -1) + cross_entropy(params, fake, 1), None), axis_name
        )[0]
        for critic in state[1:]
    ]
    return [generator, *critics], {"loss": loss}


def fit_network(name: str, splits: Sequence[Split], width: int, training: Training, fit: Fit) -> Baseline:
    """Train one of `NETWORKS` on PHMIN's days, keeping the weights that do best on its validation days."""
    network = NETWORKS[name](width, training.dtype)
    job = Job(
        init=partial(_init, network, training),
        gather=_gather,
        step=partial(_step, network),
        validate=lambda state, batch: step.relative_error(_forecast(network, state[0].params, batch), batch.days),
        weights=lambda state: state[0].params,
        datasets=[Dataset(_arrays(split.city), split.train, split.validation) for split in splits],
        cpu_steps=16,
    )
    return partial(_baseline, network, jax.tree.map(lambda leaf: leaf[0], fit(job, training).weights))


def _baseline(network: nn.Module, params: PyTree, city: City, days: np.ndarray) -> np.ndarray:
    cost = 8 * network.width * city.grid.rows * city.grid.columns
    return all_batches(_some_days, network, (params, _arrays(city)), days, cost=cost)


def _some_days(network: nn.Module, shared: PyTree, days: Array) -> Array:
    params, data = shared
    return _forecast(network, params, _gather(data, days, days >= 0))


def arima(city: City, days: np.ndarray, order: tuple[int, int, int] = (7, 1, 0), span: int = 182) -> np.ndarray:
    """An ARIMA of each cell's log visits, fitted on the `span` days before the first forecast and then filtered on.

    A cell with fewer than 28 observations in that span gets a random walk.
    """
    start = max(days[0] - span, 0)
    logs, forecasts = np.log1p(city.visits[start : days[-1] + 1].astype(float)), []
    for cell in logs.T:
        past = cell[: days[0] - start]
        if np.count_nonzero(~np.isnan(past)) < 28 or np.nanstd(past) == 0:
            forecasts.append(pd.Series(cell).ffill().shift().to_numpy())
            continue
        with warnings.catch_warnings():
            # Among hundreds of cells some fits stop short of convergence, and their last parameters still serve.
            warnings.simplefilter("ignore")
            fitted = ARIMA(past, order=order, concentrate_scale=True).fit(low_memory=True, cov_type="none")
            forecasts.append(fitted.apply(cell).fittedvalues)
    return np.maximum(np.expm1(np.stack(forecasts, axis=1)[days - start]), 0)
