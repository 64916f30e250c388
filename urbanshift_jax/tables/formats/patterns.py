"""Advan's and SafeGraph's weekly patterns: a row for each place and week."""

from dataclasses import replace

from urbanshift_jax.errors import require
from urbanshift_jax.tables.columns import Column
from urbanshift_jax.tables.source import Source

_NAMES = frozendict(
    {
        "place": ("placekey", "safegraph_place_id", "id_store"),
        "parent": ("parent_placekey", "parent_safegraph_place_id"),
        "date": ("date_range_start",),
        "visits": ("raw_visit_counts", "visit_counts"),
        "naics": ("naics_code",),
        "polygon": ("polygon_wkt", "footprint_id"),
    }
)
_PLACE = Column("place", "id")
_WEEK = [_PLACE, Column("date", "date"), Column("visits", "count")]
_OPTIONAL = [Column(name, "text", required=False, blank="keep") for name in ("parent", "polygon", "polygon_class")]

# Advan credits a polygon's whole count to each place in it, and SafeGraph divides the count among them. So places that
# have the same polygon, and all the same count, share that count.
_SHARES = """
    SELECT *, visits / CASE WHEN min(visits) OVER one = max(visits) OVER one THEN count(*) OVER one ELSE 1 END AS share
    FROM (SELECT block, date, place, parent, sector, visits, hash(coalesce(
              polygon, CASE WHEN upper(polygon_class) = 'SHARED_POLYGON' THEN 'in ' || parent || visits END, place
          )) AS outline
          FROM weeks JOIN located USING (lat, lon))
    WINDOW one AS (PARTITION BY outline, date)"""

# A mall's count includes its shops'. One that shares the mall's polygon already holds only a share of it.
_WEEKLY = """
    SELECT shop.block, shop.date, count(*) FILTER (shop.visits > 0) AS places, round(sum(CASE
        WHEN mall.place IS NULL OR (mall.outline = shop.outline AND shop.share < shop.visits) THEN shop.share ELSE 0
    END), 6) AS visits
    FROM shares AS shop LEFT JOIN shares AS mall
        ON (mall.place, mall.date, mall.block) = (shop.parent, shop.date, shop.block) AND mall.place <> shop.place
    GROUP BY ALL"""

_SECTORS = """
    SELECT block, year, sector, round(sum(share) / weeks, 6) AS visits, count(DISTINCT place) AS places
    FROM (SELECT *, year(date) AS year FROM shares WHERE sector IS NOT NULL AND visits > 0)
    JOIN (SELECT year(date) AS year, count(DISTINCT date) AS weeks FROM shares GROUP BY ALL) USING (year)
    GROUP BY block, year, sector, weeks"""


def _named(source: Source) -> Source:
    names = {plain: name for plain, options in _NAMES.items() for name in options[::-1] if name in source.names}
    return replace(source.renamed(names), zone=None)


def reshape(source: Source) -> Source:
    """Visits and active places by block and week; or, as sectors, mean weekly visits by block, year and sector."""
    if "block" in source.names:
        return source
    sectors = source.wants("sector")
    naics = Column("naics", "id", required=sectors, blank="keep")
    details = [Column("lat", "latitude"), Column("lon", "longitude"), naics, *_OPTIONAL]
    source.outlines("Weekly patterns")
    run = source.database.rows
    if source.table.lookup:
        rows = _named(source).scan([*_WEEK, _OPTIONAL[0]], key=("place", "date"))
        places = _named(source.lookup([*details, *(Column(name, "id") for name in _NAMES["place"])]))
        described = places.scan([_PLACE, *details], key=("place",))
        described.to_view("places")
        count = len(rows)
        rows.to_view("patterns")
        twice = " EXCLUDE (parent)" * ("parent" in rows.columns and "parent" in described.columns)
        rows = source.database.connection.sql(f"FROM patterns JOIN (SELECT *{twice} FROM places) USING (place)")
        require(len(rows), f"No place of {source.label} is in {places.label}. Are they of the same release?")
        source.drop("place not in `lookup`", count - len(rows))
    else:
        require(
            {"latitude", "lat"} & {*source.names, *source.table.columns},
            f"{source.label} has no coordinates. Set `lookup` to SafeGraph's file of places, to be joined on placekey.",
        )
        rows = _named(source).scan([*_WEEK, *details], key=("place", "date"))
    rows.to_view("joined")
    absent = "".join(f", NULL::VARCHAR AS {one.name}" for one in (naics, *_OPTIONAL) if one.name not in rows.columns)
    sector = "nullif(regexp_extract(naics, '^[0-9]{3}'), '')"
    run(f"CREATE VIEW weeks AS SELECT *, {sector} AS sector FROM (SELECT *{absent} FROM joined)")

    points = source.database.connection.sql("SELECT DISTINCT lat, lon FROM weeks").df()
    points["block"] = source.blocks_at(points["lat"], points["lon"])
    source.database.connection.register("located", points.dropna())
    ((inside,),) = run(f"CREATE TABLE shares AS {_SHARES}")
    source.drop("outside every block", len(rows) - inside)
    ((shared, unknown),) = run("SELECT count(*) FILTER (share < visits), count(*) FILTER (sector IS NULL) FROM shares")
    if shared:
        source.note(f"{shared:,} rows are of places that share a polygon, whose visits count once.")
    if sectors:
        source.drop("no NAICS code", unknown)
    return source.derive(source.database.connection.sql(_SECTORS if sectors else _WEEKLY).df())
