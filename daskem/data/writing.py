"""Results, and copies of the data, as files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from daskem.data.description import probe
from daskem.data.destination import check_destination, staged
from daskem.data.opening import open
from daskem.data.rows import Chunk, Output, Rows
from daskem.data.sources import COPY_ATTRIBUTE

_TABLE_FORMATS: dict[str, Literal["parquet", "csv"]] = {
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
}
_MISLEADING_SUFFIXES = {".tsv", ".txt", ".gz", ".zip", ".npy", ".npz", ".h5", ".hdf5", ".nc", ".tif", ".tiff"}


def write(
    rows: Rows,
    results: Mapping[str, Any],
    outputs: Mapping[str, Output],
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
) -> None:
    """Write what `rows.map(function, outputs)` gave, from one read: Parquet or CSV by suffix, else zarr."""
    table_format = _table_format(path)
    with staged(rows, path, overwrite) as staging:
        if table_format:
            from daskem.data.tables.writing import write_table

            write_table(rows, results, outputs, staging, table_format)
        else:
            from daskem.data.zarr_writing import write_zarr

            write_zarr(rows, results, outputs, staging)


def convert(X: Any, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a zarr copy that `open` reads without options. Missing cells and masked rows become NaN."""
    from daskem.data.zarr_writing import has_coordinates, write_zarr

    rows = open(X)
    if _table_format(path):
        raise ValueError(f"A copy is a zarr store, so {path} is a misleading name. End it in .zarr.")
    check_destination(rows, path, overwrite)
    dtype = np.result_type(rows.dtype, np.float32) if rows.masks else rows.dtype
    outputs = {"values": Output(dtype, "feature", rows.feature_names or range(rows.n_features))}
    if probe(rows, _is_weighted):
        outputs["weights"] = Output(np.float64)
    results = rows.map(_contents, outputs)
    names = {"feature_names": list(rows.feature_names)} if rows.feature_names else {}
    contents = {"has_coordinates": has_coordinates(results), "has_weights": "weights" in outputs}
    with staged(rows, path, overwrite) as staging:
        write_zarr(rows, results, outputs, staging, {"values": names}, {COPY_ATTRIBUTE: contents})


def _table_format(path: str | os.PathLike[str]) -> Literal["parquet", "csv"] | None:
    suffix = Path(path).suffix.lower()
    if suffix in _MISLEADING_SUFFIXES:
        raise ValueError(f"{suffix} files cannot be written. End the name in .zarr, .parquet or .csv.")
    return _TABLE_FORMATS.get(suffix)


def _is_weighted(chunk: Chunk) -> bool:
    return chunk.weights is not None


def _contents(chunk: Chunk, number: int) -> dict[str, NDArray[Any]]:
    values = chunk.values if chunk.mask is None else np.where(chunk.mask[:, None], chunk.values, np.nan)
    return {"values": values} if chunk.weights is None else {"values": values, "weights": chunk.weights}
