"""Tables: Parquet and delimited text files, pandas and Dask dataframes, and whatever has Arrow's interface.

The libraries that read them are imported only once a table is opened.
"""

import os

import numpy as np

from daskem.data.labels import is_instance
from daskem.data.rows import Data
from daskem.data.tables.listing import find_files, format_of
from daskem.data.tables.table import Table, TextOptions
from daskem.remote.paths import StorageOptions, without_secrets


def open_table(source: Data, storage_options: StorageOptions, text: TextOptions) -> Table | None:
    """None for data of another kind."""
    table = (
        _open_files(os.fspath(source), storage_options, text)
        if isinstance(source, str | os.PathLike)
        else _open_object(source)
    )
    if table and not table.is_text and text != TextOptions():
        raise ValueError("delimiter=, decimal=, header= and skip_lines= apply only to CSV and TSV files.")
    return table


def _open_object(source: Data) -> Table | None:
    if any(is_instance(source, library, "DataFrame", "Series") for library in ("pandas", "dask.dataframe")):
        from daskem.data.tables.frames import FrameTable

        return FrameTable(source)
    # A single column has the interface too, but no schema.
    if hasattr(type(source), "__arrow_c_stream__") and any(
        hasattr(type(source), each) for each in ("schema", "columns")
    ):
        from daskem.data.tables.arrow import ArrowTable

        return ArrowTable(source)
    return None


def _open_files(location: str, storage_options: StorageOptions, text: TextOptions) -> Table | None:
    is_named = format_of(location) is not None
    files, origin = find_files(location, storage_options)
    if is_named and not files:
        raise FileNotFoundError(f"There is no Parquet, CSV or TSV file at {without_secrets(location)}.")
    if len(formats := {format_of(file.path) for file in files}) > 1:
        raise ValueError(f"{origin} holds both Parquet and text files. Choose with a glob such as '*.parquet'.")
    if not files:
        return None
    if formats == {"parquet"}:
        from daskem.data.tables.parquet import ParquetTable

        table: Table = ParquetTable(files)
    else:
        from daskem.data.tables.text import TextTable

        table = TextTable(files, text)
    table.paths = tuple(dict.fromkeys([origin, *(file.url for file in files)]))
    return table


def of_text_array(source: Data) -> Data | None:
    """An array that holds text as an Arrow table, whose columns go by position."""
    if not (isinstance(source, np.ndarray) and source.dtype.kind in "UTO" and source.ndim in (1, 2)):
        return None
    columns = source.reshape(len(source), -1).T.tolist()
    if not any(isinstance(cell, str) for column in columns for cell in column):
        return None
    import pyarrow as pa

    table: Data = pa.table({str(j): pa.array(column, from_pandas=True) for j, column in enumerate(columns)})
    return table
