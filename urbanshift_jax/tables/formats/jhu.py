"""Johns Hopkins' COVID-19 time series: a row for each area, and a column of cumulative cases for each day."""

import re

import pandas as pd

from urbanshift_jax.errors import require
from urbanshift_jax.tables.columns import Column, normal
from urbanshift_jax.tables.selection import Selection
from urbanshift_jax.tables.source import Source

_AREA = ("admin2", "province_state", "country_region")
_DISTINCT = frozenset({"uid", "fips", "combined_key", "province_state"})
"""Columns that tell counties of one name apart."""


def reshape(source: Source) -> Source:
    """`date` and `total_cases`, summed over the areas that `where` chooses."""
    part = source.parts[0]
    days = {at: name for at, name in enumerate(part.names) if re.match(r"\s*\d+[-/.]\d+[-/.]\d+", name)}
    if not days:
        return source
    require(
        len(source.parts) == len(part.labels) == 1,
        "Johns Hopkins' time series is one file, and this path matches several.",
    )
    # The global files have the same header, so only their names tell them apart.
    other = "population" in source.names or re.search(r"(?i)[-_](deaths|recovered)(_global|_us)?\.csv", source.label)
    require(not other, f"{source.label} counts deaths or recoveries. Use the file of confirmed cases.")
    part = part.tidy() if part.tidy else part
    one = Selection(part, source.table)
    areas = [one.names.index(name) for name in _AREA if name in source.names]
    cells = ", ".join(one.cell(at) for at in [*areas, *days])
    total = source.database.count(part.sql())
    rows = list(dict.fromkeys(source.database.rows(f"SELECT {cells} FROM {part.sql()} WHERE {one.kept()}")))
    rows = [row for row in rows if "".join(filter(None, row[: len(areas)])).strip()]

    found = sorted(", ".join(filter(None, row[: len(areas)])) for row in rows)
    # Cook County is in Georgia, Illinois and Minnesota.
    by_name_alone = not _DISTINCT.intersection(map(normal, source.table.where))
    namesakes = by_name_alone and len({row[0] for row in rows if row[0]}) < sum(bool(row[0]) for row in rows)
    require(
        len(rows) == 1 or (rows and source.table.where and not namesakes),
        f"{source.label} has {len(rows):,} areas{' that `where` keeps' * bool(source.table.where)}: "
        f"{'; '.join(found[:8]) or 'none'}{'; ...' * (len(found) > 8)}. Choose the city's with `where`, as in "
        'where = { Admin2 = "Cook", Province_State = "Illinois" }.',
    )
    source.audit[source.name].rows += total
    source.leave([name for name in one.unused([]) if name not in days.values() and normal(name) not in _AREA])
    source.drop("left out by `where`", total - len(rows))
    if len(rows) > 1:
        source.note(f"Cases are summed over {len(rows)} areas: {'; '.join(found[:8])}{'; ...' * (len(found) > 8)}.")
    long = pd.DataFrame(
        [(day, cell) for row in rows for day, cell in zip(days.values(), row[len(areas) :], strict=True)],
        columns=["date", "total_cases"],
    )
    options = source.table.model_dump(include={"date_format", "decimal", "missing"})
    counts = source.derive(long, **options).read(
        [Column("date", "date"), Column("total_cases", "integer", blank="keep")]
    )
    return source.derive(counts.groupby("date").sum(min_count=len(rows)))
