"""Telling a stray row or an absurd value from the rest of its table, so that it cannot decide for the whole."""

import numpy as np
import pandas as pd

FEW = 0.1
"""Less than this share of a table's rows, or of its blocks, does not speak for the table."""

ABSURD = 100
"""A value is absurd if it is one of a handful that are this many times larger than all the others."""

_HANDFUL = 5
_ORDINARY_FOR_EACH = 20


def well_covered(years: pd.Series, share: float) -> list[int]:
    """Given the year of each block's row, those with several blocks, and over `share` of the fullest year so far.

    >>> well_covered(pd.Series([1990, *[2020] * 50, *[2022] * 20, 2024, 2024]), FEW)
    [2020, 2022]
    """
    counts = years.value_counts().sort_index()
    lone = (counts == 1) & (counts.max() > 1)
    return counts.index[(counts > share * counts.cummax()) & ~lone].tolist()


def ceiling(values: pd.Series, gap: float = ABSURD) -> float:
    """The largest size among the values, without a handful that are over `gap` times all the others.

    >>> ceiling(pd.Series([*range(50), -1e9])), ceiling(pd.Series([1, 2, 1e9]))
    (49.0, 1000000000.0)
    """
    sizes = values.abs()[values.abs() > 0]
    top = sizes.nlargest(min(_HANDFUL, len(sizes) // _ORDINARY_FOR_EACH) + 1).to_numpy(float)
    return float(np.min(top[1:], where=top[:-1] / gap > top[1:], initial=top.max(initial=0)))
