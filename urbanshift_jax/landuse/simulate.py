"""A made-up coastal city, as the tables that a user would bring, in which storms and rivals move land use."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from scipy.spatial.distance import cdist

from urbanshift_jax.geo.metres import unproject

SECTORS = ("food", "clothing", "groceries", "hotels", "hardware", "health", "repairs", "leisure")
BLOCK_M = 200.0
_ORIGIN = (26.6, -81.95)


@dataclass(frozen=True)
class Effects:
    """What is planted. Over a period, a share changes by the sum of these terms, or not at all if that is small.

    Attributes:
        storm: For each unit of severity that the block suffers in the period.
        competition: For each unit of its rivals' `investment` at the start, averaged with the weights of eq. 12.
        transit: For each unit of its own `transit` at the start.
        growth: Regardless.
        noise: The deviation of what nothing explains.
        inertia: A smaller sum changes nothing.
        dip: The jump of log visits for each unit of severity, which decays by `recovery` a week.
    """

    storm: float = -0.02
    competition: float = -0.025
    transit: float = 0.015
    growth: float = 0.025
    noise: float = 0.005
    inertia: float = 0.015
    dip: float = -0.2
    recovery: float = 0.1


def simulate(
    blocks: int = 200, periods: int = 4, sectors: int = 5, effects: Effects | None = None, seed: int = 0
) -> dict[str, pd.DataFrame]:
    """The six tables by name. Surveys are two years apart and end in 2022; the series run on to that year's end."""
    random = np.random.default_rng(seed)
    effects = effects or Effects()
    ids = np.arange(1, blocks + 1).astype(str)
    years = np.arange(2022 - 2 * periods, 2023, 2)
    side = int(np.ceil(np.sqrt(blocks)))
    position = BLOCK_M * np.stack(np.divmod(np.arange(blocks), side), -1)
    weeks = pd.date_range(f"{years[0]}-07-01", "2022-12-31", freq="W-MON")

    # Two storms in each period, each worst along a straight track.
    seasons = np.repeat(years[:-1], 2) + np.tile([0, 1], periods)
    dates = pd.to_datetime([f"{year}-08-01" for year in seasons]) + pd.to_timedelta(
        random.integers(90, size=len(seasons)), "D"
    )
    heading = random.uniform(0, np.pi, len(dates))
    through = position[random.integers(blocks, size=len(dates))]
    off_track = ((position[:, None] - through) * np.stack([np.cos(heading), np.sin(heading)], -1)).sum(-1)
    severity = (random.uniform(1, 3, len(dates)) * np.exp(-((off_track / (side * BLOCK_M / 4)) ** 2))).round(2)

    sector = random.permutation(blocks) % sectors
    size = random.lognormal(6, 0.3, blocks)
    investment, transit = random.standard_normal((2, len(years), blocks)).round(2)
    shares = [random.uniform(0.35, 0.65, blocks).round(4)]
    for period in range(periods):
        drive = (
            effects.growth
            + effects.storm * severity[:, 2 * period : 2 * period + 2].sum(1)
            + effects.competition * rivals_mean(investment[period], sector, size, position)
            + effects.transit * transit[period]
            + effects.noise * random.standard_normal(blocks)
        )
        shares.append((shares[-1] + drive * (np.abs(drive) > effects.inertia)).clip(0.01, 0.99).round(4))

    lag = np.arange(len(weeks)) - ((dates - weeks[0]).days // 7).to_numpy()[:, None]
    impact = severity @ (np.exp(-effects.recovery * lag.clip(0)) * (lag >= 0))
    season = 0.1 * np.cos(2 * np.pi * weeks.day_of_year.to_numpy() / 365)
    visits = random.poisson(size[:, None] * np.exp(season + effects.dip * impact))

    by_year = {"block": np.tile(ids, len(years)), "year": np.repeat(years, blocks)}
    names = np.array([SECTORS[n] if n < len(SECTORS) else f"sector {n + 1}" for n in range(sectors)])
    struck, storm = np.nonzero(severity)
    return {
        "blocks": pd.DataFrame({"block": ids, "geometry": _squares(position)}),
        "land_use": pd.DataFrame(
            by_year
            | {"commercial_share": np.ravel(shares), "investment": investment.ravel(), "transit": transit.ravel()}
        ),
        "sectors": pd.DataFrame(
            by_year | {"sector": np.tile(names[sector], len(years)), "visits": np.tile((52 * size).round(), len(years))}
        ),
        "visits": pd.DataFrame(
            {"block": np.repeat(ids, len(weeks)), "date": np.tile(weeks, blocks), "visits": visits.ravel()}
        ),
        "weather": _weather(pd.date_range(weeks[0], "2022-12-31"), random),
        "events": pd.DataFrame(
            {
                "date": dates[storm],
                "name": [f"storm {number + 1}" for number in storm],
                "block": ids[struck],
                "severity": severity[struck, storm],
            }
        ),
    }


def rivals_mean(values: np.ndarray, sector: np.ndarray, size: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Each block's mean of `values` over the others of its sector, weighted by gravity (eq. 12)."""
    means = np.zeros(len(values))
    for members in pd.Series(sector).groupby(sector).indices.values():
        squared = cdist(position[members], position[members], "sqeuclidean")
        np.fill_diagonal(squared, np.inf)
        weights = size[members] / squared
        means[members] = weights @ values[members] / np.maximum(weights.sum(1), 1e-30)
    return means


def _squares(position: np.ndarray) -> np.ndarray:
    corners = position[:, None] + 0.45 * BLOCK_M * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    lat, lon = unproject(corners[..., 0], corners[..., 1], _ORIGIN)
    return shapely.polygons(np.stack([lon, lat], -1).round(6))


def _weather(days: pd.DatetimeIndex, random: np.random.Generator) -> pd.DataFrame:
    """Seasons and noise, which have no bearing on land use."""
    summer = -np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365)
    columns = {
        "precipitation": random.exponential(3 + 2 * summer),
        "wind": random.gamma(8, 2, len(days)),
        "pressure": random.normal(1015 - 2 * summer, 3),
    }
    return pd.DataFrame({"date": days, **{name: values.round(1) for name, values in columns.items()}})


def example() -> dict[str, str | pd.DataFrame]:
    """A city of 200 blocks and four periods, by file name."""
    files = {f"{name}.{'geojson' if name == 'blocks' else 'csv'}": table for name, table in simulate().items()}
    return {"study.toml": STUDY, "scenario.toml": SCENARIO, **files}


STUDY = """\
# Will each block's commercial share rise, hold or fall? These tables are simulated: replace them with your own.
task = "landuse"
preset = "default"             # or "paper", the published model

blocks = "blocks.geojson"      # block, and its outline
land_use = "land_use.csv"      # block, year, commercial_share (0 to 1); other numbers are attributes
visits = "visits.csv"          # block, date (the week's first day), visits; optionally places
sectors = "sectors.csv"        # optional: block, year, sector, and visits or places
weather = "weather.csv"        # optional: date and any numbers; optionally block
events = "events.csv"          # optional: date, severity; optionally name and block

[periods]
years = 2                      # from one survey to the one that it is compared with
end = "06-30"                  # the day on which a period ends

[splits]
folds = 5                      # blocks are held out by id, in turn
forward = true                 # and the last period, after training on those before it

[model]
ensemble = 1                   # quick; remove this section for the preset's ensemble
"""

SCENARIO = """\
# A what-if for the period that starts at the latest survey. Set `period` to another end year to change that.
series = "respond"             # visits and weather respond to the storms as in the past; or "unchanged"

[[storms]]
date = 2023-09-15
severity = 2.0                 # in the units of the events table; add `blocks = [...]` to strike only those

[[changes]]
attribute = "transit"          # a column of land_use
add = 1.0                      # or `set`, or `multiply`
blocks = ["1", "2", "3"]
"""
