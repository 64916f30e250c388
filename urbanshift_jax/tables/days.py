"""Counts by the hour, or by any part of a day, summed into local days."""

from collections.abc import Sequence
from dataclasses import dataclass

from urbanshift_jax.tables.database import Database

WHOLE = 0.9
"""A day is whole if its hours are those in which a place usually has this share of its count."""

# Each hour weighs the count that a site usually has in it, and a day's `cover` is the weight of the hours that it has.
# Only a site that often has all its hours can be said to lack some. One that opens less on Sundays lacks none then.
_INCOMPLETE = f"""
    WITH hours AS (SELECT {{site}} AS site, day, hour, sum(amount) AS amount FROM {{readings}} GROUP BY ALL),
    usual AS (SELECT site, hour, median(amount) * count(*) AS weight FROM hours GROUP BY ALL),
    shares AS (SELECT site, hour, weight / nullif(sum(weight) OVER (PARTITION BY site), 0) AS share FROM usual),
    days AS (SELECT site, day, sum(share) AS cover, count(*) AS hours
             FROM hours JOIN shares USING (site, hour) GROUP BY ALL)
    SELECT site, day FROM days
    WINDOW always AS (PARTITION BY site), weekday AS (PARTITION BY site, dayofweek(day))
    QUALIFY quantile_disc(cover, 0.75) OVER always > 0.99 AND hours < quantile_disc(hours, 0.75) OVER always
        AND cover < {WHOLE} * CASE WHEN count(*) OVER weekday >= 3 THEN median(cover) OVER weekday ELSE 1 END"""


@dataclass(frozen=True)
class Days:
    """Daily `rows`; how many readings went into them; and how many were dropped, as their day is not whole."""

    rows: str
    summed: int
    dropped: int


def sum_by_day(
    database: Database,
    rows: str,
    time: str,
    counts: Sequence[str],
    place: str | None,
    others: Sequence[str],
    *,
    sparse: bool,
) -> Days:
    """Sum the `counts` of `rows` for each site and day. The names are all columns of `rows`.

    A site is a `place`, which keeps the `others` of its day's last reading. Without a place it is the `others`.
    If the rows are `sparse`, the hours that a site lacks had no count.
    """
    site = f"hash({', '.join(['0', *others])})"
    if place:
        site = f"CASE WHEN {place} IS NULL THEN {site} ELSE hash({place}) END"
    readings = (
        f"(SELECT *, {site} AS site, {time}::DATE AS day, hour({time}) AS hour, {counts[0]} AS amount FROM {rows})"
    )
    incomplete = database.store(_INCOMPLETE.format(site="site", readings=readings) + " LIMIT 0" * sparse)
    # A table that was cut at midnight in another zone has part of its first and last days, however sparse its sites.
    cut = database.store(
        f"SELECT day FROM ({_INCOMPLETE.format(site='0', readings=readings)})"
        f" WHERE day IN (SELECT unnest([min(day), max(day)]) FROM {readings})"
    )
    cells = [
        f"day AS {time}",
        *(f"round(sum({name}), 6) AS {name}" for name in counts),
        *(f"arg_max({name}, ({time}, {name})) AS {name}" for name in filter(None, [place, *others])),
    ]
    stored = database.store(
        f"SELECT {', '.join(cells)}, count(*) AS readings"
        f" FROM {readings} ANTI JOIN {incomplete} USING (site, day) ANTI JOIN {cut} USING (day) GROUP BY site, day"
    )
    ((summed,),) = database.rows(f"SELECT coalesce(sum(readings), 0) FROM {stored}")
    return Days(rows=stored, summed=summed, dropped=database.count(rows) - summed)
