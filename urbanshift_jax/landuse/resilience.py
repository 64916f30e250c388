"""The resilience index (Urban-STA4CLC, Algorithm 1): how steep is the basin in which weekly visits move?

It runs in NumPy and float64, once, before training: a bin's edge is a discontinuity, so float32 would make the index
depend on the device.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

FEWEST_WEEKS = 6
POINTS_A_WEEK = 4
FLAT = 1e-9
"""A window is flat if its spline varies by less than this share of the series' mean level."""

_CHUNK = 1024


class Resilience(NamedTuple):
    """The index, per week, and where it is `known`. Flat or short windows give a gap, where the index is 0."""

    index: Float[np.ndarray, "*batch weeks"]  # type: ignore[assignment]  # It hides the tuple's method.
    known: Bool[np.ndarray, "*batch weeks"]


def resilience_index(visits: ArrayLike, window: int = 26, penalty: float = 10.0, bins: int = 10) -> Resilience:
    """The curvature V″ at the lowest point of the potential V(v) = -∫ dv/dt dv, in a window centred on each week.

    Args:
        visits: (..., weeks), with NaN for missing weeks. Windows stop at both ends.
        window: Each reaches `window // 2` weeks to either side.
        penalty: The smoothing spline's λ, with time in weeks. Being fixed, it makes the spline a linear map.
        bins: Of the visit level, over which the spline's slope is averaged.

    >>> recovery = 100 - 50 * np.exp(-0.2 * np.arange(27))  # dv/dt = -0.2 (v - 100)
    >>> round(float(resilience_index(recovery, penalty=0.01).index[13]), 1)
    0.2
    """
    series = np.asarray(visits, float)
    observed = np.isfinite(series)
    reach = window // 2
    level = np.abs(series).sum(-1, where=observed, keepdims=True) / np.maximum(observed.sum(-1, keepdims=True), 1)
    rows = (series / np.where(level > 0, level, 1)).reshape(-1, series.shape[-1])
    padded = np.pad(rows, [(0, 0), (reach, reach)], constant_values=np.nan)
    windows = sliding_window_view(padded, 2 * reach + 1, axis=1)
    spline = _Spline(2 * reach + 1, penalty)

    index = np.full(rows.shape, np.nan)
    step = max(_CHUNK // rows.shape[1], 1)
    for start in range(0, len(rows), step):
        chunk = windows[start : start + step]
        enough = np.isfinite(chunk).sum(-1) >= FEWEST_WEEKS
        index[start : start + step][enough] = _curvature(*spline(chunk[enough]), bins)
    index = index.reshape(series.shape)
    return Resilience(np.nan_to_num(index), np.isfinite(index))


class _Spline:
    """Natural cubic smoothing splines on windows of one length. A missing week is a knot with a weight of zero."""

    def __init__(self, length: int, penalty: float) -> None:
        knots = np.arange(length)
        basis = CubicSpline(knots, np.eye(length), bc_type="natural")
        self.grid = np.arange((length - 1) * POINTS_A_WEEK + 1) / POINTS_A_WEEK
        self.values, self.slopes = basis(self.grid).T, basis(self.grid, 1).T
        # ∫ s″² is this quadratic form in the values at the knots: s″ is linear between them.
        left = basis(knots[:-1], 2)
        right = basis(knots[1:], 2)
        self.roughness = penalty * ((left + right).T @ (left + right) + left.T @ left + right.T @ right) / 6
        self.complete = np.linalg.inv(np.eye(length) + self.roughness)

    def __call__(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and slopes (windows, points). The values are NaN beyond a window's first and last observation."""
        observed = np.isfinite(windows)
        data = np.where(observed, windows, 0)
        partial = ~observed.all(1)
        fitted = data @ self.complete
        length = windows.shape[1]
        gaps = observed[partial]
        _, examples, which = np.unique(gaps.view(f"V{length}").ravel(), return_index=True, return_inverse=True)
        smoothers = np.linalg.inv(gaps[examples, None] * np.eye(length) + self.roughness)
        fitted[partial] = np.einsum("wij,wj->wi", smoothers[which], data[partial])

        values = fitted @ self.values
        first = gaps.argmax(1)[:, None]
        last = length - 1 - gaps[:, ::-1].argmax(1)[:, None]
        values[partial] = np.where((first <= self.grid) & (self.grid <= last), values[partial], np.nan)
        return values, fitted @ self.slopes


def _curvature(values: np.ndarray, slopes: np.ndarray, bins: int) -> np.ndarray:
    """Lines 13-18 of Algorithm 1 for each row; NaN for a flat one."""
    rows = np.arange(len(values))[:, None]
    low = np.fmin.reduce(values, 1, keepdims=True)
    span = np.fmax.reduce(values, 1, keepdims=True) - low
    width = np.maximum(span, FLAT) / bins
    # The highest value joins the top bin, and NaN goes to a spare bin above it.
    place = np.fmin(np.minimum((values - low) / width, bins - 1), bins).astype(np.intp)
    place = (place + rows * (bins + 1)).ravel()
    counts, sums = (
        np.bincount(place, weights, len(rows) * (bins + 1)).reshape(-1, bins + 1)[:, :bins]
        for weights in (None, slopes.ravel())
    )
    # The end bins are never empty, so one interpolation over all rows fills the others without crossing rows.
    filled = np.flatnonzero(counts)
    if not len(filled):
        return np.full(len(rows), np.nan)
    drift = np.interp(np.arange(counts.size), filled, sums.ravel()[filled] / counts.ravel()[filled]).reshape(-1, bins)

    potential = -np.pad(np.cumsum(drift[:, 1:] + drift[:, :-1], 1) / 2, [(0, 0), (1, 0)])
    # The lowest point is often in an end bin, where first-order differences would halve the curvature.
    curvature = np.gradient(np.gradient(potential, axis=1, edge_order=2), axis=1, edge_order=2) / width
    return np.where(span > FLAT, curvature[rows, potential.argmin(1)[:, None]], np.nan)[:, 0]
