"""What one can say with no model: people go back to where they have been."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from urbanshift_jax.footprint.data.people import Entries
from urbanshift_jax.footprint.resample import paint

BASELINES = ("recency", "days", "copy")


def baseline_scores(entries: Entries, window: int) -> dict[str, Float[Array, "batch window window"]]:
    """The logarithm of each baseline's score, so that, like a logit, it is −∞ where no visit is expected."""
    recency, days, *_ = jnp.unstack(entries.counts(), axis=-1)
    scores = {"recency": recency, "days": days, "copy": jnp.minimum(days, 1)}
    return {name: jnp.log(paint(entries.cells, scores[name], window)) for name in BASELINES}
