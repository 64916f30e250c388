"""Dates and times as people write them, in SQL."""

import re
from dataclasses import dataclass

from urbanshift_jax.tables.database import Database, literal, literals

MOST_DOUBTS = 12
"""The most values that one value may settle the reading of. A month has twelve days that could be months."""

SHORT_YEAR_LAST = "%d %m %y"

_ZONE = literal(r"(:\d\d(?:\.\d+)?(?: ?[AP]M)?) ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)( \d{4})?$")
# Most long tables have times like this, which is known without a regular expression.
_ISO = "____-__-_____:__:__"
_CLOCK = literal(r"(?i)[T ](\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?)(?: ?([AP]M))?")
_EPOCH = literal(r"1\d{9}(\.\d+|\d{3}|\d{6}|\d{9})?")
_NUMERIC = literal(r"^(\d\d?)([-/. ])[-/. ]*(\d\d?)[-/. ]+(\d\d(?:\d\d)?)\b")
_WITH_MONTH_NAME = tuple(
    f"{weekday}{day} {year}"
    for weekday in ("", "%a ", "%A ")
    for day in ("%b %d", "%d %b", "%B %d", "%d %B")
    for year in ("%y", "%Y")
)
_RESPELLINGS = (
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)[T ]?(\d\d)(\d\d)(\d\d)", r"\1-\2-\3T\4:\5:\6"),
    (r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)", r"\1-\2-\3T\4:\5"),
    (r"^([12])\.(\d{7})[eE]\+?0?7$", r"\1\2"),
    (r"[\pZ\s]+", " "),
    (r" ?(\d+)[時时시] ?(\d\d)[分분]$", r" \1:\2"),
    (r"(?:午前|上午|오전) ?(\d+:[\d:]+)", r" \1 AM"),
    (r"(?:午後|下午|오후) ?(\d+:[\d:]+)", r" \1 PM"),
)


@dataclass(frozen=True)
class Style:
    """How a column's dates are written, as far as its values tell.

    Attributes:
        forms: The strptime formats of its dates that are three numbers with the year last.
        timed: Whether its dates have times of day. If not, midnight in any zone is a plain date.
        offsets: The least and greatest offset, in minutes, that is evidently the city's own.
    """

    forms: tuple[str, ...] = ()
    timed: bool = False
    offsets: tuple[int, int] | None = None


def forms(database: Database, rows: str, text: str) -> tuple[str, ...]:
    """The order of day and month in dates such as 13/04/2020 in this column; none if nothing settles it."""
    query = f"""
        SELECT count(*) FILTER (a > 12), count(*) FILTER (b > 12), count(*) FILTER (a <= 12 AND b <= 12 AND a <> b),
               count(DISTINCT a), count(DISTINCT c), bool_or(mark = '-'), min(c) < 100
        FROM (SELECT DISTINCT part.a::INT AS a, part.mark, part.b::INT AS b, part.c::INT AS c
              FROM (SELECT regexp_extract(x, {_NUMERIC}, ['a', 'mark', 'b', 'c']) AS part
                    FROM (SELECT DISTINCT {text} AS x FROM {rows}) WHERE regexp_matches(x, {_NUMERIC})))"""
    day_first, month_first, doubts, firsts, lasts, dashed, short = database.rows(query)[0]
    if max(day_first, month_first) <= (doubts > MOST_DOUBTS):
        return ()
    if month_first >= day_first:
        return ("%m %d %y", "%m %d %Y")
    # 20/04/13 may also start with its year. Years change more slowly than days, and dashes suggest ISO's order.
    year_last = firsts >= 2 * lasts or (firsts == lasts == 1 and not dashed)
    return (SHORT_YEAR_LAST, "%d %m %Y") if short and year_last else ("%d %m %Y",)


