"""Arrow tables in memory, and Arrow columns as NumPy arrays."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.blocks import Block
from daskem.data.labels import are_positions
from daskem.data.rows import Data, Label, Part
from daskem.data.tables.table import SAVED_INDEX, Choice, Column, Plan, Table, unique_names
from daskem.records import Array

_NUMPY_NAMES = {"halffloat": "float16", "float": "float32"}
"""Arrow's own conversion of types needs pandas."""


class ArrowTable(Table):
    """From anything that has Arrow's stream interface, such as a polars frame."""

    in_memory = True

    def __init__(self, source: Data) -> None:
        self._table = pa.RecordBatchReader.from_stream(source).read_all()
        self.held = self._table if isinstance(source, pa.RecordBatchReader) else None
        self.n_rows, self.columns = self._table.num_rows, columns_of(self._table.schema, "The table")
        self.named = not are_positions([name for name, column in self.columns.items() if not column.is_index])

    def list_length(self, name: str) -> int:
        return first_length([self._table[name]], name)

    def plan(self, choice: Choice) -> Plan:
        return Plan([Part(partial(block_of, self._table, choice))])


def columns_of(schema: pa.Schema, where: str) -> dict[str, Column]:
    unique_names(schema.names, where)
    index = [SAVED_INDEX, *(schema.pandas_metadata or {}).get("index_columns", [])]
    return {
        field.name: _describe(field.type, field.name in index or field.name.startswith("__index_level_"))
        for field in schema
    }


def _describe(arrow_type: pa.DataType, is_index: bool) -> Column:
    if (
        hasattr(arrow_type, "value_field")
        and (item := _describe(arrow_type.value_type, False)).dtype is not None
        and not item.holds_lists
    ):
        return Column(item.dtype, is_index=is_index, holds_lists=True)
    if pa.types.is_decimal(arrow_type) or pa.types.is_null(arrow_type):
        return Column(np.dtype(np.float64), is_index=is_index)
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_boolean(arrow_type):
        return Column(np.dtype(_NUMPY_NAMES.get(str(arrow_type), str(arrow_type))), is_index=is_index)
    is_text = arrow_type in (pa.string(), pa.large_string(), pa.string_view())
    holds_labels = is_text or pa.types.is_dictionary(arrow_type)
    return Column(None, "text" if is_text else f"values of type {arrow_type}", is_index, holds_labels=holds_labels)


def block_of(table: pa.Table, choice: Choice) -> Block:
    """Copy each feature once, into a column of an F-ordered matrix."""
    starts = np.cumsum([0, *(choice.widths.get(name, 1) for name in choice.features)])
    values = np.empty((table.num_rows, starts[-1]), choice.dtype, order="C" if choice.widths else "F")
    target = pa.from_numpy_dtype(choice.dtype)
    for position, name in zip(starts, choice.features, strict=False):
        if name in choice.widths:
            _copy_lists(table[name], name, choice.nodata, values[:, position : position + choice.widths[name]])
            continue
        column = _codes(table[name], choice.categories[name]) if name in choice.categories else table[name]
        if chunks := column.cast(target, safe=False).chunks:
            np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in chunks], out=values[:, position])
        if choice.nodata is not None and name not in choice.categories:
            own = table[name].type
            is_narrower = pa.types.is_floating(own) and own.bit_width < target.bit_width
            nodata = np.dtype(f"f{own.bit_width // 8}").type(choice.nodata) if is_narrower else choice.nodata
            values[values[:, position] == nodata, position] = np.nan
    return Block(values, side={name: _plain(_decoded(table[name]), name in choice.verbatim) for name in choice.extras})


def first_length(columns: Iterable[pa.ChunkedArray], name: str) -> int:
    for column in columns:
        if len(lengths := pc.list_value_length(column).drop_null()) and lengths[0].as_py():
            return int(lengths[0].as_py())
    raise ValueError(f"Column {name!r} holds only empty lists. Leave it out with variables= (--variables).")


def _copy_lists(column: pa.ChunkedArray, name: str, nodata: float | None, out: Array) -> None:
    """A null list is a row of missing cells."""
    if others := set(pc.unique(pc.list_value_length(column).drop_null()).to_pylist()) - {out.shape[1]}:
        raise ValueError(
            f"Column {name!r} has lists of {out.shape[1]} and of {min(others)} numbers. They must be of one length."
        )
    items, is_valid = pc.list_flatten(column).to_numpy().reshape(-1, out.shape[1]), column.is_valid().to_numpy()
    out[is_valid if column.null_count else slice(None)] = (
        items if nodata is None else np.where(items == nodata, np.nan, items)
    )
    out[~is_valid] = np.nan


def _plain(column: pa.ChunkedArray, is_verbatim: bool) -> Array:
    """Whole numbers with nulls would become reals, which round long ids."""
    if is_verbatim and column.null_count and pa.types.is_integer(column.type):
        return np.array(column.to_pylist(), object)
    return np.asarray(column.to_numpy())


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    plain = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if plain != column.type:
        column = pa.chunked_array(
            [each.dictionary.cast(_without_views(plain)).take(each.indices) for each in column.chunks],
            _without_views(plain),
        )
    return column.cast(_without_views(plain))


def _without_views(arrow_type: pa.DataType) -> pa.DataType:
    """Few of Arrow's functions take the views that polars hands over."""
    return pa.large_string() if arrow_type == pa.string_view() else arrow_type


def _codes(column: pa.ChunkedArray, labels: tuple[Label, ...]) -> pa.ChunkedArray:
    column, known = _decoded(column), pa.array(labels)
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), pa.int32())])
    positions = pc.index_in(column.cast(known.type), value_set=known)
    return pc.if_else(pc.is_null(column, nan_is_null=True), None, pc.fill_null(positions, len(labels)))
