"""Weekends and holidays, date by date."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
import pandas as pd
lazy import holidays

from urbanshift_jax.errors import InputError

_CODES = frozendict(BGR="BG", BHR="BH", GTM="GT", MAR="MA", RKS="XK", SWZ="SZ", VUT="VU")
"""The codes of ISO and OxCGRT that `holidays` knows under another."""

_DAYS_OFF = frozendict(BR="optional", CH="de_facto", HK="optional", SE="de_facto")
"""Where a category besides "public" holds days on which the city stops, as Brazil does for Carnival."""


@dataclass(frozen=True)
class Calendar:
    """A country's or a subdivision's days off, with the study's `extra` ones. With no country, Saturday and Sunday."""

    country: str | None = None
    subdivision: str | None = None
    extra: tuple[date, ...] = ()

    @classmethod
    def of(cls, country: str, subdivision: str | None = None, extra: tuple[date, ...] = ()) -> Self:
        """From an ISO code of two or three letters. A subdivision may start with its country's, as "US_IL" does.

        >>> Calendar.of("GBR", "UK_ENG")
        Calendar(country='GB', subdivision='ENG', extra=())
        """
        subdivision = subdivision and re.sub(r"^[A-Z]{2,3}[-_]", "", subdivision)
        try:
            known = holidays.country_holidays(_CODES.get(country.upper(), country.upper()), subdiv=subdivision)
        except (NotImplementedError, TypeError) as error:
            raise InputError(
                f"No public holidays are known: {error}. Give `country` and `subdivision` ISO codes, as 'US', 'IL'."
            ) from None
        return cls(known.country, subdivision, extra)

    def on(self, dates: pd.DatetimeIndex) -> np.ndarray:
        """The `weekday`, `holiday` and `holiday_eve` of `DRIVERS` (days, 3), for consecutive dates."""
        span = pd.date_range(dates[0] - pd.Timedelta(days=8), dates[-1] + pd.Timedelta(days=2))
        public = span.isin(pd.DatetimeIndex(self.extra))
        weekend = span.day_of_week >= 5
        worked = np.zeros(len(span), bool)
        if self.country:
            categories = ("public", _DAYS_OFF.get(self.country, "public"))
            years = range(span[0].year - 1, span[-1].year + 2)
            known = holidays.country_holidays(self.country, self.subdivision, years, categories=categories)
            public |= span.isin(pd.DatetimeIndex(list(known)))
            weekend = np.array([known.is_weekend(day) for day in span.date])
            worked = weekend & ~public & span.isin(pd.DatetimeIndex(list(known.weekend_workdays)))

        index = np.arange(len(span))
        ends_weekend = weekend & ~np.roll(weekend, -1) & ~np.roll(weekend, -2)
        last_end = np.maximum.accumulate(np.where(np.roll(ends_weekend, 1), index - 1, -1))
        weekday = np.minimum(index - last_end - 1, 6)
        # A weekend's day that is worked counts as the working day beside it.
        weekday = np.where(worked, np.where(ends_weekend, 0, 4), weekday)
        off = public | (weekend & ~worked)
        bridge = np.roll(off, 1) & np.roll(off, -1) & ~off & ~worked
        return np.column_stack([weekday, public + 0.5 * bridge, np.roll(public, -1)])[span.isin(dates)]
