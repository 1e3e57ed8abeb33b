"""Which axes number the rows and which hold the features, and how masks and weights line up with them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import isnan, prod
from typing import Any, NamedTuple

import numpy as np

from daskem.data.arrays.conventions import holds_dates
from daskem.data.arrays.sources import Source, Variable
from daskem.data.assembly import RESERVED, Placement
from daskem.data.labels import are_positions
from daskem.data.rows import Box
from daskem.records import Array, Tree

type FeatureDims = Hashable | Sequence[Hashable] | None

BAND = "band"
"""The dimension that holds the features, unless the user says otherwise."""

_CRS_ATTRIBUTES = {"grid_mapping", "crs", "_crs", "crs_wkt", "epsg", "spatial_ref", "transform", "geotransform"}


@dataclass(frozen=True)
class Field:
    """A source in its place among the rows."""

    source: Source
    placement: Placement

    @property
    def width(self) -> int:
        return prod(self.source.shape[axis] for axis in self.placement.feature_axes)

    @property
    def dtype(self) -> np.dtype:
        return (self.placement.decoding or self.source).dtype

    def along_own_axes(self, by_row_axis: Sequence[Any], elsewhere: Sequence[Any]) -> tuple[Any, ...]:
        """One item for each of the source's axes: its row axis's if it has one, else from `elsewhere`."""
        items = dict(zip(self.placement.row_axes, by_row_axis, strict=True))
        return tuple(items.get(axis, item) for axis, item in enumerate(elsewhere))

    def box(self, region: Box) -> Box:
        return self.along_own_axes(region, [slice(0, size) for size in self.source.shape])


@dataclass(frozen=True)
class RowAxes:
    """The axes that number the rows, with the labels that results keep."""

    shape: tuple[int, ...]
    """The first length is NaN for a filtered Dask array."""
    dims: tuple[Hashable, ...] | None
    coords: Any
    attrs: Mapping[Hashable, Tree]
    labels: Callable[[Hashable], Array | None]
    result_axes: tuple[int, ...] | None = None
    """See `Rows`."""

    def may_have(self, steps: Hashable | None) -> bool:
        """Whether an axis that a model remembers applies."""
        return steps in (self.dims or ()) or (isinstance(steps, int) and len(self.shape) > 1)

    def place(self, variable: Variable, side: str) -> Field:
        """Broadcast by name where both sides have names, else as NumPy does."""
        shape, n_axes = variable.source.shape, len(self.shape)
        if side in RESERVED and variable.source.dtype.kind not in "biufO":
            raise ValueError(f"The {side} must hold real numbers or booleans, not {variable.source.dtype}.")
        axes: list[int | None]
        if self.dims and variable.dims:
            axes = [variable.dims.index(dim) if dim in variable.dims else None for dim in self.dims]
            self._check_coordinates(variable, side)
        else:
            axes = [axis if axis >= 0 else None for axis in range(len(shape) - n_axes, len(shape))]
            axes = [axes[own] for own in np.argsort(self.result_axes or range(n_axes))]
        sizes = {axis: size for axis, size in zip(axes, self.shape, strict=True) if axis is not None}
        if len(sizes) < len(shape) or not all(
            shape[axis] in (1, size) or isnan(size) or isnan(shape[axis]) for axis, size in sizes.items()
        ):
            raise ValueError(
                f"The {side} of shape {_describe(shape, variable.dims)} cannot be broadcast to the rows, "
                f"of shape {_describe(self.shape, self.dims)}. Give one value a row."
            )
        row_axes = tuple(None if axis is None or shape[axis] == 1 != sizes[axis] else axis for axis in axes)
        return Field(variable.source, Placement(side, row_axes, (), variable.decoding))

    def _check_coordinates(self, variable: Variable, side: str) -> None:
        for dim in set(self.dims or ()) & set(variable.dims or ()):
            theirs = variable.labels(dim)
            if theirs is not None and (ours := self.labels(dim)) is not None and not np.array_equal(ours, theirs):
                raise ValueError(
                    f"The {side} and the data have different {dim!r} coordinates. "
                    "Align them first, for instance with reindex_like."
                )


class FeatureLayout(NamedTuple):
    """How some successive features lie in a variable."""

    name: str
    coords: dict[Hashable, Array]
    attrs: Mapping[Hashable, Tree]

    @staticmethod
    def of(name: str, variable: Variable, features: tuple[Hashable, ...]) -> FeatureLayout:
        sizes = dict(zip(dims_of(variable), variable.source.shape, strict=True))
        labels = {dim: variable.labels(dim) for dim in features if dim in sizes}
        coords = {dim: np.arange(sizes[dim]) if each is None else each for dim, each in labels.items()}
        return FeatureLayout(
            name, coords, {key: variable.attrs[key] for key in ("units", "long_name") if key in variable.attrs}
        )


class Arrangement(NamedTuple):
    axes: RowAxes
    fields: tuple[Field, ...]
    feature_names: tuple[str, ...] | None
    feature_dims: tuple[Hashable, ...]
    layout: tuple[FeatureLayout, ...] = ()
    """Only for data with coordinates."""


def dims_of(variable: Variable) -> tuple[Hashable, ...]:
    return variable.dims or tuple(range(len(variable.source.shape)))


def arrange_array(variable: Variable, feature_dims: FeatureDims) -> Arrangement:
    """One array: the bands or else the last axis are the features unless others are named. A vector is one feature."""
    dims = dims_of(variable)
    usual = (BAND,) if BAND in dims and len(dims) > 1 else dims[1:][-1:]
    features = usual if feature_dims is None else _resolve(feature_dims, dims)
    row_dims = tuple(dim for dim in dims if dim not in features)
    field = _place_values(variable, dims, row_dims, features, "The data")
    names = _array_names(variable, features, field.width)
    layout = () if variable.coords is None else (FeatureLayout.of(variable.name or "values", variable, features),)
    return Arrangement(_row_axes(variable, field, row_dims), (field,), names, features, layout)


def _array_names(variable: Variable, features: tuple[Hashable, ...], width: int) -> tuple[str, ...] | None:
    labels = [each for dim in features if variable.dims and (each := variable.labels(dim)) is not None]
    # A coordinate comes before the attribute, which stays as it was when the array is reordered.
    names = labels[0].tolist() if len(features) == len(labels) == 1 else variable.attrs.get("feature_names")
    if isinstance(names, list) and len(names) == width and all(isinstance(name, str) for name in names):
        return tuple(names)
    if not labels or (features == ("feature",) and are_positions(list(map(str, labels[0])))):  # as in our own results
        return None
    return tuple(_positions(variable, features))


def arrange_variables(variables: Mapping[str, Variable], feature_dims: FeatureDims) -> Arrangement:
    """Several arrays: each is one feature, or one for each position along the feature dimensions."""
    dims = {name: dims_of(each) for name, each in variables.items()}
    all_dims = tuple(dict.fromkeys(dim for own in sorted(dims.values(), key=len, reverse=True) for dim in own))
    usual = (BAND,) if BAND in all_dims and len(all_dims) > 1 else ()
    features = usual if feature_dims is None else _resolve(feature_dims, all_dims)
    row_dims = tuple(dim for dim in all_dims if dim not in features)
    fields = {
        name: _place_values(each, dims[name], row_dims, features, f"Variable {name!r}")
        for name, each in variables.items()
    }
    lead = next((name for name in variables if set(row_dims) <= set(dims[name])), None)
    axes = None if lead is None else _row_axes(variables[lead], fields[lead], row_dims)
    if axes is None or not all(_fits(field, axes.shape) for field in fields.values()):
        shapes = ", ".join(f"{name} {_describe(v.source.shape, v.dims)}" for name, v in variables.items())
        raise ValueError(
            f"The variables do not share their rows: {shapes}. "
            "Choose some with variables=, or name the other dimensions in feature_dims=."
        )
    names = (f"{name}[{at}]" if at else name for name, each in variables.items() for at in _positions(each, features))
    layout = tuple(
        FeatureLayout.of(name, each, features) for name, each in variables.items() if axes.coords is not None
    )
    return Arrangement(axes, tuple(fields.values()), tuple(names), features, layout)


def with_steps_last(arranged: Arrangement, steps: Hashable, dims: tuple[Hashable, ...] | None) -> Arrangement:
    """So that each sequence's rows follow one another. `dims` are those of the one array, if it is one."""
    axes = arranged.axes
    dims = dims or (*(axes.dims or range(len(axes.shape))), *arranged.feature_dims)
    row_dims = [dim for dim in dims if dim not in arranged.feature_dims]
    if (dim := dims[steps] if isinstance(steps, int) and -len(dims) <= steps < len(dims) else steps) not in row_dims:
        raise ValueError(
            f"steps is {steps!r}, but the axes of the rows are {row_dims}. Choose among these, or set feature_dims."
        )
    if any(map(isnan, axes.shape)):
        raise ValueError("steps= needs an array of known shape. Call compute_chunk_sizes() on it.")
    order = sorted(range(len(row_dims)), key=lambda axis: row_dims[axis] == dim)

    def moved(items: tuple[Tree, ...]) -> tuple[Tree, ...]:
        return tuple(items[axis] for axis in order)

    fields = (
        Field(each.source, replace(each.placement, row_axes=moved(each.placement.row_axes))) for each in arranged.fields
    )
    result_axes = tuple(np.argsort(order).tolist()) if len(order) > 1 else None
    axes = replace(axes, shape=moved(axes.shape), dims=axes.dims and moved(axes.dims), result_axes=result_axes)
    return arranged._replace(axes=axes, fields=tuple(fields))


