"""Ellipses over sampled rows."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke

import daskem
from daskem.data.rows import Data
from daskem.plot.inputs import Estimator, Feature, Points, covariances_of, modelled, need, position
from daskem.plot.marginals import draw_density
from daskem.plot.style import add_legend, axes_or_new, colors, label_axes
from daskem.records import Array, Seed

_MAX_PAIRED = 5
_NUMBER_POINTS = 12, 8
_OUTLINE: list[Any] = [withStroke(linewidth=2.8, foreground="white")]


def need_ellipses(model: Estimator, picture: str) -> None:
    for attribute in "weights_", "precisions_cholesky_" if not isinstance(model, daskem.FactorMixture) else "loadings_":
        need(model, attribute, picture, "Gaussian or Student-t mixture")


def two_positions(features: Sequence[Feature], names: list[str]) -> list[int]:
    if len(features) != 2 or len(names) < 2:
        raise ValueError("Ellipses need exactly two features. Draw one feature with `density`, and more with `pairs`.")
    return [position(feature, names) for feature in features]


def ellipses(
    model: Estimator,
    X: Data,
    features: Sequence[Feature] = (0, 1),
    *,
    n: int = 10_000,
    random_state: Seed = 0,
    ax: Axes | None = None,
) -> Axes:
    """Components at two standard deviations, over `n` sampled rows that blend their colours by responsibility."""
    need_ellipses(model, "ellipses")
    model, X = modelled(model, X)
    points = Points.of(model, X, n, random_state)
    i, j = two_positions(features, points.names)
    ax = axes_or_new(ax)
    draw_ellipses(ax, model, points, blended(model, points), i, j)
    label_axes(ax, points.names[i], points.names[j])
    add_legend(ax, len(model.weights_))
    return ax


def pairs(
    model: Estimator,
    X: Data,
    features: Sequence[Feature] | None = None,
    *,
    n: int = 10_000,
    random_state: Seed = 0,
    axes: Any = None,
) -> Array:
    """A square array of axes: `ellipses` for each pair of features, by default the first five, and their densities."""
    need_ellipses(model, "pairs")
    model, X = modelled(model, X)
    points = Points.of(model, X, n, random_state)
    features = range(min(len(points.names), _MAX_PAIRED)) if features is None else features
    chosen = [position(feature, points.names) for feature in features]
    if not (size := len(chosen)):
        raise ValueError("Give at least one feature.")
    if axes is None:
        figure = plt.figure(figsize=(2 + 2.2 * size, 1 + 2.2 * size), layout="constrained")
        axes = figure.subplots(size, size, squeeze=False)
    grid: Array = np.atleast_2d(axes)
    if grid.shape != (size, size):
        raise ValueError(f"axes must have the shape {(size, size)}, not {grid.shape}.")
    shades = blended(model, points)
    for (row, column), ax in np.ndenumerate(grid):
        i, j = chosen[column], chosen[row]
        if column > row:
            ax.set_axis_off()
            continue
        if column == row:
            draw_density(ax, model, points, j)
            ax.set_yticks([])
        else:
            draw_ellipses(ax, model, points, shades, i, j)
        left = "" if column else points.names[j] if row else "density"
        label_axes(ax, points.names[i] if row == size - 1 else "", left)
        ax.tick_params(labelbottom=row == size - 1, labelleft=column == 0, labelsize="small")
    add_legend(grid[0, 0], len(model.weights_))
    grid[0, 0].get_legend().set_in_layout(size == 1)  # it lies over the empty triangle
    return grid


def blended(model: Estimator, points: Points) -> Array:
    """Each row's colour. Rows that the model leaves out, or takes for noise, are grey."""
    palette = np.vstack([colors(len(model.weights_)), *[[0.7] * 3] * getattr(model, "noise", False)])
    return np.asarray(np.nan_to_num(model.predict_proba(points.values) @ palette, nan=0.7).clip(0, 1))


def draw_ellipses(ax: Axes, model: Estimator, points: Points, shades: Array, i: int, j: int) -> None:
    area = float(np.clip(20_000 / len(shades), 3, 20))
    ax.scatter(points.values[:, i], points.values[:, j], s=area, c=shades, alpha=0.6, linewidths=0, rasterized=True)
    matrices = covariances_of(model, [i, j])
    ax.set(xlim=points.limits(i), ylim=points.limits(j))
    centres, palette = model.means_[:, [i, j]], colors(len(matrices))
    # Variational Bayes empties components on purpose.
    present = [k for k in np.argsort(-model.weights_) if model.weights_[k] * points.weights.sum() >= 0.5]
    for k in present:
        variances, directions = np.linalg.eigh(matrices[k])
        width, height = 4 * np.sqrt(variances.clip(0))
        angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
        ellipse = Ellipse(tuple(centres[k]), width, height, angle=angle, fill=False, color=palette[k], linewidth=1.5)
        ax.add_patch(ellipse).set_path_effects(_OUTLINE)
    _number(ax, centres, present)


def _number(ax: Axes, centres: Array, components: Sequence[int]) -> None:
    """Write each component's number at its centre, unless it would cover an earlier one's."""
    taken: list[Array] = []
    for k in components:
        place = ax.transData.transform(centres[k]) * 72 / ax.figure.dpi
        if not any((np.abs(place - other) < _NUMBER_POINTS).all() for other in taken):
            taken.append(place)
            x, y = centres[k]
            ax.text(x, y, str(k), ha="center", va="center", size=8, weight="bold", path_effects=_OUTLINE, clip_on=True)
