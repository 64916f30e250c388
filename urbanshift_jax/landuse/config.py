"""The model's settings, its presets and the paper's variants."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from urbanshift_jax.errors import require

CLASSES = ("decrease", "no_change", "increase")
DECREASE, NO_CHANGE, INCREASE = range(len(CLASSES))
WEEKS_A_YEAR = 52
LARGEST = 1e15
"""No severity, and no number in a scenario, may be larger: its square must fit in float32."""


@dataclass(frozen=True)
class LanduseConfig:
    """The `[model]` section of a study. The values here are those of the published model.

    Attributes:
        architecture: Urban-STA4CLC, or the STGCN baseline.
        width: Of every hidden layer.
        heads: Of the temporal attention.
        events: Whether the events' fading impact biases that attention (eq. 10-11).
        sectors: Whether blocks attend to their competitors in each sector (eq. 12).
        diffusion: The form of the diffusion loss (eq. 16), or "none".
        diffusion_weight: Of that loss.
        regression_weight: Of the squared error of the change.
        neighbours: How many nearest blocks each block is joined to.
        sector_blocks: A sector is a relation where it is present in more blocks than this.
        weeks_per_token: Weeks averaged into one step of the series: 1, 2, 4, 13, 26 or 52.
        citywide: Whether to read series and severities that never differ between blocks in training. They give one
            observation for each period, so a network can only use them to tell the training periods apart.
        history: Adds the block's size and its changes before the period to its attributes.
        impact_series: Adds the events' impact to the series.
        own_attributes: Gives the heads the block's own attributes, beside what attention makes of them.
        dropout: Of single attributes and hidden features.
        branch_dropout: Of a block's whole temporal or spatial embedding.
        penalty: On the squares of all weight matrices. It is divided by the training cases, so data outweighs it.
        tune_classes: Whether to choose on validation blocks how far predictions favour rare classes.
        ensemble: How many networks are averaged. Each has its own seed and validation blocks.
    """

    architecture: Literal["sta4clc", "stgcn"] = "sta4clc"
    width: int = 64
    heads: int = 4
    events: bool = True
    sectors: bool = True
    diffusion: Literal["laplacian", "agreement", "none"] = "laplacian"
    diffusion_weight: float = 0.05
    regression_weight: float = 1.0
    neighbours: int = 10
    sector_blocks: int = 20
    weeks_per_token: int = 1
    citywide: bool = True
    history: bool = False
    impact_series: bool = False
    own_attributes: bool = False
    dropout: float = 0.0
    branch_dropout: float = 0.0
    penalty: float = 0.0
    tune_classes: bool = False
    ensemble: int = 1

    def __post_init__(self) -> None:
        for name in ("width", "heads", "neighbours", "sector_blocks", "weeks_per_token", "ensemble"):
            require(getattr(self, name) > 0, f"{name} must be above 0")
        for name in ("diffusion_weight", "regression_weight", "penalty"):
            require(getattr(self, name) >= 0, f"{name} must not be negative")
        for name in ("dropout", "branch_dropout"):
            require(0 <= getattr(self, name) < 1, f"{name} must be at least 0 and below 1")
        require(self.width % self.heads == 0, "width must be a multiple of heads")
        require(WEEKS_A_YEAR % self.weeks_per_token == 0, "weeks_per_token must be 1, 2, 4, 13, 26 or 52")


_FULL_BATCH = {"batch_size": 1, "validate_every": 5}

PRESETS: Mapping[str, Mapping[str, Any]] = frozendict(
    {
        "paper": {
            "training": _FULL_BATCH | {"epochs": 300, "learning_rate": 0.005, "patience": 8, "decay_factor": 1.0},
        },
        "default": {
            "model": {
                "width": 32,
                "diffusion": "agreement",
                "weeks_per_token": 13,
                "citywide": False,
                "history": True,
                "impact_series": True,
                "own_attributes": True,
                "dropout": 0.1,
                "branch_dropout": 0.1,
                "penalty": 10.0,
                "tune_classes": True,
                "ensemble": 5,
            },
            "training": _FULL_BATCH | {"epochs": 150, "learning_rate": 0.01, "patience": 8, "decay_factor": 1.0},
        },
    }
)

VARIANTS: Mapping[str, Mapping[str, Any]] = frozendict(
    M1={"events": False, "diffusion": "none", "sectors": False},
    M2={"events": False, "diffusion": "laplacian", "sectors": False},
    M3={"events": False, "diffusion": "none", "sectors": True},
    M4={"events": True, "diffusion": "none", "sectors": False},
    M5={"events": False, "diffusion": "laplacian", "sectors": True},
    M6={"events": True, "diffusion": "laplacian", "sectors": False},
    M7={"events": True, "diffusion": "none", "sectors": True},
    M8={"events": True, "diffusion": "laplacian", "sectors": True},
)
"""Table 2 of the paper, as changes to the `paper` preset's model. M1 is its STAN baseline, and M8 the full model."""
