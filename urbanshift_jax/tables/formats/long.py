"""Tables with a row for each quantity, such as pandas's `melt` and R's `pivot_longer` make."""

from urbanshift_jax import limits
from urbanshift_jax.errors import require
from urbanshift_jax.tables.columns import Column, normal
from urbanshift_jax.tables.source import Source

NAMES = ("element", "variable", "parameter", "measure", "indicator")
"""What the column that names a row's quantity is called. Its number is in `value`."""


def reshape(source: Source) -> Source:
    """A column for each quantity. Rows that give the same one, as several stations do, are averaged."""
    quantity = next(name for name in NAMES if name in source.names)
    keys = [one for one in source.wanted if isinstance(one, Column) and one.kind != "number"]
    given = [one for one in source.wanted if isinstance(one, Column) and normal(one.name) in source.names]
    columns = [*dict.fromkeys([*keys, *given]), Column(quantity, "text"), Column("value", "number", blank="keep")]
    rows = source.read(columns)
    index = list(rows.columns.drop([quantity, "value"]))
    rows[quantity] = rows[quantity].map(normal)
    limits.check("columns", rows[quantity].nunique(), source.label)
    require(not rows[quantity].isin(index).any(), f"{source.label} has a `{quantity}` with the name of a column.")
    wide = rows.groupby([*index, quantity], dropna=False)["value"].mean().unstack(quantity)
    source.note(f"Each `{quantity}` becomes a column: {', '.join(wide.columns[:30])}.")
    return source.derive(wide)
