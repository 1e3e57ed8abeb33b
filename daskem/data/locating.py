"""From whatever the user gave to the reader for it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from daskem.data.arrays.files import open_h5py_object, open_hdf5, open_npy
from daskem.data.arrays.labelled import open_data_array, open_dataset
from daskem.data.arrays.sources import Group, MemorySource, Source, Variable, is_instance
from daskem.data.extras import require
from daskem.data.rows import Data, StorageOptions

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".h5ad")


@dataclass(frozen=True)
class Locator:
    nodata: float | None = None
    fill_absent: bool = False
    storage_options: StorageOptions = None

    def locate(self, source: Any) -> Variable | Group:
        if isinstance(source, np.ndarray):
            return Variable(MemorySource(source))
        if isinstance(source, str | os.PathLike):
            return self._locate_path(os.fspath(source).removeprefix("file://"))
        if is_instance(source, "dask.array", "Array"):
            return Variable(self._dask_source(source))
        if is_instance(source, "dask.dataframe", "Series"):
            return Variable(self._dask_source(source.to_dask_array()))
        if is_instance(source, "xarray", "DataArray"):
            return open_data_array(source, self._dask_source)
        if is_instance(source, "xarray", "Dataset"):
            return self._locate_dataset(source)
        if is_instance(source, "h5py", "Dataset", "Group"):
            return open_h5py_object(source)
        if (
            is_instance(source, "zarr", "Array", "Group")
            or is_instance(source, "zarr.abc.store", "Store")
            or is_instance(source, "zarr.storage", "StorePath")
        ):
            return self._locate_zarr(source)
        if hasattr(source, "nnz"):
            raise ValueError("Sparse data is not supported. Make it dense, for instance with X.toarray().")
        try:
            return Variable(MemorySource(np.asarray(source)))
        except ValueError as error:
            raise ValueError(f"The data is not a rectangular array: {error}") from error

    def variable(self, source: Data) -> Variable:
        found = self.locate(source)
        if isinstance(found, Group):
            raise ValueError(f"{found.title} is a group, but one array is needed. It has: {found.listing()}.")
        return found

    def _locate_path(self, location: str) -> Variable | Group:
        if "://" in location:
            if location.startswith(("s3://", "s3a://")):
                require("s3fs", "s3")
            return self._locate_zarr(location)
        whole = Path(location).expanduser().absolute()
        # A path may lead on into a file, as in cells.h5ad/obsm/X_pca.
        path = next(each for each in (whole, *whole.parents) if each.exists())
        inner, suffix = "/".join(whole.relative_to(path).parts), path.suffix.lower()
        if path.is_file() and suffix in _HDF5_SUFFIXES:
            return open_hdf5(path, inner)
        if path.is_file() and suffix == ".zip":
            return self._locate_zarr(path, inner)
        if inner:
            raise FileNotFoundError(f"{whole} does not exist. Check the path.")
        if path.is_dir():
            return self._locate_zarr(path)
        if suffix == ".npy":
            return open_npy(path)
        if suffix in (".nc", ".nc4"):
            return self._locate_dataset(
                require("xarray", "xarray").open_dataset(path, decode_coords="all", decode_timedelta=False)
            )
        raise ValueError(
            f"The format of {path} is not known from its suffix. Give a zarr store, or a .zip, .npy, .h5, "
            ".nc, .parquet, .csv or .tsv file."
        )

    def _dask_source(self, array: Any) -> Source:
        from daskem.data.arrays.dask_source import open_dask_array

        return open_dask_array(array, self.nodata, self.fill_absent)

    def _locate_dataset(self, dataset: Any) -> Group:
        return open_dataset(dataset, "The dataset", lambda array: open_data_array(array, self._dask_source))

    def _locate_zarr(self, source: Any, inner: str = "") -> Variable | Group:
        from daskem.data.zarr.source import open_zarr

        options = self.storage_options if isinstance(source, str) else None
        return open_zarr(source, inner, self.nodata, self.fill_absent, options)
