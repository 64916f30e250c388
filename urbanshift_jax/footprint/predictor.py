"""A trained network with its calibration, run over people a batch at a time."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pydantic
from jaxtyping import Array, PyTree
from scipy import special

from urbanshift_jax.errors import require
from urbanshift_jax.evaluation.calibration import fit_platt
from urbanshift_jax.evaluation.ranges import Range, departures, ranges_of
from urbanshift_jax.footprint.baselines import BASELINES, baseline_scores
from urbanshift_jax.footprint.config import FootprintConfig
from urbanshift_jax.footprint.data.features import Examples, assemble, cut_examples
from urbanshift_jax.footprint.data.people import USE_CHANNELS, Entries, People, Setting, look_up, model_inputs
from urbanshift_jax.footprint.data.splits import fingerprints_of, split_people
from urbanshift_jax.footprint.data.visits import Data
from urbanshift_jax.footprint.forecast import Footprints, Forecast, Novelty, Windows, cell_outputs, suppress
from urbanshift_jax.footprint.metrics import Tally, Thresholds
from urbanshift_jax.footprint.model import ConditionalUNet, Inputs
from urbanshift_jax.footprint.resample import crop, paint
from urbanshift_jax.footprint.study import FootprintStudy, SplitSettings, day_number
from urbanshift_jax.footprint.totals import Areas, Totals, TotalsFit, fit_totals
from urbanshift_jax.geo import Grid
from urbanshift_jax.inference import each_batch
from urbanshift_jax.task import Forward, Metadata

HORIZON = "days after the event"
CELL = "metres to a cell"
MOST_FITTED = 5000
"""Totals are fitted on at most this many people, which fixes their level to about a percent."""


@dataclass(frozen=True)
class Calibration:
    """A probability is `sigmoid(slope · logit + offset)`."""

    slope: float = 1.0
    offset: float = 0.0


class FootprintMetadata(Metadata):
    """It holds nothing about any one person.

    Attributes:
        categories: The order of the network's categories.
        trained_on: `sizes` of the training data.
        thresholds: Each method's, on the scale of its scores.
        cohort, split: By which the run knows its training people again while their ids are all unchanged.
        people: How many labelled people trained and validated it.
        event, totals: The `day_number` of the event of training, and the fit of totals. Format 1 has neither.
    """

    model: FootprintConfig
    categories: tuple[str, ...]
    trained_on: dict[str, float]
    calibration: Calibration = Calibration()
    thresholds: dict[str, Thresholds]
    cohort: str
    split: SplitSettings
    people: dict[str, int] = pydantic.Field(default_factory=dict)
    event: int | None = None
    totals: TotalsFit | None = None


@dataclass(frozen=True)
class FootprintPredictor:
    """Its `weights` are the network's and, from format 2 on, the `areas` and the training people's `fingerprints`."""

    weights: dict[str, Any]
    metadata: FootprintMetadata

    @classmethod
    def calibrate(cls, weights: PyTree, study: FootprintStudy, data: Data) -> Self:
        """Fit the probabilities, and every method's thresholds, to the validation people; and then the totals."""
        everyone = split_people(data, study.split)
        split = everyone.labelled(data)
        metadata = FootprintMetadata(
            model=study.model,
            categories=data.city.categories,
            trained_on=sizes(data),
            thresholds={"model": Thresholds(overall=0.0, new=0.0)},
            cohort=cohort(study, data),
            split=study.split,
            event=day_number(study.event),
            people={"train_people": len(split.train), "validation_people": len(split.validation)},
        )
        raw = cls(jax.tree.map(lambda members: members[0], weights), metadata)
        tallies = {method: Tally(len(split.validation)) for method in ("model", *BASELINES)}
        for windows in raw.windows(data, cut_examples(data, split.validation, data.event), baselines=True):
            for method, tally in tallies.items():
                tally.add(windows.scores[method], windows.known, windows.visited, windows.missed)
        fitted = {
            "calibration": Calibration(*fit_platt(*tallies["model"].cases())),
            "thresholds": {method: Thresholds.choose(tally) for method, tally in tallies.items()},
        }
        network = cls(raw.weights, metadata.model_copy(update=fitted))

        known = np.append(everyone.train, everyone.validation)
        who = np.sort(np.random.default_rng(0).permutation(known)[:MOST_FITTED])
        batches = network.windows(data, cut_examples(data, who, data.event))
        totals, areas = fit_totals(data, who, batches, study.model.window)
        # A signature that a test person shares does not tell the two apart.
        hashes = np.setdiff1d(fingerprints_of(data, known)[0], fingerprints_of(data, everyone.test)[0])
        arrays = {"areas": areas._asdict(), "fingerprints": hashes}
        return cls(raw.weights | arrays, network.metadata.model_copy(update={"totals": totals}))

    @classmethod
    def restore(cls, weights: dict[str, Any], metadata: Mapping[str, Any]) -> Self:
        """From a run folder."""
        return cls(weights, FootprintMetadata.model_validate(metadata))

    def predict(self, study: FootprintStudy, data: Data, days: int | None = None) -> Forecast:
        """Everyone who was seen before the event. Whatever the table holds from the event on plays no part."""
        require(days is None, "footprint takes no --days: a model predicts the `days_after` that it was trained with.")
        novelty = self.novelty(study, data)
        totals = self.totals(data, novelty)
        footprints = Footprints(data.everyone, study.min_probability, labelled=False)
        for windows in self.windows(data, cut_examples(data, data.everyone, data.event)):
            footprints.add(totals.add(windows))
        days = int(self.metadata.trained_on[HORIZON])
        earlier = data.visitors(data.event - days, data.event)
        columns = {"earlier": suppress(earlier)} | totals.cells().suppressed()
        tables, maps = cell_outputs(data.city, columns)
        return Forecast(
            tables={"predictions": footprints.table(data)} | tables,
            maps=maps,
            personal=["predictions"],
            cell_m=data.city.grid.cell_m,
            crowds={name: columns[name] for name in ("earlier", "expected")},
            panels=footprints.panels(),
            novelty=novelty,
            people=len(data.ids),
            total=totals.city(),
            event=str(study.event),
            days=days,
            earlier=earlier.sum(),
            earlier_days=min(days, data.days_before),
        )

    def export(self) -> Forward:
        """`Windows.probability`, from arrays that need nothing of this package."""
        config = self.metadata.model
        calibration = self.metadata.calibration

        def function(cells: Array, days: Array, home: Array, reliance: Array, context: Array, activity: Array) -> Array:
            cell_use = crop(activity, home - config.window // 2, config.window)
            setting = Setting(home, reliance, jnp.ones(home.shape[0], bool), context, cell_use)
            ages = jnp.broadcast_to(days.shape[2] - jnp.arange(days.shape[2]), days.shape[::2])
            entries = Entries(setting.place(cells, config.window), days, ages, visited=jnp.zeros(days.shape[:2], bool))
            logits = _logits(config, self.variables, model_inputs(entries, setting, config))
            return jax.nn.sigmoid(calibration.slope * logits + calibration.offset)

        batch, slots, days, rows, columns = jax.export.symbolic_shape("batch, slots, days, rows, columns")
        categories = len(self.metadata.categories)
        arguments = {
            "cells": ((batch, slots, 2), jnp.int32),
            "days": ((batch, slots, days), bool),
            "home": ((batch, 2), jnp.int32),
            "reliance": ((batch, categories), jnp.float32),
            "context": ((rows, columns, categories), jnp.float32),
            "activity": ((rows, columns, USE_CHANNELS), jnp.float32),
        }
        return Forward(function, {name: jax.ShapeDtypeStruct(*kind) for name, kind in arguments.items()})

    @property
    def variables(self) -> dict[str, PyTree]:
        """The network's own weights."""
        return {name: self.weights[name] for name in ("params", "batch_stats")}

    def probability(self, logits: np.ndarray) -> np.ndarray:
        """The calibrated probability of a visit, by a person who is seen at all in the label's days."""
        return special.expit(self.metadata.calibration.slope * logits + self.metadata.calibration.offset)

    def windows(self, data: Data, examples: Examples, baselines: bool = False) -> Iterator[Windows]:
        """Run the network over the examples."""
        config = self.metadata.model
        people = self._in_own_categories(assemble(data, [examples]), data)
        # An example's largest array is the first block's maps, its days, or its affinity to each cell of the city.
        features = max(config.widths[0], 16)
        cost = max(config.window**2 * features, people.slots.size * data.event, people.context[..., 0].size)
        ids = np.arange(len(examples.person), dtype=np.int32)
        for batch in each_batch(_run, (config, baselines), (self.variables, people), ids, cost=cost):
            logits = batch["scores"]["model"]
            yield Windows(
                person=examples.person[batch.pop("ids")],
                probability=self.probability(logits),
                predicted=logits >= self.metadata.thresholds["model"].overall,
                **batch,
            )

    def totals(self, data: Data, novelty: Novelty) -> Totals:
        """An empty sum of the city's visitors."""
        areas = Areas(**self.weights["areas"]) if novelty.areas else None
        cutoff = float(self.probability(np.array(self.metadata.thresholds["model"].overall)))
        return Totals(data, self.metadata.model.window, self.metadata.totals, areas, cutoff)

    def recognised(self, study: FootprintStudy, data: Data, who: np.ndarray) -> np.ndarray:
        """Those of the people `who` that trained or validated the model."""
        hashes, owners = fingerprints_of(data, who)
        known = owners[np.isin(hashes, self.weights.get("fingerprints", hashes[:0]))]
        if self.metadata.cohort == cohort(study, data):
            split = split_people(data, self.metadata.split)
            known = np.concatenate([known, split.train, split.validation])
        return np.intersect1d(who, known)

    def novelty(self, study: FootprintStudy, data: Data) -> Novelty:
        """How the study stands to what the model was trained on."""
        trained = self.metadata.trained_on
        tolerated = {name: Range(size / 2, size * 2) for name, size in trained.items() if name not in (HORIZON, CELL)}
        days_later = None if self.metadata.event is None else day_number(study.event) - self.metadata.event
        known = len(self.recognised(study, data, data.everyone)) if (days_later or 0) < trained[HORIZON] else 0
        areas = days_later == 0 and data.city.grid.cell_m == trained[CELL]
        if areas and not known:  # Numbered cells could be any city's, but coordinates say where they are.
            positions = self.weights["areas"]["positions"]
            areas = isinstance(data.city.grid, Grid) and bool((data.city.grid.cell(*positions.T)[0] >= 0).any())
        return Novelty(
            categories=sorted(set(data.city.categories) - set(self.metadata.categories)),
            departures=departures(ranges_of(trained), ranges_of(sizes(data)), tolerated),
            silent_days=data.event - data.history[-1],
            known_people=known,
            areas=areas,
        )

    def _in_own_categories(self, people: People, data: Data) -> People:
        if data.city.categories == self.metadata.categories:
            return people
        index = pd.Index(data.city.categories).get_indexer(self.metadata.categories)
        context, reliance = (shares[..., index] * (index >= 0) for shares in (people.context, people.reliance))
        return people._replace(context=context, reliance=reliance)


def sizes(data: Data) -> dict[str, float]:
    """The sizes that a model depends on, all from before the event."""
    days = np.bincount(data.visits.person, data.visits.days_in(0, data.event))
    return {
        HORIZON: float(data.horizon),
        CELL: float(data.city.grid.cell_m),
        "days of history": float(data.days_before),
        "visits in the median person's history": float(np.median(days)),
    }


def cohort(study: FootprintStudy, data: Data) -> str:
    """One hash of the event and of everyone's ids together."""
    return hashlib.sha256("\n".join([str(study.event), *data.ids]).encode()).hexdigest()


def _run(static: tuple[FootprintConfig, bool], shared: tuple[PyTree, People], ids: Array) -> dict[str, PyTree]:
    config, baselines = static
    variables, people = shared
    entries, setting = look_up(people, ids, config.window)
    inputs = model_inputs(entries, setting, config)
    visited = paint(entries.cells, entries.visited, config.window)
    scores = baseline_scores(entries, config.window) if baselines else {}
    return {
        "ids": ids,
        "origins": inputs.origins,
        "known": inputs.footprint > 0,
        "visited": visited,
        "missed": entries.visited.sum(1) - visited.sum((1, 2)),
        "scores": scores | {"model": _logits(config, variables, inputs)},
    }


def _logits(config: FootprintConfig, variables: PyTree, inputs: Inputs) -> Array:
    assert inputs.origins is not None
    in_city = crop(jnp.ones((*inputs.context.shape[:2], 1), bool), inputs.origins, config.window)[..., 0]
    return jnp.where(in_city, ConditionalUNet(config).apply(variables, inputs), -jnp.inf)
