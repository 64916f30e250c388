"""The conditional UNet: from one person's past footprint to the logit of a visit to each cell of their window."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from urbanshift_jax.footprint.config import FootprintConfig
from urbanshift_jax.footprint.resample import crop, crop_each, paint, pool, upsample
from urbanshift_jax.nn.conv import Conv3x3, conv3x3
from urbanshift_jax.nn.cross_attention import CrossAttention
from urbanshift_jax.nn.film import FiLM
from urbanshift_jax.nn.norm import MaskedBatchNorm

RARE = -7.0
"""Every cell's logit at the start. Visits are rare, and Adam would take thousands of steps to move a bias this far."""


class History(NamedTuple):
    """When the footprint's cells were visited. Only a model with `config.history` reads it.

    Attributes:
        cells: Each visited cell's place in the flattened window. One past its end marks an empty slot.
        recency: The recency baseline's score of that cell, in days.
        features: More about the visits to that cell.
        person: About the person as a whole, and whether the label's days follow a disruption.
        maps: More about each cell of the window, whether visited or not.
    """

    cells: Int[Array, "batch slots"]
    recency: Float[Array, "batch slots"]
    features: Float[Array, "batch slots features"]
    person: Float[Array, "batch traits"]
    maps: Float[Array, "batch window window channels"]


class Inputs(NamedTuple):
    """What the network sees of a batch of people.

    Attributes:
        footprint: 1 in the cells visited before the event.
        context: Each cell's shares of places by category. Either one map of the city, with `origins`, or for each
            person their window with a border of one cell. Both give the same result, and the first is much faster.
        reliance: Each person's shares of visits by category.
        origins: The city's row and column at each window's first cell. Windows may overhang the city.
    """

    footprint: Float[Array, "batch window window"]
    context: Float[Array, "*maps rows columns categories"]
    reliance: Float[Array, "batch categories"]
    origins: Int[Array, "batch 2"] | None = None
    history: History | None = None


class ConditionalUNet(nn.Module):
    """Eq. 1–5: a UNet over a person's footprint, conditioned on their surroundings and their reliance on services.

    >>> import jax
    >>> model = ConditionalUNet(FootprintConfig(stem=2, widths=(4,), bottleneck=4))
    >>> inputs = Inputs(jnp.zeros((1, 9, 9)), jnp.ones((20, 30, 3)), jnp.ones((1, 3)), jnp.array([[-4, 7]]))
    >>> logits, variables = jax.jit(model.init_with_output)(jax.random.key(0), inputs)
    >>> logits.shape
    (1, 9, 9)
    """

    config: FootprintConfig = FootprintConfig()
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        *,
        train: bool = False,
        valid: Bool[Array, " batch"] | None = None,
        axis_name: str | None = None,
    ) -> Float[Array, "batch window window"]:
        """Float32 logits. With `train`, batch norm uses the `valid` examples on all devices of `axis_name`."""
        config = self.config
        dtype = self.dtype
        if config.history and inputs.history is None:
            raise ValueError("A model with config.history needs Inputs.history.")
        history = inputs.history if config.history else None
        if history is not None and config.concat:
            history = history._replace(maps=jnp.concatenate([history.maps, _affinity(inputs)[..., None]], -1))
        maps, encoded = _Stem(config, dtype, name="stem")(inputs, history)

        tokens = condition = None
        if encoded is not None:
            tokens = nn.Dense(config.tokens * config.condition, name="tokens")(encoded.mean((1, 2), jnp.float32))
            tokens = tokens.reshape(maps.shape[0], config.tokens, config.condition)
        traits = [inputs.reliance] * config.modulation + ([] if history is None else [history.person])
        if traits:
            condition = _Perceptron(config.condition, name="reliance")(jnp.concatenate(traits, -1))

        def block(name: str, width: int, maps: Array, tokens: Array | None = None) -> Array:
            maps = Conv3x3(width, dtype, use_bias=False, name=f"{name}_conv")(maps)
            norm = MaskedBatchNorm(dtype=dtype, name=f"{name}_norm")
            maps = nn.relu(norm(maps, train=train, valid=valid, axis_name=axis_name))
            if tokens is not None:
                maps = CrossAttention(dtype, name=f"{name}_attention")(maps, tokens)
            return maps if condition is None else FiLM(dtype, name=f"{name}_film")(maps, condition)

        skips = []
        for level, width in enumerate(config.widths):
            skips.append(block(f"down{level}", width, maps, tokens))
            maps = pool(skips[-1])
        maps = block("bottleneck", config.bottleneck, maps)
        for level, skip in reversed(list(enumerate(skips))):
            shape = (maps.shape[-1], 2, 2, skip.shape[-1])
            kernel = self.param(f"up{level}_transpose", nn.initializers.lecun_normal(0, -1, (1, 2)), shape)
            maps = upsample(maps, kernel.astype(dtype), skip.shape[1])
            maps = block(f"up{level}", skip.shape[-1], jnp.concatenate([maps, skip], -1))

        logits = nn.Dense(1, bias_init=nn.initializers.constant(RARE), name="head")(maps)[..., 0]
        return logits if history is None else logits + _HistoryHead(config.history, name="history")(history)


