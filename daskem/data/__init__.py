"""Any input becomes `Rows`, and results go back in the input's shape.

Dask, zarr, xarray and pandas are imported only once an input needs them, so that small scripts start quickly.
"""

from daskem.data.description import describe
from daskem.data.opening import open, open_with_categories
from daskem.data.output.destination import check_destination
from daskem.data.output.writing import convert, write
from daskem.data.rows import Output, Part, RowFunction, Rows

__all__ = [
    "Output",
    "Part",
    "RowFunction",
    "Rows",
    "check_destination",
    "convert",
    "describe",
    "open",
    "open_with_categories",
    "write",
]
