"""A function of rows applied to every part, with results in the shape of the input."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import product
from math import isnan
from operator import getitem
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from daskem.data.arrangement import RowAxes
from daskem.data.planning import Grid
from daskem.data.rows import Chunk, Output, Part, RowFunction
from daskem.threads import map_in_threads


def compute_results(
    parts: Sequence[Part], shape: tuple[int, ...], function: RowFunction, outputs: Mapping[str, Output]
) -> dict[str, Any]:
    """NumPy arrays, computed at once."""
    if len(parts) == 1:
        return _apply(function, outputs, parts[0].read, 0, shape)
    results = {name: np.empty(shape + _tail(output), output.dtype) for name, output in outputs.items()}

    def fill(number: int) -> None:
        region = parts[number].region or ()
        lengths = tuple(side.stop - side.start for side in region)
        for name, block in _apply(function, outputs, parts[number].read, number, lengths).items():
            results[name][region] = block

    for _ in map_in_threads(fill, range(len(parts))):
        pass
    return results


def lazy_results(
    parts: Sequence[Part],
    graph: Mapping[Hashable, Any],
    grid: Grid,
    function: RowFunction,
    outputs: Mapping[str, Output],
) -> dict[str, Any]:
    """Dask arrays with a block for each part. One task reads a part and computes all its outputs."""
    from dask.array.core import Array
    from dask.task_spec import DataNode, Task, TaskRef

    token = uuid4().hex  # A hash would miss changes to the stored data.
    function_key, outputs_key, applied = f"model-{token}", f"outputs-{token}", f"read-and-apply-{token}"
    shared: dict[Any, Any] = {
        **graph,
        function_key: DataNode(function_key, function),
        outputs_key: DataNode(outputs_key, dict(outputs)),
    }
    for number, (part, lengths) in enumerate(zip(parts, product(*grid), strict=True)):
        shape = tuple(-1 if isnan(length) else length for length in lengths)
        inputs: list[Any] = [TaskRef(key) for key in part.dependencies]  # type: ignore[arg-type]
        arguments = (TaskRef(function_key), TaskRef(outputs_key), part.read, number, shape, *inputs)
        shared[applied, number] = Task((applied, number), _apply, *arguments)

    results = {}
    for name, output in outputs.items():
        prefix, tail, tasks = f"{name}-{token}", _tail(output), dict(shared)
        for number, index in enumerate(np.ndindex(*map(len, grid), *(1 for _ in tail))):
            tasks[prefix, *index] = Task((prefix, *index), getitem, TaskRef((applied, number)), name)
        chunks = grid + tuple((length,) for length in tail)
        results[name] = Array(tasks, prefix, chunks, meta=np.empty((0,) * len(chunks), output.dtype))
    return results


def label_results(results: Mapping[str, Any], outputs: Mapping[str, Output], axes: RowAxes) -> dict[str, Any]:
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
    function: RowFunction,
    outputs: Mapping[str, Output],
    read: Callable[..., Chunk],
    number: int,
    shape: tuple[int, ...],
    *dependencies: Any,
) -> dict[str, NDArray[Any]]:
    flat = function(read(*dependencies), number)
    return {
        name: np.asarray(flat[name], output.dtype).reshape(shape + _tail(output)) for name, output in outputs.items()
    }
