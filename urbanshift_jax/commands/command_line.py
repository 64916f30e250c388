"""The command that repeats a report. Reports get passed around, so it shows no person and no absolute path."""

import datetime
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from numbers import Number
from pathlib import Path
from typing import Any

from urbanshift_jax.runs.run import PERSONAL_OPTIONS, PERSONAL_TABLES


def command_line(name: str, arguments: Sequence[Any], options: Mapping[str, Any], overrides: Mapping[str, Any]) -> str:
    """What was given in memory shows as a placeholder, and so do the folders of a path outside the working directory.

    >>> print(command_line("check", ["/home/a/my study.toml"], {"data": None}, {"pings.where.person": [7]}))
    urbanshift check '…/my study.toml' --set 'pings.where.person=<withheld>'
    """
    words = ["urbanshift", name]
    words += ["<given in Python>" if isinstance(one, Mapping) else _relative(one) for one in arguments]
    for option, value in options.items():
        if value is not None:
            words += [f"--{option}", _relative(value)]
    for key, value in overrides.items():
        words += ["--set", f"{key}={_toml(value, key.split('.'))}"]
    return shlex.join(words)


def _relative(value: object) -> str:
    path = Path(str(value))
    if not path.is_absolute():
        return str(value)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else f"…/{path.name}"


def _toml(value: Any, key: list[str]) -> str:
    if key[0] in PERSONAL_TABLES and set(key[1:2]) & set(PERSONAL_OPTIONS):
        return "<withheld>"
    match value:
        case Mapping():
            pairs = (f"{json.dumps(name)} = {_toml(inner, [*key, name])}" for name, inner in value.items())
            return f"{{{', '.join(pairs)}}}"
        case list() | tuple():
            return f"[{', '.join(_toml(inner, key) for inner in value)}]"
        case str() | os.PathLike():
            return json.dumps(_relative(value), ensure_ascii=False)
        case bool():
            return json.dumps(value)
        case Number() | datetime.date():
            return str(value)
        case _:
            return f"<{type(value).__name__}>"
