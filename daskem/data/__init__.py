"""Any input becomes `Rows`, and results go back in the input's shape.

Dask, zarr, xarray and pandas are imported only once an input needs them, so that small scripts start quickly.
"""

from daskem.data.opening import open
from daskem.data.rows import Chunk, Output, Part, RowFunction, Rows

__all__ = ["Chunk", "Output", "Part", "RowFunction", "Rows", "open"]
