"""The look that all figures share, and the kinds that every task draws. Nothing here uses pyplot's global state.

Matplotlib loads when the first figure is drawn.
"""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy import matplotlib
lazy import shapely
lazy from matplotlib import colors, patches, path
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import PatchCollection
lazy from matplotlib.figure import Figure
lazy from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from urbanshift_jax.evaluation.calibration import Reliability
from urbanshift_jax.geo import local_shapes

# Okabe and Ito's palette, and colour maps, that readers with any common colour blindness can tell apart.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
GREY = "#777777"
PALETTE = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY)
SEQUENTIAL = "viridis"
DIVERGING = "RdBu"
NO_DATA = "#e8e8e8"


def plain(text: object) -> str:
    """Users' text as a label: Matplotlib would read a pair of dollar signs as a formula."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text)).replace("$", r"\$")


def to_svg(drawing: Figure) -> bytes:
    """The figure with its text kept as text, so that the reader's own fonts show it in any script."""
    image = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "urbanshift"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Matplotlib's font only measures the text.
        drawing.savefig(image, format="svg", dpi=160, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return image.getvalue()


def figure(rows: int = 1, columns: int = 1, *, height: float = 3.4, **options: Any) -> tuple[Figure, np.ndarray]:
    """A figure as wide as the page, with rows of `height` inches, and its axes in a flat array."""
    result = Figure(figsize=(9, rows * height), layout="constrained")
    axes = result.subplots(rows, columns, squeeze=False, **options).ravel()
    for panel in axes:
        panel.set_prop_cycle(color=PALETTE)
        panel.spines[["top", "right"]].set_visible(False)
    return result, axes


def grid_map(
    axes: Axes, values: ArrayLike, cell_metres: tuple[float, float], *, label: str | None, **colouring: Any
) -> None:
    """Draw `values` (rows, columns), with row 0 in the south, a scale bar and a legend. NaN is grey.

    Args:
        cell_metres: A cell's height and width.
        label: The legend's; None draws no legend.
        colouring: `diverging=True` centres the colours on zero; `limits=(low, high)` fixes their range.
    """
    cells = np.asarray(values, float)
    extent = (0, cells.shape[1] * cell_metres[1], 0, cells.shape[0] * cell_metres[0])
    image = axes.imshow(cells, origin="lower", extent=extent, interpolation="nearest", **_colours(cells, **colouring))
    axes.set_facecolor(NO_DATA)
    _finish_map(axes, image, label)


def polygon_map(
    axes: Axes,
    shapes: Sequence[shapely.Geometry],
    values: ArrayLike,
    *,
    label: str | None,
    classes: Mapping[str, str] | None = None,
    **colouring: Any,
) -> None:
    """Draw `shapes` (longitude and latitude; points become dots) coloured by `values`, as `grid_map` does.

    Args:
        classes: Each class's name and colour, when `values` are indices into it.
    """
    numbers, projected = np.asarray(values, float), local_shapes(shapes)
    radius = max(np.ptp(shapely.get_coordinates(projected), axis=0).max() / 100, 10)
    outlines = [_outline(shape if shape.area else shape.buffer(radius, 4)) for shape in projected]
    style = _colours(numbers, **colouring)
    if classes:
        style = {"cmap": colors.ListedColormap([*classes.values()]), "norm": colors.Normalize(-0.5, len(classes) - 0.5)}
        keys = [patches.Patch(color=colour, label=plain(name)) for name, colour in classes.items()]
        if label is not None:
            below: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": len(keys), "frameon": False}
            axes.legend(handles=keys, title=plain(label), fontsize="small", title_fontsize="small", **below)
    collection = PatchCollection(outlines, edgecolor="#999999", linewidth=0.15, rasterized=True, **style)
    collection.set(array=numbers, cmap=collection.get_cmap().with_extremes(bad=NO_DATA))
    axes.add_collection(collection)
    axes.autoscale_view()
    axes.set_aspect("equal")
    _finish_map(axes, collection, None if classes else label)


def reliability_figure(curves: Mapping[str, Reliability]) -> Figure:
    """Observed frequency against forecast probability, and how many cases each point rests on."""
    result, (left, right) = figure(1, 2)
    left.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="perfect")
    for name, curve in curves.items():
        left.plot(curve.forecast, curve.observed, marker="o", label=f"{plain(name)} (error {curve.error:.2g})")
        right.plot(curve.forecast, curve.count, marker="o")
    left.set(xlabel="Forecast probability", ylabel="Observed frequency")
    right.set(xlabel="Forecast probability", ylabel="Cases", yscale="log")
    left.legend(frameon=False)
    return result


def loss_figure(history: pd.DataFrame) -> Figure:
    """Training and validation losses, with a line for each member."""
    result, axes = figure(1, 2, height=2.8, sharex=True)
    for panel, column, title in zip(axes, ("loss", "validation"), ("Training loss", "Validation loss"), strict=True):
        for _, rows in history.groupby("member"):
            panel.plot(rows["epoch"], rows[column].astype(float), marker=".", markersize=3, color=BLUE, alpha=0.7)
        panel.set(xlabel="Epoch", ylabel=title)
    return result


def _colours(values: np.ndarray, diverging: bool = False, limits: tuple[float, float] | None = None) -> dict[str, Any]:
    if diverging and limits is None:
        reach = np.abs(values[np.isfinite(values)]).max(initial=0) or 1
        limits = (-reach, reach)
    return {"cmap": DIVERGING if diverging else SEQUENTIAL, "norm": colors.Normalize(*(limits or ()))}


def _outline(shape: shapely.Geometry) -> patches.PathPatch:
    # Normalising winds holes against their shells, which is what leaves them unfilled.
    rings = shapely.get_rings(shapely.get_parts(shape.normalize()))
    return patches.PathPatch(path.Path.make_compound_path(*(path.Path(ring.coords, closed=True) for ring in rings)))


def _finish_map(axes: Axes, coloured: Any, label: str | None) -> None:
    quarter = np.ptp(axes.get_xlim()) / 4
    metres = max(n * 10 ** np.floor(np.log10(quarter)) for n in (1, 2, 5) if n <= 10 ** (np.log10(quarter) % 1))
    text = f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"
    bar = AnchoredSizeBar(axes.transData, metres, text, "lower left", pad=0.3, sep=2, fontproperties={"size": 8})
    bar.patch.set(alpha=0.8, linewidth=0)
    axes.add_artist(bar)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    if label is not None:
        axes.figure.colorbar(coloured, ax=axes, label=plain(label), shrink=0.75)
