"""Maps and charts of land-use change. Map frames have a `geometry` column."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from urbanshift_jax.landuse.config import CLASSES, WEEKS_A_YEAR
from urbanshift_jax.report.figures import BLUE, RED, figure, plain, polygon_map

NAMES = [name.replace("_", " ") for name in CLASSES]
COLOURS = dict(zip(NAMES, (RED, "#DDDDDD", BLUE), strict=True))
MOST_RELATIONS = 12


def class_maps(blocks: pd.DataFrame) -> Figure:
    """The predicted and the observed class of each block."""
    result, (left, right) = figure(1, 2, height=4.4)
    _class_map(left, blocks, "class", "Predicted", legend=False)
    _class_map(right, blocks, "observed_class", "Observed", legend=True)
    return result


def forecast_maps(blocks: pd.DataFrame, risk: str) -> Figure:
    """The predicted class, and the probability of decline in the column `risk`."""
    result, (left, right) = figure(1, 2, height=4.4)
    _class_map(left, blocks, "class", "Predicted class", legend=True)
    polygon_map(right, blocks["geometry"], blocks[risk], label="Probability of decline", limits=(0, 1))
    return result


def scenario_maps(blocks: pd.DataFrame, risk: str) -> Figure:
    """The probability of decline in both cases; then what the scenario does to it, and to the change of share."""
    result, axes = figure(2, 2, height=3.8)
    for panel, case, title in zip(axes, ("base", "scenario"), ("Base case", "Scenario"), strict=False):
        polygon_map(panel, blocks["geometry"], blocks[f"{case}_{risk}"], label="Probability of decline", limits=(0, 1))
        panel.set_title(title)
    # Red is worse in both: more risk, and less commerce.
    differences = {"Fall in the probability of decline": -blocks[f"difference_{risk}"]}
    differences["Rise in the predicted share"] = blocks["difference_change"]
    for panel, (label, values) in zip(axes[2:], differences.items(), strict=True):
        polygon_map(panel, blocks["geometry"], values, label=label, diverging=True)
        panel.set_title("Scenario against base case")
    return result


def confusions(counts: Mapping[str, list[list[int]]]) -> Figure:
    """Each group's confusion matrix, shaded by the share of each observed class."""
    result, axes = figure(1, len(counts), height=3)
    for panel, (group, matrix) in zip(axes, counts.items(), strict=True):
        shares = matrix / np.maximum(np.sum(matrix, 1, keepdims=True), 1)
        panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(matrix):
            colour = "white" if shares[row, column] > 0.6 else "black"
            panel.text(column, row, f"{count:,.0f}", ha="center", va="center", color=colour)
        panel.set_xticks(range(len(NAMES)), NAMES, fontsize="small")
        panel.set_yticks(range(len(NAMES)), NAMES, fontsize="small")
        panel.set(title=group, xlabel="Predicted", ylabel="Observed")
    return result


def learned(decay: Sequence[float], relations: Mapping[str, float]) -> Figure:
    """Each network's curve of eq. 10, and the relations that get the most attention. Either may be empty."""
    result, axes = figure(1, bool(decay) + bool(relations))
    if decay:
        weeks = np.linspace(0, WEEKS_A_YEAR, 105)
        axes[0].plot(weeks, np.exp(-np.outer(weeks, decay)), color=BLUE, alpha=0.7)
        axes[0].set(xlabel="Weeks after an event", ylabel="Impact left", title=f"Decay: {np.median(decay):.3g} a week")
    if relations:
        top = pd.Series(relations).nlargest(MOST_RELATIONS)[::-1]
        axes[-1].barh(range(len(top)), top, color=BLUE)
        axes[-1].set_yticks(range(len(top)), [plain(name[:30]) for name in top.index], fontsize="small")
        axes[-1].set(xlabel="Mean attention of its blocks", title="Relations")
    return result


def _class_map(axes: Axes, blocks: pd.DataFrame, column: str, title: str, legend: bool) -> None:
    classes = pd.Index(CLASSES).get_indexer(blocks[column])
    polygon_map(axes, blocks["geometry"], classes, label="Commercial share" if legend else None, classes=COLOURS)
    axes.set_title(title)
