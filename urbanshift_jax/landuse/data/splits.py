"""Which blocks train, validate and test. Ids and dates decide it, and labels never do."""

import zlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from urbanshift_jax.errors import require
from urbanshift_jax.landuse.data.city import City
from urbanshift_jax.landuse.data.panel import Panel, common_sectors, cut, labelled_ends
from urbanshift_jax.landuse.data.periods import Cases, Split
from urbanshift_jax.landuse.study import LanduseStudy

VALIDATION_PARTS = 5
FEWEST_BLOCKS = 10
FOLDS = "folds"
FORWARD = "forward"
FINAL = "final"


class Trial(NamedTuple):
    """An ensemble's cases: those that train and validate it, and the `test` that scores it under `group`."""

    name: str
    group: str
    development: Cases
    test: Cases


class Plan(NamedTuple):
    """A study's periods and trials, and the split of each network, trial by trial."""

    panel: Panel
    trials: list[Trial]
    splits: list[Split]
    folds_by_id: bool


def plan(study: LanduseStudy, city: City) -> Plan:
    """Cut the city into the study's periods, and split them into folds, the forward test and the final fit."""
    require(study.training.batch_size == 1, "landuse trains on the whole city at once. Remove `training.batch_size`.")
    ends = labelled_ends(city, study.periods)
    sectors = common_sectors(city, study.periods, ends, study.model)
    panel = cut(city, study.periods, ends, study.model, sectors, None)
    folds = study.splits.folds
    by_id = _folds_follow_ids(panel.blocks, folds)
    trials = fold_trials(panel, fold_of(panel.blocks, folds, by_id), folds) if folds else []
    if study.splits.forward and (forward := forward_trial(panel)).development.any():
        trials.append(forward)
    require(trials, f"There is no forward test, because no period ends by {panel.starts[-1]}. Set `splits.folds`.")
    trials.append(Trial(FINAL, FINAL, development=panel.periods.chosen, test=np.zeros_like(panel.periods.chosen)))
    splits = [split for trial in trials for split in _splits(panel, trial, study.model.ensemble, study.training.seed)]
    return Plan(panel, trials, splits, by_id)


def fold_of(blocks: np.ndarray, folds: int, by_id: bool) -> Int[np.ndarray, " blocks"]:
    """The fold that holds each block out: its id, or else a hash of its id, modulo `folds`."""
    return np.array([(int(block) if by_id and block.isdecimal() else _hash(block)) % folds for block in blocks])


def fold_trials(panel: Panel, fold: Int[np.ndarray, " blocks"], folds: int) -> list[Trial]:
    """Each fold's blocks, in every period, against all the others."""
    periods = panel.periods
    return [
        Trial(f"fold {n}", FOLDS, development=periods.chosen & (fold != n), test=periods.labelled & (fold == n))
        for n in range(folds)
    ]


def forward_trial(panel: Panel) -> Trial:
    """The last period, against those that end by its start, if there are any."""
    ends = np.array(panel.ends)[:, None]
    earlier = panel.periods.chosen & (ends <= panel.starts[-1])
    return Trial(FORWARD, FORWARD, development=earlier, test=panel.periods.labelled & (ends == ends[-1]))


def _folds_follow_ids(blocks: np.ndarray, folds: int) -> bool:
    """Whether the ids modulo `folds` make folds of a fair size."""
    return bool(folds and np.bincount(fold_of(blocks, folds, True), minlength=folds).min() >= len(blocks) / folds / 2)


def _splits(panel: Panel, trial: Trial, count: int, seed: int) -> list[Split]:
    """For each of the trial's `count` networks. Each validates on the next fifth of the blocks."""
    blocks = np.flatnonzero((trial.development & panel.periods.labelled).any(0))
    require(
        len(blocks) >= FEWEST_BLOCKS,
        f"Only {len(blocks)} labelled blocks are left to train on for `{trial.name}`; it takes {FEWEST_BLOCKS}. "
        "Bring more blocks, or change the `[splits]` section.",
    )
    shuffled = blocks[np.argsort([_hash(f"{seed} {block}") for block in panel.blocks[blocks]], kind="stable")]
    parts = [np.isin(np.arange(len(panel.rows)), shuffled[n::VALIDATION_PARTS]) for n in range(VALIDATION_PARTS)]
    held_out = [parts[member % VALIDATION_PARTS] for member in range(count)]
    return [Split(train=trial.development & ~part, validation=trial.development & part) for part in held_out]


def _hash(text: str) -> int:
    return zlib.crc32(text.encode())
