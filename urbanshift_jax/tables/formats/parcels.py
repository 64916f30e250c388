"""Parcels with a land-use code, summed into each block's commercial share."""

import pandas as pd
lazy import shapely

from urbanshift_jax.errors import InputError, require
from urbanshift_jax.tables.columns import Column, OneOf, every, normal
from urbanshift_jax.tables.keys import spelling
from urbanshift_jax.tables.source import Source

_COLUMNS = (
    Column("year", "integer"),
    Column("use", "text"),
    OneOf(
        [Column("geometry", "geometry")],
        [Column("lat", "latitude"), Column("lon", "longitude")],
        [Column("block", "id")],
    ),
    Column("area", "count", required=False),
    Column("parcel", "id", required=False, blank="keep"),
)
_MADE = ("commercial_share", "parcels")


def reshape(source: Source) -> Source:
    """By block and year: `commercial_share`, the number of `parcels`, and the mean of each other column in `columns`.

    A parcel weighs its `area`, or else its polygon's area, or else 1. It belongs to the block that holds its middle.
    """
    require(source.table.commercial, 'List the land-use codes that are commercial, as in commercial = ["retail"].')
    others = sorted(set(map(normal, source.table.columns)) - {column.name for column in every(_COLUMNS)})
    for name in set(others).intersection(_MADE):
        raise InputError(f"`{name}` is worked out from the parcels. Give your column another name in `columns`.")
    everything = source.read([*_COLUMNS, *(Column(name, "number", blank="keep") for name in others)])
    rows = _located(everything.drop(columns=others), source)
    repeated = rows["parcel"].notna() & pd.concat([rows, everything[others]], axis=1).duplicated()
    source.drop("repeated row", repeated.sum())
    rows = rows[~repeated]
    _check_ids(rows, source)

    weight = _weights(rows, source)
    by = [rows["block"], rows["year"]]
    share = (weight * _commercial(rows["use"], source)).groupby(by).sum() / weight.groupby(by).sum()
    # The parts of a parcel that lie in one block are one parcel.
    first = rows["parcel"].isna() | ~rows.duplicated(["parcel", "year", "block"])
    means = everything[others].loc[rows.index].where(first, axis=0).groupby(by).mean()
    return source.derive(means.assign(commercial_share=share.round(12), parcels=first.groupby(by).sum()))


def _located(rows: pd.DataFrame, source: Source) -> pd.DataFrame:
    """`rows` with `parcel`, `block`, the `lot` (a number for each distinct shape or point) and its `extent`."""
    rows = rows.assign(parcel=rows.get("parcel"), lot=None, extent=0.0)
    if "geometry" in rows:
        shapes = shapely.normalize(rows.pop("geometry").to_numpy())
        rows["lon"], rows["lat"] = shapely.get_coordinates(shapely.point_on_surface(shapes)).T
        # Within a block, square degrees are in proportion to square metres.
        rows["extent"] = shapely.area(shapes)
    if "lat" in rows:
        rows["lot"] = rows.groupby(["lat", "lon", "extent"]).ngroup()
        rows["block"] = source.blocks_at(rows["lat"], rows["lon"])
        source.drop("outside every block", rows["block"].isna().sum())
    return rows


def _check_ids(rows: pd.DataFrame, source: Source) -> None:
    """Rows of one parcel and year must be its parts, each in a place of its own."""
    clashes = rows[rows["parcel"].notna() & rows.duplicated(["parcel", "year", "block", "lot"])]
    for parcel, year in clashes[["parcel", "year"]].itertuples(index=False):
        raise InputError(
            f"{source.label} has rows that disagree for parcel {parcel[:60]!r}, year {year}. "
            "Keep one of them, or choose among them with `where`."
        )


def _weights(rows: pd.DataFrame, source: Source) -> pd.Series:
    """Each row's share of the land, in any unit."""
    drawn = rows["extent"] > 0
    if "area" in rows:
        # Each part of a parcel usually carries the area of the whole, which the parts then share by their extents.
        parts = rows["extent"].where(drawn, 1.0)
        whole = parts.groupby([rows["parcel"], rows["year"], rows["area"]]).transform("sum")
        area = rows["area"] * (parts / whole).fillna(1.0)
    elif 2 * drawn.sum() > len(rows):
        area = rows["extent"].where(drawn, rows["extent"][drawn].median())
        if not drawn.all():
            source.note(f"{(~drawn).sum():,} parcels have no outline, and weigh as much as the median one.")
    else:
        source.note("The commercial share is of the parcels' number.")
        return 1 / rows.groupby(["parcel", "year"])["year"].transform("size").fillna(1.0)
    source.note("The commercial share is of the parcels' area.")
    # Each flat of a building usually carries the building's whole lot.
    flats = area.groupby([rows["lot"], rows["year"], area]).transform("size").fillna(1.0)
    if (flats > 1).any():
        source.note(f"{(flats > 1).sum():,} parcels have the place and area of another, and share one lot equally.")
    return area / flats


def _commercial(use: pd.Series, source: Source) -> pd.Series:
    codes = source.table.commercial
    words = {spelling(code) for code in codes if isinstance(code, str)}
    found = use.isin([text for text in use.unique() if spelling(text) in words])
    found |= pd.to_numeric(use, errors="coerce").isin([code for code in codes if not isinstance(code, str)])
    require(
        found.any(),
        f"No parcel of {source.label} has a `use` that `commercial` lists. "
        f"Its commonest are {use.value_counts().index[:10].tolist()}.",
    )
    return found
