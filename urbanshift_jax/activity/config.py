"""The `[model]` section of an activity study, and the two presets."""

from dataclasses import dataclass
from typing import Literal

from urbanshift_jax.errors import require

VARIANTS = frozendict({"full": (), "rm": (), "rp": ("policies",), "rcp": ("policies", "cases")})
"""The paper's ablations, and the drivers that each does not see."""


@dataclass(frozen=True)
class ActivityConfig:
    """A PHMIN. Left as they are, these settings give the published model.

    Attributes:
        inputs: "change" sees the difference of the last two maps, and learns the next by squared error. "weeks" sees
            the whole history and the calendar, and learns a log ratio to the weekly profile by absolute error.
        history: Days before the forecast that are read, in whole weeks. "change" takes only its scale from them.
        tokens: Which cells the transformer sees. The rest keep their convolution features.
        variant: "rm" counts every cell in the loss, with absent rows as zeros; "rp" has no policies; "rcp" has
            neither policies nor cases.
        kernel: The side of the convolutions, in cells.
        width: Channels of the encoder.
        layers: Transformer blocks.
        heads: Attention heads.
        noise: The length of the noise vector.
        adversarial_weight: Of the adversarial term in eq. 3. With 0 there is no discriminator.
        averaging: The weights that forecast are a moving average over about this many updates.
    """

    inputs: Literal["change", "weeks"] = "change"
    history: int = 28
    tokens: Literal["all", "inhabited"] = "all"
    variant: Literal["full", "rm", "rp", "rcp"] = "full"
    kernel: Literal[1, 3] = 3
    width: int = 64
    layers: int = 2
    heads: int = 4
    noise: int = 16
    adversarial_weight: float = 0.001
    averaging: int = 1

    def __post_init__(self) -> None:
        require(self.history in range(14, 57, 7), f"history must be 14, 21, … or 56 days, not {self.history}")
        for name, low, high in (("width", 4, 1024), ("layers", 0, 24), ("heads", 1, 64), ("noise", 0, 1024)):
            require(low <= getattr(self, name) <= high, f"{name} must be from {low} to {high}")
        require(self.width % 4 == 0 and self.width % self.heads == 0, "width must be a multiple of 4 and of heads")
        require(self.adversarial_weight >= 0, "adversarial_weight must not be negative")
        require(self.averaging >= 1, "averaging must be at least 1")

    def is_blind_to(self, driver: str) -> bool:
        """Whether the variant hides `new_cases`, or the policy of this name."""
        return ("cases" if driver == "new_cases" else "policies") in VARIANTS[self.variant]

    @property
    def whole_map(self) -> bool:
        """Whether the network needs the cells that are not inhabited too."""
        return self.tokens == "all" or self.variant == "rm"


PRESETS: frozendict[str, dict] = frozendict(
    {
        "paper": {"training": {"batch_size": 8, "epochs": 60, "patience": 8, "decay_patience": 3}},
        "default": {
            "model": {
                "inputs": "weeks",
                "history": 35,
                "tokens": "inhabited",
                "kernel": 1,
                "width": 32,
                "layers": 1,
                "heads": 2,
                "noise": 0,
                "adversarial_weight": 0.0,
                "averaging": 100,
            },
            # One unusual holiday can rule the few validation weeks, and would stop a network that has hardly begun.
            "training": {"batch_size": 8, "min_epochs": 12, "epochs": 24, "weight_decay": 1.0, "patience": 4},
        },
    }
)
