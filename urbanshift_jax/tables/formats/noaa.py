"""NOAA's daily station weather: GHCN-Daily, wide or long, and the Global Summary of the Day (GSOD)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from urbanshift_jax.errors import InputError, require
from urbanshift_jax.tables.audit import Audit
from urbanshift_jax.tables.columns import Column
from urbanshift_jax.tables.keys import spelling
from urbanshift_jax.tables.source import Source


@dataclass(frozen=True)
class Unit:
    """A value in mm, m/s, °C or hPa is (a value in this unit - `zero`) * `factor`."""

    factor: float = 1.0
    zero: float = 0.0

    def to_metric(self, values: pd.Series) -> pd.Series:
        return (values - self.zero) * self.factor


_INCHES = Unit(25.4)
_FAHRENHEIT = Unit(5 / 9, zero=32)
_KNOTS = Unit(1852 / 3600)
_RAIN = frozendict(standard=_INCHES, metric=Unit(), tenths=Unit(0.1))
_SNOW = frozendict(standard=_INCHES, metric=Unit(), tenths=Unit())
_SPEED = frozendict(standard=Unit(0.44704), metric=Unit(), tenths=Unit(0.1))
_HEAT = frozendict(standard=_FAHRENHEIT, metric=Unit(), tenths=Unit(0.1))

GHCN = frozendict(
    PRCP=("precipitation", _RAIN),
    SNOW=("snowfall", _SNOW),
    SNWD=("snow_depth", _SNOW),
    AWND=("wind", _SPEED),
    WSF2=("fastest_wind", _SPEED),
    WSF5=("gust", _SPEED),
    TAVG=("temperature", _HEAT),
    TMAX=("max_temperature", _HEAT),
    TMIN=("min_temperature", _HEAT),
)
"""Each element's plain name, and its unit for each choice of `units`."""

GSOD = frozendict(
    PRCP=("precipitation", _INCHES, 99.99),
    SNDP=("snow_depth", _INCHES, 999.9),
    WDSP=("wind", _KNOTS, 999.9),
    MXSPD=("fastest_wind", _KNOTS, 999.9),
    GUST=("gust", _KNOTS, 999.9),
    TEMP=("temperature", _FAHRENHEIT, 9999.9),
    MAX=("max_temperature", _FAHRENHEIT, 9999.9),
    MIN=("min_temperature", _FAHRENHEIT, 9999.9),
    SLP=("pressure", Unit(), 9999.9),
)
"""Each element's plain name, its unit, and what it holds when it is missing."""
GSOD_ALONE = ("wdsp", "mxspd", "sndp", "frshtt", "temp_attributes")

_DATE = Column("date", "date", history=True)
_STATION = Column("station", "id")
_KEY = ("station", "date")
# The flags are measurement, quality, source and time.
_FAILED = r"[^,]*,\s*[^,\s]"


def _number(name: str) -> Column:
    return Column(name, "number", required=False, blank="keep")


def _flags(name: str) -> Column:
    return Column(name, "text", required=False, blank="keep")


def _flagged(rows: pd.DataFrame, name: str, pattern: str) -> pd.Series:
    return rows[name].str.match(pattern, na=False) if name in rows else pd.Series(False, rows.index)


def _units(source: Source) -> str:
    if source.table.units is None:
        raise InputError(
            f'{source.label} is GHCN-Daily, whose header does not tell its units. Set `units` to "standard" (inches, '
            'mph, °F) or "metric", as it was ordered from Climate Data Online; "tenths" is for a station file.'
        )
    return source.table.units


def _with_blanks(source: Source) -> Source:
    return replace(source, table=source.table.model_copy(update={"missing": (*source.table.missing, -9999, 9999)}))


