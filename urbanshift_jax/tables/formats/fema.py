"""OpenFEMA's Disaster Declarations Summaries: a row for each declaration and county."""

from dataclasses import replace

import pandas as pd

from urbanshift_jax.errors import require
from urbanshift_jax.tables.columns import Column, compact, normal
from urbanshift_jax.tables.source import Source

_STORM = r"(?:HURRICANE|TYPHOON|TROPICAL (?:STORM|DEPRESSION|CYCLONE))\s+(?!AND\b)([A-Z]+)"
_ASSISTANCE = ("ihProgramDeclared", "iaProgramDeclared")
_COLUMNS = [
    Column("incidentBeginDate", "date", history=True),
    Column("incidentEndDate", "date", False, "keep", history=True),
    Column("declarationType", "text"),
    Column("fipsStateCode", "integer"),
    Column("fipsCountyCode", "integer"),
    *(Column(name, "text", blank="keep") for name in ("declarationTitle", "incidentType")),
    *(Column(name, "text", False, "keep") for name in ("designatedArea", *_ASSISTANCE)),
]


def reshape(source: Source) -> Source:
    """One event for each incident: in each block if the blocks have census ids, and otherwise in the whole city.

    Severity is 1 for an emergency or a fire, 2 for a major disaster, and 3 for one with assistance to individuals.
    """
    # FEMA writes each date as its midnight in UTC.
    rows = replace(source, zone="UTC").read(_COLUMNS)
    major = rows["declarationType"].str.upper() == "DR"
    assisted = rows.reindex(columns=_ASSISTANCE).map(lambda cell: normal(cell) in ("true", "1")).any(axis=1)
    rows = rows.assign(
        date=rows["incidentBeginDate"],
        severity=1 + major * (1 + assisted),
        name=rows["declarationTitle"],
        county=1000 * rows["fipsStateCode"] + rows["fipsCountyCode"],
    )
    source.note("Severity is 1 for an emergency, 2 for a major disaster, and 3 for one with individual assistance.")
    # County 000 is a whole state, or else tribal land.
    statewide = rows.get("designatedArea", pd.Series("", rows.index)).str.lower() == "statewide"
    blocks = pd.Series([], dtype="str") if source.blocks is None else source.blocks["block"]
    census = blocks.str.fullmatch(r"\d{11,12}|\d{15}")
    if 2 * census.sum() > len(blocks):
        codes = blocks.str[:5].where(census)
        if not census.all():
            source.note(
                f"{(~census).sum():,} blocks have no census id, and get the events of county {codes.mode()[0]}."
            )
        counties = pd.DataFrame({"block": blocks, "county": codes.fillna(codes.mode()[0]).astype(int)})
        reach = {
            county: (rows["county"] == county) | (statewide & (rows["fipsStateCode"] == county // 1000))
            for county in counties["county"].unique()
        }
        outside = ~pd.DataFrame(reach).any(axis=1)
        require(
            not outside.all(), f"{source.label} has no declaration for the blocks' counties, such as {min(reach):05}."
        )
        source.drop("in another county", outside.sum())
        events = pd.concat(_incidents(rows[kept], source).assign(county=county) for county, kept in reach.items())
        return source.derive(events.merge(counties).drop(columns="county"))
    found = rows["county"][~statewide].nunique()
    require(
        found <= 1 or {"fipscountycode", "designatedarea", "placecode"} & set(map(compact, source.table.where)),
        f"{source.label} covers {found} counties, and the blocks have no census ids to match them by. "
        'Choose with `where`, as in where = { state = "FL", designatedArea = ["Alachua (County)", "Statewide"] }.',
    )
    return source.derive(_incidents(rows, source))


def _incidents(rows: pd.DataFrame, source: Source) -> pd.DataFrame:
    """Declarations are one incident if they name one storm within 30 days, or else have one type and overlap."""
    storm = rows["name"].str.upper().str.extract(_STORM, expand=False)
    end = rows.get("incidentEndDate", rows["date"]).fillna(rows["date"])
    rows = rows.assign(
        kind=storm.fillna(rows["incidentType"]).fillna(""),
        end=end.where(storm.isna(), rows["date"] + pd.Timedelta(days=30)),
    ).sort_values(["kind", "date", "severity"])
    ended = rows.groupby("kind")["end"].cummax().groupby(rows["kind"]).shift()
    incident = (~(rows["date"] <= ended)).cumsum()
    events = rows.groupby(incident).agg(date=("date", "min"), severity=("severity", "max"), name=("name", "last"))
    source.drop("another declaration of the same incident", len(rows) - len(events))
    return events.reset_index(drop=True)
