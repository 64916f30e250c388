"""Reading a study's tables, and joining them by block."""

from functools import partial

import numpy as np
import pandas as pd
import shapely

from urbanshift_jax import geo, limits, tables
from urbanshift_jax.errors import require
from urbanshift_jax.landuse.data.city import SHARE, VISITS, WEATHER, City
from urbanshift_jax.landuse.study import LanduseStudy
from urbanshift_jax.tables import Audit, Column, OneOf, OtherNumbers, Table

_BLOCK = Column("block", "id")
_YEAR = Column("year", "integer", low=1800, high=2200)
_PLACES = Column("places", "count", required=False, blank="keep")
_HISTORIC_DATE = Column("date", "date", history=True)
COLUMNS: dict[str, list] = {
    "land_use": [_BLOCK, _YEAR, Column(SHARE, "number", blank="keep", low=0, high=1), OtherNumbers()],
    "sectors": [
        _BLOCK,
        _YEAR,
        Column("sector", "category"),
        OneOf([Column("visits", "count", blank="keep"), _PLACES], [Column("places", "count")]),
    ],
    "visits": [_BLOCK, Column("date", "date"), Column("visits", "count"), _PLACES],
    "weather": [_HISTORIC_DATE, Column("block", "id", required=False), OtherNumbers()],
    "events": [
        _HISTORIC_DATE,
        Column("severity", "count", blank="error"),
        Column("name", "text", required=False, blank="keep"),
        Column("block", "id", required=False, blank="keep"),
    ],
}
_KEYS = {"land_use": ("block", "year"), "sectors": ("block", "year", "sector"), "visits": ("block", "date")}


def read(study: LanduseStudy, audit: Audit) -> City:
    """Read and join the study's tables."""
    outlines = tables.read(study.blocks, "blocks", [_BLOCK, Column("geometry", "geometry")], audit)
    limits.check("blocks", len(outlines), "blocks")
    outlines = _located(outlines, audit)
    load = partial(_load, outlines=outlines, audit=audit)

    land_use = load(study.land_use, "land_use")
    commercial = outlines["block"].isin(land_use["block"][land_use[SHARE] > 0])
    require(commercial.any(), f"land_use: no block has a `{SHARE}` above 0.")
    audit.drop("blocks", "never had commercial use", (~commercial).sum())
    blocks = pd.Index(outlines["block"][commercial])
    shapes = outlines["geometry"].to_numpy()
    # Centred on all blocks, so that no survey has a say in where a block lies.
    position = np.stack(geo.project(*_centres(shapes)), -1)

    years = range(land_use["year"].min(), land_use["year"].max() + 1)
    limits.check("days", 365 * (len(years) - 1), "land_use")
    attributes = [SHARE, *land_use.columns.drop(["block", "year", SHARE])]
    sectors, mass, places = _sectors(load(study.sectors, "sectors"), blocks, years, audit)
    visits = load(study.visits, "visits")
    first_week = np.datetime64(visits["date"].min(), "D")
    weather, series = _series(visits, load(study.weather, "weather"), blocks, first_week, audit)
    event_weeks, severity = _events(load(study.events, "events"), blocks, first_week)
    return City(
        blocks=blocks.to_numpy(object),
        shapes=shapes[commercial],
        position=position[commercial],
        years=years,
        attributes=attributes,
        survey=_spread(land_use, blocks, land_use["year"] - years.start, len(years), attributes),
        sectors=sectors,
        mass=mass,
        places=places,
        first_week=first_week,
        weather=weather,
        series=series,
        last_weeks=series.shape[1] - 1 - np.flip(np.isfinite(series).any(0), 0).argmax(0),
        event_weeks=event_weeks,
        severity=severity,
    )


