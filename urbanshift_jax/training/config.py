"""The `[training]` section of a study."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from urbanshift_jax.errors import require
from urbanshift_jax.training.learner import Optimiser


def has_bfloat16(device: Any) -> bool:
    """Whether it is a TPU, or a GPU with bfloat16 arithmetic. NVIDIA's have it from Ampere on; a T4 or V100 has not."""
    capability = getattr(device, "compute_capability", "")
    before_ampere = capability[:1].isdigit() and float(capability) < 8
    return device.platform != "cpu" and not before_ampere


@dataclass(frozen=True)
class Training:
    """How long and how fast to train.

    Attributes:
        epochs: The most passes over the training examples.
        min_epochs: Earlier validations are recorded, but neither stop training nor choose its weights.
        max_steps: The most updates, if that comes first.
        batch_size: Examples in an update, over all devices together.
        seed: Decides the initial weights, the data order and all noise.
        learning_rate: Adam's, at the start.
        weight_decay: Decoupled, on matrices and kernels only.
        clip_norm: The largest global norm of a gradient.
        validate_every: Epochs between validations.
        patience: Validations without improvement after which a member stops.
        decay_patience: Validations without improvement after which its rate is multiplied by `decay_factor`.
        precision: Of activations in training. "auto" is bfloat16 on the accelerators that have it, else float32.
        checkpoint_seconds: Time between checkpoints.
    """

    epochs: int = 100
    min_epochs: int = 0
    max_steps: int | None = None
    batch_size: int = 16
    seed: int = 0
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    clip_norm: float = 1.0
    validate_every: int = 1
    patience: int = 10
    decay_patience: int = 4
    decay_factor: float = 0.5
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    checkpoint_seconds: float = 60.0

    def __post_init__(self) -> None:
        counts = ("epochs", "max_steps", "batch_size", "validate_every", "patience", "decay_patience")
        for name in (*counts, "learning_rate", "clip_norm"):
            value = getattr(self, name)
            require(value is None or value > 0, f"{name} must be above 0, not {value}")
        for name in ("min_epochs", "weight_decay", "checkpoint_seconds"):
            require(getattr(self, name) >= 0, f"{name} must not be negative")
        require(0 <= self.seed < 2**31, "seed must be from 0 to 2147483647")
        require(0 < self.decay_factor <= 1, "decay_factor must be above 0 and at most 1")

    @property
    def dtype(self) -> DTypeLike:
        """The type of activations on this machine. Weights, sums and norms stay float32."""
        if self.precision == "auto":
            return jnp.bfloat16 if has_bfloat16(jax.local_devices()[0]) else jnp.float32
        return jnp.dtype(self.precision).type

    @property
    def optimiser(self) -> Optimiser:
        """The optimiser that these settings describe."""
        return Optimiser(self.learning_rate, self.weight_decay, self.clip_norm)
