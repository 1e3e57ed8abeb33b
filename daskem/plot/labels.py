"""Labels in place: over an image, and along a series."""

import math
from collections.abc import Sequence
from numbers import Number
from typing import Any

import dask.array as da
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from numpy.typing import ArrayLike

import daskem
from daskem.data.rows import Data, RowResult
from daskem.plot.inputs import Estimator, Feature, feature_names, need, position, rows_for
from daskem.plot.style import add_legend, axes_or_new, colors, label_axes
from daskem.records import Array


def _painted(labels: Array, n_components: int) -> Array:
    """The label -1 picks the last colour, which is transparent."""
    palette = np.vstack([to_rgba_array(colors(n_components)), np.zeros(4)])
    return np.asarray((255 * palette).round().astype(np.uint8)[labels])


def label_map(
    model: Estimator, X: Data, index: Sequence[int] | None = None, *, max_side: int = 1024, ax: Axes | None = None
) -> Axes:
    """A mixture's labels over the last two axes of the rows, with masked pixels blank.

    `index` picks the image along any earlier axes, by default the first. A scene with more than `max_side`
    pixels a side is decimated block by block.
    """
    need(model, "weights_", "map", "mixture")
    rows = rows_for(model, X)
    if rows.shape is None or len(rows.shape) < 2:
        raise ValueError("A label map needs rows with at least two axes, as in an array of shape (y, x, features).")
    leading, (height, width) = rows.shape[:-2], rows.shape[-2:]
    index = (0,) * len(leading) if index is None else tuple(index)
    if len(index) != len(leading) or not all(-size <= i < size for i, size in zip(index, leading, strict=True)):
        raise ValueError(f"index must pick one image from axes of the lengths {leading}, which {index} does not.")
    step = math.ceil(max(height, width) / max_side)
    labels = model.predict(rows)[(*index, slice(None, None, step), slice(None, None, step))]
    (y_name, y_first, y_last), (x_name, x_first, x_last) = (
        _edges(labels, axis, str(name), step) for axis, name in enumerate((rows.dims or ("row", "column"))[-2:])
    )
    ax = axes_or_new(ax, (8, 6))
    image = _painted(np.asarray(labels), len(model.weights_))
    aspect: Any = "equal" if 0.1 < abs((y_last - y_first) / (x_last - x_first)) < 10 else "auto"
    ax.imshow(image, extent=(x_first, x_last, y_last, y_first), aspect=aspect, interpolation="nearest")
    if y_name in getattr(labels, "coords", ()):
        ax.set_ylim(min(y_first, y_last), max(y_first, y_last))  # north is up
    label_axes(ax, x_name, y_name)
    add_legend(ax, len(model.weights_))
    return ax


def _edges(labels: RowResult, axis: int, name: str, step: int) -> tuple[str, float, float]:
    """An axis's name and outer edges: in its coordinates where those are evenly spaced, and else in pixels."""
    if hasattr(labels, "dims"):
        name = labels.dims[axis]
        if name in labels.coords:
            ticks = labels[name].values
            if ticks.dtype.kind in "iuf" and len(ticks) > 1:
                steps = np.diff(ticks.astype(float))
                if steps[0] and np.allclose(steps, steps[0], rtol=0.01, atol=0):
                    return str(name), float(ticks[0] - steps[0] / 2), float(ticks[-1] + steps[0] / 2)
            name = f"{name} (index)"
    return str(name), -0.5, labels.shape[axis] * step - 0.5


def states(
    model: Estimator,
    X: Data,
    feature: Feature = 0,
    *,
    start: int = 0,
    stop: int | None = None,
    lengths: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One feature from step `start` to `stop`, by default 2,000 later, over the states of an HMM's likeliest path.

    The path is that of the whole series, which costs a pass. Only the steps that are shown are held.
    Several sequences, in a list or cut by `lengths`, are laid end to end.
    """
    need(model, "transmat_", "states", "HMM")
    stop = start + 2000 if stop is None else stop
    sequences = X if isinstance(X, list | tuple) and X and not isinstance(X[0], list | tuple | Number) else None
    members = [rows_for(model, each) for each in sequences or [X]]
    names = feature_names(model, members[0].n_features, members[0].feature_names)
    j = position(feature, names)
    path = _window(model.predict(sequences or members[0], lengths), start, stop)
    if start < 0 or not len(path):
        raise ValueError(f"The series has no steps from {start} to {stop}.")
    values = _window(da.concatenate([daskem.as_array(rows)[:, j] for rows in members]), start, stop)
    ax = axes_or_new(ax, (10, 3.6))
    ax.plot(start + np.arange(len(path)), values, color="black", linewidth=0.7)
    ends, limits = (start - 0.5, start + len(path) - 0.5), ax.get_ylim()
    # The strip has the legend's colours. The series would not show against all of them, so behind it they are pale.
    strip = limits[0] - 0.08 * (limits[1] - limits[0]), limits[0]
    image = _painted(path[None], model.n_components)
    for span, alpha in (limits, 0.3), (strip, 1.0):
        ax.imshow(image, extent=(*ends, *span), aspect="auto", alpha=alpha, interpolation="nearest")
    ax.set(xlim=ends, ylim=(strip[0], limits[1]))
    label_axes(ax, "step", names[j])
    add_legend(ax, model.n_components, "state")
    return ax


def _window(series: RowResult, start: int, stop: int) -> Array:
    if math.isnan(series.shape[0]):  # as with text, whose rows are counted only by reading
        series = series.compute_chunk_sizes()
    return np.asarray(series[start:stop])
