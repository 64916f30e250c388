"""A trained model: every trial's networks, their calibration, and what new data must be matched with."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Array, PyTree
from scipy.special import softmax

from urbanshift_jax.errors import require
from urbanshift_jax.evaluation.calibration import fit_temperature
from urbanshift_jax.evaluation.ranges import Departure, Range, departures
from urbanshift_jax.landuse.config import WEEKS_A_YEAR, LanduseConfig
from urbanshift_jax.landuse.data.city import City
from urbanshift_jax.landuse.data.future import EventResponse, fit_response
from urbanshift_jax.landuse.data.panel import Panel, Weekly, cut, with_columns
from urbanshift_jax.landuse.data.periods import Split
from urbanshift_jax.landuse.data.recognition import Evidence, evidence_in, recognise, training_fingerprints
from urbanshift_jax.landuse.data.scalers import stacked_scalers
from urbanshift_jax.landuse.data.splits import FINAL, Trial, fold_of, plan
from urbanshift_jax.landuse.ensemble import Ensemble, TrialMetadata, apply, padded_inputs, run_networks, select
from urbanshift_jax.landuse.metrics import best_prior_weight
from urbanshift_jax.landuse.model import Inputs
from urbanshift_jax.landuse.step import build_model
from urbanshift_jax.landuse.study import Calendar, LanduseStudy
from urbanshift_jax.nn.cliques import Cliques
from urbanshift_jax.task import Forward, Metadata
lazy from urbanshift_jax.landuse.forecast import Forecast, forecast

FAR = 0.25
"""An input is far outside its training range if it passes either end by this share of the range."""


class LanduseMetadata(Metadata):
    """What a run knows besides its networks.

    Attributes:
        periods: The keys of `[periods]` that give a label its meaning.
        land_use, weather: Those tables' columns, in the networks' order.
        sectors: Those of `all_sectors` that are relations, in the networks' order.
        ranges: Of each input, as the networks take it.
        evidence: Run format 1 has none.
    """

    model: LanduseConfig
    periods: dict[str, int | float]
    folds: int
    folds_by_id: bool
    trials: dict[str, TrialMetadata]
    land_use: list[str]
    weather: list[str]
    sectors: list[str]
    all_sectors: list[str]
    response: EventResponse
    ranges: dict[str, Range]
    evidence: Evidence | None = None


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """How a city differs from the one that the model was trained on.

    Attributes:
        ignored: By table, the columns that training lacked.
        blank: The inputs that are unknown in every block.
        repairs: See `City`.
    """

    ignored: dict[str, list[str]]
    unseen_sectors: list[str]
    absent_sectors: list[str]
    departures: list[Departure]
    blank: list[str]
    repairs: list[str]


@dataclass(frozen=True)
class LandusePredictor:
    """`weights` holds "params" and "scalers" for the networks of all trials, and "fingerprints" from format 2 on."""

    weights: dict[str, Any]
    metadata: LanduseMetadata

    @classmethod
    def calibrate(cls, weights: PyTree, study: LanduseStudy, city: City) -> Self:
        """Calibrate each trial's networks on their validation blocks."""
        panel, trials, splits, folds_by_id = plan(study, city)
        scalers = stacked_scalers(panel.periods, study.model, [split.train for split in splits])
        arrays = {"params": weights, "scalers": scalers._asdict()}
        members = np.arange(len(splits)).reshape(len(trials), -1).tolist()
        metadata = LanduseMetadata(
            model=study.model,
            periods=study.periods.model_dump(include={"years", "threshold"}),
            folds=study.splits.folds,
            folds_by_id=folds_by_id,
            trials={
                trial.name: _calibrate(arrays, own, splits, trial, panel, study.model)
                for trial, own in zip(trials, members, strict=True)
            },
            land_use=city.attributes,
            weather=city.weather,
            sectors=list(panel.sectors),
            all_sectors=city.sectors,
            response=fit_response(city),
            ranges=panel.ranges(),
            evidence=evidence_in(panel),
        )
        fold = fold_of(panel.blocks, study.splits.folds or 1, folds_by_id)
        return cls(arrays | {"fingerprints": training_fingerprints(panel, fold)}, metadata)

    @classmethod
    def restore(cls, weights: dict[str, Any], metadata: Mapping[str, Any]) -> Self:
        """From a run folder."""
        return cls(weights, LanduseMetadata.model_validate(metadata))

    def ensemble(self, name: str = FINAL) -> Ensemble:
        """The networks of one trial."""
        trial = self.metadata.trials[name]
        model = build_model(self.metadata.model, len(self.metadata.sectors))
        networks = select(self.weights, trial.members)
        return Ensemble(model=model, networks=networks, trial=trial, threshold=self.metadata.periods["threshold"])

    def align(self, study: LanduseStudy, city: City) -> City:
        """The city with the columns that the model was trained on, in their order."""
        for key, value in self.metadata.periods.items():
            advice = f"The model was trained with `periods.{key} = {value}`. Set the same in this study."
            require(getattr(study.periods, key) == value, advice)
        return with_columns(city, self.metadata.land_use, self.metadata.weather)

    def panel(self, aligned: City, calendar: Calendar, ends: tuple[int, ...], weekly: Weekly | None = None) -> Panel:
        """An aligned city's periods, as the networks take them."""
        return cut(aligned, calendar, ends, self.metadata.model, tuple(self.metadata.sectors), weekly)

    def trained_until(self, panel: Panel) -> int | None:
        """The end of the training periods, if the panel starts before it and has blocks that were trained on.

        A run of format 1 does not know its blocks, so any are taken to be.
        """
        last = self.metadata.trials[FINAL].last_period
        stored = self.weights.get("fingerprints")
        familiar = panel.starts[0] < last and (stored is None or (recognise(panel, stored).fold >= 0).any())
        return last if familiar else None

    def mismatch(self, city: City, panel: Panel) -> Mismatch:
        """How the city as it was read, and a panel of it, differ from the training data."""
        trained = self.metadata
        found = panel.ranges()
        margins = {name: FAR * (high - low) + 1e-6 for name, (low, high) in trained.ranges.items()}
        tolerated = {
            name: Range(low - margins[name], high + margins[name]) for name, (low, high) in trained.ranges.items()
        }
        return Mismatch(
            ignored={
                "land_use": [name for name in city.attributes if name not in trained.land_use],
                "weather": [name for name in city.weather if name not in trained.weather],
            },
            unseen_sectors=[name for name in city.sectors if name not in trained.all_sectors],
            absent_sectors=[name for name in trained.sectors if name not in city.sectors],
            departures=[panel.in_own_units(one) for one in departures(trained.ranges, found, tolerated)],
            blank=[name for name, values in trained.ranges.items() if values.varied and name not in found],
            repairs=city.repairs,
        )

    def predict(self, study: LanduseStudy, city: City, days: int | None) -> Forecast:
        """Forecast the periods that no survey has closed yet."""
        require(days is None, "landuse predicts whole periods. Leave out `--days`.")
        return forecast(self, study, city)

    def export(self) -> Forward:
        """The final ensemble on unscaled inputs, for any number of periods, blocks, events, edges and cliques."""
        ensemble = self.ensemble()
        scalers = ensemble.networks["scalers"]
        tokens = WEEKS_A_YEAR * self.metadata.periods["years"] // self.metadata.model.weeks_per_token
        sizes = {
            "series": f"blocks, {tokens}, {scalers['series_mean'].shape[1]}",
            "event_weeks": "events",
            "severity": "blocks, events",
            "attributes": f"blocks, {scalers['attribute_mean'].shape[1]}",
            "edge_weights": "edges",
            "log_mass": "cliques, size",
            "position": "cliques, size, 2",
        }
        indices = {"senders": "edges", "receivers": "edges", "relation": "cliques", "members": "cliques, size"}
        scope = jax.export.SymbolicScope()
        arguments = {
            name: jax.ShapeDtypeStruct(
                jax.export.symbolic_shape(f"periods, {size}", scope=scope),
                jnp.int32 if name in indices else jnp.float32,
            )
            for name, size in (sizes | indices).items()
        }

        def function(**given: Array) -> dict[str, Array]:
            inputs = _as_inputs(given)
            estimate = ensemble.combine(apply(ensemble.model, inputs, ensemble.networks), inputs)
            return {"change": estimate.change, "classes": estimate.classes, "probabilities": estimate.probabilities}

        return Forward(function, arguments)


