"""What if places close, or people come to rely on other services? The model's response, beside its base case."""

import difflib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from urbanshift_jax.errors import InputError, require
from urbanshift_jax.evaluation.cases import side_by_side
from urbanshift_jax.footprint.data.city import City, NumberedGrid, shares
from urbanshift_jax.footprint.data.features import Examples, cut_examples, reliance
from urbanshift_jax.footprint.data.visits import Data
from urbanshift_jax.footprint.forecast import FEWEST_PEOPLE, PANELS, Answer, Crowd, cell_outputs, suppress
from urbanshift_jax.footprint.predictor import FootprintPredictor
from urbanshift_jax.footprint.study import Area, FootprintScenario, FootprintStudy


@dataclass(frozen=True, kw_only=True)
class Response(Answer):
    """Both cases. Its `panels` are of the people whose footprints change most.

    Attributes:
        difference: Visitors in the scenario minus those in the base case, or NaN where they are suppressed.
        ignores_reliance: Whether the scenario changes reliance, and the model does not see it.
    """

    difference: np.ndarray
    closes: bool
    ignores_reliance: bool


def run(predictor: FootprintPredictor, study: FootprintStudy, data: Data, scenario: FootprintScenario) -> Response:
    """Both cases for everyone who was seen before the event."""
    config = predictor.metadata.model
    examples = cut_examples(data, data.everyone, data.event)
    changed_data, changed_examples = apply(scenario, data, examples)
    base = Crowd(data.city, config.window)
    changed = Crowd(data.city, config.window)
    totals = []
    extremes = np.zeros((2, 0, config.window, config.window), np.float32)
    for first, second in zip(
        predictor.windows(data, examples), predictor.windows(changed_data, changed_examples), strict=True
    ):
        base.add(first)
        changed.add(second)
        both = np.array([first.probability, second.probability])
        totals.append(np.column_stack([*both.sum((2, 3)), _movement(both)]))
        extremes = np.concatenate([extremes, both], 1)
        extremes = extremes[:, np.argsort(-_movement(extremes), stable=True)[:PANELS]]

    each = pd.DataFrame(np.concatenate(totals), columns=["base", "scenario", "movement"])
    people = side_by_side(each.base, each.scenario).assign(movement=each.movement)
    people.insert(0, "person", pd.Series(data.ids, dtype="str"))
    services = side_by_side(_services(data.city, base), _services(changed_data.city, changed))
    services = services.sort_values("difference", key=abs, ascending=False, kind="stable").reset_index(names="category")

    shown = np.maximum(base.visitors, changed.visitors) >= FEWEST_PEOPLE
    cells = side_by_side(pd.Series(base.visitors[shown]), pd.Series(changed.visitors[shown]))
    tables, maps = cell_outputs(data.city, shown, cells)
    return Response(
        tables=tables
        | {"services": services, "people": people.sort_values("movement", ascending=False, kind="stable")},
        maps=maps,
        personal=["people"],
        cell_m=data.city.grid.cell_m,
        crowds={"base": suppress(base.visitors), "scenario": suppress(changed.visitors)},
        panels={"base": extremes[0], "scenario": extremes[1]},
        novelty=predictor.novelty(data),
        difference=np.where(shown, changed.visitors - base.visitors, np.nan),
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
    # Visits without a category went to one of the cell's places, which is closed with the closed places' share.
    chance = np.where(closed.all(-1), 1, (city.context * closed).sum(-1))[row, column]
    drawn = np.zeros(len(chance), np.float32)
    drawn[visits.pings > 0] = np.random.default_rng(0).random(np.count_nonzero(visits.pings), np.float32)
    lost = np.where(visits.category >= 0, closed[row, column, visits.category], drawn < chance)
    kept = ~lost | (visits.cell == examples.home.astype(np.int16)[visits.person]).all(1)
    visits = visits._replace(days=visits.days * kept[:, None], pings=visits.pings * kept, nights=visits.nights * kept)
    changed = replace(data, city=replace(city, places=city.places * ~closed), visits=visits)

    relied = reliance(changed, visits)
    if scenario.reliance:
        relied[:, [_category(city, name) for name in scenario.reliance]] *= list(scenario.reliance.values())
        relied = shares(relied)
    return changed, examples._replace(reliance=relied)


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


def _services(city: City, crowd: Crowd) -> pd.Series:
    """Each cell's visitors, shared among its places, by category."""
    return pd.Series(np.tensordot(crowd.visitors, city.context, 2), city.categories)


def _movement(both: np.ndarray) -> np.ndarray:
    return abs(both[1] - both[0]).sum((1, 2))
