"""One feature's density."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy import stats

import daskem
from daskem.data.rows import Data
from daskem.plot.inputs import (
    Estimator,
    Feature,
    Points,
    covariances_of,
    modelled,
    need,
    noise_weight,
    position,
)
from daskem.plot.style import add_legend, axes_or_new, colors, label_axes
from daskem.records import Array, Seed


def density(
    model: Estimator,
    X: Data,
    feature: Feature = 0,
    *,
    limits: tuple[float, float] | None = None,
    n: int = 100_000,
    random_state: Seed = 0,
    ax: Axes | None = None,
) -> Axes:
    """A mixture's density of one feature, and its weighted components, over the histogram of `n` sampled rows.

    `limits` is the range to draw, by default the data's without far outliers.
    """
    need(model, "probabilities_" if isinstance(model, daskem.CategoricalMixture) else "means_", "density", "mixture")
    need(model, "statistics_" if hasattr(model, "transmat_") else "weights_", "density", "mixture")
    if isinstance(model, daskem.MixedMixture):
        raise ValueError("A MixedMixture has no picture 'density'. Draw its profiles.")
    model, X = modelled(model, X)
    points = Points.of(model, X, n, random_state)
    j, ax = position(feature, points.names), axes_or_new(ax)
    draw_density(ax, model, points, j, limits)
    label_axes(ax, points.names[j], "density" if hasattr(model, "covariance_matrices") else "probability")
    add_legend(ax, len(model.weights_), "component", Line2D([], [], color="black", label="mixture"))
    return ax


def draw_density(ax: Axes, model: Estimator, points: Points, j: int, limits: tuple[float, float] | None = None) -> None:
    (values, weights), (low, high) = points.column(j), limits or points.limits(j)
    is_continuous = hasattr(model, "covariance_matrices")
    edges = _bin_edges(values, low, high)
    heights = np.histogram(values, edges, weights=weights)[0] / (weights.sum() * np.diff(edges))
    ax.stairs(heights, edges, fill=True, color="0.85")
    if is_continuous and len(values) <= 100:  # few enough to show one by one
        ax.scatter(values, np.zeros(len(values)), s=16, color="black", clip_on=False, zorder=3)
    if is_continuous:
        # A grid alone would step over narrow components.
        near = model.means_[:, j, None] + _deviations(model, j)[:, None] * np.linspace(-4, 4, 33)
        x = np.union1d(np.linspace(low, high, 400), near.clip(low, high))
    else:
        x = np.unique(np.linspace(max(np.ceil(low), 0), np.floor(high), 400).round())
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        if isinstance(model, daskem.CategoricalMixture):
            x = np.intersect1d(x, codes := _codes(model, j))
            if model.categories_[j].dtype.kind not in "if":
                ax.set_xticks(codes, list(map(str, model.categories_[j])), parse_math=False)
    parts = _marginals(model, j, x) * model.weights_
    background = noise_weight(model) / (np.ptp(values) or 1)
    marker = "" if is_continuous else "."
    ax.plot(x, parts.sum(axis=1) + background, color="black", linewidth=2, marker=marker)
    for part, color in zip(parts.T, colors(len(model.weights_)), strict=True):
        ax.plot(x, part, color=color, linewidth=1.3, marker=marker)
    # A collapsed component's spike would flatten everything else.
    top = np.clip(parts.sum(axis=1).max(), heights.max(), 5 * heights.max())
    ax.set(xlim=(low, high) if is_continuous else (edges[0], edges[-1]), ylim=(0, 1.05 * top))


def _bin_edges(values: Array, low: float, high: float) -> Array:
    n_bins = int(np.clip(np.sqrt(len(values)) * 1.5, 10, 120))
    if (values != values.round()).any() or np.abs(values).max() > 2**50:
        return np.linspace(low, high, n_bins + 1)
    # Bins that held unequal numbers of integers would show a comb.
    first, last = np.ceil(low), np.floor(high)
    width = np.ceil((last - first + 1) / n_bins)
    return np.asarray(np.arange(first, last + width + 1, width) - 0.5)


def _codes(model: Estimator, j: int) -> Array:
    """What stands for a feature's categories among the values."""
    name, listed = getattr(model, "feature_names_in_", range(j + 1))[j], model.categories_[j]
    labels = (getattr(getattr(model, "reading_", None), "categories", None) or {}).get(str(name))
    return np.asarray(listed if labels is None else [labels.index(each) for each in listed.tolist()])


def _deviations(model: Estimator, j: int) -> Array:
    return np.asarray(np.sqrt(covariances_of(model, [j])[:, 0, 0]))


def _marginals(model: Estimator, j: int, x: Array) -> Any:
    """Each component's density of one feature, with shape (points, components)."""
    x = x[:, None]
    if isinstance(model, daskem.CategoricalMixture):
        return (x == _codes(model, j)) @ model.probabilities_[j].T
    means = model.means_[:, j]
    if isinstance(model, daskem.PoissonMixture):
        return stats.poisson.pmf(x, means)
    if isinstance(model, daskem.BernoulliMixture):
        return stats.bernoulli.pmf(x, means)
    if isinstance(model, daskem.StudentTMixture):
        return stats.t.pdf(x, model.degrees_of_freedom_, means, _deviations(model, j))
    return stats.norm.pdf(x, means, _deviations(model, j))
