"""Keeping scikit-learn's trees quick on a busy machine."""

from contextlib import AbstractContextManager

import sklearn.ensemble  # noqa: F401  # Only a library that is loaded can be limited.
from threadpoolctl import threadpool_limits


def one_thread() -> AbstractContextManager:
    """Boosted trees' threads spin while they wait for each other, and take tens of times longer if a core is in use.

    Import this module lazily, since it loads scikit-learn.
    """
    return threadpool_limits(1, "openmp")
