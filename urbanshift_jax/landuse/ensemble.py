"""Trained networks put to use: averaged, calibrated, and stored as a `Trained`."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from scipy.special import softmax

from urbanshift_jax.errors import InputError, TrainingError
from urbanshift_jax.landuse import future
from urbanshift_jax.landuse.arrays import Periods, Scalers, standardise
from urbanshift_jax.landuse.config import LanduseConfig
from urbanshift_jax.landuse.data import City
from urbanshift_jax.landuse.graph import pad_edges
from urbanshift_jax.landuse.metrics import best_tilt
from urbanshift_jax.landuse.model import Inputs
from urbanshift_jax.landuse.periods import Panel, common_sectors, cut, with_columns
from urbanshift_jax.landuse.splits import FINAL, Trial
from urbanshift_jax.landuse.step import Split, build_model
from urbanshift_jax.landuse.study import Calendar, Study
from urbanshift_jax.evaluation.calibration import fit_temperature
from urbanshift_jax.task import Trained

FAR = 0.25
"""An input is far outside its training range if it passes either end by this share of the range."""


class Forecast(NamedTuple):
    """An ensemble's answer.

    Attributes:
        classes: Chosen for macro F1, which favours rare classes: so not always the likeliest.
        probabilities: Calibrated, with the classes as common as they were in training.
    """

    change: Float[Any, "periods blocks"]
    classes: Any
    probabilities: Float[Any, "periods blocks 3"]


@partial(jax.jit, static_argnums=0)
def apply(model: nn.Module, weights: PyTree, inputs: Inputs) -> tuple[Array, Array, Array | None]:
    """One network's change, logits and relation weights, from unscaled inputs."""
    scaled = standardise(inputs, Scalers(**weights["scalers"]))
    prediction, sown = model.apply({"params": weights["params"]}, scaled, mutable="intermediates")
    return prediction.change, prediction.logits, next(iter(jax.tree.leaves(sown)), None)


def padded_inputs(periods: Periods, config: LanduseConfig, visible: np.ndarray | None = None) -> Inputs:
    """Inputs whose shapes do not depend on who is visible, so that `apply` compiles once."""
    inputs, blocks = periods.inputs(config, visible), len(periods.position)
    return inputs._replace(graph=pad_edges(inputs.graph, 2 * blocks * (min(config.neighbours, blocks) + 1)))


class Ensemble:
    """The networks of one trial of a trained run: a fold's, the forward test's, or the final fit's."""

    def __init__(self, trained: Trained, name: str = FINAL) -> None:
        self.facts, self.trial = trained.facts, trained.facts["trials"][name]
        self.config = LanduseConfig(**self.facts["model"])
        self.model = build_model(self.config, len(self.facts["sectors"]))
        self.networks = [_network(trained.weights, member) for member in self.trial["members"]]

    def __call__(self, inputs: Inputs) -> Forecast:
        """The forecast, as JAX arrays. It can be traced."""
        changes, logits, _ = zip(*(apply(self.model, network, inputs) for network in self.networks), strict=True)
        change, balanced = (sum(parts) / len(parts) for parts in (changes, logits))
        log_prior = np.log(self.trial["prior"])[None, None]
        classes = jnp.argmax(balanced + self.trial["tilt"] * log_prior, -1)
        return Forecast(change, classes, jax.nn.softmax((balanced + log_prior) / self.trial["temperature"]))

    def forecast(self, periods: Periods) -> Forecast:
        """The forecast as NumPy arrays, with every chosen block in the graph."""
        result = jax.device_get(self(jax.device_put(padded_inputs(periods, self.config))))
        if not all(np.isfinite(part[periods.chosen]).all() for part in result):
            raise TrainingError("A forecast is not a number. Train again, with a lower `training.learning_rate`.")
        return result

    def decay(self) -> list[float]:
        """Each network's learned decay of an event's impact, a week. Those that read no events have none."""
        impacts = [network["params"].get("impact") for network in self.networks if network["scalers"]["severity_gain"]]
        return [float(np.exp(impact["log_decay"])) for impact in impacts if impact]

    def relation_weights(self, periods: Periods) -> dict[str, float]:
        """The mean attention to each relation (eq. 13), over the blocks that take part in it."""
        if not (self.config.sectors and self.config.architecture == "sta4clc"):
            return {}
        inputs = padded_inputs(periods, self.config)
        weights = np.concatenate(
            [np.asarray(apply(self.model, one, inputs)[2])[periods.chosen] for one in self.networks]
        )
        names = ["nearest blocks", *self.facts["sectors"]]
        return {name: float(row[row > 0].mean()) for name, row in zip(names, weights.T, strict=True) if row.any()}


