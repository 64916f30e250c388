"""What is known of each block at a period's start. No function here reads a later year."""

import numpy as np
import pandas as pd

from urbanshift_jax.landuse.data.city import SHARE, City

type Columns = dict[str, np.ndarray]

LOGGED = ("places", "commercial places", "other places", "turnover in the last period", "turnover in the last year")
"""The attributes of `history` that are log(1 + a count)."""


def last_period(city: City, start: int, years: int) -> Columns:
    """The start's share, places and places by sector, and the first two's changes over the `years` before it."""
    places = city.total_places(start)
    by_sector = np.where(np.isnan(places), np.nan, city.by_sector("places", start).toarray().T)
    return {
        SHARE: city.share(start),
        "places": places,
        "last change of share": city.share(start) - city.share(start - years),
        "last change of places": places - city.total_places(start - years),
        **{f"places in {name}": values for name, values in zip(city.sectors, by_sector, strict=True)},
    }


def history(city: City, start: int, years: int, threshold: float) -> Columns:
    """How large and how settled each block is. A share is a ratio of counts, so small blocks often hold theirs."""
    share = city.share(start)
    places = city.total_places(start)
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
        change = share - city.share(start - back)
        growth = np.log1p(places) - np.log1p(city.total_places(start - back))
        direction = np.sign(change) * (np.abs(change) > threshold)
        turnover = abs(city.by_sector("places", start) - city.by_sector("places", start - back)).sum(1)
        columns |= {
            f"change of share in the last {label}": change,
            f"direction in the last {label}": direction,
            f"any change in the last {label}": np.abs(direction),
            f"growth of places in the last {label}": growth,
            f"turnover in the last {label}": np.where(np.isnan(growth), np.nan, np.log1p(turnover)),
        }
    return columns
