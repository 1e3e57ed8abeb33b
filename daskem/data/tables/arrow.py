"""Arrow columns as NumPy arrays."""

import numpy as np
import pyarrow as pa

from daskem.blocks import Block
from daskem.data.tables.table import Choice, Column

_NUMPY_NAMES = {"halffloat": "float16", "float": "float32"}
"""Arrow's own conversion of types needs pandas."""


def describe(arrow_type: pa.DataType, is_index: bool) -> Column:
    if pa.types.is_decimal(arrow_type) or pa.types.is_null(arrow_type):
        return Column(np.dtype(np.float64), is_index=is_index)
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_boolean(arrow_type):
        return Column(np.dtype(_NUMPY_NAMES.get(str(arrow_type), str(arrow_type))), is_index=is_index)
    is_text = pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type)
    return Column(None, "text" if is_text else f"values of type {arrow_type}", is_index)


def block_of(table: pa.Table, choice: Choice) -> Block:
    """Copy each feature once, into a column of an F-ordered matrix."""
    values = np.empty((table.num_rows, len(choice.features)), choice.dtype, order="F")
    target = pa.from_numpy_dtype(choice.dtype)
    for position, name in enumerate(choice.features):
        if chunks := table[name].cast(target, safe=False).chunks:
            np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in chunks], out=values[:, position])
    return Block(values, side={name: table[name].to_numpy() for name in choice.extras})