def pack(
    weights: dict[str, Any],
    study: Study,
    panel: Panel,
    trials: Sequence[tuple[Trial, Sequence[Split]]],
    folds_by_id: bool,
) -> Trained:
    """The fitted `weights`, with each trial's calibration from its validation blocks, and all that new data needs."""
    city, periods, config = panel.city, panel.periods, study.model
    sectors = common_sectors(city, panel.calendar, panel.ends, config)
    model, facts = build_model(config, len(sectors)), {}
    for number, (trial, splits) in enumerate(trials):
        members = range(number * config.ensemble, (number + 1) * config.ensemble)
        inputs, logits, classes = jax.device_put(padded_inputs(periods, config, trial.side)), [], []
        for member, split in zip(members, splits, strict=True):
            scored = split.validation & periods.labelled
            logits.append(np.asarray(apply(model, _network(weights, member), inputs)[1])[scored])
            classes.append(periods.classes[scored])
        prior = weights["scalers"]["prior"][members].mean(0)
        facts[trial.name] = {
            "members": list(members),
            **_calibrate(np.concatenate(logits), np.concatenate(classes), prior, config.tune_classes),
            "last_period": int(np.array(panel.ends)[trial.side.any(1)].max()),
        }
    return Trained(
        weights,
        {
            "model": asdict(config),
            "periods": study.periods.model_dump(include={"years", "threshold"}),
            "folds": study.splits.folds,
            "folds_by_id": folds_by_id,
            "trials": facts,
            "land_use": city.attributes,
            "weather": city.weather,
            "sectors": sectors,
            "all_sectors": city.sectors,
            "response": future.fit_response(city)._asdict(),
            "ranges": _ranges(panel),
        },
    )


def _calibrate(balanced: np.ndarray, classes: np.ndarray, prior: np.ndarray, tune: bool) -> dict[str, Any]:
    """Training weighs the classes equally; adding the log prior to its logits undoes that."""
    temperature = fit_temperature(balanced + np.log(prior), classes)
    probabilities = softmax((balanced + np.log(prior)) / temperature, 1)
    tilt = best_tilt(balanced, prior, probabilities) if tune else 0.0
    return {"prior": prior.tolist(), "temperature": temperature, "tilt": tilt}


def adopt(trained: Trained, study: Study, city: City) -> tuple[City, list[str]]:
    """The city with the columns that the model was trained on, and notes on what the model has not seen."""
    for key, value in trained.facts["periods"].items():
        if getattr(study.periods, key) != value:
            raise InputError(f"The model was trained with `periods.{key} = {value}`. Set the same in this study.")
    city, notes = with_columns(city, trained.facts["land_use"], trained.facts["weather"])
    known = trained.facts["all_sectors"]
    if unseen := [name for name in city.sectors if name not in known]:
        notes.append(f"Sectors not seen in training count only towards a block's places: {', '.join(unseen)}.")
    if absent := [name for name in trained.facts["sectors"] if name not in city.sectors]:
        notes.append(f"Sectors seen in training that this city lacks: {', '.join(absent)}.")
    return city, notes


def panel_for(trained: Trained, city: City, calendar: Calendar, ends: Sequence[int]) -> tuple[Panel, list[str]]:
    """An adopted city's periods as the model takes them, and notes on inputs unlike those of training."""
    panel = cut(city, calendar, ends, LanduseConfig(**trained.facts["model"]), trained.facts["sectors"])
    ranges, far = _ranges(panel), []
    for name, (low, high) in trained.facts["ranges"].items():
        margin = FAR * (high - low) + 1e-6
        if name in ranges and not low - margin <= ranges[name][0] <= ranges[name][1] <= high + margin:
            far.append(name)
    notes = [f"Far outside the training range, so trust the result less: {', '.join(far)}."] if far else []
    if blank := [name for name in trained.facts["ranges"] if name not in ranges]:
        notes.append(f"Unknown in every block, and taken at the training mean: {', '.join(blank)}.")
    return panel, notes


def _ranges(panel: Panel) -> dict[str, list[float]]:
    """The least and greatest known value of each input."""
    periods = panel.periods
    series, known = periods.series[periods.chosen], periods.attributes[periods.chosen]
    columns = {f"{name} (weekly)": series[..., index] for index, name in enumerate(panel.channels)}
    columns |= dict(zip(panel.attributes, known.T, strict=True))
    columns["severity of events"] = np.append(periods.severity[periods.chosen], np.float32(0))
    finite = {name: values[np.isfinite(values)] for name, values in columns.items()}
    return {name: [float(values.min()), float(values.max())] for name, values in finite.items() if values.size}


def _network(weights: PyTree, member: int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[member], weights)
