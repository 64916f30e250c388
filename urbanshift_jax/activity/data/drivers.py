"""What is known of a day in advance: its cases, its policies and its place in the calendar."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pandas as pd
lazy import holidays

from urbanshift_jax.activity.data.features import POLICIES
from urbanshift_jax.activity.study import CityTables
from urbanshift_jax.errors import InputError, require
from urbanshift_jax.tables import Audit, Column, OneOf, Table, read

_CASES: list = [Column("date", "date"), OneOf([Column("new_cases", "number")], [Column("total_cases", "count")])]
_POLICIES = [
    Column("date", "date"),
    *(Column(name, "number", required=False, blank="keep", low=0, high=top) for name, top in POLICIES.items()),
    Column("country", "text", required=False, blank="keep"),
]


@dataclass(frozen=True)
class Drivers:
    """A city's new cases and policy levels by day, as far as its tables go, and what fixes its holidays."""

    cases: pd.Series = field(default_factory=lambda: pd.Series(0.0, pd.DatetimeIndex([])))
    policies: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(0.0, pd.DatetimeIndex([]), list(POLICIES)))
    country: str | None = None
    subdivision: str | None = None
    extra_holidays: Sequence[date] = ()

    @property
    def final_cases(self) -> float:
        """The mean of the last week of cases."""
        return self.cases.iloc[-7:].mean()

    def on(self, dates: pd.DatetimeIndex) -> np.ndarray:
        """`DRIVERS` for each date. Before the tables they are zero. After them, policies stay, as do `final_cases`."""
        cases = self.cases.reindex(dates, fill_value=0.0).to_numpy(copy=True)
        if len(self.cases):
            cases[dates > self.cases.index[-1]] = self.final_cases
        policies = self.policies.reindex(dates, method="ffill").fillna(0)
        public, weekend = self.calendar(range(dates[0].year - 1, dates[-1].year + 2))
        around = [dates.shift(days, "D") for days in (-1, 0, 1)]
        before, today, after = (days.isin(public) | days.day_of_week.isin(weekend) for days in around)
        holiday = dates.isin(public) + 0.5 * (before & after & ~today)
        calendar = (dates.day_of_week - max(weekend) - 1) % 7, holiday, around[2].isin(public)
        return np.column_stack([cases, policies, *calendar]).astype(np.float32)

    def calendar(self, years: range) -> tuple[pd.DatetimeIndex, set[int]]:
        """The holidays of these years, and the days of the weekend, with Monday as 0."""
        if not self.country:
            return pd.DatetimeIndex(self.extra_holidays), {5, 6}
        try:
            public = holidays.country_holidays(self.country.upper(), subdiv=self.subdivision, years=years)
        except NotImplementedError as error:
            raise InputError(f"No public holidays are known: {error}. Set `country` to an ISO code, as 'KR'.") from None
        return pd.DatetimeIndex([*public, *self.extra_holidays]), public.weekend


def read_drivers(city: str, tables: CityTables, audit: Audit) -> Drivers:
    """The city's cases and policies, with their gaps filled."""
    cases = _read_cases(tables.cases, f"{city} cases", audit) if tables.cases else Drivers().cases
    policies, country = Drivers().policies, None
    if tables.policies:
        policies, country = _read_policies(tables.policies, f"{city} policies", audit)
    country = country if tables.country is None else tables.country
    if not country:
        audit.note(f"{city} visits", "no `country` is given, so public holidays are taken for ordinary days")
    drivers = Drivers(cases, policies, country, tables.subdivision, tables.holidays)
    drivers.calendar(range(0))  # An unknown country is refused now, so that `check` finds it.
    return drivers


def _read_cases(table: Table, name: str, audit: Audit) -> pd.Series:
    rows = read(table, name, _CASES, audit, key=("date",)).set_index("date")
    reported = rows.iloc[:, 0].astype(float).asfreq("D")
    if gaps := reported.isna().sum():
        audit.note(name, f"{gaps} days with no report are interpolated")
    cases = reported.interpolate()
    if "total_cases" in rows:
        new, over_two_days = cases.diff(), cases.diff(2)
        # A total that dips and recovers would otherwise give a false surge on the day after.
        new = new.mask((new.shift() < 0) & (over_two_days >= 0), over_two_days)
        # The first total may hold months of cases, so it counts for no more than the next day's.
        cases = new.fillna(cases.clip(upper=max(new.iloc[:2].fillna(0))))
    if falls := (cases < 0).sum():
        audit.note(name, f"the count falls on {falls} days, which are taken to have no new cases")
    return cases.clip(lower=0)


def _read_policies(table: Table, name: str, audit: Audit) -> tuple[pd.DataFrame, str | None]:
    rows = read(table, name, _POLICIES, audit, key=("date",)).set_index("date")
    levels = rows.reindex(columns=list(POLICIES)).astype(float).dropna(how="all")
    require(len(levels), f"The {name} table has no level in any column C1 to C8. Name them in `columns`.")
    if absent := [policy for policy in POLICIES if levels[policy].isna().all()]:
        audit.note(name, f"{', '.join(absent)}: never given, so taken as no measure")
    countries = rows["country"].dropna() if "country" in rows else ()
    return levels.ffill().fillna(0), next(iter(countries), None)
