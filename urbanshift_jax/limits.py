"""The largest inputs that are accepted. They lie well above real use, and stop a typing error from filling memory."""

from urbanshift_jax.errors import InputError

_SMALLER_GRID = "Use larger cells, keep one city with `where`, or mend the coordinates."

LIMITS = frozendict(
    {
        "grid side": (2_000, "cells on a side", _SMALLER_GRID),
        "grid cells": (1_000_000, "cells", _SMALLER_GRID),
        "days": (18_263, "days from first to last", "Look for a mistyped year, or keep fewer rows with `where`."),
        "categories": (2_000, "categories", "Check that the column holds kinds and not names or ids, or merge kinds."),
        "blocks": (200_000, "blocks", "Keep one city with `where`."),
        "rows": (20_000_000, "rows", "Keep one city or fewer years with `where`."),
        "columns": (5_000, "columns", "Check the file's delimiter and line endings."),
    }
)


def check(what: str, count: int, name: str) -> None:
    """Refuse a `count` of `what` (a key of `LIMITS`) that is past its limit. The message starts with `name`."""
    most, unit, remedy = LIMITS[what]
    if count > most:
        raise InputError(f"{name} has {count:,} {unit}; the limit is {most:,}. {remedy}")
