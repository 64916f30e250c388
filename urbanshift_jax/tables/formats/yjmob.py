"""YJMob100K, and the HuMob challenges' variants of it."""

import csv
from dataclasses import replace

import numpy as np

from urbanshift_jax.errors import require
from urbanshift_jax.tables.columns import Column
from urbanshift_jax.tables.files import File
from urbanshift_jax.tables.source import Source


def pings(source: Source) -> Source:
    """The challenges hide the cells that were to be predicted behind 999."""
    return replace(source, drops={"cell hidden as 999": "{x} = 999 OR {y} = 999"})


def places(source: Source) -> Source:
    """With `lookup`, category n takes the name on line n of that file."""
    if not (lookup := source.table.lookup):
        return source
    require(len(lookup.files()) == 1, "`lookup` must be one file, with a category's name on each line.")
    with File(lookup.files()[0]).text(lookup.encoding) as file:
        names = np.array([",".join(cells).strip() for cells in csv.reader(file) if cells])
    category = Column("category", "integer", low=1, high=len(names))
    rows = source.read([Column("x", "integer"), Column("y", "integer"), category, Column("count", "count")])
    return source.derive(rows.assign(category=names[rows["category"] - 1]))