def _centres(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centres = shapely.centroid(shapes)
    return shapely.get_y(centres), shapely.get_x(centres)


def _located(outlines: pd.DataFrame, audit: Audit) -> pd.DataFrame:
    """One shape for each block, without strays."""
    if outlines["block"].duplicated().any():
        audit.note("blocks", "A block that comes in several features is their union.")
        parts = outlines.groupby("block")["geometry"]
        outlines = parts.agg(lambda shapes: shapely.union_all(shapely.make_valid(shapes.to_numpy()))).reset_index()
    inside = geo.near(*_centres(outlines["geometry"].to_numpy()))
    audit.drop("blocks", "far from all the others", (~inside).sum())
    return outlines[inside]


def _load(table: Table | None, name: str, outlines: pd.DataFrame, audit: Audit) -> pd.DataFrame:
    """The rows of known blocks, each once. A table that the study lacks has no rows and no columns."""
    if table is None:
        return pd.DataFrame()
    rows = tables.read(table, name, COLUMNS[name], audit, key=_KEYS.get(name, ()), blocks=outlines)
    if name not in _KEYS:
        audit.drop(name, "repeated row", rows.duplicated().sum())
        rows = rows.drop_duplicates()
    if "block" in rows and len(named := rows["block"].dropna()):
        known = tables.match_keys(named, outlines["block"], name=name, key="block", other="blocks", audit=audit)
        rows = rows.drop(named.index[~known])
    return rows


def _spread(rows: pd.DataFrame, blocks: pd.Index, steps: pd.Series, count: int, columns: list[str]) -> np.ndarray:
    """The columns as (blocks, count, columns), NaN where there is no row."""
    result = np.full((len(blocks), count, len(columns)), np.nan)
    block, step = blocks.get_indexer(rows["block"]), steps.to_numpy()
    result[block[block >= 0], step[block >= 0]] = rows[columns].to_numpy(float)[block >= 0]
    return result


def _sectors(rows: pd.DataFrame, blocks: pd.Index, years: range, audit: Audit) -> tuple[list, np.ndarray, np.ndarray]:
    """Each year takes the table's latest year that is not after it. In such a year, no row means none."""
    if rows.empty:
        none = np.zeros((len(blocks), len(years), 0), np.float32)
        return [], none, none
    rows = rows.assign(mass=rows.get("visits", rows.get("places")), places=rows.get("places", rows.get("visits")))
    sector, names = pd.factorize(rows["sector"], sort=True)
    block, listed = blocks.get_indexer(rows["block"]), np.unique(rows["year"])
    result = np.full((2, len(blocks), len(years), len(names)), np.nan, np.float32)
    for index, year in enumerate(years):
        if year >= listed[0]:
            latest = (rows["year"] == listed[listed <= year][-1]).to_numpy() & (block >= 0)
            result[:, :, index] = 0
            result[:, block[latest], index, sector[latest]] = rows[["mass", "places"]][latest].fillna(0).to_numpy().T
    if listed[0] > years.start:
        audit.note("sectors", f"Periods that start before {listed[0]} have no sectors.")
    return list(names), result[0], result[1]


def _weeks(rows: pd.DataFrame, first_week: np.datetime64) -> pd.Series:
    return (rows["date"] - pd.Timestamp(first_week)).dt.days // 7


def _series(
    visits: pd.DataFrame, weather: pd.DataFrame, blocks: pd.Index, first_week: np.datetime64, audit: Audit
) -> tuple[list[str], np.ndarray]:
    weekdays = visits["date"].drop_duplicates().dt.day_name().unique()
    require(
        len(weekdays) == 1,
        f"visits: the dates fall on {', '.join(weekdays)}. Give one row for each block and week, dated by the week's "
        "first day; sum daily counts into weeks.",
    )
    weeks = _weeks(visits, first_week)
    counts = _spread(visits.assign(places=visits.get("places")), blocks, weeks, weeks.max() + 1, ["visits", "places"])
    silent = np.isnan(counts[..., VISITS]).all(1)
    require(not silent.all(), "visits: no row is of a block with commercial use.")
    if silent.any():
        audit.note("visits", f"{silent.sum():,} commercial blocks have no visits, and rest on their attributes alone.")

    names = list(weather.columns.difference(["date", "block"]))
    require(names or weather.empty, "weather: there is no column of numbers beside the date.")
    series = np.full((len(blocks), counts.shape[1], WEATHER + len(names)), np.nan, np.float32)
    series[..., :WEATHER] = np.log1p(counts)
    if names:
        weather = weather.assign(week=_weeks(weather, first_week))
        within = weather["week"].between(0, weeks.max())
        audit.drop("weather", "outside the weeks of the visits", (~within).sum())
        weather = weather[within]
        require(len(weather), "weather: none of its dates lies within the weeks of the visits.")
        local = "block" in weather
        means = weather.assign(block=weather.get("block", "")).groupby(["block", "week"])[names].mean().reset_index()
        series[..., WEATHER:] = _spread(
            means, blocks if local else pd.Index([""]), means["week"], len(series[0]), names
        )
    return names, series


def _events(rows: pd.DataFrame, blocks: pd.Index, first_week: np.datetime64) -> tuple[np.ndarray, np.ndarray]:
    """An event without a block reaches every block."""
    if rows.empty:
        return np.zeros(0, int), np.zeros((len(blocks), 0), np.float32)
    weeks, event = np.unique(_weeks(rows, first_week), return_inverse=True)
    named, values = rows.assign(block=rows.get("block"))["block"], rows["severity"].to_numpy()
    block, everywhere = blocks.get_indexer(named), named.isna().to_numpy()
    severity = np.tile(np.bincount(event, values * everywhere, len(weeks)), (len(blocks), 1))
    np.add.at(severity, (block[block >= 0], event[block >= 0]), values[block >= 0])
    return weeks, severity.astype(np.float32)
