"""Each feature by itself: its density, and the components' means."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation
from scipy import stats

import daskem
from daskem.data.rows import Data
from daskem.plot.inputs import Estimator, Feature, Points, feature_names, need, position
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
    need(model, "weights_", "density", "mixture")
    points = Points.of(model, X, n, random_state)
    j, ax = position(feature, points.names), axes_or_new(ax)
    draw_density(ax, model, points, j, limits)
    label_axes(ax, points.names[j], "density" if hasattr(model, "covariances_") else "probability")
    add_legend(ax, len(model.weights_), "component", Line2D([], [], color="black", label="mixture"))
    return ax


def draw_density(ax: Axes, model: Estimator, points: Points, j: int, limits: tuple[float, float] | None = None) -> None:
    (values, weights), (low, high) = points.column(j), limits or points.limits(j)
    is_continuous = hasattr(model, "covariances_")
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
        x = np.intersect1d(x, model.categories_[j]) if isinstance(model, daskem.CategoricalMixture) else x
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    parts = _marginals(model, j, x) * model.weights_
    marker = "" if is_continuous else "."
    ax.plot(x, parts.sum(axis=1), color="black", linewidth=2, marker=marker)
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


def _deviations(model: Estimator, j: int) -> Array:
    return np.asarray(np.sqrt(model.covariance_matrices()[:, j, j]))


def _marginals(model: Estimator, j: int, x: Array) -> Any:
    """Each component's density of one feature, with shape (points, components)."""
    x = x[:, None]
    if isinstance(model, daskem.CategoricalMixture):
        return (x == model.categories_[j]) @ model.probabilities_[j].T
    means = model.means_[:, j]
    if isinstance(model, daskem.PoissonMixture):
        return stats.poisson.pmf(x, means)
    if isinstance(model, daskem.BernoulliMixture):
        return stats.bernoulli.pmf(x, means)
    if isinstance(model, daskem.StudentTMixture):
        return stats.t.pdf(x, model.degrees_of_freedom_, means, _deviations(model, j))
    return stats.norm.pdf(x, means, _deviations(model, j))


def profiles(model: Estimator, *, ax: Axes | None = None) -> Axes:
    """A heat map of every component's mean of each feature, or of its probability of each category."""
    need(model, "collapsed_", "profiles", "mixture or HMM")
    table, names, quantity = _profile_table(model)
    ax = axes_or_new(ax)
    image = ax.imshow(table, cmap="cividis", aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=quantity)
    across, down = (range(0, length, 1 + (length - 1) // 32) for length in (len(names), len(table)))
    ax.set_xticks(across, [names[j] for j in across], rotation=90, parse_math=False)
    ax.set_yticks(down)
    # Beside the map, against which the dark colours would not show.
    ax.tick_params(axis="y", length=0, pad=14)
    beside = ax.get_yaxis_transform() + ScaledTranslation(-7 / 72, 0, ax.figure.dpi_scale_trans)
    places = np.zeros(len(table)), range(len(table))
    ax.scatter(*places, s=64, c=colors(len(table)), marker="s", linewidths=0, transform=beside, clip_on=False)
    label_axes(ax, "feature", "state" if hasattr(model, "transmat_") else "component")
    return ax


def _profile_table(model: Estimator) -> tuple[Array, list[str], str]:
    if isinstance(model, daskem.CategoricalMixture | daskem.CategoricalHMM):
        tables = [model.emissionprob_] if isinstance(model, daskem.CategoricalHMM) else model.probabilities_
        named = zip(feature_names(model, len(tables)), tables, strict=True)
        return np.hstack(tables), [f"{name} = {c}" for name, t in named for c in range(t.shape[1])], "probability"
    attribute = next((name for name in ("lambdas_", "emissionprob_") if hasattr(model, name)), "means_")
    need(model, attribute, "profiles", "built-in mixture or HMM")
    means = getattr(model, attribute)
    return means, feature_names(model, means.shape[1]), "mean"
