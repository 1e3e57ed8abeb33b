"""Labels in place: over an image, and along a series."""

import math
import re
from collections.abc import Sequence
from numbers import Number
from typing import Any

import dask.array as da
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from numpy.typing import ArrayLike

import daskem
from daskem.data.rows import Data, RowResult, Rows
from daskem.plot.inputs import Estimator, Feature, feature_names, labels_are, need, position, rows_for
from daskem.plot.style import add_legend, axes_or_new, colors, label_axes
from daskem.records import Array


def _painted(labels: Array, n_components: int) -> Array:
    """The label -1 picks the last colour, which is transparent."""
    palette = np.vstack([to_rgba_array(colors(n_components)), np.zeros(4)])
    return np.asarray((255 * palette).round().astype(np.uint8)[labels])


def label_map(
    model: Estimator, X: Data, index: Sequence[int] | None = None, *, max_side: int = 1024, ax: Axes | None = None
) -> Axes:
    """A model's labels over the last two axes of the rows, other than a cube's steps. Masked pixels are blank.

    `index` picks the image along the other axes, by default the first, and the title says which. A scene with more than
    `max_side` pixels a side is decimated block by block.
    """
    fitted = {"class": "estimators_", "state": "transmat_", "component": "weights_"}[kind := labels_are(model)]
    need(model, fitted, "map", "mixture or HMM")
    rows = rows_for(model, X)
    if rows.shape is None or len(rows.shape) < 2 + bool(rows.result_axes):
        raise ValueError("A label map needs rows with at least two axes, as in an array of shape (y, x, features).")
    labels, dims = model.classify(rows)["label"] if kind == "class" else model.predict(rows), rows.dims
    if rows.result_axes:  # the steps go first
        order = np.roll(np.argsort(rows.result_axes), 1).tolist()
        labels = labels.transpose(*([labels.dims[axis] for axis in order] if hasattr(labels, "dims") else order))
        dims = dims and (dims[-1], *dims[:-1])
    leading, step = labels.shape[:-2], math.ceil(max(labels.shape[-2:]) / max_side)
    index = (0,) * len(leading) if index is None else tuple(index)
    if len(index) != len(leading) or not all(-size <= i < size for i, size in zip(index, leading, strict=True)):
        raise ValueError(f"index must pick one image from axes of the lengths {leading}, which {index} does not.")
    labels = labels[(*index, slice(None, None, step), slice(None, None, step))]
    (y_name, y_first, y_last), (x_name, x_first, x_last) = (
        _edges(labels, axis, str(name), step) for axis, name in enumerate((dims or ("row", "column"))[-2:])
    )
    ax, values = axes_or_new(ax, (8, 6)), np.asarray(labels)
    n_colours = len(model.classes_) if kind == "class" else model.n_components + getattr(model, "noise", False)
    if kind == "class" and model.classes_.dtype.kind == "i":
        values = np.where(np.isin(values, model.classes_), np.searchsorted(model.classes_, values), -1)
    aspect: Any = "equal" if 0.1 < abs((y_last - y_first) / (x_last - x_first)) < 10 else "auto"
    ax.imshow(
        _painted(values, n_colours), extent=(x_first, x_last, y_last, y_first), aspect=aspect, interpolation="nearest"
    )
    if (rises := _latitude_rises(labels)) is not None:
        ax.set_ylim((y_first, y_last) if rises else (y_last, y_first))
    elif y_name in getattr(labels, "coords", ()):
        ax.set_ylim(min(y_first, y_last), max(y_first, y_last))  # north is up
    if index:
        names = (_slice_name(labels, dims[axis] if dims else f"axis {axis}", i) for axis, i in enumerate(index))
        ax.set_title(", ".join(names), parse_math=False)
    label_axes(ax, x_name, y_name)
    add_legend(ax, n_colours, kind)
    for text, name in zip(ax.get_legend().get_texts(), getattr(model, "classes_", ()), strict=False):  # type: ignore[union-attr]
        text.set(text=str(name), parse_math=False)
    return ax