class _Stem(nn.Module):
    """Eq. 2–3. Returns F₀ and, if the variant has one, the encoded condition map that is part of it."""

    config: FootprintConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(self, inputs: Inputs, history: History | None) -> tuple[Array, Array | None]:
        config = self.config
        maps = inputs.footprint[..., None]
        if history is not None:
            maps = jnp.concatenate([maps, history.maps], -1)
        footprint = Conv3x3(config.stem, self.dtype, name="footprint")(maps)
        if not config.spatial:
            return footprint, None

        encoded = self._encode(inputs)
        bias = self.param("bias", nn.initializers.zeros, (config.stem,))[None]
        if config.concat:
            # Reliance is the same in every cell, so its convolution is one vector for each person.
            bias += inputs.reliance @ self._kernel("reliance", inputs.reliance).sum((0, 1))
        encoded += bias[:, None, None].astype(self.dtype)
        return jnp.concatenate([encoded, footprint], -1), encoded

    def _kernel(self, name: str, values: Array) -> Array:
        return self.param(name, nn.initializers.lecun_normal(), (3, 3, values.shape[-1], self.config.stem))

    def _encode(self, inputs: Inputs) -> Array:
        """Convolve the whole city once and crop, or else convolve each person's bordered window."""
        maps = inputs.context.astype(self.dtype)
        kernel = self._kernel("context", inputs.context).astype(self.dtype)
        if inputs.origins is None:
            return conv3x3(maps, kernel)[:, 1:-1, 1:-1]
        (city,) = conv3x3(jnp.pad(maps, ((1, 1), (1, 1), (0, 0)))[None], kernel)
        # In float32, because the gradient of the crops is a sum over people.
        return crop(city.astype(jnp.float32), inputs.origins + 1, inputs.footprint.shape[1]).astype(self.dtype)


class _Perceptron(nn.Module):
    width: int

    @nn.compact
    def __call__(self, values: Array) -> Array:
        for name in ("first", "second"):
            values = nn.relu(nn.Dense(self.width, name=name)(values))
        return values


class _HistoryHead(nn.Module):
    """Adds to the logits so that they start as the recency baseline's, and learns a correction that starts at zero.

    The correction is linear in every cell. The visited cells, a list hundreds of times shorter than the window, also
    get a small network.
    """

    width: int

    @nn.compact
    def __call__(self, history: History) -> Array:
        batch, window, _, channels = history.maps.shape
        slots = history.cells.shape[1]

        def linear(name: str, values: Array) -> Array:
            return nn.Dense(1, kernel_init=nn.initializers.zeros, name=name)(values)[..., 0]

        there = jnp.take_along_axis(history.maps.reshape(batch, -1, channels), history.cells[..., None], 1, mode="clip")
        features = jnp.concatenate([history.features, there, jnp.repeat(history.person[:, None], slots, 1)], -1)
        features = jnp.concatenate([features, _Perceptron(self.width, name="cells")(features)], -1)
        known = jnp.log(history.recency / 2 + 0.01) + linear("known", features) - RARE
        anywhere = linear("anywhere", history.maps) + linear("person", history.person)[:, None, None]
        is_known = paint(history.cells, jnp.ones(known.shape, bool), window)
        return jnp.where(is_known, paint(history.cells, known, window), anywhere)


def _affinity(inputs: Inputs) -> Float[Array, "batch window window"]:
    """How well each cell's places match what the person relies on."""
    if inputs.origins is None:
        return jnp.einsum("bhwk,bk->bhw", inputs.context[:, 1:-1, 1:-1], inputs.reliance)
    cities = jnp.einsum("hwk,bk->bhw", inputs.context, inputs.reliance)[..., None]
    return crop_each(cities, jnp.arange(cities.shape[0]), inputs.origins, inputs.footprint.shape[1])[..., 0]
