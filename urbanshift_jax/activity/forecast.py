"""Days that have not been observed yet."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from urbanshift_jax.activity import figures
from urbanshift_jax.activity.data import LEAD_IN, City
from urbanshift_jax.activity.forecast import Forecaster
from urbanshift_jax.activity.metrics import by_cell, by_cell_day, interval
from urbanshift_jax.activity.study import MAX_DAYS
from urbanshift_jax.errors import require
from urbanshift_jax.report.content import Section
from urbanshift_jax.task import Outcome


class Outlook:
    """The days to forecast in one city, from `start` or else from the day after its last observation.

    Attributes:
        city: With the cells that are inhabited by then.
        active: Which of them have an observation in the history, and so a forecast.
        drivers: Of the history and then of `dates`, as the tables have them or as is assumed.
    """

    def __init__(self, forecaster: Forecaster, city: City, days: int, start: date | None = None) -> None:
        require(1 <= days <= MAX_DAYS, f"The days to forecast must be from 1 to {MAX_DAYS}, not {days}.")
        self.forecaster, history = forecaster, forecaster.model.config.history
        observed = np.flatnonzero(~np.isnan(city.visits).all(axis=1))
        require(len(observed), f"{city.name} has no observed cell-day.")
        self.origin = origin = observed[-1] + 1 if start is None else city.day(start)
        require(
            np.isin(origin - np.arange(1, 3), observed).all(),
            f"A forecast for {city.name} must start after two observed days in a row. Its visits run from "
            f"{city.dates[LEAD_IN]:%Y-%m-%d} to {city.dates[observed[-1]]:%Y-%m-%d}.",
        )
        self.city = city.inhabited_before(origin)
        span = pd.date_range(city.dates[origin - history], periods=history + days)
        self.dates, self.drivers = span[history:], city.drivers.on(span)
        past = self.city.visits[origin - history : origin]
        self.active = ~np.isnan(past).all(axis=0)
        require(self.active.any(), f"No inhabited cell of {city.name} is observed in the last {history} days.")
        # A day's total means little while some cell is missing from it.
        self.past = pd.Series(past[:, self.active].sum(axis=1), span[:history])
        self.notes = [f"{city.name}: {city.drivers.assumptions(span[-1])}"]
        if dormant := np.count_nonzero(~self.active):
            self.notes.append(f"{city.name}: {dormant} cells, unobserved for {history} days, have no forecast.")
        if (known := np.count_nonzero(~np.isnan(past).all(axis=1))) < history:
            self.notes.append(f"{city.name}: only {known} of the {history} days before the forecast are observed.")

    def roll_out(self, drivers: np.ndarray, samples: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The central and sampled paths under each of several `drivers`, on the same noise."""
        self.notes += self.forecaster.warnings(self.city.name, drivers[:, -len(self.dates) :])
        return self.forecaster.roll_out(self.city, np.full(len(drivers), self.origin), drivers, samples, seed)

    def table(self, **columns: np.ndarray) -> pd.DataFrame:
        """Arrays (days, cells) as a table of the active cells."""
        return by_cell_day(self.city, self.dates, columns)[np.tile(self.active, len(self.dates))]

    def total(self, paths: np.ndarray) -> np.ndarray:
        """The sum over the active cells, which are the last axis."""
        return np.nansum(paths, axis=-1, dtype=float)


def predict(forecaster: Forecaster, cities: Sequence[City], days: int, samples: int) -> Outcome:
    """Each city's `days` after its last observation, with 90% intervals."""
    tables, maps, sections, notes, findings = [], [], [], [], []
    for city in cities:
        outlook = Outlook(forecaster, city, days)
        central, paths = outlook.roll_out(outlook.drivers[None], samples)
        low, high = interval(paths[:, 0])
        tables.append(outlook.table(predicted=central[0], low=low, high=high))
        maps.append(by_cell(outlook.city, tables[-1], ("predicted",)))
        total, bounds = outlook.total(central[0]), interval(outlook.total(paths[:, 0]))
        curves = figures.paths(outlook.past, outlook.dates, {"forecast": (total, *bounds)})
        mean = figures.maps(outlook.city, {"": central[0].mean(axis=0)}, "Forecast visits a day")
        sections.append(Section(f"{city.name}: the coming days", "All cells, with a 90% interval.", figure=curves))
        sections.append(Section(f"{city.name}: the forecast by cell", figure=mean))
        notes += outlook.notes
        findings.append(f"{total.mean():,.0f} visits a day in {city.name} from {outlook.dates[0]:%Y-%m-%d}")
    return Outcome(
        finding=f"Over {days} day{'s' * (days > 1)}, the model forecasts {'; '.join(findings)}.",
        protocol={"days": days, "samples": samples},
        tables={"predictions": pd.concat(tables, ignore_index=True)},
        maps={"predictions": pd.concat(maps, ignore_index=True)},
        sections=sections,
        notes=notes,
    )
