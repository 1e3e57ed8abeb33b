"""Results, and copies of the data, as files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from daskem.blocks import Block
from daskem.data.arrays.sources import COPY_ATTRIBUTE
from daskem.data.assembly import FACTORS
from daskem.data.description import probe
from daskem.data.opening import open
from daskem.data.output.destination import MARK, check_output, locate_output, staged
from daskem.data.rows import Box, Data, Output, RowResult, Rows
from daskem.extras import require
from daskem.records import Array
from daskem.remote.paths import PathLike, StorageOptions, suffix_of

_TABLE_FORMATS: dict[str, Literal["parquet", "csv"]] = {
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
}
_MISLEADING_SUFFIXES = {".tsv", ".txt", ".gz", ".zip", ".npy", ".npz", ".h5", ".hdf5", ".h5ad", ".jp2"}
RASTER_OUTPUTS, NETCDF_OUTPUTS = (".tif", ".tiff"), (".nc", ".nc4")


def write(
    rows: Rows,
    results: Mapping[str, RowResult],
    outputs: Mapping[str, Output],
    path: PathLike,
    *,
    overwrite: bool = False,
) -> None:
    """Write what `rows.map(function, outputs)` gave, from one read: in the format of the suffix, else as zarr."""
    table_format, suffix = table_format_of(path), suffix_of(path)
    with staged(rows, path, overwrite, "results", is_store=_is_store(path)) as staging:
        if suffix in RASTER_OUTPUTS:
            require("rasterio", "raster")
            from daskem.data.output.raster_writer import write_raster

            write_raster(rows, results["label"], outputs["label"], Path(str(staging)))
        elif suffix in NETCDF_OUTPUTS:
            require("netCDF4", "netcdf"), require("xarray", "netcdf")
            from daskem.data.output.netcdf_writer import write_netcdf

            write_netcdf(rows, results, outputs, Path(str(staging)))
        elif table_format:
            from daskem.data.output.table_writer import write_table

            write_table(rows, results, outputs, Path(str(staging)), table_format)
        else:
            from daskem.data.output.zarr_writer import write_zarr

            write_zarr(rows, results, outputs, staging, {MARK: "results"})


def convert(X: Data, path: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None) -> None:
    """Write a zarr copy that `open` reads without options. Missing cells and masked rows become NaN."""
    from daskem.data.output.zarr_writer import has_coordinates, write_zarr

    rows = open(X)
    path = locate_output(rows, path, storage_options)
    if not _is_store(path):
        raise ValueError(f"A copy is a zarr store, so {path} is a misleading name. End it in .zarr.")
    check_output(rows, path, overwrite, "copy")
    dtype = np.result_type(rows.dtype, np.float32) if rows.masks else rows.dtype
    outputs = {"values": Output(dtype, "feature", rows.feature_names or range(rows.n_features))}
    factors = probe(rows, _factor_names)
    outputs |= dict.fromkeys(factors, Output(np.float64))
    results = rows.map(_contents, outputs)
    names = {"feature_names": list(rows.feature_names)} if rows.feature_names else {}
    contents = {"has_coordinates": has_coordinates(results), "columns": factors}
    with staged(rows, path, overwrite, "copy", is_store=True) as staging:
        write_zarr(rows, results, outputs, staging, {MARK: "copy", COPY_ATTRIBUTE: contents}, {"values": names})


def _is_store(path: PathLike) -> bool:
    return not table_format_of(path) and suffix_of(path) not in RASTER_OUTPUTS + NETCDF_OUTPUTS


def table_format_of(path: PathLike) -> Literal["parquet", "csv"] | None:
    suffix = suffix_of(path)
    if suffix in _MISLEADING_SUFFIXES:
        raise ValueError(f"{suffix} files cannot be written. End the name in .zarr, .nc, .tif, .parquet or .csv.")
    return _TABLE_FORMATS.get(suffix)


def _factor_names(block: Block) -> list[str]:
    return [name for name in FACTORS if name in block.side]


def _contents(block: Block, number: int, region: Box | None) -> dict[str, Array]:
    values = block.stored if block.observed is None else np.where(block.observed[:, None], block.stored, np.nan)
    return block.side | {"values": values}
