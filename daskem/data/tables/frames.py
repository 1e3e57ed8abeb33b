"""pandas and Dask dataframes."""

from collections.abc import Hashable, Mapping
from functools import partial

import numpy as np
import pandas as pd

from daskem.blocks import Block
from daskem.data.labels import are_positions
from daskem.data.rows import Part
from daskem.data.tables.table import SAVED_INDEX, Choice, Column, Plan, Table, unique_names
from daskem.records import Array

_REAL_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")


class FrameTable(Table):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.in_memory = isinstance(frame, pd.DataFrame | pd.Series)
        self.frame = frame.to_frame() if frame.ndim == 1 else frame
        self.n_rows = len(frame) if self.in_memory else None
        names = unique_names([str(label) for label in self.frame.columns], "The dataframe")
        self.named = not are_positions(names)
        self._labels = dict(zip(names, self.frame.columns, strict=True))
        self.columns = {name: self._describe(name, dtype) for name, dtype in zip(names, self.frame.dtypes, strict=True)}

    def _describe(self, name: str, dtype: pd.api.extensions.ExtensionDtype) -> Column:
        is_index = name == SAVED_INDEX
        if dtype.kind in "biuf":
            return Column(np.dtype(getattr(dtype, "numpy_dtype", dtype)), is_index=is_index)
        if self.in_memory and (held := pd.api.types.infer_dtype(self.frame[self._labels[name]])) in _REAL_OBJECTS:
            return Column(np.dtype(bool if held == "boolean" else np.float64), is_index=is_index)
        if isinstance(dtype, pd.CategoricalDtype):
            return Column(None, "categories", is_index, holds_labels=True, order=tuple(dtype.categories.tolist()))
        is_text = pd.api.types.is_string_dtype(dtype)
        return Column(None, "text" if is_text else f"values of type {dtype}", is_index, holds_labels=is_text)

    def plan(self, choice: Choice) -> Plan:
        read = partial(_block, {name: self._labels[name] for name in choice.names}, choice)
        if self.in_memory:
            return Plan([Part(partial(read, self.frame))])
        # One selection for features and extras alike: two of them could be partitioned differently.
        selected = self.frame[[self._labels[name] for name in choice.names]].optimize()
        parts = [Part(read, (key,)) for key in selected.__dask_keys__()]
        return Plan(parts, dict(selected.__dask_graph__()))


def _block(labels: Mapping[str, Hashable], choice: Choice, frame: pd.DataFrame) -> Block:
    wanted = [labels[name] for name in choice.features]
    features = frame if wanted == list(frame.columns) else frame[wanted]
    if coded := [name for name in choice.features if name in choice.categories]:
        features = features.copy(deep=False)
        for name in coded:
            codes = pd.Index(choice.categories[name], dtype=object).get_indexer(frame[labels[name]])
            codes = np.where(codes < 0, len(choice.categories[name]), codes)
            features[labels[name]] = np.where(frame[labels[name]].isna(), np.nan, codes)
    if any(dtype.kind == "O" for dtype in features.dtypes):
        features = features.where(features.notna(), np.nan)
    if all(isinstance(dtype, np.dtype) for dtype in features.dtypes):
        values = features.to_numpy(choice.dtype)
    else:
        values = features.to_numpy(choice.dtype, na_value=np.nan)
    if choice.nodata is not None:
        marked = np.column_stack([_equals(features.iloc[:, j], choice.nodata) for j in range(features.shape[1])])
        marked &= [name not in coded for name in choice.features]
        values = np.where(marked, np.nan, values) if marked.any() else values
    return Block(values, side={name: plain_column(frame[labels[name]]) for name in choice.extras})


def _equals(series: pd.Series, nodata: float) -> Array:
    own = np.dtype(getattr(series.dtype, "numpy_dtype", series.dtype))
    return np.asarray(series.to_numpy(own if own.kind == "f" else float, na_value=np.nan) == nodata)


def plain_column(series: pd.Series) -> Array:
    """NaN or None stands for pandas' NA, which has no truth value."""
    if not series.hasnans:
        return np.asarray(series.to_numpy())
    is_real = series.dtype.kind in "biuf"
    return np.asarray(series.to_numpy(float, na_value=np.nan) if is_real else series.to_numpy(object, na_value=None))
