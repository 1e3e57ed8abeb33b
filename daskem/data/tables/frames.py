"""pandas and Dask dataframes."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from daskem.data.tables.table import SAVED_INDEX, Cells, Column, Piece, Plan, Request, Table, unique_names

_REAL_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")


class FrameTable(Table):
    def __init__(self, frame: Any) -> None:
        self.in_memory = isinstance(frame, pd.DataFrame | pd.Series)
        self.frame = frame.to_frame() if frame.ndim == 1 else frame
        self.n_rows = len(frame) if self.in_memory else None
        self.named = all(isinstance(label, str) for label in self.frame.columns)
        names = unique_names([str(label) for label in self.frame.columns], "The dataframe")
        self._labels = dict(zip(names, self.frame.columns, strict=True))
        self.columns = {name: self._describe(name, dtype) for name, dtype in zip(names, self.frame.dtypes, strict=True)}

    def _describe(self, name: str, dtype: Any) -> Column:
        is_index = name == SAVED_INDEX
        if dtype.kind in "biuf":
            return Column(np.dtype(getattr(dtype, "numpy_dtype", dtype)), is_index=is_index)
        if self.in_memory and pd.api.types.infer_dtype(self.frame[self._labels[name]]) in _REAL_OBJECTS:
            return Column(np.dtype(np.float64), is_index=is_index)
        is_text = pd.api.types.is_string_dtype(dtype)
        return Column(None, "text" if is_text else f"values of type {dtype}", is_index)

    def plan(self, request: Request) -> Plan:
        read = partial(_cells, {name: self._labels[name] for name in request.names}, request)
        if self.in_memory:
            return Plan([Piece(partial(read, self.frame), self.n_rows)])
        # One selection for features and extras alike: two of them could be partitioned differently.
        selected = self.frame[[self._labels[name] for name in request.names]].optimize()
        pieces = [Piece(read, dependencies=(key,)) for key in selected.__dask_keys__()]
        return Plan(pieces, dict(selected.__dask_graph__()))


def _cells(labels: Mapping[str, Hashable], request: Request, frame: Any) -> Cells:
    wanted = [labels[name] for name in request.features]
    features = frame if wanted == list(frame.columns) else frame[wanted]
    if any(dtype.kind == "O" for dtype in features.dtypes):
        features = features.where(features.notna(), np.nan)
    if all(isinstance(dtype, np.dtype) for dtype in features.dtypes):
        values = features.to_numpy(request.dtype)
    else:
        values = features.to_numpy(request.dtype, na_value=np.nan)
    return values, {name: _extra(frame[labels[name]]) for name in request.extras}


def _extra(series: Any) -> NDArray[Any]:
    """NaN or None stands for pandas' NA, which has no truth value."""
    if not series.hasnans:
        return np.asarray(series.to_numpy())
    is_real = series.dtype.kind in "biuf"
    return np.asarray(series.to_numpy(float, na_value=np.nan) if is_real else series.to_numpy(object, na_value=None))
