"""Any input becomes `Rows`, and results go back in the input's shape.

Dask, zarr, xarray and pandas are imported only once an input needs them, so that small scripts start quickly.
"""

from daskem.data.description import describe
from daskem.data.destination import check_destination
from daskem.data.opening import open
from daskem.data.rows import Chunk, Output, Part, RowFunction, Rows
from daskem.data.writing import convert, write

__all__ = [
    "Chunk",
    "Output",
    "Part",
    "RowFunction",
    "Rows",
    "check_destination",
    "convert",
    "describe",
    "open",
    "write",
]
