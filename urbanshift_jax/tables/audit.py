"""The account of what was read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass
class Account:
    """What became of one table. Gaps are the first and last absent day of each; `unused` are columns."""

    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    dates: tuple[str, str] | None = None
    gaps: list[tuple[np.datetime64, np.datetime64]] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Audit:
    """Accounts by table name. It goes into reports, so it is never given a person's id or location.

    >>> audit = Audit()
    >>> audit["visits"].rows = 10
    >>> audit.drop("visits", "blank date", 2)
    >>> audit.frame()
        table                 item value
    0  visits            rows read    10
    1  visits  dropped: blank date     2
    """

    def __init__(self) -> None:
        self.tables: dict[str, Account] = {}

    def __getitem__(self, name: str) -> Account:
        return self.tables.setdefault(name, Account())

    def drop(self, name: str, reason: str, rows: int | np.integer) -> None:
        """Count `rows` more rows of the table as dropped."""
        if rows:
            self[name].dropped[reason] += int(rows)

    def note(self, name: str, text: str) -> None:
        """Record an assumption or a repair."""
        if text not in self[name].notes:
            self[name].notes.append(text)

    def cover(self, name: str, days: np.ndarray) -> None:
        """Record the days that have rows and, for a daily or weekly series, the gaps between them."""
        days = np.unique(days.astype("datetime64[D]"))
        if days.size:
            self[name].dates = (str(days[0]), str(days[-1]))
        steps = np.diff(days).astype(int)
        step = 7 if 2 * (steps == 7).sum() > steps.size else 1
        regular = 2 * (steps == step).sum() > steps.size
        gaps = np.flatnonzero(regular & (steps >= 2 * step))
        length = np.timedelta64(step, "D")
        self[name].gaps = [(days[at] + length, days[at + 1] - length) for at in gaps]

    def frame(self) -> pd.DataFrame:
        """Text columns `table`, `item` and `value`."""
        rows = []
        for name, account in self.tables.items():
            items = [("rows read", f"{account.rows:,}")] if account.rows else []
            items += [(f"dropped: {reason}", f"{count:,}") for reason, count in account.dropped.items()]
            items += [("dates", " to ".join(account.dates))] if account.dates else []
            items += [("gaps", _describe_gaps(account.gaps))] if account.gaps else []
            items += [("unmatched keys", text) for text in account.unmatched]
            items += [("columns not used", _describe_columns(account.unused))] if account.unused else []
            items += [("note", text) for text in account.notes]
            rows += [(name, *item) for item in items]
        return pd.DataFrame(rows, columns=["table", "item", "value"])


def _describe_columns(names: Sequence[str], most: int = 30) -> str:
    shown = ", ".join(" ".join(name.split())[:60] for name in names[:most])
    return f"{shown}, and {len(names) - most:,} more" if len(names) > most else shown


def _describe_gaps(gaps: Sequence[tuple[np.datetime64, np.datetime64]]) -> str:
    longest = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[:3])
    spans = ", ".join(str(first) if first == last else f"{first} to {last}" for first, last in longest)
    return f"{len(gaps):,}{'; the longest' if len(gaps) > 3 else ''}: {spans}"
