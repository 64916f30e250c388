"""What is known of a day in advance: its cases, its policies and its place in the calendar."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from urbanshift_jax.activity.data.calendar import Calendar
from urbanshift_jax.activity.data.features import POLICIES
from urbanshift_jax.activity.study import CityTables
from urbanshift_jax.errors import InputError, require
from urbanshift_jax.tables import Audit, Column, OneOf, Table, read

_CASES: list = [Column("date", "date"), OneOf([Column("new_cases", "number")], [Column("total_cases", "count")])]
_POLICIES = [
    Column("date", "date"),
    *(Column(name, "number", required=False, blank="keep", low=0, high=top) for name, top in POLICIES.items()),
    *(Column(name, "text", required=False, blank="keep") for name in ("country", "region")),
]
_MANY_CASES = 10
"""After a report of this many, up to a week of zeros means that nothing was reported."""

_LEAST_RISE = 1.75
"""A smaller rise after a short gap is taken for the noise of a daily series."""


@dataclass(frozen=True, kw_only=True)
class Drivers:
    """A city's new cases and policy levels by day, as far as its tables go. `final_cases` are those of later days."""

    cases: pd.Series = field(default_factory=lambda: pd.Series(0.0, pd.DatetimeIndex([])))
    final_cases: float = 0.0
    policies: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(0.0, pd.DatetimeIndex([]), list(POLICIES)))
    calendar: Calendar = field(default_factory=Calendar)

    def on(self, dates: pd.DatetimeIndex) -> np.ndarray:
        """`DRIVERS` for consecutive dates. Before their tables they are zero; after them, policies stay as they are."""
        cases = self.cases.reindex(dates, fill_value=0.0).mask(dates > self.cases.index.max(), self.final_cases)
        policies = self.policies.reindex(dates, method="ffill").fillna(0)
        return np.column_stack([cases, policies, self.calendar.on(dates)]).astype(np.float32)


def read_drivers(city: str, keys: CityTables, audit: Audit) -> Drivers:
    """The city's cases, policies and calendar."""
    cases, final_cases = Drivers().cases, 0.0
    if keys.cases:
        cases, final_cases = _read_cases(keys.cases, f"{city} cases", keys.timezone, audit)
    rows = pd.DataFrame()
    policies = Drivers().policies
    if keys.policies:
        name = f"{city} policies"
        rows = read(keys.policies, name, _POLICIES, audit, key=("date",), timezone=keys.timezone).set_index("date")
        policies = _levels(rows, name, audit)
    calendar = _calendar(keys, rows.reindex(columns=["country", "region"]), f"{city} visits", audit)
    return Drivers(cases=cases, final_cases=final_cases, policies=policies, calendar=calendar)


def _calendar(keys: CityTables, jurisdiction: pd.DataFrame, name: str, audit: Audit) -> Calendar:
    """The study's country and subdivision, or else those of the policy table."""
    of_table, region = (next(iter(jurisdiction[column].dropna()), None) for column in ("country", "region"))
    country = of_table if keys.country is None else keys.country
    if not country:
        audit.note(name, "no `country` is given, so public holidays are taken for ordinary days")
        return Calendar(extra=keys.holidays)
    calendar = Calendar.of(country, keys.subdivision, keys.holidays)
    if calendar.country == "US":  # A state's own holidays close its offices, while its cities keep moving.
        return calendar
    if region and keys.subdivision is None:
        with suppress(InputError):  # The region has no calendar of its own.
            if Calendar.of(of_table or country).country == calendar.country:
                calendar = Calendar.of(country, region, keys.holidays)
    if not calendar.subdivision:
        audit.note(name, f"the holidays are those of all {calendar.country}; set `subdivision` for a region's")
    return calendar


def _levels(rows: pd.DataFrame, name: str, audit: Audit) -> pd.DataFrame:
    levels = rows.reindex(columns=list(POLICIES)).astype(float).dropna(how="all")
    require(len(levels), f"The {name} table has no level in any column C1 to C8. Name them in `columns`.")
    if absent := [policy for policy in POLICIES if levels[policy].isna().all()]:
        audit.note(name, f"{', '.join(absent)}: never given, so taken as no measure")
    return levels.ffill().fillna(0)


def _read_cases(table: Table, name: str, timezone: str | None, audit: Audit) -> tuple[pd.Series, float]:
    rows = read(table, name, _CASES, audit, key=("date",), timezone=timezone).set_index("date")
    reports = rows.iloc[:, 0].astype(float)
    cumulative = "total_cases" in rows
    if cumulative:
        new = reports.diff()
        # A total that dips and recovers would otherwise give a false surge. The first may hold months of cases.
        reports = new.mask((new.shift() < 0) & (reports.diff(2) >= 0), reports.diff(2)).fillna(0)
    if falls := (reports < 0).sum():
        audit.note(name, f"the count falls on {falls} days, which are taken to have no new cases")
    reports = reports.asfreq("D")
    if gaps := reports.isna().sum():
        audit.note(name, f"{gaps} days with no report keep the rate of the days before")
    rates, sums = daily_rates(reports.to_numpy(), cumulative)
    if sums:
        audit.note(name, f"{sums} reports are taken for the sum of the days since the last")
    return pd.Series(rates[:-1], reports.index), rates[-1]


def daily_rates(reports: np.ndarray, cumulative: bool = False) -> tuple[list[float], int]:
    """Cases a day, on each day of `reports` (NaN for none) and the day after; and how many reports were sums.

    A day's rate rests on the reports up to that day, so a sum sets the rate from its own day on. A report after zeros
    is a sum, as is every rise of a `cumulative` count. One after a gap is a sum if it lies nearer to one than to a
    single day's count.

    >>> daily_rates(np.array([100, 100, np.nan, 100, *[np.nan] * 6, 700, *[0] * 6, 700]))[0] == [100] * 19
    True
    """
    rates: list[float] = []
    usual = 0.0
    sums = 0
    last_day = -1
    last_count = 0.0
    weekly_sums: bool | None = None
    for day, count in enumerate(reports):
        if np.isnan(count) or (count == 0 and last_count >= _MANY_CASES and day - last_day < 7):
            rates.append(usual)
            continue
        days = day - last_day
        if count > 0 and not usual and (reports[day + 1 : day + 8] > 0).tolist() == [False] * 6 + [True]:
            days = max(days, 7)  # With no rate to go by, only the next report's date shows a weekly series.
        if cumulative or (reports[last_day + 1 : day] == 0).any():
            is_sum = days > 1
        elif days >= 7 and weekly_sums is not None:
            is_sum = weekly_sums
        else:
            is_sum = days > 1 and count > max(days**0.5, _LEAST_RISE) * usual
        weekly_sums = is_sum if days >= 7 else None
        rates.append(max(count, 0) / (days if is_sum else 1))
        usual = rates[-1] if days >= 7 else float(np.mean(rates[-7:]))
        sums += bool(is_sum)
        last_day = day
        last_count = count
    return [*rates, usual], sums
