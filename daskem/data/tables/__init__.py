"""Tables: Parquet and delimited text files, and pandas and Dask dataframes.

The libraries that read them are imported only once a table is opened.
"""

import os
import sys
from collections.abc import Sequence

from daskem.data.assembly import MASK, WEIGHTS
from daskem.data.rows import Data, Rows, StorageOptions
from daskem.data.tables.files import find_files, format_of
from daskem.data.tables.rows import TableRows
from daskem.data.tables.table import Table


def is_table(source: Data, storage_options: StorageOptions = None) -> bool:
    """Whether `open_table` takes it.

    A folder or glob whose name does not tell is listed. A remote one is listed only if `storage_options` is
    given, empty or not, so that no request goes to a default endpoint that the user meant to replace.
    """
    if not isinstance(source, str | os.PathLike):
        return _is_frame(source)
    path = os.fspath(source)
    can_list = "://" not in path or storage_options is not None
    return format_of(path) is not None or (can_list and bool(find_files(path, storage_options)))


def _is_frame(source: Data) -> bool:
    # Nobody holds a frame without having imported its library.
    libraries = filter(None, (sys.modules.get("pandas"), sys.modules.get("dask.dataframe")))
    return any(isinstance(source, library.DataFrame | library.Series) for library in libraries)


def open_table(
    source: Data,
    *,
    variables: str | Sequence[str | int] | None = None,
    nodata: float | None = None,
    mask: Data = None,
    weights: Data = None,
    storage_options: StorageOptions = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
) -> Rows:
    """`mask` and `weights` are column names or arrays. The last three options apply to text files."""
    table = _open(source, storage_options, delimiter, decimal, header)
    # A Python number takes on the values' type when compared, so that -9999.9 matches a float32 too.
    rows = TableRows(table, None if nodata is None else float(nodata)).attach(MASK, mask).attach(WEIGHTS, weights)
    if variables is None:
        return rows
    return rows.with_features([variables] if isinstance(variables, str) else [str(name) for name in variables])


def _open(
    source: Data, storage_options: StorageOptions, delimiter: str | None, decimal: str | None, header: bool | None
) -> Table:
    is_frame = _is_frame(source)
    files = find_files(source, storage_options) if isinstance(source, str | os.PathLike) else []
    formats = {format_of(file.path) for file in files}
    if not is_frame and not files:
        raise FileNotFoundError(f"There is no Parquet, CSV or TSV file at {source}.")
    if len(formats) > 1:
        raise ValueError(f"{source} holds both Parquet and text files. Choose with a glob such as '*.parquet'.")
    if formats != {"text"} and (delimiter, decimal, header) != (None, None, None):
        raise ValueError("delimiter=, decimal= and header= apply only to CSV and TSV files.")
    if is_frame:
        from daskem.data.tables.frames import FrameTable

        return FrameTable(source)
    if formats == {"parquet"}:
        from daskem.data.tables.parquet import ParquetTable

        return ParquetTable(files)
    from daskem.data.tables.text import TextTable

    return TextTable(files, delimiter, decimal, header)