def _latitude_rises(labels: RowResult) -> bool | None:
    """Along the image's first axis, if a coordinate says where north is, as on a curvilinear grid."""
    for name, each in getattr(labels, "coords", {}).items():
        declared = each.attrs.get("standard_name") == "latitude" or str(each.attrs.get("units")).startswith("degrees_n")
        if (declared or re.search(r"(^|_|^[tux])lat(itude)?($|_)", str(name).lower())) and labels.dims[0] in each.dims:
            return bool(each.diff(labels.dims[0]).mean() > 0)
    return None


def _slice_name(labels: RowResult, dim: object, position: int) -> str:
    if dim not in getattr(labels, "coords", ()):
        return f"{dim} = {position}"
    value = labels[dim].values[()]
    return f"{dim} = {np.datetime_as_string(value, 'auto') if isinstance(value, np.datetime64) else value}"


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
    if members[0].result_axes:
        raise ValueError("A cube has a sequence for each pixel. Pick one, or draw a `label_map`.")
    names = feature_names(model, members[0].n_features, members[0].feature_names)
    j = position(feature, names)
    path = _window(model.predict(sequences or members[0], lengths), start, stop)
    if start < 0 or not len(path):
        raise ValueError(f"The series has no steps from {start} to {stop}.")
    values = _window(da.concatenate([daskem.as_array(rows)[:, j] for rows in members]), start, stop)
    ax = axes_or_new(ax, (10, 3.6))
    ax.plot(start + np.arange(len(path)), values, color="black", linewidth=0.7)
    along = "step" if sequences else _name_steps(ax, model, members[0], lengths, start, start + len(path))
    ends, limits = (start - 0.5, start + len(path) - 0.5), ax.get_ylim()
    # The strip has the legend's colours. The series would not show against all of them, so behind it they are pale.
    strip = limits[0] - 0.08 * (limits[1] - limits[0]), limits[0]
    image = _painted(path[None], model.n_components)
    for span, alpha in (limits, 0.3), (strip, 1.0):
        ax.imshow(image, extent=(*ends, *span), aspect="auto", alpha=alpha, interpolation="nearest")
    ax.set(xlim=ends, ylim=(strip[0], limits[1]))
    label_axes(ax, along, names[j])
    add_legend(ax, model.n_components, "state")
    return ax


def _name_steps(ax: Axes, model: Estimator, rows: Rows, lengths: ArrayLike | None, start: int, stop: int) -> str:
    """Dates as ticks and ids above their sequences, where the data has them. Return the axis's name."""
    reading = rows.reading
    if rows.step_labels() is None and not (reading and (reading.steps or reading.sequence)):
        return "step"
    runs = model.segments(rows, lengths)
    is_first = np.append(True, runs["sequence"][1:] != runs["sequence"][:-1])
    lasts = runs["end"][np.roll(is_first, -1)]
    begins = runs["start"] + (np.cumsum(lasts) - lasts)[np.cumsum(is_first) - 1]
    shown = (begins >= start) & (begins < stop)
    if is_first.sum() > 1:
        marked = np.flatnonzero(is_first & shown)
        marked = marked[:: 1 + len(marked) // 12]
        ax.secondary_xaxis("top").set_xticks(
            begins[marked], [str(each)[-16:] for each in runs["sequence"][marked]], ha="left", parse_math=False
        )
    if (labels := rows.step_labels()) is not None:
        ticks = np.unique(np.linspace(start, stop - 1, 6).astype(int))
        dates = labels[ticks]
    elif "first" in runs.dtype.names and shown.any():  # only the runs' dates are held
        picked = np.unique(np.searchsorted(begins[shown], np.linspace(start, stop, 6)[:-1]).clip(max=shown.sum() - 1))
        ticks, dates = begins[shown][picked], runs["first"][shown][picked]
    else:
        return "step"
    texts = np.datetime_as_string(dates, "auto") if dates.dtype.kind == "M" else list(map(str, dates))
    ax.set_xticks(ticks, texts, parse_math=False)
    return str(rows.dims[-1] if rows.dims else (reading and reading.steps) or "date")


def _window(series: RowResult, start: int, stop: int) -> Array:
    if math.isnan(series.shape[0]):  # as with text, whose rows are counted only by reading
        series = series.compute_chunk_sizes()
    return np.asarray(series[start:stop])
