"""One update of PHMIN (eq. 1–3)."""

from typing import NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from urbanshift_jax.activity.config import ActivityConfig
from urbanshift_jax.activity.data.features import DRIVERS, Frame, make_frame
from urbanshift_jax.activity.data.layout import Layout, lay_out
from urbanshift_jax.activity.model import PHMIN, Discriminator, extend
from urbanshift_jax.nn.reduce import masked_mean
from urbanshift_jax.training import Learner, Training, example_keys

_SPREAD_QUANTILE = 0.9
_SPREAD_WEIGHT = 0.02


class Series(NamedTuple):
    """A city's days. Visits are NaN where unobserved. An example's id is the index of the day to forecast."""

    visits: Float[ArrayLike, "days cells"]
    drivers: Float[ArrayLike, "days drivers"]
    layout: Layout


class Batch(NamedTuple):
    """Days to forecast, each after its history. `drivers` cover both. Examples that are not `valid` are padding."""

    history: Float[Array, "batch history cells"]
    drivers: Float[Array, "batch days drivers"]
    target: Float[Array, "batch cells"]
    ids: Int[Array, " batch"]
    valid: Bool[Array, " batch"]
    layout: Layout

    @property
    def observed(self) -> Bool[Array, "batch cells"]:
        """Where the change since the last day with any observation is known: the mask of eq. 1."""
        last_week = ~jnp.isnan(self.history[:, :-8:-1])
        latest = last_week.any(axis=2).argmax(axis=1)
        before = jnp.take_along_axis(last_week, latest[:, None, None], axis=1)[:, 0]
        return ~jnp.isnan(self.target) & before & self.valid[:, None]


class State(flax.struct.PyTreeNode):
    """Both networks in training."""

    generator: Learner
    discriminator: Learner | None
    model: PHMIN = flax.struct.field(pytree_node=False)


def gather(series: Series, ids: Array, valid: Array, member: None = None, *, history: int) -> Batch:
    """The examples that forecast days `ids`, each of which has at least `history` days before it."""
    days = ids[:, None] + jnp.arange(-history, 1)[None]
    visits = jnp.asarray(series.visits)
    drivers = jnp.asarray(series.drivers)[days]
    return Batch(visits[days[:, :-1]], drivers, target=visits[ids], ids=ids, valid=valid, layout=series.layout)


def init_state(key: PRNGKeyArray, config: ActivityConfig, training: Training) -> State:
    """Untrained networks, for a city of any shape."""
    model = PHMIN(config, training.dtype)
    first, second = jax.random.split(key)
    layout = lay_out(np.zeros((1, 2), int), (1, 1), config)
    frame = make_frame(jnp.ones((1, config.history, 1)), jnp.ones((1, config.history + 1, len(DRIVERS))), config)
    params = model.init(first, frame, layout, jnp.zeros((1, config.noise)))["params"]
    generator = Learner.create(params, training.optimiser, averaging=config.averaging)
    if not config.adversarial_weight:
        return State(generator, None, model)
    params = Discriminator(config, training.dtype).init(second, frame.base, frame.conditions, layout)["params"]
    return State(generator, Learner.create(params, training.optimiser), model)


def train_step(
    state: State, batch: Batch, key: PRNGKeyArray, axis_name: str | None = None
) -> tuple[State, dict[str, Array]]:
    """Update the generator, and then the discriminator on the same generated changes.

    >>> config = ActivityConfig(width=4, layers=0, heads=1)
    >>> layout = lay_out(np.array([[0, 0]]), (1, 1), config)
    >>> series = Series(np.arange(30.0)[:, None], np.zeros((30, len(DRIVERS))), layout)
    >>> batch = gather(series, jnp.array([28, 29]), jnp.array([True, True]), history=28)
    >>> state = jax.jit(init_state, static_argnums=(1, 2))(jax.random.key(0), config, Training())
    >>> state, metrics = jax.jit(train_step)(state, batch, jax.random.key(1))
    >>> sorted(metrics)
    ['adversarial', 'discriminator', 'error', 'loss']
    """
    keys = example_keys(jax.random.fold_in(key, state.generator.count), batch.ids)
    noise = jax.vmap(lambda key: jax.random.normal(key, (state.model.config.noise,)))(keys)
    for_generator, for_discriminator, metrics = gradients(state, batch, noise, axis_name)

    generator = state.generator.apply(for_generator, axis_name)
    discriminator = state.discriminator and state.discriminator.apply(for_discriminator, axis_name)
    return state.replace(generator=generator, discriminator=discriminator), metrics