def times_of_day(database: Database, rows: str, text: str, date_format: str | None, order: tuple[str, ...]) -> Style:
    """The whole `Style` of a column of dates, whose `forms` are `order`."""
    distinct = f"(SELECT DISTINCT {text} AS x FROM {rows})"
    if not database.rows(f"FROM {distinct} WHERE {has_time('x')} LIMIT 1"):
        return Style(order)
    parsed = parse(distinct, "x", "w", "z", date_format, order)
    ((total, timed, usual, shifted),) = database.rows(
        "SELECT count(*), count(*) FILTER (w <> w::DATE), quantile_disc(z, 0.5) FILTER (w <> w::DATE),"
        f" count(*) FILTER (w <> w::DATE AND abs(z) = 60) FROM {parsed}"
    )
    # An offset of 0 is UTC, unless it has a summer time beside it, as London's has.
    local = usual is not None and (usual != 0 or 20 * shifted > timed)
    return Style(forms=order, timed=3 * timed >= total, offsets=(usual - 60, usual + 60) if local else None)


def has_time(text: str) -> str:
    """Whether `text` spells more than a day."""
    return rf"(contains({text}, ':') OR regexp_matches({text}, '\d{{10}}|\d[T ]\d{{4,}}(Z|[+-]|$)|\dT\d|[時时시]'))"


def could_be_either(text: str) -> str:
    """Whether `text` is a date whose fields could come in more than one order."""
    return f"regexp_matches({text}, {_NUMERIC})"


def parse(rows: str, text: str, written: str, minutes: str, date_format: str | None, order: tuple[str, ...]) -> str:
    """`rows` with two more columns: the TIMESTAMP that is `written` in `text`, and its offset in `minutes`."""
    spelled = f"{written}_spelled"
    bare = f"{written}_bare"
    steps = {
        spelled: text if date_format else _respelled(text),
        minutes: _offset(spelled),
        bare: _without_zone(spelled, minutes),
        written: _as_written(bare, date_format, order),
    }
    for name, step in steps.items():
        rows = f"(SELECT *, {step} AS {name} FROM {rows})"
    return rows


def _respelled(text: str) -> str:
    """`text` with ISO's compact times, exponents, odd spaces and East Asian clocks in their usual forms."""
    usual = text
    for pattern, replacement in _RESPELLINGS:
        usual = f"regexp_replace({usual}, {literal(pattern)}, {literal(replacement)}, 'g')"
    signs = literal(r"^[12][.]\d{7}[eE]|^(19|20)\d{6}(T| ?\d{6}\b)|[^ -~]|  ")
    odd = f"strlen({text}) > 10 AND regexp_matches({text}, {signs})"
    return f"CASE WHEN {text} LIKE '{_ISO}%' THEN {text} WHEN {odd} THEN {usual} ELSE {text} END"


def _offset(text: str) -> str:
    """The minutes east of UTC that `text` states; NULL if it states none. A Unix time is in UTC."""
    zone = f"replace(regexp_extract({text}, {_ZONE}, 2), ':', '')"
    minutes = f"try_cast({zone}[:3] AS INT) * 60 + try_cast({zone}[1] || '0' || {zone}[4:] AS INT)"
    return (
        f"CASE WHEN {text} LIKE '{_ISO}' THEN NULL"
        f" WHEN {text} LIKE '{_ISO}Z' OR {text} LIKE '{_ISO}+00:00' THEN 0"
        f" WHEN strlen({text}) > 12 AND regexp_matches({text}, {_ZONE}) THEN coalesce({minutes}, 0)"
        f" WHEN {text}[1] = '1' AND regexp_full_match({text}, {_EPOCH}) THEN 0 END"
    )


def _without_zone(text: str, minutes: str) -> str:
    """`text` without its offset, given the column that holds its `_offset`."""
    whole_seconds = f"{text} LIKE '{_ISO}Z' OR {text} LIKE '{_ISO}+__:__' OR {text} LIKE '{_ISO}-__:__'"
    return (
        f"CASE WHEN {minutes} IS NULL THEN {text} WHEN {whole_seconds} THEN {text}[:19]"
        f" WHEN {text} LIKE '{_ISO}.%Z' THEN {text}[:-2]"
        rf" ELSE regexp_replace({text}, {_ZONE}, '\1\3') END"
    )


