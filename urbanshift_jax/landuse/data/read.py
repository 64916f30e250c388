"""Reading a study's tables, and joining them by block."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import shapely

from urbanshift_jax import geo, limits, tables
from urbanshift_jax.errors import require
from urbanshift_jax.landuse.config import LARGEST
from urbanshift_jax.landuse.data.city import SHARE, VISITS, Channel, City
from urbanshift_jax.landuse.data.strays import ABSURD, FEW, ceiling, well_covered
from urbanshift_jax.landuse.study import LanduseStudy
from urbanshift_jax.tables import Audit, Column, OneOf, OtherNumbers, Table

LOCAL_SEVERITY_GAP = 10
"""Severities are scaled by their maximum, so one block's would shrink all others long before it is `ABSURD`."""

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
        Column("severity", "count", blank="error", high=LARGEST),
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
    reader = _Reader(outlines, audit)

    land_use = reader.load(study.land_use, "land_use")
    commercial = outlines["block"].isin(land_use["block"][land_use[SHARE] > 0])
    require(commercial.any(), f"land_use: no block has a `{SHARE}` above 0.")
    audit.drop("blocks", "never had commercial use", (~commercial).sum())
    blocks = pd.Index(outlines["block"][commercial])
    shapes = outlines["geometry"].to_numpy()
    # Centred on all blocks, so that no survey has a say in where a block lies.
    position = np.stack(geo.project(*_centres(shapes)), -1)

    survey, surveyed = reader.survey(land_use, blocks)
    sectors, sector_rows, sector_years = reader.sectors(study.sectors, blocks)
    first_week, counts = reader.visits(study.visits, blocks)
    weather = reader.weather(study.weather, blocks, first_week, counts[VISITS])
    event_weeks, severity = reader.events(study.events, blocks, first_week)
    return City(
        blocks=blocks.to_numpy(object),
        shapes=shapes[commercial],
        position=position[commercial],
        survey=survey,
        surveyed=surveyed,
        sectors=sectors,
        sector_rows=sector_rows,
        sector_years=sector_years,
        first_week=first_week,
        weather=list(weather),
        channels=[*counts, *weather.values()],
        event_weeks=event_weeks,
        severity=severity,
        repairs=reader.repairs,
    )


