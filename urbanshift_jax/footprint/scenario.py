"""What if places close, or people come to rely on other services? The model's response, beside its base case."""

import difflib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from urbanshift_jax.errors import InputError, require
from urbanshift_jax.evaluation.cases import side_by_side
from urbanshift_jax.footprint.data.city import City, NumberedGrid, shares
from urbanshift_jax.footprint.data.features import Examples, by_category, cut_examples
from urbanshift_jax.footprint.data.visits import Data
from urbanshift_jax.footprint.forecast import FEWEST_PEOPLE, PANELS, Answer, cell_outputs, suppress
from urbanshift_jax.footprint.predictor import FootprintPredictor
from urbanshift_jax.footprint.study import Area, FootprintScenario, FootprintStudy


@dataclass(frozen=True, kw_only=True)
class Response(Answer):
    """Both cases. Its `panels` are of the people whose footprints change most.

    Attributes:
        changed_total: `total` is the base case's, and this the scenario's.
        difference: Each cell's `_censored_difference`.
        ignores_reliance: Whether the scenario changes reliance, and the model does not see it.
    """

    changed_total: float
    difference: np.ndarray
    closes: bool
    ignores_reliance: bool


def run(predictor: FootprintPredictor, study: FootprintStudy, data: Data, scenario: FootprintScenario) -> Response:
    """Both cases for everyone who was seen before the event. Their chance of being seen is the same in both."""
    config = predictor.metadata.model
    examples = cut_examples(data, data.everyone, data.event)
    changed_data, changed_examples = apply(scenario, data, examples)
    novelty = predictor.novelty(study, data)
    base = predictor.totals(data, novelty)
    changed = predictor.totals(data, novelty)
    totals = []
    extremes = np.zeros((2, 0, config.window, config.window), np.float32)
    for first, second in zip(
        predictor.windows(data, examples), predictor.windows(changed_data, changed_examples), strict=True
    ):
        both = np.array([base.add(first).probability, changed.add(second).probability])
        totals.append(np.column_stack([*both.sum((2, 3)), _movement(both)]))
        extremes = np.concatenate([extremes, both], 1)
        extremes = extremes[:, np.argsort(-_movement(extremes), stable=True)[:PANELS]]

    each = pd.DataFrame(np.concatenate(totals), columns=["base", "scenario", "movement"])
    people = side_by_side(each.base, each.scenario).assign(movement=each.movement)
    people.insert(0, "person", pd.Series(data.ids, dtype="str"))
    services = _services(data.city, base.visitors, changed_data.city, changed.visitors)
    crowds = {"base": suppress(base.visitors), "scenario": suppress(changed.visitors)}
    tables, maps = cell_outputs(data.city, crowds | {"difference": crowds["scenario"] - crowds["base"]})
    return Response(
        tables=tables
        | {"services": services, "people": people.sort_values("movement", ascending=False, kind="stable")},
        maps=maps,
        personal=["people"],
        cell_m=data.city.grid.cell_m,
        crowds=crowds,
        panels={"base": extremes[0], "scenario": extremes[1]},
        novelty=novelty,
        people=len(data.ids),
        total=base.city(),
        changed_total=changed.visitors.sum(),
        difference=_censored_difference(base.visitors, changed.visitors),
        closes=bool(scenario.close or scenario.close_areas),
        ignores_reliance=bool(scenario.reliance) and not (config.concat or config.modulation),
    )


def apply(scenario: FootprintScenario, data: Data, examples: Examples) -> tuple[Data, Examples]:
    """The city without the closed places, and everyone's history without their visits to them. Homes never close."""
    city = data.city
    visits = data.visits
    closed = np.zeros(city.places.shape, bool)
    closed[..., [_category(city, name) for name in scenario.close]] = True
    for area in scenario.close_areas:
        closed[_cells(city, area)] = True

    row, column = np.clip(visits.cell, 0, np.subtract(city.grid.shape, 1, dtype=np.int16)).T
    at_home = (visits.cell == examples.home.astype(np.int16)[visits.person]).all(1)
    # Visits without a category went to one of the cell's places, which is closed with the closed places' share. The
    # draw follows from the cell and the home, so that no other row of the table can change it.
    chance = np.where(closed.all(-1), 1, (city.context * closed).sum(-1))[row, column]
    drawn = (visits.cell @ np.sqrt([2, 3]) + (examples.home @ np.sqrt([5, 7]))[visits.person]) % 1
    kept = at_home | ~np.where(visits.category >= 0, closed[row, column, visits.category], drawn < chance)
    visits = visits._replace(days=visits.days * kept[:, None], pings=visits.pings * kept, nights=visits.nights * kept)
    changed = replace(data, city=replace(city, places=city.places * ~closed), visits=visits)

    pings = by_category(changed, visits)
    if scenario.reliance:
        # Time at home counts with the places round it, but is no use of them. Multiplied, it would give people a
        # reliance on services that they never visit.
        outings = by_category(changed, visits.take(~at_home | (visits.category >= 0)))
        shifted = outings.copy()
        shifted[:, [_category(city, name) for name in scenario.reliance]] *= list(scenario.reliance.values())
        pings = np.maximum(pings + (shares(shifted) - shares(outings)) * outings.sum(1, keepdims=True), 0)
    return changed, examples._replace(reliance=shares(pings))


def _category(city: City, name: str) -> int:
    if name not in city.categories:
        nearest = difflib.get_close_matches(name, city.categories, 3, 0)
        raise InputError(f"The scenario names {name!r}, which is not a category here. The nearest are {nearest}.")
    return city.categories.index(name)


def _cells(city: City, area: Area) -> np.ndarray:
    numbered = isinstance(city.grid, NumberedGrid)
    centre = (area.y, area.x) if numbered else (area.lat, area.lon)
    require(
        None not in centre, f"In this study, an area's centre is {'`x` and `y`' if numbered else '`lat` and `lon`'}."
    )
    row, column = city.grid.cell(*np.array(centre)[:, None])
    require(row[0] >= 0, f"The closed area's centre, {centre}, lies outside the city. Are its coordinates swapped?")
    rows, columns = np.indices(city.grid.shape)
    return np.hypot(rows - row, columns - column) * city.grid.cell_m <= area.radius_metres


def _services(city: City, base: np.ndarray, changed_city: City, changed: np.ndarray) -> pd.DataFrame:
    """Each cell's visitors, shared among its open places, by category and suppressed. The largest change is first."""
    base = np.tensordot(base, city.context, 2)
    changed = np.tensordot(changed, changed_city.context, 2)
    change = pd.Series(abs(_censored_difference(base, changed)), city.categories).dropna()
    table = side_by_side(pd.Series(suppress(base), city.categories), pd.Series(suppress(changed), city.categories))
    return table.loc[change.sort_values(ascending=False, kind="stable").index].reset_index(names="category")


def _censored_difference(base: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """The change, with a count that is too small to show taken as the smallest that is shown; NaN where both are."""
    difference = np.maximum(changed, FEWEST_PEOPLE) - np.maximum(base, FEWEST_PEOPLE)
    return np.where(np.maximum(base, changed) >= FEWEST_PEOPLE, difference, np.nan)


def _movement(both: np.ndarray) -> np.ndarray:
    return abs(both[1] - both[0]).sum((1, 2))
