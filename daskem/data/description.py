"""What would be fitted, without a pass over the data."""

from collections.abc import Callable
from math import prod
from typing import Any

from daskem.blocks import Block
from daskem.data.opening import open
from daskem.data.planning import GridParts
from daskem.data.rows import Data, Rows


def describe(X: Data) -> dict[str, Any]:
    """Plain values for `daskem inspect`. The rows are None where only a pass could count them."""
    from daskem.data.tasks import count_tasks  # Dask is slow to import

    rows = open(X)
    parts = rows.parts[:1] if isinstance(rows.parts, GridParts) else rows.parts  # there, none is larger than the first
    regions = [part.region for part in parts if part.region is not None]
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
        "parts": len(rows.parts),
        "tasks": count_tasks(rows.parts),
        "bytes_per_task": task_bytes,
    }


def probe[Result](rows: Rows, question: Callable[[Block], Result]) -> Result:
    """The answer for the first part."""
    if rows.in_memory:
        return question(rows.parts[0].read())
    from daskem.data.tasks import ask_parts

    return ask_parts(rows.parts[:1], rows.graph, question)[0]


def _size(block: Block) -> int:
    return block.stored.nbytes
