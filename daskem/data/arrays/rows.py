"""Rows that come from arrays of any kind."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from math import isnan, prod
from operator import call

import numpy as np

from daskem.blocks import Block
from daskem.data import planning
from daskem.data.arrays.arrangement import FeatureLayout, Field, RowAxes
from daskem.data.arrays.sources import DaskSource, Load, Units, Variable
from daskem.data.assembly import MASK, Assembly
from daskem.data.labels import find_names, in_row_order, is_instance, lacking
from daskem.data.output.results import compute_results, label_results, lazy_results
from daskem.data.rows import Box, Data, Graph, Output, Part, RowFunction, RowResult, Rows, other_features
from daskem.records import Array
from daskem.runtime.threads import map_ahead


@dataclass(eq=False, repr=False, kw_only=True)
class ArrayRows(Rows):
    """Features, masks and weights from any mix of sources, cut along one grid."""

    axes: RowAxes
    fields: tuple[Field, ...]
    feature_names: tuple[str, ...] | None = dataclasses.field()
    open_variable: Callable[[str, Data], Variable]
    """Opens what is attached: an array, a path, or the name of a variable beside the features."""
    nodata: float | None = None
    columns: tuple[int, ...] | None = None
    layout: tuple[FeatureLayout, ...] = ()

    def __post_init__(self) -> None:
        values = [field for field in self.fields if field.placement.side is None]
        self.n_features = len(self.columns) if self.columns else sum(field.width for field in values)
        self.shape = None if isnan(self.axes.shape[0]) else self.axes.shape
        self.dims, self.attrs, self.result_axes = self.axes.dims, self.axes.attrs, self.axes.result_axes
        self.dtype = np.result_type(*(field.dtype for field in values))
        self.in_memory = all(field.source.in_memory for field in self.fields)
        self.paths = tuple(dict.fromkeys(path for field in self.fields for path in field.source.paths))
        masks = {
            f"nodata={self.nodata}": self.nodata is not None,
            "masked array": any(field.source.masked for field in values),
            "mask": any(field.placement.side == MASK for field in self.fields),
        }
        self.masks = tuple(name for name, applies in masks.items() if applies)
        self._assembly = Assembly(tuple(field.placement for field in self.fields), self.nodata, self.columns)

    def __repr__(self) -> str:
        return f"<Rows: {self.shape or 'unknown length'} × {self.n_features} features of {self.dtype}>"

    @property
    def parts(self) -> Sequence[Part]:
        return self._plan[0]

    @property
    def graph(self) -> Graph:
        return self._plan[1]

    def labels_along(self, dim: Hashable) -> Array | None:
        return self.axes.labels(dim)

    def by_sequence(self, values: Array, new_dims: Sequence[str]) -> RowResult:
        values = values.reshape(*self.axes.shape[:-1], *values.shape[1:])
        if self.axes.coords is None or not self.dims:
            return values
        import xarray

        coords = {name: each for name, each in self.axes.coords.items() if self.dims[-1] not in each.dims}
        return xarray.DataArray(values, coords, (*self.dims[:-1], *new_dims), attrs=dict(self.attrs))

    def whole(self) -> Block:
        return _part(self._assembly, self.fields, tuple(slice(0, size) for size in self.axes.shape)).read()

    def attach(self, name: str, column: Data) -> ArrayRows:
        if column is None:
            return self
        variable = self.open_variable(name, self._aligned(name, column))
        rows = replace(self, fields=(*self.fields, self.axes.place(variable, name)))
        lengths = [field.placement.row_shape(field.source.shape) for field in rows.fields]
        if not any(isnan(size) for shape in lengths for size in shape):
            return rows
        from daskem.data.arrays.dask_blocks import have_the_same_blocks, measured

        if self.shape is None and have_the_same_blocks(rows.fields):
            return rows
        # Only a pass over the filtered arrays can tell which rows belong together.
        fields = tuple(replace(field, source=measured(field.source)) for field in self.fields)
        shape = np.broadcast_shapes(*(field.placement.row_shape(field.source.shape) for field in fields))
        axes = replace(self.axes, shape=shape)
        added = axes.place(replace(variable, source=measured(variable.source)), name)
        return replace(self, axes=axes, fields=(*fields, added))

    def _aligned(self, name: str, column: Data) -> Data:
        if not is_instance(column, "pandas", "Series") or not self.dims or len(self.dims) > 1:
            return column
        from pandas import Index

        labels = self.axes.labels(self.dims[0])
        return column if labels is None else in_row_order(column, name, Index(labels))

    def with_features(self, names: Sequence[str]) -> ArrayRows:
        if tuple(names) == self.feature_names:
            return self
        own, columns = self.feature_names or (), self.columns or range(self.n_features)
        if (positions := find_names(names, own)) is None:
            raise other_features(self, f"The data lacks the features {lacking(names, own)}.")
        chosen = tuple(columns[position] for position in positions)
        is_all = self.columns is None and chosen == tuple(columns)
        return replace(self, feature_names=tuple(names), columns=None if is_all else chosen)

    def map(self, function: RowFunction, outputs: Mapping[str, Output]) -> dict[str, RowResult]:
        if self.in_memory:
            results = compute_results(self.parts, self.axes.shape, function, outputs)
        else:
            results = lazy_results(self.parts, self.graph, self._grid, function, outputs)
        results = results if self.axes.coords is None else label_results(results, outputs, self.axes)
        return (
            {name: _transposed(each, self.result_axes) for name, each in results.items()}
            if self.result_axes
            else results
        )

    @cached_property
    def _plan(self) -> tuple[Sequence[Part], Graph]:
        part_in = partial(_part, self._assembly, self.fields, is_costly=self._cuts_chunks())
        if all(field.source.pickles_small for field in self.fields):
            return planning.GridParts(self._grid, part_in), {}  # type: ignore[arg-type]
        dask_fields = [field for field in self.fields if isinstance(field.source, DaskSource)]
        if not dask_fields:
            return [part_in(region) for region in planning.boxes(self._grid)], {}

        from daskem.data.arrays.dask_blocks import plan_blocks

        readers, graph = plan_blocks(dask_fields, self._grid)
        regions = planning.boxes(self._grid)
        return [
            part_in(region, reader, reader.dependencies) for region, reader in zip(regions, readers, strict=True)
        ], graph

    def _cuts_chunks(self) -> bool:
        if not self.result_axes or not (lead := max(self.fields, key=_planning_rank)).source.chunks:
            return False
        sides = zip(_row_units(lead, lead.source.chunks), self._grid, self.axes.shape, strict=True)
        return any(min(np.max(unit), size) > lengths[0] for unit, lengths, size in sides)

    @cached_property
    def _grid(self) -> planning.Grid:
        # The heaviest chunked source decides where cuts may fall, since cutting its chunks costs most.
        lead = max(self.fields, key=_planning_rank)
        chunks = lead.source.chunks or (1,) * len(lead.source.shape)
        if self.shape is None:
            return tuple(_row_units(lead, chunks))  # type: ignore[arg-type]
        values = [field for field in self.fields if field.placement.side is None]
        row_bytes = sum(field.width * field.dtype.itemsize for field in values)
        n_rows = planning.rows_per_part(prod(self.shape), row_bytes, in_memory=self.in_memory)
        if isinstance(lead.source, DaskSource):
            from daskem.data.arrays.dask_blocks import lies_on_workers

            if lies_on_workers(lead.source):  # Batching would move blocks between workers.
                n_rows = min(n_rows, planning.SMALLEST_PART_BYTES // row_bytes)
        if lead.source.shards and prod(lead.placement.row_shape(lead.source.shards)) <= n_rows:
            chunks = lead.source.shards
        units = _row_units(lead, chunks)
        if self.result_axes:
            return planning.plan_sequences(self.shape, units, n_rows)
        return planning.plan_grid(self.shape, units, n_rows)


def _transposed(result: RowResult, row_axes: tuple[int, ...]) -> RowResult:
    axes = *row_axes, *range(len(row_axes), result.ndim)
    return result.transpose(*(map(result.dims.__getitem__, axes) if hasattr(result, "dims") else axes))


def _planning_rank(field: Field) -> tuple[bool, bool, bool, int]:
    spans_rows = None not in field.placement.row_axes
    is_chunked = field.source.chunks is not None
    return spans_rows, field.placement.side is None, is_chunked, field.width * field.dtype.itemsize


def _row_units(field: Field, chunks: Units) -> Units:
    return tuple(1 if axis is None else chunks[axis] for axis in field.placement.row_axes)


def _part(
    assembly: Assembly,
    fields: Sequence[Field],
    region: Box,
    blocks: Callable[..., Sequence[Array]] = tuple,
    dependencies: tuple[Hashable, ...] = (),
    is_costly: bool = False,
) -> Part:
    loads = [
        None if isinstance(field.source, DaskSource) else field.source.loader(field.box(region)) for field in fields
    ]
    n_rows, is_remote = prod(side.stop - side.start for side in region), any(field.source.is_remote for field in fields)
    read = partial(_read, assembly, loads, blocks, is_remote)
    if isnan(n_rows):
        return Part(read, dependencies, is_costly=is_remote)
    n_bytes = n_rows * sum(field.width * field.dtype.itemsize for field in fields) if is_remote else 0
    return Part(read, dependencies, region, n_bytes, is_remote or is_costly)


def _read(
    assembly: Assembly,
    loads: Sequence[Load | None],
    dask_blocks: Callable[..., Sequence[Array]],
    is_remote: bool,
    *dependencies: object,
) -> Block:
    blocks, own = iter(dask_blocks(*dependencies)), [load for load in loads if load]
    loaded = map_ahead(call, own, repeat(1)) if is_remote else map(call, own)
    return assembly([next(blocks if load is None else loaded) for load in loads])
