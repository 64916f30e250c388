"""The Oxford COVID-19 Government Response Tracker, in each of its releases."""

import re

import numpy as np

from urbanshift_jax.errors import require
from urbanshift_jax.tables.columns import Column
from urbanshift_jax.tables.source import Source

# The final release splits each level by vaccination; M is the level for the majority, and C8EV its counterpart.
# The releases up to April 2020 number their indicators S1 to S7, and lack C4 and C6.
INDICATORS = frozendict(
    {
        "C1": ("(c1m?|s1)_school_closing", 3),
        "C2": ("(c2m?|s2)_workplace_closing", 3),
        "C3": ("(c3m?|s3)_cancel_public_events", 2),
        "C4": ("c4m?_restrictions_on_gatherings", 4),
        "C5": ("(c5m?|s4)_close_public_transport", 2),
        "C6": ("c6m?_stay_at_home_requirements", 3),
        "C7": ("(c7m?|s6)_restrictions_on_internal_movement", 2),
        "C8": ("(c8|c8ev|s7)_international_travel_controls", 4),
    }
)
_PLACE = ("CountryName", "RegionName", "CityName", "Jurisdiction")


def reshape(source: Source) -> Source:
    """`date`, `country`, `region` and C1 to C8 of one jurisdiction; or, as a table of cases, its `total_cases`."""
    policies = source.wants("C1")
    names = {"country": "CountryCode"}
    if {"regioncode", "region_code"} & set(source.names):
        names["region"] = "RegionCode"
    if policies:
        names |= {
            plain: name
            for plain, (title, _) in INDICATORS.items()
            for name in source.names
            if re.fullmatch(f"{title}|{plain.lower()}(m|ev)?_combined_numeric", name)
        }
        values = [Column(plain, "number", False, "keep", 0, top) for plain, (_, top) in INDICATORS.items()]
    else:
        names["total_cases"] = "ConfirmedCases"
        values = [Column("total_cases", "count")]
    place = [Column(name, "text", required=False, blank="keep") for name in (*_PLACE, "country", "region")]
    rows = source.renamed(names).read([Column("date", "date"), *place, *values])

    columns = [name for name in _PLACE if name in rows]
    found = sorted(" / ".join(one) for one in rows[columns].fillna('""').drop_duplicates().itertuples(index=False))
    require(
        len(found) == 1,
        f"{source.label} holds {len(found)} jurisdictions ({' / '.join(columns)}): {'; '.join(found[:12])}"
        f"{'; ...' * (len(found) > 12)}. Choose one with `where`, as in "
        'where = { CountryName = "Japan" } or { RegionName = "Illinois" }; RegionName = "" is a whole country.',
    )
    if policies:
        absent = [plain for plain in INDICATORS if plain not in rows]
        early = "s1_school_closing" in source.names
        require(
            set(absent) <= ({"C4", "C6"} if early else set()),
            f"{source.label} lacks the OxCGRT indicators {', '.join(absent)}. Name their columns in `columns`.",
        )
        if early:
            source.note("This early OxCGRT release has no C4 or C6, and its C1, C2 and C8 stop one level lower.")
        if any(name.endswith("_combined_numeric") for name in names.values()):
            # The simplified file takes a half from a level that held in part of the area. Elsewhere that is a flag.
            rows = rows.assign(**{plain: np.ceil(rows[plain]) for plain in INDICATORS})
        rows = rows.assign(**dict.fromkeys(absent, np.nan))
    return source.derive(rows.drop(columns=columns))
