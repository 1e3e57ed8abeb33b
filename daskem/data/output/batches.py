"""Results of any kind and shape as consecutive batches of table columns."""

import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from daskem.data.planning import PART_BYTES, boxes
from daskem.data.rows import Box, Output, RowResult, Rows
from daskem.data.tables.rows import TableRows
from daskem.records import Array
from daskem.runtime.threads import thread_count

if TYPE_CHECKING:
    from daskem.data.tasks import Tasks

_BATCH_CELLS = 2**21

type Columns = list[tuple[str, Array]]
_Arrays = Mapping[str, RowResult]


def batches(rows: Rows, results: _Arrays, outputs: Mapping[str, Output], scratch: Path) -> Generator[Columns]:
    """At least one batch. Each starts with the columns that say which rows it holds."""
    name, output = next(iter(outputs.items()))
    example = results[name]
    xarray = sys.modules.get("xarray")
    is_labelled = xarray is not None and isinstance(example, xarray.DataArray)
    n_axes = example.ndim - (output.axis is not None)
    shape = example.shape[:n_axes]
    arrays = {name: results[name].data if is_labelled else results[name] for name in outputs}
    frame = rows.raw.table.frame if isinstance(rows.raw, TableRows) else None

    if frame is not None and not rows.in_memory:
        for block, (index,) in _dask_blocks(arrays, _index_tasks(rows)):
            yield [*_index_columns(index), *_result_columns(block, outputs)]
        return
    coordinates = _coordinates(example, n_axes) if is_labelled else {}
    start = 0
    for block in _flat_blocks(arrays, n_axes, scratch):
        stop = start + len(block[name])
        if frame is not None:
            place = _index_columns(frame.index[start:stop])
        elif is_labelled or n_axes > 1:
            positions = np.unravel_index(np.arange(start, stop), shape)
            place = [(label, values[positions]) for label, values in coordinates.items()] or [
                (f"index_{axis}", position) for axis, position in enumerate(positions)
            ]
        else:
            place = []
        yield [*place, *_result_columns(block, outputs)]
        start = stop


def _result_columns(block: _Arrays, outputs: Mapping[str, Output]) -> Columns:
    columns: Columns = []
    for name, output in outputs.items():
        if output.axis is None:
            columns.append((name, block[name]))
        else:
            columns += [(f"{name}_{label}", block[name][:, at]) for at, label in enumerate(output.labels)]
    return columns


def _index_columns(index: Any) -> Columns:
    unnamed = "index" if index.nlevels == 1 else "index_{}"
    return [
        (unnamed.format(level) if name is None else str(name), index.get_level_values(level))
        for level, name in enumerate(index.names)
    ]


def _index_tasks(rows: Rows) -> Tasks[object]:
    """They take the partitions that the results take, so that each is computed once."""
    from daskem.data.tasks import Tasks

    parts = [replace(part, read=attrgetter("index")) for part in rows.parts]
    return Tasks("index", parts, rows.graph, lambda index, *_: index, ([number] for number in range(len(parts))))


def _coordinates(example: RowResult, n_axes: int) -> dict[str, Array]:
    """Each dimension of the rows and each coordinate along them, as a view of the rows' shape."""
    sizes = {dim: example.sizes[dim] for dim in example.dims[:n_axes]}
    along = [name for name, values in example.coords.items() if values.dims and set(values.dims) <= set(sizes)]
    stacked = [dim for dim in sizes if dim in example.indexes and example.indexes[dim].nlevels > 1]
    return {
        str(name): example[name].variable.compute().set_dims(sizes).values
        for name in dict.fromkeys([*sizes, *along])
        if name not in stacked
    }


def _flat_blocks(arrays: _Arrays, n_axes: int, scratch: Path) -> Iterator[_Arrays]:
    """Blocks of rows in C order."""
    first = next(iter(arrays.values()))
    if isinstance(first, np.ndarray):
        n_rows = prod(first.shape[:n_axes])
        flat = {name: array.reshape(n_rows, *array.shape[n_axes:]) for name, array in arrays.items()}
        step = max(1, _BATCH_CELLS // sum(prod(array.shape[1:]) for array in flat.values()))
        for start in range(0, max(1, n_rows), step):
            yield {name: np.array(array[start : start + step]) for name, array in flat.items()}
    elif prod(first.numblocks[1:n_axes]) == 1:
        for block, _ in _dask_blocks(arrays):
            yield from _flat_blocks(block, n_axes, scratch)
    else:
        # Tiles do not come in the order of rows, and a whole band of them need not fit in memory.
        with TemporaryDirectory(dir=scratch, prefix=".") as folder:
            yield from _flat_blocks(_assemble(arrays, n_axes, Path(folder)), n_axes, scratch)


def _assemble(arrays: _Arrays, n_axes: int, folder: Path) -> _Arrays:
    """Compute tiled arrays into files."""
    targets = {
        name: np.memmap(folder / str(number), array.dtype, "w+", shape=array.shape)
        for number, (name, array) in enumerate(arrays.items())
    }
    for region, block in placed_blocks(arrays, n_axes):
        for name, target in targets.items():
            target[region] = block[name]
    return targets


def placed_blocks(results: _Arrays, n_axes: int) -> Iterator[tuple[Box, _Arrays]]:
    """The blocks of results of any kind, each with its box among the rows."""
    arrays = {name: each.data if hasattr(each, "dims") else each for name, each in results.items()}
    if isinstance(first := next(iter(arrays.values())), np.ndarray):
        yield tuple(slice(0, size) for size in first.shape[:n_axes]), arrays
    elif n_axes > 1:
        yield from zip(boxes(first.chunks[:n_axes]), (block for block, _ in _dask_blocks(arrays)), strict=True)
    else:  # only reading may tell the lengths
        end = 0
        for block, _ in _dask_blocks(arrays):
            yield (slice(end, end := end + len(next(iter(block.values())))),), block


def _dask_blocks(arrays: _Arrays, companions: Tasks[object] | None = None) -> Iterator[tuple[_Arrays, Sequence[Any]]]:
    """The blocks of all arrays, and a companion task of each, computed a few at a time and in order."""
    from dask.base import get_scheduler
    from dask.core import flatten
    from dask.optimization import cull

    graph = dict(companions.graph if companions else {})
    keys = [list(flatten(array.__dask_keys__())) for array in arrays.values()]
    for array in arrays.values():
        graph.update(array.__dask_graph__())
    if companions:
        keys.append([each.key for each in companions.results])
    by_block = [list(of_block) for of_block in zip(*keys, strict=True)]
    compute = get_scheduler(collections=list(arrays.values()))
    block_bytes = sum(prod(array.chunksize) * array.dtype.itemsize for array in arrays.values())
    window = max(16 if block_bytes <= PART_BYTES else 4, thread_count())
    for start in range(0, len(by_block), window):
        wanted = by_block[start : start + window]
        for values in compute(cull(graph, wanted)[0], wanted):
            yield dict(zip(arrays, values, strict=False)), values[len(arrays) :]
