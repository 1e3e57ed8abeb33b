"""Labels as a tiled GeoTIFF that lies on its input."""

import warnings
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning
from rasterio.transform import Affine
from rasterio.windows import Window

from daskem.data.output.batches import placed_blocks
from daskem.data.output.destination import MARK
from daskem.data.output.results import crs_of
from daskem.data.rows import Output, RowResult, Rows
from daskem.palette import PALETTE
from daskem.records import Tree

_CACHE_BYTES = 2**26
"""GDAL would otherwise keep written tiles in up to a twentieth of all memory."""


def write_raster(rows: Rows, labels: RowResult, output: Output, path: Path) -> None:
    if labels.ndim != 2 or (rows.dims and str(rows.dims[0]).lower() in ("x", "lon", "longitude")):
        raise ValueError(
            f"A GeoTIFF has the axes (y, x), but the rows have {rows.dims or labels.shape}. Write .zarr or .nc."
        )
    values = np.array(output.labels)
    dtype: Tree = np.min_scalar_type(values.max() + 1) if values.min() >= 0 else np.dtype(output.dtype)
    nodata, crs = np.iinfo(dtype).max, crs_of(rows.attrs, labels)
    profile = {
        "height": labels.shape[0],
        "width": labels.shape[1],
        "count": 1,
        "dtype": dtype,
        "nodata": nodata,
        "crs": crs,
    }
    options = {"driver": "GTiff", "tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"}
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES),
        rasterio.open(path, "w", transform=_transform_of(rows, labels), **profile, **options) as file,
    ):
        file.update_tags(**{MARK: "results"})
        if dtype.itemsize <= 2:
            colours = (bytes.fromhex(PALETTE[number % len(PALETTE)][1:]) for number in range(len(values)))
            file.write_colormap(
                1, {value: (*colour, 255) for value, colour in zip(values.tolist(), colours, strict=True)}
            )
        for box, block in placed_blocks({"label": labels}, 2):
            own = block["label"]
            file.write(np.where(own == output.fill, nodata, own).astype(dtype), 1, window=Window.from_slices(*box))


def _transform_of(rows: Rows, labels: RowResult) -> Affine | None:
    """From the coordinates. The input's own is exact, but outlives the slicing of an array."""
    given: Tree = rows.attrs.get("transform")
    declared = None if given is None else Affine(*given[:6])
    y, x = (rows.labels_along(dim) for dim in rows.dims) if rows.dims else (None, None)
    if y is None or x is None or y.dtype.kind not in "iuf" or x.dtype.kind not in "iuf" or min(len(y), len(x)) < 2:
        return declared
    height, width = ((float(each[-1]) - float(each[0])) / (len(each) - 1) for each in (y, x))
    if not all(
        np.allclose(np.diff(each.astype(float)), step, rtol=0.01, atol=0) for each, step in ((y, height), (x, width))
    ):
        raise ValueError(f"A GeoTIFF needs evenly spaced coordinates, which {rows.dims} are not. Write .zarr or .nc.")
    derived = Affine(width, 0, float(x[0]) - width / 2, 0, height, float(y[0]) - height / 2)
    return declared if declared and declared.almost_equals(derived, 1e-6 * abs(width)) else derived