def ghcn(source: Source) -> Source:
    """GHCN-Daily with a column for each element. Values that failed NOAA's checks are blank."""
    if source.table.units is None and "STATION" not in source.parts[0].names:
        return source
    # GSOD's stations are numbered, where GHCN's start with their country.
    stations = replace(source, audit=Audit()).scan([_DATE, _STATION]).select("station").distinct().df()["station"]
    if stations.str.fullmatch(r"[A\d]\d{9,10}").mean() > 0.5:
        return gsod(source)
    units = _units(source)
    columns = [one for code in GHCN for one in (_number(code), _flags(f"{code}_ATTRIBUTES"))]
    rows = _with_blanks(source).read([_DATE, _STATION, *columns], key=_KEY)
    failed = {code: _flagged(rows, f"{code}_ATTRIBUTES", _FAILED) for code in GHCN}
    return _ghcn(source, rows, {code: rows[code] for code in GHCN if code in rows}, failed, units)


def ghcn_long(source: Source) -> Source:
    """GHCN-Daily with a row for each element: NOAA's own files, which are in tenths, or its API's records."""
    own = "data_value" in source.names
    units = source.table.units or ("tenths" if own else _units(source))
    names = {"value": "data_value"} if own else {"element": "datatype"}
    if "station" not in source.names and "id" in source.names:
        names["station"] = "id"
    station = replace(_STATION, required=False)
    columns = [
        _DATE,
        station,
        Column("element", "category"),
        Column("value", "number"),
        *map(_flags, ("q_flag", "attributes")),
    ]
    rows = _with_blanks(source.renamed(names)).read(columns, key=(*_KEY, "element"))
    element = rows["element"].map({code: spelling(code).upper() for code in rows["element"].unique()})
    source.drop("an element that is not used", (~element.isin(GHCN)).sum())
    failed = _flagged(rows, "q_flag", r"\S") | _flagged(rows, "attributes", _FAILED)
    values = {code: rows["value"].where(element == code) for code in GHCN}
    return _ghcn(source, rows, values, {code: failed & (element == code) for code in GHCN}, units)


def _ghcn(
    source: Source, rows: pd.DataFrame, values: Mapping[str, pd.Series], failed: Mapping[str, pd.Series], units: str
) -> Source:
    series = {}
    for code, cells in values.items():
        name, by_units = GHCN[code]
        if failed[code].any():
            source.note(f"{failed[code].sum():,} values of {code} failed a quality check, and count as blank.")
        series[name] = by_units[units].to_metric(cells.mask(failed[code]))
    return _daily(source, rows, series, GHCN)


def gsod(source: Source) -> Source:
    """GSOD, whose units are always inches, knots and °F."""
    require(source.table.units in (None, "standard"), f"{source.label} is GSOD, and not GHCN-Daily. Remove `units`.")
    rows = source.read([_DATE, _STATION, *map(_number, GSOD), _flags("PRCP_ATTRIBUTES")], key=_KEY)
    if "PRCP" in rows:
        # H marks a total of 0 on a day whose hourly reports had rain.
        rows["PRCP"] = rows["PRCP"].mask(_flagged(rows, "PRCP_ATTRIBUTES", "H"))
    series = {
        name: unit.to_metric(rows[code].mask(rows[code] == missing))
        for code, (name, unit, missing) in GSOD.items()
        if code in rows
    }
    source.note("This is NOAA's GSOD, whose days are those of UTC.")
    return _daily(source, rows, series, GSOD)


def _daily(source: Source, rows: pd.DataFrame, series: Mapping[str, pd.Series], codes: Mapping[str, object]) -> Source:
    """`date`, and the mean over stations of each of the `series` that has a value."""
    daily = pd.DataFrame(series, rows.index).dropna(axis=1, how="all").groupby(rows["date"]).mean()
    require(daily.shape[1], f"{source.label} has no value of {', '.join(codes)}.")
    if "station" in rows and (stations := rows["station"].nunique()) > 1:
        source.note(f"Each day is the mean of those of the {stations} stations that reported.")
    return source.derive(daily)
