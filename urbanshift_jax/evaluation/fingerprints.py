"""Knowing training data again by its content, whatever it has been renamed to."""

import hashlib
from collections.abc import Iterable

import numpy as np
from jaxtyping import UInt64


def fingerprints(records: Iterable[np.ndarray]) -> UInt64[np.ndarray, " records"]:
    """A hash of each record's numbers, the same for any dtype, machine and release, so that a run can store it.

    A record should hold no id, and enough numbers that it can neither be guessed nor be matched by chance.

    >>> np.isin(fingerprints([np.array([1, 2]), np.array([2, 1])]), fingerprints([np.float32([1, 2])])).tolist()
    [True, False]
    """
    digests = [hashlib.blake2b(_canonical(record), digest_size=8).digest() for record in records]
    return np.frombuffer(b"".join(digests), "<u8").copy()


def _canonical(record: np.ndarray) -> bytes:
    # Adding zero turns −0 into 0, and NaN has many bit patterns.
    return np.where(np.isnan(record), np.inf, record + 0.0).astype("<f8").tobytes()
