"""Text files that hold a table without being one: JSON and HURDAT2."""

import json
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from urbanshift_jax.errors import InputError, require

RADII = tuple(f"radius_{knots}_{quadrant}" for knots in (34, 50, 64) for quadrant in ("ne", "se", "sw", "nw"))
STORM = re.compile(r'\s*"?([A-Z]{2}\d{6})"?,[\s"]*([^,]*?)[\s"]*,[\s"]*(\d+)\b')
_FIX = re.compile(r"\s*(\d{4})(\d\d)(\d\d),\s*(\d{1,4}),[^,]*,[^,]*,(.*)")
_POSITION = re.compile(r"\s*(\d+\.?\d*)([NS]),\s*(-?\d+\.?\d*)([EW]),(.*)")
_UNKNOWN = ("-99", "-999")


def _parse(text: str, label: str) -> Any:
    """A JSON document; or the list of the documents on its lines."""
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"{label} is JSON that is nested too deeply to be a table.") from None
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise _not_json(label, error.msg, error.lineno) from None
    records = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise _not_json(label, error.msg, number) from None
    return records


def _not_json(label: str, cause: str, line: int) -> InputError:
    return InputError(f"{label} is not valid JSON or GeoJSON: {cause} at line {line}. Export it again.")


def read_json(text: str, label: str) -> pd.DataFrame | bytes:
    """The records of a JSON file; or, if it holds features, a GeoJSON collection of them for GDAL to read."""
    document = _parse(text.replace("\x1e", ""), label)
    match document:
        case {"type": "Topology"}:
            return text.encode()
        case {"features": list() as features} if _all_are(dict, features):
            regular = document.get("type") == "FeatureCollection" and all(
                one.get("type") == "Feature" for one in features
            )
            return text.encode() if regular else _collection(features, document.get("crs"))
        case {"type": "Feature"}:
            return _collection([document], document.get("crs"))
        case [{"type": "Feature"}, *_] if _all_are(dict, document):
            # GDAL's own reader of these lines passes over a broken one, and takes ids such as 2020/04/03 for dates.
            return _collection(document, document[0].get("crs"))
        case [str(), str() as table, _, list() as times]:
            return _scikit_mobility(table, times, label)
        case {"columns": list() as names, "data": list() as rows} if _all_are(list, rows):
            require({len(row) for row in rows} <= {len(names)}, f"{label} has rows that do not match its `columns`.")
            return pd.DataFrame(rows, columns=names, dtype=object)
        case dict():
            # An API wraps its records in an object. Otherwise the object is the one record.
            wrapped = [value for value in document.values() if isinstance(value, list) and value]
            lone = not any(isinstance(value, dict | list) for value in document.values())
            document = wrapped[0] if len(wrapped) == 1 else [document] if lone else None
    if not (isinstance(document, list) and _all_are(dict, document)):
        raise InputError(f'{label} is JSON, but neither GeoJSON nor records, as in [{{"date": ..., "visits": ...}}].')
    return pd.DataFrame(document, dtype=object)


def _all_are(kind: type, values: Iterable[object]) -> bool:
    return all(isinstance(value, kind) for value in values)


def _collection(features: Iterable[dict[str, object]], system: object) -> bytes:
    """GDAL passes over a feature whose `type` is misspelt, so each is given the right one."""
    features = [one | {"type": "Feature"} for one in features]
    return json.dumps(
        {"type": "FeatureCollection", "features": features} | ({"crs": system} if system else {})
    ).encode()


def _scikit_mobility(text: str, times: list[str], label: str) -> pd.DataFrame:
    try:
        table = json.loads(text)
        frame = pd.DataFrame(table["data"], columns=table["columns"], dtype=object)
        return frame.assign(**{name: pd.to_datetime(frame[name].astype(float), unit="s") for name in times})
    except ValueError, KeyError, TypeError:
        raise InputError(f"{label} is not a whole file from `skmob.write`. Write it again.") from None


def read_hurdat2(lines: Iterable[str], label: str) -> pd.DataFrame:
    """One row for each fix of each storm. A fix whose position is mistyped has its time alone."""
    rows = []
    storm = name = ""
    left = 0
    for number, line in enumerate(lines, 1):
        line = line.replace('"', "")
        if (header := STORM.match(line)) and not left:
            storm, name, left = header[1], header[2], int(header[3])
        elif (fix := _FIX.match(line)) and left and line.count(",") >= 18:
            year, month, day, clock, rest = fix.groups()
            time = f"{year}-{month}-{day} {int(clock) // 100:02}:{int(clock) % 100:02}"
            rows.append({"storm": storm, "name": name, "time": time} | _measurements(rest))
            left -= 1
        else:
            require(not line.strip(", \t\r\n"), f"{label}, line {number}: this is not HURDAT2. Download it again.")
    require(not left, f"{label} ends in the middle of storm {storm}. Download it again.")
    return pd.DataFrame(rows, columns=["storm", "name", "time", "lat", "lon", "wind", *RADII, "eye_radius"])


def _measurements(text: str) -> dict[str, float | str | None]:
    """Releases before 2022 lack the last column."""
    if not (position := _POSITION.match(text)):
        return {}
    lat, north, lon, east, rest = position.groups()
    wind, _pressure, *radii = (None if cell.strip() in _UNKNOWN else cell for cell in rest.split(","))
    return {
        "lat": float(lat) * (1 if north == "N" else -1),
        "lon": float(lon) * (1 if east == "E" else -1),
        "wind": wind,
        **dict(zip((*RADII, "eye_radius"), radii, strict=False)),
    }
