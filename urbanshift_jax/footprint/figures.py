"""Footprints in a report. A person appears only in panels centred on their home, with no id and no coordinates."""

from collections.abc import Mapping

import numpy as np
lazy from matplotlib.figure import Figure

from urbanshift_jax.footprint.forecast import FAINT
from urbanshift_jax.footprint.metrics import Curve
from urbanshift_jax.report.figures import figure, grid_map


def panels(rows: Mapping[str, np.ndarray], cell_m: float) -> Figure:
    """A column for each person, and a row for each kind of window, with values from 0 to 1."""
    windows = np.array([*rows.values()], float)
    windows[windows < FAINT] = np.nan
    kinds, people, side, _ = windows.shape
    result, axes = figure(kinds, people, height=min(7.6 / people, 2.6))
    for person, column in enumerate(axes.reshape(kinds, people).T):
        offsets = abs(np.argwhere(np.isfinite(windows[:, person]).any(0)) - side // 2)
        reach = offsets.max(initial=4) + 1
        near = slice(max(side // 2 - reach, 0), side // 2 + reach + 1)
        for panel, window, kind in zip(column, windows[:, person, near, near], rows, strict=True):
            grid_map(panel, window, (cell_m, cell_m), label=None, limits=(0, 1))
            panel.plot(*[(side // 2 - near.start + 0.5) * cell_m] * 2, marker="+", color="black", markersize=5)
            panel.set_ylabel(kind.capitalize() if person == 0 else "")
        column[0].set_title(f"Person {chr(ord('A') + person)}", fontsize="medium")
    result.colorbar(axes[0].images[0], ax=axes, label="Probability of a visit (1 where one was observed)", shrink=0.6)
    return result


def city_maps(maps: Mapping[str, np.ndarray], cell_m: float, **colouring: object) -> Figure:
    """Maps of visitors side by side, cut to the part of the city that has values."""
    cells = np.array([*maps.values()])
    filled = np.argwhere(np.isfinite(cells).any(0))
    south, west = np.maximum(filled.min(0) - 2, 0)
    north, east = filled.max(0) + 3
    result, axes = figure(1, len(maps), height=4)
    for panel, title, values in zip(axes, maps, cells[:, south:north, west:east], strict=True):
        grid_map(panel, values, (cell_m, cell_m), label="People who visit" if panel is axes[-1] else None, **colouring)
        panel.set_title(title.capitalize(), fontsize="medium")
    return result


def ranking(curves: Mapping[str, Curve]) -> Figure:
    """Precision against recall, for each method."""
    result, (axes,) = figure()
    for (method, curve), style in zip(curves.items(), ("-", "--", "-.", ":"), strict=True):
        precision, recall = curve.precision_and_recall()
        precision = np.append(precision[:1], precision) if len(recall) else np.zeros(1)
        axes.step(np.append(0, recall), precision, style, label=method)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(frameon=False)
    return result
