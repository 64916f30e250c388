"""Which people train, validate and test."""

import hashlib
from typing import NamedTuple

import numpy as np
import pandas as pd

from urbanshift_jax.errors import require
from urbanshift_jax.footprint.data.visits import Data
from urbanshift_jax.footprint.study import SplitSettings


class Split(NamedTuple):
    """The people of each part, as ascending indices into `Data.ids`."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    def labelled(self, data: Data) -> Split:
        """Those of them who were seen after the event too."""
        return Split(*(who[data.has_label[who]] for who in self))


def split_people(data: Data, settings: SplitSettings) -> Split:
    """Everyone who was seen before the event, in the order of a hash of their ids. Labels have no say in it."""
    free = np.argsort([hashlib.sha256(f"{settings.seed} {person}".encode()).digest() for person in data.ids])
    sizes = {"test": settings.test, "validation": settings.validation, "train": settings.train}
    parts = {}
    if settings.test_every:
        require(
            pd.Series(data.ids).str.fullmatch(r"[0-9]{1,30}").all(),
            "`split.test_every` needs every `person` to be a whole number. Use `split.test` instead.",
        )
        tested = np.array([int(person) % settings.test_every == 0 for person in data.ids])
        parts["test"] = np.flatnonzero(tested)
        free = free[~tested[free]]
        del sizes["test"]
    for name, size in sizes.items():
        wanted = len(free) if size is None else int(np.ceil(size * len(data.ids) if size < 1 else size))
        require(
            wanted <= len(free) or (size is not None and size < 1),
            f"`split.{name}` asks for {wanted:,} people, but only {len(free):,} of the {len(data.ids):,} "
            "are left. Lower the sizes in [split].",
        )
        parts[name] = np.sort(free[:wanted])
        free = free[wanted:]
    return Split(**parts)


def require_whole_labels(data: Data) -> None:
    """Refuse pings that stop before the label's last day."""
    covered = data.last_day - data.event + 1
    require(covered > 0, "The pings end before the event, so nobody has a label. Check `event`.")
    require(
        covered >= data.horizon,
        f"The pings cover only {covered} of the {data.horizon} days from the event. Set days_after = {covered}.",
    )