def _calibrate(
    weights: PyTree, members: list[int], splits: list[Split], trial: Trial, panel: Panel, config: LanduseConfig
) -> TrialMetadata:
    periods = panel.periods
    networks = select(weights, members)
    scored = np.array([splits[member].validation & periods.labelled for member in members])
    inputs = padded_inputs(periods, config, trial.development)
    logits = run_networks(build_model(config, len(panel.sectors)), inputs, networks).logits[scored]
    classes = np.broadcast_to(periods.classes, scored.shape)[scored]
    # Training weighs the classes equally; adding the log prior to its logits undoes that.
    prior = networks["scalers"]["prior"].mean(0)
    temperature = fit_temperature(logits + np.log(prior), classes)
    probabilities = softmax((logits + np.log(prior)) / temperature, 1)
    return TrialMetadata(
        members=members,
        prior=prior.tolist(),
        temperature=temperature,
        prior_weight=best_prior_weight(logits, prior, probabilities) if config.tune_classes else 0.0,
        last_period=int(np.array(panel.ends)[trial.development.any(1)].max()),
    )


def _as_inputs(given: Mapping[str, Array]) -> Inputs:
    edges = {"edges": given["edge_weights"], "senders": given["senders"], "receivers": given["receivers"]}
    return Inputs(
        series=given["series"],
        observed=~jnp.isnan(given["series"][..., 0]),
        event_weeks=given["event_weeks"],
        severity=given["severity"],
        attributes=given["attributes"],
        deviation=jnp.ones(given["series"].shape[0]),
        graph=jraph.GraphsTuple(**edges, nodes=None, globals=None, n_node=None, n_edge=None),
        cliques=(Cliques(**{name: given[name] for name in Cliques._fields}),),
    )
