"""The `[model]` section of a footprint study, its presets and the paper's variants."""

from dataclasses import dataclass
from typing import Any

from urbanshift_jax.errors import require

MAX_WINDOW = 512


@dataclass(frozen=True)
class FootprintConfig:
    """The network and its loss. The defaults are the paper's full model.

    Attributes:
        window: The side, in cells, of the square round each home.
        stem: Features from each of the stem's two convolutions (eq. 3).
        widths: Features in each encoder block, and in its mirror in the decoder.
        bottleneck: Features between the encoder and the decoder.
        tokens: How many tokens the pixels attend to.
        condition: Features in a token, and in the reliance network of eq. 4.
        spatial: Whether the stem sees the context. Without it there is no attention.
        concat: Whether the stem sees reliance beside the context (eq. 2).
        modulation: Whether reliance modulates each block (eq. 4–5).
        history: Features in the head that corrects the recency baseline from the dates of past visits. With 0 there is
            no such head, and the network sees only whether a cell was visited, as in the paper.
        max_weight: w_max of eq. 6. With 1 the loss is plain cross-entropy.
        earlier_examples: Pairs cut at dates before the event fill the training set up to this size.
        averaging: Predict with a running average of the weights over about this many steps. With 0, the last weights.
    """

    window: int = 100
    stem: int = 16
    widths: tuple[int, ...] = (32, 64, 128, 256)
    bottleneck: int = 512
    tokens: int = 8
    condition: int = 64
    spatial: bool = True
    concat: bool = True
    modulation: bool = True
    history: int = 0
    max_weight: float = 20.0
    earlier_examples: int = 0
    averaging: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "widths", tuple(self.widths))  # JSON gives a list, which jit could not hash.
        require(1 <= len(self.widths) <= 8, "widths must list from 1 to 8 blocks")
        require(1 <= self.window <= MAX_WINDOW, f"window must be from 1 to {MAX_WINDOW} cells, not {self.window}")
        sizes = (self.stem, *self.widths, self.bottleneck, self.tokens, self.condition)
        require(
            all(1 <= size <= 4096 for size in sizes),
            "stem, widths, bottleneck, tokens and condition must be from 1 to 4096",
        )
        require(0 <= self.history <= 4096, "history must be from 0 to 4096")
        require(self.max_weight >= 1, "max_weight must be at least 1")
        require(min(self.earlier_examples, self.averaging) >= 0, "earlier_examples and averaging must not be negative")
        require(self.spatial or not self.concat, "concat joins reliance to the context, so it needs spatial = true")


VARIANTS = frozendict(
    plain=frozendict(spatial=False, concat=False, modulation=False),
    spatial=frozendict(spatial=True, concat=False, modulation=False),
    concat=frozendict(spatial=True, concat=True, modulation=False),
    modulation=frozendict(spatial=True, concat=False, modulation=True),
    full=frozendict(spatial=True, concat=True, modulation=True),
)
"""The rows of the paper's Table 1, as changes to a configuration."""

PRESETS: frozendict[str, dict[str, Any]] = frozendict(
    paper={"training": {"epochs": 50, "learning_rate": 1e-3}},
    default={
        "model": {
            "stem": 4,
            "widths": (8, 16),
            "bottleneck": 32,
            "condition": 16,
            "history": 32,
            "max_weight": 1.0,
            "earlier_examples": 8000,
            "averaging": 100,
        },
        "training": {"epochs": 20, "learning_rate": 3e-3, "weight_decay": 0.01, "patience": 4, "decay_patience": 2},
    },
)
