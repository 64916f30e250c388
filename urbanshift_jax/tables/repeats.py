"""Rows that repeat one another, by their key."""

from collections.abc import Mapping

from urbanshift_jax.errors import InputError
from urbanshift_jax.tables import dates
from urbanshift_jax.tables.database import Database, literals


def once(database: Database, rows: str, key: Mapping[str, str], time: str | None, zone: str | None, label: str) -> str:
    """`rows` without repeats; they are returned as they are if they have none. A blank in a key repeats nothing.

    Args:
        key: The columns of `rows` that identify a row, each with what a message calls it.
        time: The one of them that is a local time in `zone`. `rows` then has `utc`, where that is known.
    """
    names = ", ".join(key)
    known = " AND ".join(f"{name} IS NOT NULL" for name in key)

    def first_repeat(rows: str, names: str) -> list[tuple[object, ...]]:
        groups = f"SELECT {names} FROM {rows} WHERE {known} GROUP BY ALL HAVING count(*) > 1"
        return database.rows(f"{groups} ORDER BY ALL LIMIT 1")

    if not first_repeat(rows, names):
        return rows
    if time:
        rows = _with_fold(database, rows, names, time, zone)
        names += ", fold"
    stored = database.store(f"SELECT DISTINCT * FROM {rows} WHERE {known} UNION ALL FROM {rows} WHERE NOT ({known})")
    for clash in first_repeat(stored, names):
        which = ", ".join(f"{name} {str(value)[:60]!r}" for name, value in zip(key.values(), clash, strict=False))
        remedy = "Keep one of them, add them up, or choose among them with `where`."
        if time and not zone:
            remedy += " If the clocks went back at that hour, set `timezone`."
        elif not time and "date" in key.values() and len(key) > 1:
            remedy += ' If they are hours of a day, say where the hour is: columns = { date = ["date", "hour"] }.'
        raise InputError(f"{label} has rows that disagree for {which}. {remedy}")
    return stored


def _with_fold(database: Database, rows: str, key: str, time: str, zone: str | None) -> str:
    """`rows` with `fold` in place of `utc`. It tells apart the two instants of a time when the clocks go back."""
    if zone is None:
        return f"(SELECT * EXCLUDE (utc), utc AS fold FROM {rows})"
    hour = f"date_trunc('hour', {time})"
    an_hour_earlier = dates.to_zone(f"{dates.from_zone('hour', zone)} - INTERVAL 1 HOUR", zone)
    twice = database.rows(f"FROM (SELECT DISTINCT {hour} AS hour FROM {rows}) WHERE hour = {an_hour_earlier}")
    folded = f"coalesce(list_contains({literals(one for (one,) in twice)}::TIMESTAMP[], {hour}), false)"
    # Local times do not say which is the earlier, so half of the rows at such a time are taken for it.
    half = f"2 * row_number() OVER (PARTITION BY {key} ORDER BY row(*COLUMNS(*))) <= count(*) OVER (PARTITION BY {key})"
    earlier = f"coalesce(utc < {dates.from_zone(time, zone)}, {half})"
    return (
        f"(SELECT * EXCLUDE (utc), false AS fold FROM {rows} WHERE NOT {folded}"
        f" UNION ALL SELECT * EXCLUDE (utc), {earlier} FROM {rows} WHERE {folded})"
    )
