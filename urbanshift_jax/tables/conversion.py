"""From cells to typed values, with a verdict on each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from urbanshift_jax.tables import dates, numbers
from urbanshift_jax.tables.columns import NUMERIC, TEMPORAL, TEXTUAL, Column
from urbanshift_jax.tables.database import Database, literal, literals
from urbanshift_jax.tables.selection import among, composed, narrowed, trimmed
from urbanshift_jax.tables.table import Table

BLANKS = ("na", "n/a", "nan", "nat", "null", "none", "#n/a", "<na>", ".", "-", "–", "—")
"""What stands for a missing number or date, in any letter case."""

_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "合計", "合计", "합계")
_UTC = ("UTC", "Etc/UTC", "GMT", "Etc/GMT")
_SWAPPED = "Latitude and longitude may be swapped (set `columns`), or in metres (convert them to WGS 84 degrees)."
# No city lies south of 60° S or north of 84° N, and most of the Americas' longitudes do.
_BOUNDS = frozendict({"count": (0, 1e15), "integer": (-2e9, 2e9), "latitude": (-60, 84), "longitude": (-180, 180)})
_EMPTY_SHAPE = literal(r"(?i)(SRID=\d+;)?[A-Z ]+ EMPTY")


@dataclass(frozen=True)
class Rule:
    """A row that meets the SQL `condition` is dropped for `reason`; or, with a `column`, is an error in that column."""

    condition: str
    reason: str
    column: int | None = None


@dataclass(frozen=True)
class Conversion:
    """Turns rows with columns `kept`, r0, r1, ... into typed columns and `verdict`: 0, or the first rule met, from 1.

    Attributes:
        key: The names of the columns that identify a row.
        doubles: The positions of those `columns` whose cells are numbers already; the others are text.
        zone: The city's time zone.
        drops: A publisher's own reasons to drop a row, as conditions on the plain columns.
        marks, styles: By position, the decimal mark of each column of numbers, and the style of each of dates.
        sampled: Whether those were taken from the first rows alone.
    """

    table: Table
    columns: Sequence[Column]
    key: Sequence[str]
    doubles: frozenset[int]
    zone: str | None
    drops: Mapping[str, str]
    marks: Mapping[int, str | None] = frozendict()
    styles: Mapping[int, dates.Style] = frozendict()
    sampled: bool = False

    def cleaned(self, rows: str) -> str:
        """`rows` with t0, t1, ...: each cell trimmed, and NULL where it is missing."""
        cells = (f"{f'r{at}' if at in self.doubles else trimmed(f'r{at}')} AS s{at}" for at in range(len(self.columns)))
        values = (f"{self._present(at, column)} AS t{at}" for at, column in enumerate(self.columns))
        return f"(SELECT *, {', '.join(values)} FROM (SELECT *, {', '.join(cells)} FROM {rows}))"

    def _present(self, at: int, column: Column) -> str:
        absent = [among(f"s{at}::VARCHAR", self.table.missing)] if self.table.missing else []
        if at in self.doubles:
            absent.append(f"isnan(s{at})")
            absent += [f"s{at} = try_cast({literal(one)} AS DOUBLE)" for one in self.table.missing]
        elif column.kind in NUMERIC + TEMPORAL:
            absent.append(f"(strlen(s{at}) < 5 AND lower(s{at}) IN {literals(BLANKS)})")
        elif column.kind == "geometry":
            absent.append(f"regexp_full_match(s{at}, {_EMPTY_SHAPE})")
        cell = narrowed(f"s{at}") if column.kind in NUMERIC + TEMPORAL and at not in self.doubles else f"s{at}"
        return f"CASE WHEN {' OR '.join(absent)} THEN NULL ELSE {cell} END" if absent else cell

    def spelled(self, database: Database, rows: str, delimiter: str | None) -> Conversion:
        """This conversion with its `marks` and `styles`, as far as `rows` settle them."""
        kept = f"(FROM {self.cleaned(rows)} WHERE kept)"
        texts = {at: column for at, column in enumerate(self.columns) if at not in self.doubles}
        numeric = {at: column for at, column in texts.items() if column.kind in NUMERIC}
        marks: dict[int, str | None] = dict.fromkeys(numeric, self.table.decimal)
        if not self.table.decimal:
            found = numbers.decimal_marks(database, kept, {f"t{at}": numeric[at] for at in numeric}, delimiter)
            marks = {at: found[f"t{at}"] for at in numeric}
        styles = {}
        for at, column in texts.items():
            if column.kind in TEMPORAL:
                forms = () if self.table.date_format else dates.forms(database, kept, f"t{at}")
                styles[at] = dates.Style(forms=forms, timed=True)
            if column.kind == "date":
                styles[at] = dates.times_of_day(database, kept, f"t{at}", self.table.date_format, styles[at].forms)
        return replace(self, marks=marks, styles=styles)

    @property
    def local_zone(self) -> str | None:
        """The zone of the times that come out."""
        return self.zone or (None if self.table.timezone in _UTC else self.table.timezone)

    @property
    def guesses_year(self) -> bool:
        """Whether dates such as 13/04/20 are taken to end with their year, which only all of them can suggest."""
        return any(dates.SHORT_YEAR_LAST in style.forms for style in self.styles.values())

    @property
    def keyed(self) -> bool:
        """Whether the table has all of its key."""
        return bool(self.key) and set(self.key) <= {column.name for column in self.columns}

    @property
    def hourly(self) -> int | None:
        """The position of the dates, if the table holds places' counts for parts of days."""
        if len(self.key) == 2 and any(column.kind == "count" for column in self.columns):
            dated = (at for at, column in enumerate(self.columns) if column.kind == "date" and column.name in self.key)
            return next((at for at in dated if self.styles[at].timed), None)
        return None

    @property
    def clock(self) -> int | None:
        """The position of the time of day by which rows are told apart, if they are."""
        timed = (at for at, column in enumerate(self.columns) if column.kind == "time" and column.name in self.key)
        return next(timed, self.hourly) if self.keyed else None

    def query(self, rows: str) -> str:
        """A query that adds v0, v1, ... and `verdict` to the `cleaned` rows."""
        query = self.cleaned(rows)
        for at, style in self.styles.items():
            query = dates.parse(query, f"t{at}", f"w{at}", f"z{at}", self.table.date_format, style.forms)
        values = ", ".join(f"{self._value(at, column)} AS v{at}" for at, column in enumerate(self.columns))
        verdicts = " ".join(f"WHEN {rule.condition} THEN {at}" for at, rule in enumerate(self.rules(), 1))
        return f"(SELECT *, (CASE {verdicts} ELSE 0 END)::USMALLINT AS verdict FROM (SELECT *, {values} FROM {query}))"

    def _value(self, at: int, column: Column) -> str:
        if column.kind in TEXTUAL:
            return composed(f"t{at}")
        if column.kind in NUMERIC and at not in self.doubles:
            return numbers.number(f"t{at}", column, self.marks[at])
        if column.kind not in TEMPORAL:
            return f"t{at}"
        if self.local_zone is None:
            return f"w{at}"
        local = dates.to_zone(self._utc(at), self.local_zone)
        return f"CASE WHEN ({self._foreign(at)}) AND {self._is_instant(at)} THEN {local} ELSE w{at} END"

    def _foreign(self, at: int) -> str:
        """Whether a time is written by another clock than the city's."""
        return "true" if self.table.timezone not in (None, self.local_zone) else f"z{at} IS NOT NULL"

    def _utc(self, at: int) -> str:
        zone = None if self.table.timezone == self.local_zone else self.table.timezone
        return dates.in_utc(f"w{at}", f"z{at}", zone)

    def _is_instant(self, at: int) -> str:
        """Midnight, in whatever zone, is how programs write a plain date. Among other hours it is one of them."""
        if self.columns[at].kind == "time":
            return "true"
        return f"(w{at} <> w{at}::DATE OR {dates.has_time(f't{at}') if self.styles[at].timed else 'false'})"

    def output(self, integer: str) -> str:
        """The columns of `query` to keep: v0, v1, ..., `verdict`, and with a `clock` its time in `utc`.

        A whole number that overflows a narrow type raises.
        """
        whole = "try_cast({} AS INTEGER)" if integer == "INTEGER" else "{}::" + integer
        types = {"integer": whole, "date": "try_cast({} AS DATE)" if self.hourly is None else "{}"}
        cells = [f"{types.get(column.kind, '{}').format(f'v{at}')} AS v{at}" for at, column in enumerate(self.columns)]
        if self.clock is not None:
            cells.append(f"try({self._utc(self.clock)}) AS utc")
        return ", ".join([*cells, "verdict"])

    def rules(self) -> list[Rule]:
        values = {column.name: f"v{at}" for at, column in enumerate(self.columns)}
        rules = [
            Rule("NOT kept", "left out by `where`"),
            Rule(" AND ".join(f"t{at} IS NULL" for at in range(len(self.columns))), "blank row"),
            *(Rule(condition.format_map(values), reason) for reason, condition in self.drops.items()),
        ]
        texts = [at for at in range(len(self.columns)) if at not in self.doubles]
        if undated := " OR ".join(f"v{at} IS NULL" for at in self.styles):
            labelled = " OR ".join(f"lower(t{at}) IN {literals(_TOTALS)}" for at in texts)
            rules.append(Rule(f"CASE WHEN {undated} THEN {labelled} END", "row of totals"))
        for at, column in enumerate(self.columns):
            rules += [Rule(condition, reason, at) for condition, reason in self._faults(at, column)]
        rules += [
            Rule(f"t{at} IS NULL", f"blank {column.name}")
            for at, column in enumerate(self.columns)
            if column.blank == "drop"
        ]
        point = [f"v{at} = 0" for at, column in enumerate(self.columns) if column.kind in ("latitude", "longitude")]
        return rules + [Rule(" AND ".join(point), "coordinates 0, 0")] * (len(point) == 2)

    def _faults(self, at: int, column: Column) -> list[tuple[str, str]]:
        """Conditions, each with what to say after the cell's text."""
        text, value = f"t{at}", f"v{at}"
        unread = f"{text} IS NOT NULL AND {value} IS NULL"
        faults = [(f"{text} IS NULL", "is blank. Fill it in, or remove the row.")] * (column.blank == "error")
        if column.kind in NUMERIC:
            if column.kind in ("latitude", "longitude") and at not in self.doubles:
                shape = f"{unread} AND regexp_matches({text}, '^[A-Z ]{{7,}}[(]')"
                faults.append((shape, "is not a point. Give points, such as the shapes' centroids."))
            if at not in self.doubles:
                faults += [
                    (
                        f"{unread} AND {numbers.looks_numeric(text)} AND regexp_matches({text}, '[0-9]')",
                        "could have a decimal mark or a thousands separator. Write the column's numbers in one way, "
                        'or set the table\'s `decimal` to "." or ",".',
                    ),
                    (unread, "is not a number. Mend it or, if it stands for a blank, list it in `missing`."),
                ]
            low, high = _BOUNDS.get(column.kind, (-1e30, 1e30))
            low, high = (low if column.low is None else column.low), (high if column.high is None else column.high)
            remedy = "Mend it or, if it stands for a blank, list it in `missing`."
            remedy = _SWAPPED if column.kind in ("latitude", "longitude") else remedy
            bounds = f"is not between {low:g} and {high:g}. {remedy}"
            faults.append((f"{value} NOT BETWEEN {low!r}::DOUBLE AND {high!r}::DOUBLE", bounds))
            if column.kind == "integer":
                faults.append((f"{value} <> floor({value})", "is not a whole number."))
        elif column.kind in TEMPORAL:
            if given := self.table.date_format:
                faults.append((unread, f"is not a date of the form {given!r}. Mend it, or `date_format`."))
            faults += [
                (
                    f"{unread} AND {dates.could_be_either(text)}",
                    "does not settle the order of day, month and year, or breaks the order of the other rows. "
                    'Set the table\'s `date_format`, such as "%d/%m/%Y" or "%m/%d/%y".',
                ),
                (
                    rf"{unread} AND regexp_full_match({text}, '\d{{5}}([.,]\d+)?')",
                    "may be a spreadsheet's day number, which no `date_format` reads. Format the column as dates.",
                ),
                (unread, 'is not a date. Mend it, or set the table\'s `date_format`, such as "%d/%m/%Y %H:%M".'),
                (
                    f"w{at} NOT BETWEEN TIMESTAMP '1750-01-01' AND TIMESTAMP '2200-01-01'",
                    "is not between the years 1750 and 2200. Mend it, or the table's `date_format`.",
                ),
            ]
            if self.sampled and not self.styles[at].timed:
                faults.append((f"w{at} <> w{at}::DATE", "has a time of day, so all the rows must be looked at."))
            if self.local_zone is None:
                offsets = self.styles[at].offsets
                local = "coalesce(z{} BETWEEN {} AND {}, false)".format(at, *offsets) if offsets else "false"
                faults.append(
                    (
                        f"{self._foreign(at)} AND {self._is_instant(at)} AND NOT {local}",
                        "is in UTC or has an offset, and the local time is needed. "
                        'Set `timezone` to the city\'s, such as "Asia/Tokyo".',
                    )
                )
        elif column.kind == "id":
            faults.append(
                (
                    f"strlen({text}) > 6 AND contains({text}, '+')"
                    rf" AND regexp_full_match({text}, '\d([.,]\d+)?[eE]\+\d+')",
                    "is an id that a spreadsheet has rounded. Export the column again as text.",
                )
            )
        return faults