def _as_written(text: str, date_format: str | None, order: tuple[str, ...]) -> str:
    """The TIMESTAMP that `text`, which has no offset, spells; or NULL."""
    day = rf"trim(regexp_replace(regexp_replace({text}, {_CLOCK}, ''), '[^A-Za-z0-9]+', ' ', 'g'))"
    clock, half = (f"regexp_extract({text}, {_CLOCK}, {group})" for group in (1, 2))
    time = (
        f"CASE WHEN {clock} = '' THEN TIME '00:00' WHEN {half} = '' THEN try_cast({clock} AS TIME)"
        f" ELSE try_strptime({clock} || {half}, ['%I:%M%p', '%I:%M:%S%p'])::TIME END"
    )
    date = (
        rf"CASE WHEN regexp_matches({day}, '^\d{{8}}( 0)?$') THEN try_strptime({day}[:8], '%Y%m%d')"
        rf" WHEN regexp_matches({day}, '^\d{{4}} ') THEN try_strptime({day}, ['%Y %m %d', '%Y %b %d'])"
        rf" WHEN regexp_matches({day}, '^(0?[1-9] 0?[1-9]|1[012] 1[012]) \d{{4}}$')"
        f" AND split_part({day}, ' ', 1) = split_part({day}, ' ', 2) THEN try_strptime({day}, '%d %m %Y')"
        f" ELSE try_strptime({day}, {literals(order + _WITH_MONTH_NAME)}) END"
    )
    # Seconds, milliseconds, microseconds or nanoseconds: the first ten digits are always the seconds.
    microseconds = f"try_cast(rpad(replace({text}, '.', ''), 16, '0') AS BIGINT)"
    readings = [
        rf"CASE WHEN {text} LIKE '{_ISO}' OR regexp_full_match({text}, '\d{{4}}-\d\d-\d\d([T ][\d:.]+)?')"
        f" THEN try_cast({text} AS TIMESTAMP) END",
        f"CASE WHEN regexp_full_match({text}, {_EPOCH}) THEN make_timestamp({microseconds}) END",
        f"({date})::DATE + ({time})",
    ]
    if date_format:
        readings.insert(0, f"try_strptime({text}, {literal(re.sub(r' ?%[zZ]|Z$', '', date_format))})::TIMESTAMP")
    return f"coalesce({', '.join(readings)})"


def in_utc(written: str, minutes: str, written_zone: str | None) -> str:
    """The time in UTC of one that is `written` with an offset of `minutes`, or else in `written_zone`; or NULL."""
    stated = f"{written} - to_minutes({minutes})"
    return f"coalesce({stated}, {from_zone(written, written_zone)})" if written_zone else stated


def from_zone(time: str, zone: str) -> str:
    """The time in UTC of one in `zone`. An hour that the clocks repeat is taken for the later."""
    return f"timezone({literal(zone)}, {time})::TIMESTAMP"


def to_zone(time: str, zone: str) -> str:
    """The time in `zone` of one in UTC."""
    return f"timezone({literal(zone)}, make_timestamptz(epoch_us({time})))"


def with_offset(instant: str, zone: str) -> str:
    """An instant as text, by the clock of `zone`: a name, or an offset such as +09:00."""
    utc = f"{instant}::TIMESTAMP"
    if zone == "UTC":
        return f"{utc}::VARCHAR || 'Z'"
    if fixed := re.fullmatch(r"([+-])(\d\d):?(\d\d)", zone):
        return f"({utc} {fixed[1]} to_minutes({60 * int(fixed[2]) + int(fixed[3])}))::VARCHAR || '{zone}'"
    local = to_zone(utc, zone)
    minutes = f"date_diff('minute', {utc}, {local})"
    return f"{local}::VARCHAR || printf('%+03d:%02d', {minutes} // 60, abs({minutes}) % 60)"
