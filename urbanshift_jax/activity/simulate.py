"""A simulated city whose visits fall when its policies tighten, as the tables that a user would bring."""

import numpy as np
import pandas as pd

from urbanshift_jax.activity.data.calendar import Calendar
from urbanshift_jax.activity.data.features import POLICIES

POLICY_EFFECT = -0.8
"""The change in log visits from no measure to every policy at its highest level. Cases have no effect."""

_STUDY = """\
# Forecast a city's daily visits under given cases and policies. These tables are simulated.
task = "activity"
preset = "default"    # or "paper", the published model
precision = 6         # of the geohash cells: 6 is about 0.6 km by 1 km

[cities.riverton]     # add a section for each city
visits = "visits.csv"        # date, visits, and lat and lon or geohash; optionally place
cases = "cases.csv"          # date, and new_cases or total_cases
policies = "policies.csv"    # date, and OxCGRT's C1 to C8
country = "US"               # for public holidays
train = [2020-02-01, 2021-01-31]    # inclusive; leave it out for a city that is only tested
test = [2021-02-01, 2021-04-24]

[training]
epochs = 25
"""

_SCENARIO = """\
# Each schedule is rolled out beside the base case, from the day after the last visits (or from `start`).
days = 28
samples = 100

[[schedules.lockdown]]
start = 8    # a day counted from 1, or a date; `end` is optional
policies = { C1 = 3, C2 = 3, C3 = 2, C4 = 4, C5 = 2, C6 = 3, C7 = 2, C8 = 4 }

[[schedules.reopening]]
start = 8
policies = { C1 = 0, C2 = 0, C3 = 0, C4 = 0, C5 = 0, C6 = 0, C7 = 0, C8 = 0 }
case_factor = 0.5    # or new_cases = 200
"""


def simulate(places: int = 40, days: int = 480, rhythm: float = 1.0, seed: int = 0) -> dict[str, pd.DataFrame]:
    """The tables `visits`, `cases` and `policies` of a city in the United States, from 1 January 2020.

    Log visits are a place's size, plus a weekly `rhythm` in which holidays count as Sundays, plus `POLICY_EFFECT`
    times the mean policy level, plus a slow city-wide drift. Counts are Poisson, and one row in 200 is missing.
    """
    random = np.random.default_rng(seed)
    dates = pd.date_range("2020-01-01", periods=days)
    tops = np.array(list(POLICIES.values()))
    spell = np.cumsum(random.random(days) < 1 / 9)
    strictness = np.where(np.arange(spell[-1] + 1) == spell[-1], 0.5, random.random(spell[-1] + 1))
    levels = random.binomial(tops, strictness[:, None])[spell]
    cases = random.poisson(np.exp(4 + 1.5 * np.sin(np.arange(days) / 30 + random.uniform(0, 6))))

    _, holiday, _ = Calendar("US").on(dates).T
    week = np.array([0, 0.03, 0.05, 0.05, 0.1, -0.35, -0.6])[np.where(holiday == 1, 6, dates.day_of_week)]
    drift = np.convolve(random.normal(0, 0.012, days), 0.9 ** np.arange(60))[:days]
    of_city = POLICY_EFFECT * (levels / tops).mean(axis=1) + drift
    north, east = random.normal(0, 0.0028 * np.sqrt(places), (2, places))
    size = 8 - 0.5 * np.hypot(north, east) / north.std() + random.normal(0, 0.5, places)
    logs = size + of_city[:, None] + rhythm * week[:, None] * random.uniform(0.5, 1.5, places)
    visits = pd.DataFrame(
        {
            "date": dates.repeat(places),
            "place": np.tile([f"station {number}" for number in range(places)], days),
            "lat": np.tile(40 + north, days).round(6),
            "lon": np.tile(-88 + 1.3 * east, days).round(6),
            "visits": random.poisson(np.exp(logs + random.normal(0, 0.02, logs.shape))).ravel(),
        }
    )
    return {
        "visits": visits[random.random(len(visits)) > 0.005].reset_index(drop=True),
        "cases": pd.DataFrame({"date": dates, "new_cases": cases}),
        "policies": pd.DataFrame({"date": dates, **dict(zip(POLICIES, levels.T, strict=True))}),
    }


def example(seed: int = 0) -> dict[str, str | pd.DataFrame]:
    """A small city's tables, study and scenario, by file name."""
    tables = {f"{name}.csv": table for name, table in simulate(seed=seed).items()}
    return {**tables, "study.toml": _STUDY, "scenario.toml": _SCENARIO}
