"""A function of rows applied to every part, with results in the shape of the input."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise, product, starmap
from math import isnan, prod

import numpy as np

from daskem.blocks import Block
from daskem.data.arrays.arrangement import RowAxes
from daskem.data.planning import PART_BYTES, Grid
from daskem.data.rows import Box, Graph, Output, Part, RowFunction, RowResult, Rows
from daskem.records import Array, Tree
from daskem.runtime.threads import map_in_threads

_BLOCK_BYTES, _LARGEST_BLOCK_BYTES = 2**25, 2**27
"""Of all outputs of a task: usually, and where there would otherwise be too many tasks."""


def compute_results(
    parts: Sequence[Part], shape: tuple[int, ...], function: RowFunction, outputs: Mapping[str, Output]
) -> dict[str, RowResult]:
    """NumPy arrays, computed at once."""
    if len(parts) == 1:
        return _apply(function, outputs, parts[0].read(), 0, parts[0].region)
    results = {name: np.empty(shape + _tail(output), output.dtype) for name, output in outputs.items()}

    def fill(number: int) -> None:
        region = parts[number].region
        for name, values in _apply(function, outputs, parts[number].read(), number, region).items():
            results[name][region] = values

    for _ in map_in_threads(fill, range(len(parts))):
        pass
    return results


def lazy_results(
    parts: Sequence[Part], inputs: Graph, grid: Grid, function: RowFunction, outputs: Mapping[str, Output]
) -> dict[str, RowResult]:
    """Dask arrays. One task reads the parts of a block, and computes all its outputs."""
    import dask.array
    from dask.task_spec import Task

    from daskem.data.tasks import Tasks

    blocks = _blocks(grid, _parts_in_a_block(parts, grid, outputs))
    lengths = tuple(tuple(map(sum, along)) for along in blocks)
    layouts = list(product(*blocks))
    ends = accumulate((prod(map(len, layout)) for layout in layouts), initial=0)
    tasks = Tasks(
        "apply", parts, inputs, partial(_apply, function, dict(outputs)), starmap(range, pairwise(ends)), list
    )
    results = {}
    for name, output in outputs.items():
        prefix, tail, graph = f"{name}-{tasks.token}", _tail(output), dict(tasks.graph)
        indices = np.ndindex(*map(len, blocks), *(1 for _ in tail))
        for index, layout, applied in zip(indices, layouts, tasks.results, strict=True):
            graph[prefix, *index] = Task((prefix, *index), partial(_joined, name, layout, tail), applied)
        chunks = lengths + tuple((length,) for length in tail)
        results[name] = dask.array.Array(graph, prefix, chunks, meta=np.empty((0,) * len(chunks), output.dtype))
    return results


def _parts_in_a_block(parts: Sequence[Part], grid: Grid, outputs: Mapping[str, Output]) -> int:
    """One, unless there would be too many tasks, or parts are to be fetched side by side."""
    from daskem.data.runs import MOST_TASKS, can_run_together, run_length
    from daskem.runtime.schedulers import capacity

    if len(parts) <= 1 or not can_run_together(parts):
        return 1
    n_rows = prod(axis[0] for axis in grid)
    row_bytes = sum(np.dtype(output.dtype).itemsize * prod(_tail(output)) for output in outputs.values())
    part_bytes = max(row_bytes * ((parts[0].remote_bytes or PART_BYTES) // 32 if isnan(n_rows) else n_rows), 1)
    needed = -(-len(parts) * (1 + len(outputs)) // MOST_TASKS)
    useful = run_length(len(parts), capacity(), is_remote=True) if parts[0].remote_bytes else 1
    return max(min(useful, _BLOCK_BYTES // part_bytes), min(needed, _LARGEST_BLOCK_BYTES // part_bytes), 1)


def _blocks(grid: Grid, n_parts: int) -> list[list[Sequence[int]]]:
    """For each axis, the lengths of the parts in each block. A block's parts follow one another in C order."""
    blocks: list[list[Sequence[int]]] = []
    for axis in reversed(grid):
        lengths = tuple(axis)
        blocks.insert(0, [lengths[start : start + n_parts] for start in range(0, len(axis), n_parts)])
        n_parts = max(n_parts // len(axis), 1)
    return blocks


def _joined(name: str, layout: Grid, tail: tuple[int, ...], applied: Sequence[Mapping[str, Array]]) -> Array:
    shapes = (tuple(-1 if isnan(length) else length for length in lengths) + tail for lengths in product(*layout))
    pieces = [each[name].reshape(shape) for each, shape in zip(applied, shapes, strict=True)]
    for axis in reversed(range(len(layout))):
        if (count := len(layout[axis])) > 1:
            pieces = [np.concatenate(pieces[start : start + count], axis) for start in range(0, len(pieces), count)]
    return pieces[0]


def label_results(
    results: Mapping[str, RowResult], outputs: Mapping[str, Output], axes: RowAxes
) -> dict[str, RowResult]:
    """xarray objects with the dimensions, coordinates and CRS of the rows."""
    import xarray

    labelled = {}
    for name, output in outputs.items():
        new_axis = {output.axis: list(output.labels)} if output.axis else {}
        dims = (*(axes.dims or ()), *new_axis)
        array = xarray.DataArray(results[name], axes.coords, dims, name, dict(axes.attrs))
        labelled[name] = array.assign_coords(new_axis)
    return labelled


def _tail(output: Output) -> tuple[int, ...]:
    return (len(output.labels),) if output.axis else ()


def _apply(
    function: RowFunction, outputs: Mapping[str, Output], block: Block, number: int, region: Box | None
) -> dict[str, Array]:
    flat, shape = function(block, number, region), tuple(side.stop - side.start for side in region or ())
    return {
        name: np.asarray(flat[name], output.dtype).reshape((shape or (len(block),)) + _tail(output))
        for name, output in outputs.items()
    }


def dims_of_results(rows: Rows, n_axes: int) -> list[str]:
    """The names of the axes that number the rows, in files."""
    if rows.dims:
        return [str(rows.dims[axis]) for axis in rows.result_axes or range(n_axes)]
    return ["row"] if n_axes == 1 else [f"dim_{axis}" for axis in range(n_axes)]


def crs_of(attrs: Mapping[Hashable, Tree], result: RowResult) -> str | None:
    """As the input declares it: in the coordinate that `grid_mapping` names, or in its own attributes."""
    mapping = getattr(result, "coords", {}).get(attrs.get("grid_mapping", "spatial_ref"))
    declared = {**attrs, **({} if mapping is None else mapping.attrs)}
    found = (declared.get(name) for name in ("crs_wkt", "spatial_ref", "proj:wkt2", "proj:code", "crs"))
    return next((each for each in found if isinstance(each, str)), (declared.get("_CRS") or {}).get("wkt"))
