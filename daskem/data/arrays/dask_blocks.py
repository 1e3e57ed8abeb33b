"""Blocks of Dask arrays, computed inside the task that uses them so that they never travel."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import isnan
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.core import toposort
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import GraphNode, List, Task, TaskRef

from daskem.data.arrays.arrangement import Field
from daskem.data.arrays.sources import DaskSource, Source
from daskem.data.planning import Grid
from daskem.records import Array

_SHARED = -1


@dataclass(frozen=True)
class BlockReader:
    """Runs the tasks that only one part needs, and gives that part's block of each array."""

    task: GraphNode
    dependencies: tuple[Hashable, ...]

    def __call__(self, *values: object) -> Sequence[Array]:
        blocks: Sequence[Array] = self.task(dict(zip(self.dependencies, values, strict=True)))
        return blocks


def plan_blocks(fields: Sequence[Field], grid: Grid) -> tuple[list[BlockReader], dict[Hashable, object]]:
    """A reader for each part of the grid, and the tasks that several parts need."""
    arrays = [_rechunked(field, grid) for field in fields]
    keys = [
        [
            (array.name, *field.along_own_axes(index, [0] * array.ndim))
            for field, array in zip(fields, arrays, strict=True)
        ]
        for index in np.ndindex(*map(len, grid))
    ]
    whole = HighLevelGraph.merge(*(array.dask for array in arrays))
    optimized = dask.array.optimize(whole, keys)
    futures = _futures(whole)
    tasks = convert_legacy_graph({key: task for key, task in optimized.items() if key not in futures})

    # Going from results to inputs, a task belongs to a part if all that use it do.
    owners: dict[Hashable, int] = {}

    def claim(key: Hashable, owner: int) -> None:
        owners[key] = owner if owners.get(key, owner) == owner else _SHARED

    for number, own_keys in enumerate(keys):
        for key in own_keys:
            claim(key, number)
    private: list[list[GraphNode]] = [[] for _ in keys]
    graph: dict[Hashable, object] = {}
    inputs = {key: task.dependencies & tasks.keys() for key, task in tasks.items()}
    for key in reversed(toposort(tasks, dependencies=inputs)):
        if (owner := owners.get(key)) is None:
            continue
        # A cluster steers a shuffle by its barrier and the tasks that follow it, so these must stay tasks.
        if any(tasks[each].block_fusion for each in (key, *inputs[key])):
            owner = _SHARED
        for dependency in tasks[key].dependencies:
            claim(dependency, owner)
        if owner == _SHARED:
            graph[key] = tasks[key]
        else:
            private[owner].append(tasks[key])
    # The futures themselves keep persisted blocks alive as long as a lazy result needs them.
    graph.update((key, future) for key, future in futures.items() if key in owners)

    name = f"blocks-{uuid4().hex}"
    readers = []
    for own_tasks, own_keys in zip(private, keys, strict=True):
        task = Task.fuse(*own_tasks, Task(name, tuple, List(*map(TaskRef, own_keys))))
        readers.append(BlockReader(task, tuple(sorted(task.dependencies, key=str))))
    return readers, graph


def lies_on_workers(source: DaskSource) -> bool:
    return bool(_futures(source.array.dask))


def have_the_same_blocks(fields: Sequence[Field]) -> bool:
    """Whether arrays along a first row axis of unknown length can be paired block by block."""
    counts = set()
    for field in fields:
        if (axis := field.placement.row_axes[0]) is not None:
            if not isnan(field.source.shape[axis]):
                return False
            counts.add(_array(field).numblocks[axis])
    return len(counts) == 1


def measured(source: Source) -> Source:
    """The source with its chunk sizes known, which costs a pass if they are not."""
    if isinstance(source, DaskSource) and any(map(isnan, source.shape)):
        return DaskSource(source.array.copy().compute_chunk_sizes(), source.paths, source.is_remote)
    return source


def _array(field: Field) -> Any:
    assert isinstance(field.source, DaskSource)
    return field.source.array


def _rechunked(field: Field, grid: Grid) -> Any:
    array = _array(field)
    chunks = field.along_own_axes(grid, [(size,) for size in array.shape])
    known = {axis: tuple(lengths) for axis, lengths in enumerate(chunks) if not isnan(lengths[0])}
    return array.rechunk(known, method="tasks")


def _futures(graph: HighLevelGraph) -> dict[Hashable, object]:
    """The blocks that were persisted on a cluster."""
    layers = (layer for layer in graph.layers.values() if layer.is_materialized())
    return {
        key: task for layer in layers for key, task in layer.items() if isinstance(task, TaskRef) and task.key == key
    }
