"""Curves of the objective, and of a selection's criterion."""

from itertools import cycle, takewhile
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

import daskem
from daskem.plot.inputs import Estimator, need
from daskem.plot.style import axes_or_new, colors, label_axes


def convergence(model: Estimator, *, ax: Axes | None = None) -> Axes:
    """The negative objective for each row, by iteration on all rows."""
    need(model, "history_", "convergence", "model")
    ax = axes_or_new(ax)
    ax.plot(-np.asarray(model.history_), marker="o", markersize=3, color="0.15")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    objective = "log-likelihood" if getattr(model, "prior_", None) is None else "log-posterior"
    if isinstance(model, daskem.BayesianGaussianMixture):
        objective = "evidence lower bound"
    label_axes(ax, "iteration", f"negative {objective} per row")
    return ax


def selection_curve(selection: daskem.Selection, *, ax: Axes | None = None) -> Axes:
    """The criterion by the number of components, with a line for each combination of the other choices."""
    table = selection.table_
    choices = list(takewhile(lambda name: name != "log_likelihood", table))
    along = "n_components" if "n_components" in choices else next(iter(choices), "candidate")
    x, y = table.get(along, np.zeros(1, int)), table[selection.criterion]
    x = x if x.dtype.kind in "iuf" else np.array([str(value) for value in x])
    lines = np.array([", ".join(str(table[name][i]) for name in choices if name != along) for i in range(len(y))])
    names = list(dict.fromkeys(lines.tolist()))
    ax = axes_or_new(ax)
    for name, color, marker in zip(names, colors(len(names)), cycle("os^Dv")):
        members = np.flatnonzero(lines == name)
        members = members[np.argsort(x[members])]
        ax.plot(x[members], y[members], marker=marker, color=color, label=name or None)
    if (collapsed := table["collapsed"]).any():
        ax.plot(x[collapsed], y[collapsed], "kx", markersize=11, label="collapsed")
    if (unfinished := table["stop_reason"] == "outranked").any():
        ax.plot(x[unfinished], y[unfinished], "w.", markersize=7, markeredgecolor="0.3", label="stopped early")
    best = [selection.best_index_]
    ax.plot(x[best], y[best], "ko", markersize=14, markerfacecolor="none", label="chosen")
    if x.dtype.kind in "iu":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    criterion = "held-out negative log-likelihood" if selection.criterion == "heldout" else selection.criterion.upper()
    label_axes(ax, "number of components" if along == "n_components" else along, f"{criterion} (lower is better)")
    beside: dict[str, Any] = (
        {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"} if len(names) > 6 else {}
    )
    ax.legend(frameon=False, **beside)
    return ax
