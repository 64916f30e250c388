"""How each member is doing: its history, its learning rate, and whether it goes on."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from urbanshift_jax.training.config import Training


@dataclass
class MemberProgress:
    """One member's record. `stale` counts validations since its best; `totals` sum its metrics in this round."""

    best: float | None = None
    stale: int = 0
    rate: float = 1.0
    active: bool = True
    totals: dict[str, float] = field(default_factory=dict)

    def record(self, loss: float | None, training: Training) -> bool:
        """Take in a validation loss. Returns whether to keep these weights, as always where there is no loss."""
        if loss is None or loss < (math.inf if self.best is None else self.best):
            self.best, self.stale = loss, 0
            return True
        self.stale += 1
        if self.stale % training.decay_patience == 0:
            self.rate *= training.decay_factor
        self.active = self.stale < training.patience
        return False


@dataclass
class Progress:
    """Everything about a run that is not an array. It is saved as JSON, which keeps floats exactly."""

    members: list[MemberProgress]
    total_steps: int
    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        members = [MemberProgress(**member) for member in saved["members"]]
        return cls(members, total_steps=saved["total_steps"], step=saved["step"], history=saved["history"])

    @property
    def finished(self) -> bool:
        """Whether every step is taken, or every member has stopped."""
        return self.step >= self.total_steps or not any(member.active for member in self.members)
