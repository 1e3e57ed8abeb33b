"""A function of rows applied to every part, with results in the shape of the input."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from math import isnan

import numpy as np

from daskem.blocks import Block
from daskem.data.arrays.arrangement import RowAxes
from daskem.data.planning import Grid
from daskem.data.rows import Box, Graph, Output, Part, RowFunction, RowResult
from daskem.records import Array
from daskem.runtime.threads import map_in_threads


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
    """Dask arrays with a block for each part. One task reads a part and computes all its outputs."""
    import dask.array
    from dask.task_spec import Task

    from daskem.data.tasks import Tasks

    tasks, results = Tasks("apply", parts, inputs, partial(_apply, function, dict(outputs))), {}
    for name, output in outputs.items():
        prefix, tail, graph = f"{name}-{tasks.token}", _tail(output), dict(tasks.graph)
        indices = np.ndindex(*map(len, grid), *(1 for _ in tail))
        for index, lengths, applied in zip(indices, product(*grid), tasks.results, strict=True):
            shape = tuple(-1 if isnan(length) else length for length in lengths) + tail
            graph[prefix, *index] = Task((prefix, *index), partial(_shaped, name, shape), applied)
        chunks = grid + tuple((length,) for length in tail)
        results[name] = dask.array.Array(graph, prefix, chunks, meta=np.empty((0,) * len(chunks), output.dtype))
    return results


def _shaped(name: str, shape: tuple[int, ...], applied: Mapping[str, Array]) -> Array:
    return applied[name].reshape(shape)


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