def gradients(
    state: State, batch: Batch, noise: Float[Array, "batch noise"], axis_name: str | None = None
) -> tuple[PyTree, PyTree, dict[str, Array]]:
    """The gradients of the generator's loss (eq. 3) and of the discriminator's (eq. 2), and the losses.

    Both losses reach a generated change through its one logit, so their slopes there differ by a factor for each
    example, −exp(−logit). One pass back through the discriminator therefore serves both networks.
    """
    config = state.model.config
    frame = make_frame(batch.history, batch.drivers, config)
    real, counted = _real_change(frame, batch, config)

    def generate(params: PyTree) -> tuple[Array, Array]:
        change, spread = state.model.apply({"params": params}, frame, batch.layout, noise)
        error = masked_mean(_errors(real - change, spread, frame, batch), counted, axis_name)
        return error, jnp.where(counted, change, 0)

    (error, fake), pull_back = jax.vjp(generate, state.generator.params)
    if state.discriminator is None:
        return pull_back((jnp.ones_like(error), jnp.zeros_like(fake)))[0], None, {"loss": error}

    def discriminate(params: PyTree, fake: Array) -> tuple[Array, Array]:
        changes = jnp.concatenate([real, fake])
        conditions = jnp.tile(frame.conditions, (2, 1))
        logits = Discriminator(config, state.model.dtype).apply({"params": params}, changes, conditions, batch.layout)
        of_real, of_fake = jnp.split(logits, 2)
        return masked_mean(jax.nn.softplus(-of_real) + jax.nn.softplus(of_fake), batch.valid, axis_name), of_fake

    with_slopes = jax.value_and_grad(discriminate, argnums=(0, 1), has_aux=True)
    (discriminator, logits), (for_discriminator, slope) = with_slopes(state.discriminator.params, fake)
    slope *= -config.adversarial_weight * jnp.exp(jnp.minimum(-logits, 60))[:, None]
    adversarial = masked_mean(jax.nn.softplus(-logits), batch.valid, axis_name)
    loss = error + config.adversarial_weight * adversarial
    metrics = {"loss": loss, "error": error, "adversarial": adversarial, "discriminator": discriminator}
    return pull_back((jnp.ones_like(error), slope))[0], for_discriminator, metrics


def _real_change(frame: Frame, batch: Batch, config: ActivityConfig) -> tuple[Array, Array]:
    """The change that happened, zero where it does not count, and where it counts."""
    change = frame.change(jnp.nan_to_num(batch.target))
    if config.variant != "rm":
        return jnp.where(batch.observed, change, 0), batch.observed
    change = extend(change, jnp.shape(batch.layout.head)[0])
    return change, jnp.broadcast_to(batch.valid[:, None], change.shape)


def _errors(miss: Array, spread: Array, frame: Frame, batch: Batch) -> Array:
    if not frame.logarithmic:
        return miss**2
    # Weighted by size, an absolute error of logarithms is close to one of visits.
    size = extend((frame.base + frame.scale) / _city_level(batch), miss.shape[1], fill=1)
    excess = jnp.log(abs(jax.lax.stop_gradient(miss)) + 1e-4) - spread
    return size * abs(miss) + _SPREAD_WEIGHT * jnp.maximum(_SPREAD_QUANTILE * excess, (_SPREAD_QUANTILE - 1) * excess)


def _city_level(batch: Batch) -> Float[Array, "batch 1"]:
    return jnp.nan_to_num(jnp.nanmean(batch.history, axis=(1, 2)))[:, None] + 1


def relative_error(forecast: Float[Array, "batch cells"], batch: Batch) -> tuple[Array, Array]:
    """The sum of absolute errors as shares of the city's recent level, and the count of cell-days in it."""
    errors = jnp.where(batch.observed, abs(forecast - batch.target) / _city_level(batch), 0)
    return errors.sum(), batch.observed.sum(dtype=jnp.float32)


def forecast(
    model: PHMIN, params: PyTree, layout: Layout, history: Array, drivers: Array, noise: Array | None = None
) -> tuple[Frame, Float[Array, "batch cells"], Float[Array, "batch cells"]]:
    """The next day's frame, change and spread at the inhabited cells. With no `noise`, it is the central forecast."""
    batch, _, cells = history.shape
    frame = make_frame(history, drivers, model.config)
    noise = jnp.zeros((batch, model.config.noise)) if noise is None else noise
    change, spread = model.apply({"params": params}, frame, layout, noise)
    return frame, change[:, :cells], jnp.exp(spread[:, :cells])


def validate(state: State, batch: Batch) -> tuple[Array, Array]:
    """The `relative_error` of the averaged generator."""
    frame, change, _ = forecast(state.model, state.generator.averaged, batch.layout, batch.history, batch.drivers)
    return relative_error(frame.visits(change), batch)