class _Reader:
    """Each table for the commercial `blocks`, with an account of what was set aside."""

    def __init__(self, outlines: pd.DataFrame, audit: Audit) -> None:
        self.outlines = outlines
        self.audit = audit
        self.repairs: list[str] = []

    def repair(self, name: str, text: str) -> None:
        self.audit.note(name, text)
        self.repairs.append(f"{name}: {text}")

    def load(self, table: Table, name: str) -> pd.DataFrame:
        """The rows of known blocks, each once."""
        audit = self.audit
        rows = tables.read(table, name, COLUMNS[name], audit, key=_KEYS.get(name, ()), blocks=self.outlines)
        if name not in _KEYS:
            audit.drop(name, "repeated row", rows.duplicated().sum())
            rows = rows.drop_duplicates()
        if "block" in rows and len(named := rows["block"].dropna()):
            known = tables.match_keys(
                named, self.outlines["block"], name=name, key="block", other="blocks", audit=audit
            )
            rows = rows.drop(named.index[~known])
        return rows

    def plausible(self, rows: pd.DataFrame, name: str, columns: Iterable[str]) -> pd.DataFrame:
        """The columns, with absurd values made blank."""
        numbers = rows[list(columns)].astype(float)
        absurd = numbers.abs() > numbers.apply(ceiling)
        for column, count in absurd.sum().items():
            if count:
                self.repair(name, f"{count} of `{column}` set aside, being over {ABSURD} times all the others.")
        return numbers.mask(absurd)

    def survey(self, rows: pd.DataFrame, blocks: pd.Index) -> tuple[pd.DataFrame, list[int]]:
        """The attributes by year and block, and the years of the surveys."""
        years = rows["year"][rows[SHARE].notna()]
        surveyed = well_covered(years, FEW)
        limits.check("days", 365 * (surveyed[-1] - surveyed[0]), "land_use")
        if partial := ", ".join(map(str, np.setdiff1d(years, surveyed))):
            self.repair("land_use", f"Too few blocks have a share in {partial} for a period to start or end there.")
        survey = pd.concat(
            [rows[SHARE], self.plausible(rows, "land_use", rows.columns.drop(["block", "year", SHARE]))], axis=1
        )
        block = blocks.get_indexer(rows["block"])
        survey.index = pd.MultiIndex.from_arrays([rows["year"], block], names=["year", "block"])
        return survey[block >= 0].sort_index(), surveyed

    def sectors(self, table: Table | None, blocks: pd.Index) -> tuple[list[str], pd.DataFrame, list[int]]:
        """The sectors' names, their rows, and the years in which they cover most of the city."""
        if table is None:
            return [], pd.DataFrame(columns=["year", "block", "sector", "mass", "places"], dtype=int), []
        rows = self.load(table, "sectors")
        counts = self.plausible(rows, "sectors", rows.columns.intersection(["visits", "places"]))
        # A blank count is none, but an absurd one still shows that the sector is there.
        counts = counts.fillna(counts.median()).where(rows[counts.columns].notna())
        counts = counts.loc[:, counts.count() >= FEW * counts.count().max()].fillna(0)
        sector, names = pd.factorize(rows["sector"], sort=True)
        result = pd.DataFrame(
            {
                "year": rows["year"],
                "block": blocks.get_indexer(rows["block"]),
                "sector": sector,
                "mass": counts.get("visits", counts.get("places")),
                "places": counts.get("places", counts.get("visits")),
            }
        )
        years = well_covered(rows.drop_duplicates(["block", "year"])["year"], 0.5)
        if years:
            self.audit.note("sectors", f"The table covers the city from {years[0]}; earlier periods have no sectors.")
        return list(names), result[result["block"] >= 0], years

    def visits(self, table: Table, blocks: pd.Index) -> tuple[np.datetime64, list[Channel]]:
        """The first day of week 0, and the channels of visits and of active places."""
        rows = self.load(table, "visits")
        weekday = rows["date"].dt.day_of_week
        usual = weekday == weekday.mode()[0]
        if not usual.all():
            days = ", ".join(rows["date"].drop_duplicates().dt.day_name().unique())
            require(
                (~usual).mean() < FEW,
                f"visits: the dates fall on {days}. Give one row for each block and week, dated by the week's first "
                "day; sum daily counts into weeks.",
            )
            self.repair("visits", f"{(~usual).sum():,} row(s) left out, being on another weekday than all the others.")
            rows = rows[usual]
        counts = self.plausible(rows, "visits", rows.columns.intersection(["visits", "places"]))
        if "places" not in counts or counts["places"].count() < FEW * len(counts):
            counts["places"] = np.nan
        first_week = np.datetime64(rows["date"].min(), "D")
        week = _weeks(rows, first_week)
        block = blocks.get_indexer(rows["block"])
        channels = [_channel(np.log1p(counts[name]), week, block, len(blocks)) for name in ("visits", "places")]
        silent = len(blocks) - len(np.unique(channels[VISITS].block))
        require(silent < len(blocks), "visits: no row is of a block with commercial use.")
        if silent:
            self.audit.note(
                "visits", f"{silent:,} commercial blocks have no visits, and rest on their attributes alone."
            )
        return first_week, channels

    def weather(
        self, table: Table | None, blocks: pd.Index, first_week: np.datetime64, visits: Channel
    ) -> dict[str, Channel]:
        """Each column's weekly means, by name."""
        if table is None:
            return {}
        rows = self.load(table, "weather")
        numbers = self.plausible(rows, "weather", rows.columns.difference(["date", "block"]))
        require(len(numbers.columns), "weather: there is no column of numbers beside the date.")
        week = _weeks(rows, first_week)
        require(np.isin(week, visits.week).any(), "weather: none of its dates lies within the weeks of the visits.")
        block = blocks.get_indexer(rows["block"]) if "block" in rows else np.zeros_like(week)
        count = len(blocks) if "block" in rows else 1
        means = numbers.groupby([week, block]).mean()
        week, block = (means.index.get_level_values(level).to_numpy() for level in range(2))
        return {name: _channel(means[name], week, block, count) for name in means}

    def events(self, table: Table | None, blocks: pd.Index, first_week: np.datetime64) -> tuple[np.ndarray, np.ndarray]:
        """The weeks with events, and each block's severity in them. An event without a block reaches every block."""
        if table is None:
            return np.zeros(0, int), np.zeros((len(blocks), 0), np.float32)
        rows = self.load(table, "events")
        named = rows.reindex(columns=["block"])["block"]
        everywhere = named.isna().to_numpy()
        given = rows["severity"]
        values = np.minimum(given.to_numpy(), np.where(everywhere, ceiling(given), ceiling(given, LOCAL_SEVERITY_GAP)))
        if lowered := (values < given).sum():
            self.repair("events", f"{lowered} of `severity` lowered to the largest of the others, being far above it.")
        weeks, event = np.unique(_weeks(rows, first_week), return_inverse=True)
        block = blocks.get_indexer(named)
        severity = np.tile(np.bincount(event, values * everywhere, len(weeks)), (len(blocks), 1))
        np.add.at(severity, (block[block >= 0], event[block >= 0]), values[block >= 0])
        return weeks, severity.astype(np.float32)


def _weeks(rows: pd.DataFrame, first_week: np.datetime64) -> np.ndarray:
    return (rows["date"] - pd.Timestamp(first_week)).dt.days.to_numpy() // 7


def _channel(values: pd.Series, week: np.ndarray, block: np.ndarray, count: int) -> Channel:
    known = np.flatnonzero(values.notna().to_numpy() & (block >= 0))
    rows = known[np.argsort(week[known], kind="stable")]
    value = values.to_numpy()[rows].clip(-LARGEST, LARGEST).astype(np.float32)
    return Channel(week=week[rows], block=block[rows], value=value, count=count)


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
