"""What is known of each block at a period's start. No function here reads a later year."""

import numpy as np
import pandas as pd

from urbanshift_jax.landuse.data.city import SHARE, City

type Columns = dict[str, np.ndarray]

LOGGED = ("places", "commercial places", "other places", "turnover in the last period", "turnover in the last year")
"""The attributes of `history` that are log(1 + a count)."""


def surveyed(city: City, start: int) -> Columns:
    """The land-use table's columns, each at its last known value. arcsinh tames counts and areas, and spares shares."""
    return {
        name: np.arcsinh(latest(city, city.survey[..., index], start)) for index, name in enumerate(city.attributes)
    }


def total_places(city: City, year: int) -> np.ndarray:
    """Each block's places over all sectors; NaN without a sector table."""
    return latest(city, city.places.sum(-1), year) if city.sectors else np.full(len(city.blocks), np.nan)


def last_period(city: City, start: int, years: int) -> Columns:
    """The start's share, places and places by sector, and the first two's changes over the `years` before it."""
    places = total_places(city, start)
    return {
        SHARE: city.share(start),
        "places": places,
        "last change of share": city.share(start) - city.share(start - years),
        "last change of places": places - total_places(city, start - years),
        **{f"places in {name}": city.places[:, start - city.years.start, n] for n, name in enumerate(city.sectors)},
    }


def history(city: City, start: int, years: int, threshold: float) -> Columns:
    """How large and how settled each block is. A share is a ratio of counts, so small blocks often hold theirs."""
    share, places = city.share(start), total_places(city, start)
    past = pd.DataFrame({year: city.share(year) for year in city.surveyed if year <= start})
    steps = past.diff(axis=1)
    columns = {
        "places": np.log1p(places),
        "commercial places": np.log1p(places * share),
        "other places": np.log1p(places * (1 - share)),
        "one over places": 1 / np.maximum(places, 1),
        "wholly commercial": (share >= 1).astype(float),
        "share above its past mean": share - past.mean(axis=1).to_numpy(),
        "surveys without change": (steps.abs() <= threshold).astype(float).where(steps.notna()).mean(axis=1).to_numpy(),
    }
    for label, back in (("period", years), ("year", 1)):
        change, before = share - city.share(start - back), start - back - city.years.start
        direction = np.sign(change) * (np.abs(change) > threshold)
        turnover = np.abs(city.places[:, before + back] - city.places[:, max(before, 0)]).sum(-1)
        columns |= {
            f"change of share in the last {label}": change,
            f"direction in the last {label}": direction,
            f"any change in the last {label}": np.abs(direction),
            f"growth of places in the last {label}": np.log1p(places) - np.log1p(total_places(city, start - back)),
            f"turnover in the last {label}": np.log1p(turnover) if before >= 0 else np.full_like(share, np.nan),
        }
    return columns


def latest(city: City, values: np.ndarray, year: int) -> np.ndarray:
    """The last value of (blocks, years) that is known by `year`."""
    known = values[:, : max(year - city.years.start + 1, 0)]
    return pd.DataFrame(known).ffill(axis=1).iloc[:, -1].to_numpy() if known.size else np.full(len(values), np.nan)
