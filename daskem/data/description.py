"""What would be fitted, without a pass over the data."""

from collections.abc import Callable
from math import prod
from typing import Any, TypeVar
from uuid import uuid4

from daskem.data.opening import open
from daskem.data.rows import Chunk, Rows

Result = TypeVar("Result")


def describe(X: Any) -> dict[str, Any]:
    """Plain values for `daskem inspect`. The rows are None where only a pass could count them."""
    rows = open(X)
    regions = [part.region for part in rows.parts if part.region is not None]
    if regions:
        most_rows = max(prod(side.stop - side.start for side in region) for region in regions)
        task_bytes = most_rows * rows.n_features * rows.dtype.itemsize
    else:
        task_bytes = probe(rows, _size)
    return {
        "rows": None if rows.shape is None else prod(rows.shape),
        "shape": rows.shape,
        "dims": rows.dims,
        "features": rows.n_features,
        "names": rows.feature_names,
        "dtype": rows.dtype.name,
        "masks": rows.masks,
        "tasks": len(rows.parts),
        "bytes_per_task": task_bytes,
    }


def probe(rows: Rows, question: Callable[[Chunk], Result]) -> Result:
    """The answer for the first part, read wherever its dependencies lie."""
    part = rows.parts[0]
    if not part.dependencies:
        return question(part.read())
    from dask.delayed import Delayed
    from dask.task_spec import Task, TaskRef

    key = f"probe-{uuid4().hex}"
    inputs: Any = part.dependencies
    task = Task(key, question, Task(None, part.read, *map(TaskRef, inputs)))
    answer: Result = Delayed(key, {**rows.graph, key: task}).compute()
    return answer


def _size(chunk: Chunk) -> int:
    return chunk.values.nbytes
