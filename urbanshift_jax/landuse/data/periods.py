"""A city's periods as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from urbanshift_jax.landuse.config import NO_CHANGE, LanduseConfig
from urbanshift_jax.landuse.data.graph import nearest_graph, sector_cliques, sector_members
from urbanshift_jax.landuse.model import Inputs

type Cases = Bool[np.ndarray, "periods blocks"]


class Split(NamedTuple):
    """One network's blocks. Validation blocks join the graph only to be scored, and all others never do."""

    train: Cases
    validation: Cases


@dataclass(frozen=True)
class Periods:
    """Blocks over periods, before scaling. NaN marks what is unknown.

    Attributes:
        series: The first channel is visits; a token without them is masked.
        attributes, mass: As of the period's start. `mass` is the visits or places of each sector.
        position: In metres.
        chosen: The blocks that the period is about.
        change: The end's share minus the start's.
        threshold: The largest change that counts as none (eq. 2).
    """

    series: Float[np.ndarray, "periods blocks tokens channels"]
    event_weeks: Float[np.ndarray, "periods events"]
    severity: Float[np.ndarray, "periods blocks events"]
    attributes: Float[np.ndarray, "periods blocks attributes"]
    mass: Float[np.ndarray, "periods blocks sectors"]
    position: Float[np.ndarray, "blocks 2"]
    chosen: Bool[np.ndarray, "periods blocks"]
    change: Float[np.ndarray, "periods blocks"]
    threshold: float = 1e-5

    @property
    def labelled(self) -> Bool[np.ndarray, "periods blocks"]:
        """The chosen blocks whose change is known."""
        return self.chosen & np.isfinite(self.change)

    @property
    def classes(self) -> Int[np.ndarray, "periods blocks"]:
        """Eq. 2, as indices into `CLASSES`. It means nothing where there is no label."""
        return NO_CHANGE + (self.change > self.threshold).astype(np.int32) - (self.change < -self.threshold)

    def members(
        self, config: LanduseConfig, visible: np.ndarray | None = None
    ) -> Bool[np.ndarray, "periods blocks sectors"]:
        """Who is in each sector's clique, among the `visible` blocks (by default, the chosen ones)."""
        visible = self.chosen if visible is None else visible
        return sector_members(self.mass, visible, config.sector_blocks) & config.sectors

    def inputs(self, config: LanduseConfig, visible: np.ndarray | None = None) -> Inputs:
        """The unscaled inputs, with a graph of the `visible` blocks alone (by default, the chosen ones)."""
        graph = nearest_graph(self.position, self.chosen if visible is None else visible, config.neighbours)
        room = self.members(config).sum(1).max(0)
        cliques = sector_cliques(self.position, self.mass, self.members(config, visible), room)
        return Inputs(
            series=self.series,
            observed=np.isfinite(self.series[..., 0]),
            event_weeks=self.event_weeks,
            severity=self.severity,
            attributes=self.attributes,
            deviation=np.ones(len(self.series), np.float32),
            graph=graph,
            cliques=cliques,
        )


def random_periods(
    periods: int, blocks: int, weeks: int, sector_sizes: Sequence[int] = (30, 25, 22), attributes: int = 38
) -> Periods:
    """Seeded noise in the paper's layout (six series, four events a period), for timing and for examples."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32)

    inside = np.stack([random.permutation(blocks) < size for size in sector_sizes], -1)
    return Periods(
        series=normal(periods, blocks, weeks, 6),
        event_weeks=random.integers(weeks, size=(periods, 4)).astype(np.float32),
        severity=np.abs(normal(periods, blocks, 4)),
        attributes=normal(periods, blocks, attributes),
        mass=np.exp(normal(periods, *inside.shape)) * inside,
        position=random.uniform(-100, 100, (blocks, 2)) * np.sqrt(blocks),
        chosen=np.ones((periods, blocks), bool),
        change=np.round(0.02 * normal(periods, blocks).astype(float), 2),
    )
