"""Studies and scenarios: TOML files, checked key by key."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

import pydantic

from urbanshift_jax.errors import InputError
from urbanshift_jax.training import Training


class Settings(pydantic.BaseModel):
    """A section of a study or a scenario. It is frozen, and an unknown key is an error."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Study(Settings):
    """What every task's study has. A task adds its tables, its `model` section and its `PRESETS`."""

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = frozendict()

    task: str
    preset: Literal["default", "paper"] = "default"
    training: Training = Training()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return merge(cls.PRESETS.get(str(given.get("preset", "default")), {}), given)


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, section by section."""
    merged = dict(base)
    for key, value in changes.items():
        below = merged.get(key)
        merged[key] = merge(below, value) if isinstance(below, Mapping) and isinstance(value, Mapping) else value
    return merged


def override(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` with each dotted key, such as `training.epochs`, set to its value."""
    result = dict(settings)
    for dotted, value in overrides.items():
        key, _, rest = dotted.partition(".")
        below = result.get(key, {})
        # A table given by its path alone still takes options.
        result[key] = (
            override(below if isinstance(below, Mapping) else {"path": below}, {rest: value}) if rest else value
        )
    return result


def read_toml(path: Path) -> dict[str, Any]:
    """The file's keys and values."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def validate[S: Settings](kind: type[S], settings: Mapping[str, Any], *, name: str, folder: Path = Path()) -> S:
    """`settings` as a `kind`, with relative paths starting from `folder`. Errors call the whole `name`."""
    try:
        return kind.model_validate(settings, context={"folder": folder})
    except pydantic.ValidationError as error:
        faults = "; ".join(_explain(fault, kind) for fault in error.errors())
        raise InputError(f"{name}: {faults}") from None


def _explain(fault: Any, kind: type[Settings]) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        near = difflib.get_close_matches(str(fault["loc"][-1]), _known_keys(kind.__pydantic_core_schema__), 1, 0.75)
        hint = f" (did you mean `{near[0]}`?)" if near and near[0] != fault["loc"][-1] else ""
        return f"unknown key `{key}`{hint}"
    if fault["type"] == "missing":
        return f"missing key `{key}`"
    message = fault["msg"].removeprefix("Value error, ")
    return f"`{key}`: {message}" if key else message


def _known_keys(schema: Any) -> set[str]:
    """Every field name at any depth of a pydantic schema."""
    if isinstance(schema, list):
        return set().union(*map(_known_keys, schema))
    if not isinstance(schema, dict):
        return set()
    return {name for name in schema.get("fields", ()) if isinstance(name, str)} | _known_keys(list(schema.values()))
