"""Arrow columns as NumPy arrays."""

from typing import Any

import numpy as np
import pyarrow as pa

from daskem.data.tables.table import Cells, Column, Request


def describe(arrow_type: Any, is_index: bool) -> Column:
    if pa.types.is_decimal(arrow_type) or pa.types.is_null(arrow_type):
        return Column(np.dtype(np.float64), is_index=is_index)
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_boolean(arrow_type):
        return Column(np.dtype(arrow_type.to_pandas_dtype()), is_index=is_index)
    is_text = pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type)
    return Column(None, "text" if is_text else f"values of type {arrow_type}", is_index)


def cells_of(table: Any, request: Request) -> Cells:
    """Copy each feature once, into a column of an F-ordered matrix."""
    values = np.empty((table.num_rows, len(request.features)), request.dtype, order="F")
    target = pa.from_numpy_dtype(request.dtype)
    for position, name in enumerate(request.features):
        if chunks := table[name].cast(target, safe=False).chunks:
            np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in chunks], out=values[:, position])
    return values, {name: table[name].to_numpy() for name in request.extras}
