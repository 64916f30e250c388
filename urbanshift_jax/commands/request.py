"""A study as a command was given it: found, checked, fingerprinted and read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, Self

import jax
import platformdirs
import pydantic
import pydantic_core

from urbanshift_jax import TASKS
from urbanshift_jax.commands.command_line import command_line
from urbanshift_jax.errors import require
from urbanshift_jax.study import Study, override, read_toml, validate
from urbanshift_jax.tables import Audit, Table
from urbanshift_jax.task import Task

type Place = str | PathLike[str]
type Document = Place | Mapping[str, Any]
"""A TOML file, or the same keys in a mapping, where any table may be a DataFrame."""


def find_task(name: object) -> Task:
    """The task of this name."""
    require(name in TASKS, f"`task` must be one of {', '.join(TASKS)}" + (f", not {name!r}." if name else "."))
    return import_module(f"urbanshift_jax.{name}.task").TASK


def open_document(document: Document, kind: str) -> tuple[Mapping[str, Any], str, Path]:
    """A study's or scenario's keys, what errors should call it, and the folder that its paths start from."""
    if isinstance(document, Mapping):
        return document, f"The {kind}", Path()
    return read_toml(Path(document)), str(document), Path(document).parent


def cache_compilation() -> None:
    """Keep compiled programs between runs, unless the user has already chosen a place for them.

    Several hosts keep none. JAX writes the cache from process 0 alone, which would then skip a compilation that the
    others wait for it to share.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None and not jax.distributed.is_initialized():
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("urbanshift"))
        jax.config.update("jax_compilation_cache_max_size", 2**31)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@dataclass(kw_only=True)
class Request:
    """A checked study and its task, with the arguments that led to them."""

    task: Task
    study: Study
    document: Document
    data: Place | None
    overrides: Mapping[str, Any]
    audit: Audit = field(default_factory=Audit)

    @classmethod
    def open(cls, study: Document, data: Place | None = None, overrides: Mapping[str, Any] | None = None) -> Self:
        """Check the study's keys. No table is read yet."""
        settings, name, folder = open_document(study, "study")
        settings = override(settings, overrides or {})
        task = find_task(settings.get("task"))
        checked = validate(task.study, settings, name=name, folder=folder if data is None else Path(data))
        cache_compilation()
        return cls(task=task, study=checked, document=study, data=data, overrides=overrides or {})

    def read(self) -> Any:
        """The task's arrays."""
        return self.task.read(self.study, self.audit)

    def resolved(self) -> dict[str, Any]:
        """Every setting by its dotted key. A table has the SHA-256 of its content in place of its path."""
        return dict(_flatten(self.study, ""))

    def command(self, name: str, *arguments: Document, **options: Any) -> str:
        """The command line that repeats this request."""
        return command_line(name, arguments, {"data": self.data, **options}, self.overrides)


def _flatten(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Table):
        options = value.model_dump(mode="json", exclude_defaults=True, exclude={"path": True, "lookup": {"path"}})
        yield key, options | {"sha256": value.fingerprint()}
    elif isinstance(value, pydantic.BaseModel | Mapping) or hasattr(value, "__dataclass_fields__"):
        for name, inner in (value if isinstance(value, Mapping) else vars(value)).items():
            yield from _flatten(inner, f"{key}.{name}" if key else name)
    else:
        yield key, pydantic_core.to_jsonable_python(value)