def _resolve(wanted: FeatureDims, dims: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    resolved = []
    for dim in wanted if isinstance(wanted, list | tuple) else [wanted]:
        if isinstance(dim, int | np.integer) and -len(dims) <= dim < len(dims):
            dim = dims[dim]
        if dim not in dims:
            raise ValueError(f"feature_dims has {dim!r}, but the data's axes are {dims}. Choose among these.")
        resolved.append(dim)
    return tuple(dict.fromkeys(resolved))


def _place_values(
    variable: Variable,
    dims: tuple[Hashable, ...],
    row_dims: tuple[Hashable, ...],
    features: tuple[Hashable, ...],
    title: str,
) -> Field:
    shape, dtype = variable.source.shape, variable.source.dtype
    if dtype.kind == "c":
        raise ValueError("Complex data not supported. Give the real and imaginary parts as two features.")
    if holds_dates(variable.attrs):
        raise ValueError(f"{title} holds dates, in {variable.attrs['units']!r}. Choose other features with variables=.")
    if dtype.kind not in "biuf":
        raise ValueError(f"{title} is not numeric: its type is {dtype}. Convert it, or choose others with variables=.")
    if not row_dims:
        raise ValueError(f"{title} of shape {shape} has no axis left for the rows. Give (rows, features).")
    row_axes = tuple(dims.index(dim) if dim in dims else None for dim in row_dims)
    feature_axes = tuple(dims.index(dim) for dim in features if dim in dims)
    if any(isnan(size) for axis, size in enumerate(shape) if axis != row_axes[0]):
        raise ValueError(
            f"{title} has shape {shape}, but only the first row axis may be of unknown length. "
            "Call compute_chunk_sizes() on the Dask array."
        )
    field = Field(variable.source, Placement(None, row_axes, feature_axes, variable.decoding))
    if 0 in shape:
        what = "sample" if field.width else "feature"
        raise ValueError(f"Found array with 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")
    return field


def _row_axes(variable: Variable, field: Field, row_dims: tuple[Hashable, ...]) -> RowAxes:
    coords = variable.coords
    if coords is not None:
        others = [name for name, coord in coords.items() if not set(coord.dims) <= set(row_dims)]
        coords = coords.to_dataset().drop_vars(others).coords
    attrs = {
        key: value
        for key, value in variable.attrs.items()
        if str(key).lower() in _CRS_ATTRIBUTES or str(key).startswith(("proj:", "spatial:"))
    }
    shape = field.placement.row_shape(variable.source.shape)
    return RowAxes(shape, row_dims if variable.dims else None, coords, attrs, variable.labels)


def _fits(field: Field, shape: tuple[int, ...]) -> bool:
    pairs = zip(field.placement.row_axes, shape, strict=True)
    return all(axis is None or isnan(size) or field.source.shape[axis] == size for axis, size in pairs)


def _positions(variable: Variable, features: tuple[Hashable, ...]) -> list[str]:
    """Such as depth=10.0, in the order of the columns."""
    dims, ticks = dims_of(variable), []
    for dim in (dim for dim in features if dim in dims):
        labels = variable.labels(dim) if variable.dims else None
        values = range(variable.source.shape[dims.index(dim)]) if labels is None else labels
        ticks.append([f"{dim}={value!s}" if variable.dims else str(value) for value in values])
    return [",".join(position) for position in product(*ticks)]


def _describe(shape: tuple[int, ...], dims: tuple[Hashable, ...] | None) -> str:
    return str(dict(zip(dims, shape, strict=True)) if dims else shape)
