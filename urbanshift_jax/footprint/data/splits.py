"""Which people train, validate and test."""

import hashlib
from typing import NamedTuple

import numpy as np
import pandas as pd

from urbanshift_jax.errors import require
from urbanshift_jax.evaluation.fingerprints import fingerprints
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
    """Refuse pings that stop before the label's last day, or that lack most of its days."""
    recorded = data.recorded[data.event :]
    require(recorded.any(), "The pings end before the event, or skip its days, so nobody has a label. Check `event`.")
    covered = np.flatnonzero(recorded)[-1] + 1
    mostly = recorded.sum() >= (~data.skipped[data.event :]).sum() / 2
    require(
        covered == data.horizon or (mostly and data.last_day >= data.event + data.horizon),
        f"The pings cover only {covered} of the {data.horizon} days from the event. Set days_after = {covered}.",
    )
    require(
        mostly,
        f"Only {recorded.sum()} of the {data.horizon} days from the event have pings. If that is as it should be, "
        "list the others in `skip_days`.",
    )


def fingerprints_of(data: Data, who: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each whole signature of the people `who`, and whose it is. A shorter one could be guessed."""
    person, kind = np.nonzero(data.signatures[who].all(-1))
    return fingerprints(data.signatures[who[person], kind]), who[person]
