"""Curves and maps for the activity reports."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import EngFormatter, MaxNLocator

from urbanshift_jax.activity.data.city import City
from urbanshift_jax.activity.evaluate import CityEvaluation
from urbanshift_jax.activity.forecast import CityForecast
from urbanshift_jax.report.figures import BLUE, GREY, ORANGE, figure, grid_map, plain


def over_days(axes: Axes, label: str) -> None:
    """Finish a panel of visits by date."""
    locator = AutoDateLocator(maxticks=8)
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_ylabel(label)
    # Handles are passed by hand, since Matplotlib would hide a label that starts with an underscore.
    labels = [str(line.get_label()) for line in axes.lines]
    axes.legend(axes.lines, labels, frameon=False, fontsize="small", ncols=4, loc="lower left", bbox_to_anchor=(0, 1))


def one_step(one: CityEvaluation) -> Figure:
    """Daily totals over the scored cells, and how often intervals of each stated level hold the observation."""
    result, (left, right) = figure(1, 2, width_ratios=(2.6, 1))
    test = one.test
    lines = {
        "last week": (one.one_day.forecasts["last_week"], ORANGE),
        "observed": (test.truth, "black"),
        "model": (one.one_day.forecasts["model"], BLUE),
    }
    for name, (values, colour) in lines.items():
        totals = pd.Series(np.where(test.scored, values, 0).sum(axis=1), test.city.dates[test.days]).asfreq("D")
        left.plot(totals, color=colour, label=name, linewidth=0.8 if name == "last week" else 1.3)
    over_days(left, "Visits to the scored cells")
    right.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    right.plot(one.one_day.coverage, marker=".")
    right.set(xlabel="Stated level of the interval", ylabel="Share of observations inside")
    return result


def by_day(errors: Mapping[str, Sequence[float]]) -> Figure:
    """Each method's MAE by days ahead."""
    result, (axes,) = figure(height=2.4)
    for name, values in errors.items():
        axes.plot(np.arange(1, len(values) + 1), values, marker=".", label=name.replace("_", " "))
    axes.set(xlabel="Days ahead", ylabel="MAE, in visits", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return result


def paths(one: CityForecast) -> Figure:
    """Observed totals, then each curve with its interval."""
    result, (axes,) = figure()
    # A day's total means little while some cell is missing from it.
    past = one.horizon.history.dropna(axis=1, how="all").sum(axis=1, skipna=False)
    axes.plot(past, color="black", label="observed", marker=".", markersize=3)
    for name, curve in one.curves.items():
        (line,) = axes.plot(curve["median"], label=plain(name), marker=".", markersize=3)
        axes.fill_between(curve.index, curve["low"], curve["high"], color=line.get_color(), alpha=0.18, linewidth=0)
    over_days(axes, "Visits a day")
    return result


def _cell_map(axes: Axes, city: City, values: np.ndarray, label: str, **colouring: object) -> None:
    image = np.full(city.grid.shape, np.nan)
    image[tuple(city.cells.T)] = values
    grid_map(axes, image, city.grid.cell_m, label=label, **colouring)


def maps(city: City, panels: Mapping[str, np.ndarray], label: str, diverging: bool = False) -> Figure:
    """A map of each panel's values (cells,), all in the same colours."""
    columns = min(len(panels), 2)
    result, axes = figure(-(-len(panels) // columns), columns, height=3.8)
    reach = float(np.nanmax(np.abs(list(panels.values())))) or 1.0
    for panel, (title, values) in zip(axes, panels.items(), strict=False):
        _cell_map(panel, city, values, label, diverging=diverging, limits=(-reach * diverging, reach))
        panel.set_title(plain(title))
    for unused in axes[len(panels) :]:
        unused.remove()
    return result


def error_maps(one: CityEvaluation) -> Figure:
    """Each cell's mean visits, and its error as a share of them."""
    result, (left, right) = figure(1, 2, height=3.8)
    city = one.test.city
    visits = pd.DataFrame(one.test.truth).mean()
    error = pd.DataFrame(abs(one.one_day.forecasts["model"] - one.test.truth)).mean()
    share = (100 * error / visits.where(visits > 0)).to_numpy()
    _cell_map(left, city, visits.to_numpy(), "Observed visits a day")
    _cell_map(right, city, share, "Error, % of visits", limits=(0, float(np.quantile(np.nan_to_num(share), 0.95)) or 1))
    return result
