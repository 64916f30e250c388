"""Finding the plain columns, and the rows that `where` keeps, in one part of a table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from urbanshift_jax.errors import InputError, require
from urbanshift_jax.tables import dates
from urbanshift_jax.tables.columns import Column, Columns, choose, compact, every, normal
from urbanshift_jax.tables.database import literal
from urbanshift_jax.tables.frames import DATE_INDEX, cell_text
from urbanshift_jax.tables.parts import Part
from urbanshift_jax.tables.table import Heading, Table, Value

ALIASES = frozendict(
    {
        "lat": ("latitude",),
        "lon": ("longitude", "lng", "long"),
        "geometry": ("geom", "wkt", "wkb", "the_geom", "wkb_geometry"),
        "block": ("geoid", "geoid20", "geoid10"),
        "person": ("user_id", "uid"),
        "date": ("datetime", "timestamp", "time", DATE_INDEX),
        "time": ("tracked_at", "started_at", "datetime", "timestamp", DATE_INDEX),
        "day": ("d",),
        "slot": ("t",),
        "category": ("poicategory",),
        "count": ("poi_count",),
    }
)
"""Other names of plain columns, as the Census Bureau, GeoPandas, trackintel, scikit-mobility and YJMob100K use."""

_YEAR_MONTH_DAY = ("year", "month", "day")
_POINT = literal(r"(?i)^\s*(?:SRID=4326;)?(?:MULTI)?POINT[ ZM]*(?:[(\s]+([^\s(]+)\s+([^\s)]+)[^,]*\)|EMPTY)\s*$")
_ROW_NUMBERS = re.compile(r"|unnamed_\d+|index_level_\d+")
"""What the index of a DataFrame is called in a file, and once pandas has read that again."""


def expected_names(table: Table, columns: Columns) -> set[str]:
    """Names by which to know the header, each `compact`."""
    plain = [column.name for column in every(columns)]
    aliases = [alias for name in plain for alias in ALIASES.get(name, ())]
    sources = [one for source in table.columns.values() for one in _several(source) if isinstance(one, str)]
    return set(map(compact, [*plain, *aliases, *sources, *table.where, *(_YEAR_MONTH_DAY if "date" in plain else ())]))


def _several(source: Heading | tuple[Heading, ...]) -> tuple[Heading, ...]:
    return source if isinstance(source, tuple) else (source,)


def trimmed(text: str) -> str:
    """`text` without the white space at its ends; NULL if nothing is left."""
    # Most cells start and end with a visible ASCII character, and trimming the others is slow.
    clean = f"ascii({text}) BETWEEN 33 AND 126 AND ascii({text}[-1]) BETWEEN 33 AND 126"
    space = r"[\s\pZ\x{feff}\x{200b}]+"
    return f"CASE WHEN {clean} THEN {text} ELSE nullif(regexp_replace({text}, '^{space}|{space}$', '', 'g'), '') END"


def narrowed(text: str) -> str:
    """`text` with the full-width digits and marks of East Asian keyboards as plain ones."""
    plain = f"translate({text}, '０１２３４５６７８９．，－＋／：', '0123456789.,-+/:')"
    return f"CASE WHEN strlen({text}) = length({text}) THEN {text} ELSE {plain} END"


def composed(text: str) -> str:
    """`text` as it looks: with its accents composed, plain spaces for no-break ones, and no invisible ones."""
    plain = rf"regexp_replace(regexp_replace({text}, '[\x{{feff}}\x{{200b}}]', '', 'g'), '\pZ', ' ', 'g')"
    return f"CASE WHEN strlen({text}) = length({text}) THEN {text} ELSE nfc_normalize({plain}) END"


@dataclass(frozen=True)
class Selection:
    """One part, seen through its table's `columns` and `where`."""

    part: Part
    table: Table

    @cached_property
    def names(self) -> list[str]:
        return [normal(name) for name in self.part.names]

    def position(self, source: Heading) -> int | None:
        """Where a column of the file is, from 0."""
        if isinstance(source, int):
            return source - 1 if source <= len(self.names) else None
        wanted = normal(source)
        found = [at for at, name in enumerate(self.names) if name == wanted]
        found = found or [at for at, name in enumerate(self.names) if name.replace("_", "") == wanted.replace("_", "")]
        found = [at for at in found if self.part.names[at].strip() == source] or found
        require(
            len(found) < 2,
            f"{self.part.label} has {len(found)} columns called `{source}`. "
            "Rename one, or give its position in `columns`.",
        )
        return found[0] if found else None

    def _named(self, source: Heading, option: str) -> int:
        if (at := self.position(source)) is None:
            raise InputError(f"{self.part.label} has no column `{source}`, which `{option}` names. {self._has()}")
        return at

    def _has(self) -> str:
        names = ", ".join(re.sub(r"\s+", " ", name)[:40] for name in self.part.names[:30])
        return f"Its columns are: {names}{', ...' * (len(self.names) > 30)}."

    @cached_property
    def _mapped(self) -> Mapping[str, tuple[int, ...]]:
        return {
            normal(plain): tuple(self._named(one, "columns") for one in _several(source))
            for plain, source in self.table.columns.items()
        }

    def positions(self, plain: str) -> tuple[int, ...]:
        """The columns of the file that make a plain column; none if it is absent."""
        if normal(plain) in self._mapped:
            return self._mapped[normal(plain)]
        taken = {at for group in self._mapped.values() for at in group}
        for name in (plain, *ALIASES.get(plain, ())):
            if (at := self.position(name)) is not None and at not in taken:
                return (at,)
            if name == "date" and set(_YEAR_MONTH_DAY) <= set(self.names):
                return tuple(map(self.names.index, _YEAR_MONTH_DAY))
        if plain == "geometry":
            return tuple(self.part.shapes[:1])
        return self.positions("geometry") if plain in ("lat", "lon") else ()

    def choose(self, columns: Columns) -> list[Column]:
        """Those of `columns` that this part has."""
        present = {column.name for column in every(columns) if self.positions(column.name)}
        chosen, missing = choose(columns, present, self._mapped)
        if missing:
            example = re.findall("`(.*?)`", missing[0])[0]
            raise InputError(
                f"{self.part.label} has no column {'; and no '.join(missing)}. {self._has()} Name yours with "
                f'`columns = {{ {example} = "..." }}` or, if the file has no header, list its names in `header`.'
            )
        return chosen

    def _taken(self, chosen: Sequence[Column]) -> set[int]:
        taken = {at for column in chosen for at in self.positions(column.name)}
        return (
            taken | {at for group in self._mapped.values() for at in group} | set(map(self._filtered, self.table.where))
        )

    def others(self, chosen: Sequence[Column]) -> list[str]:
        """The names of the columns that are left, as they are matched."""
        taken = self._taken(chosen)
        left = {name for at, name in enumerate(self.names) if at not in taken and not _ROW_NUMBERS.fullmatch(name)}
        return sorted((left | set(self._mapped)) - {normal(column.name) for column in chosen})

    def unused(self, chosen: Sequence[Column]) -> list[str]:
        """The file's own names of the columns that are left."""
        taken = self._taken(chosen)
        return [name.strip() for at, name in enumerate(self.part.names) if at not in taken and name.strip()]

    def cell(self, at: int) -> str:
        """A column of the file as text, spelled as `cell_text` does."""
        if at not in self.part.numbers:
            return f"CAST(c{at} AS VARCHAR)"
        return rf"regexp_replace(regexp_replace(c{at}::VARCHAR, '\.0+$', ''), '(\.\d{{3}})$', '\10')"

    def text(self, column: Column) -> str:
        """A plain column as text; NULL if this part lacks it."""
        match self.positions(column.name):
            case ():
                return "NULL::VARCHAR"
            case (day, clock):
                return self._day_and_clock(day, clock)
            case (at,) if self._is_point(column.name):
                coordinate = r"\2" if column.name == "lat" else r"\1"
                return f"regexp_replace({self._shape(at)}, {_POINT}, '{coordinate}')"
            case (at,) if column.kind == "geometry" and at in self.part.binary:
                return f"hex(c{at})"
            case (at,) if at in self.part.zones:
                # A date is a day of the zone that it was given in. A time is converted anyway, and UTC is quicker.
                return dates.with_offset(f"c{at}", self.part.zones[at] if column.kind == "date" else "UTC")
            case (at,):
                return self.cell(at)
            case year_month_day:
                return " || '-' || ".join(map(self._whole, year_month_day))

    def _whole(self, at: int) -> str:
        return rf"regexp_replace({trimmed(self.cell(at))}, '^(\d+)[.,]0$', '\1')"

    def _day_and_clock(self, day: int, clock: int) -> str:
        """A spreadsheet's date comes with a midnight, and its time may come with a day. A bare number is an hour."""
        date = f"regexp_replace({self._whole(day)}, '[T ]00?:00(:00([.]0+)?)?$', '')"
        time = rf"regexp_replace({self._whole(clock)}, '^(1899|1900|1970)-\d\d-\d\d[T ]', '')"
        time = rf"regexp_replace({time}, '^(\d\d?)$', '\1:00')"
        # Where hours run from 1 to 24, the last belongs to its day.
        return f"{date} || ' ' || regexp_replace({time}, '^24:00(:00)?$', '23:59:59')"

    def _shape(self, at: int) -> str:
        """A column of shapes as WKT."""
        if at in self.part.binary:
            return f"coalesce(try(ST_GeomFromWKB(c{at}))::VARCHAR, hex(c{at}))"
        text = self.cell(at)
        wkb = f"CASE WHEN starts_with({text}, '0') THEN try(ST_GeomFromWKB(unhex({text})))::VARCHAR END"
        return f"coalesce({wkb}, {text})"

    def _is_point(self, plain: str) -> bool:
        return plain in ("lat", "lon") and self.positions("lat") == self.positions("lon")

    def alone(self, plain: str) -> int | None:
        """The position of a plain column that is one whole column of the file."""
        group = self.positions(plain)
        return group[0] if len(group) == 1 and not self._is_point(plain) else None

    def _filtered(self, name: str) -> int:
        group = self.positions(name) if self.position(name) is None else ()
        return group[0] if len(group) == 1 else self._named(name, "where")

    def filters(self) -> dict[str, str]:
        """The text of each column that `where` tests."""
        return {
            name: f"coalesce({composed(trimmed(self.cell(self._filtered(name))))}, '')" for name in self.table.where
        }

    def kept(self) -> str:
        """Whether `where` keeps a row."""
        tests = [among(text, self.table.where[name]) for name, text in self.filters().items()]
        return " AND ".join(tests) or "true"


def among(text: str, values: tuple[Value, ...]) -> str:
    """Whether `text` is one of `values`. Text must match exactly, and a number by its value."""
    tests = []
    for value in values:
        if isinstance(value, bool):
            tests.append(f"try_cast({text} AS BOOLEAN) = {value}")
        elif isinstance(value, int | float):
            tests.append(f"try_cast({text} AS DOUBLE) = {literal(value)}::DOUBLE")
        else:
            tests.append(f"{text} = {composed(literal(cell_text(value).strip()))}")
    return f"coalesce({' OR '.join(tests) or 'false'}, false)"
