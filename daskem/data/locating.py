"""From whatever the user gave to the reader for it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from daskem.data.arrays.conventions import Gaps
from daskem.data.arrays.files import open_npy
from daskem.data.arrays.labelled import NETCDF_SUFFIXES, open_data_array, open_dataset, read_netcdf
from daskem.data.arrays.sources import Group, MemorySource, Source, Variable
from daskem.data.assembly import MASK
from daskem.data.labels import is_instance
from daskem.data.rows import SPARSE, Data
from daskem.extras import require
from daskem.records import Array, Tree
from daskem.remote.paths import StorageOptions

if TYPE_CHECKING:
    import dask.array

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".h5ad")


@dataclass(frozen=True)
class Locator:
    gaps: Gaps = Gaps()
    storage_options: StorageOptions = None

    def locate(self, source: Tree) -> Variable | Group:
        if isinstance(source, np.ndarray):
            return Variable(MemorySource(source))
        if isinstance(source, str | os.PathLike):
            return self._locate_path(os.fspath(source).removeprefix("file://"))
        if is_instance(source, "dask.array", "Array"):
            return Variable(self._dask_source(source))
        if is_instance(source, "dask.dataframe", "Series"):
            return Variable(self._dask_source(source.to_dask_array()))
        if is_instance(source, "xarray", "DataArray"):
            return open_data_array(source, self.gaps)
        if is_instance(source, "xarray", "Dataset"):
            return open_dataset(source, "The dataset", open_data_array)
        if is_instance(source, "h5py", "Dataset", "Group"):
            from daskem.data.arrays.hdf5 import open_h5py_object

            return open_h5py_object(source, self.gaps)
        if is_zarr(source):
            return self._locate_zarr(source)
        return Variable(MemorySource(_as_array(source)))

    def variable(self, source: Data) -> Variable:
        found = self.locate(source)
        if isinstance(found, Group):
            raise ValueError(f"{found.title} is a group, but one array is needed. It has: {found.listing()}.")
        return found

    def beside(self, group: Group | None, name: str, column: Data) -> Variable:
        """A side column, which may be named as a variable of the group that holds the features."""
        own = replace(self, gaps=replace(self.gaps, is_mask=name == MASK))
        if group and isinstance(column, str) and "://" not in column:
            if found := group.get(column, own.gaps):
                return found
            if not Path(Path(column).expanduser().parts[0]).exists():
                raise ValueError(
                    f"{column!r} is neither a path nor an array of the data, which has: {group.listing()}."
                )
        return own.variable(column)

    def _locate_path(self, location: str) -> Variable | Group:
        if "://" in location:
            return self._locate_zarr(location)
        whole = Path(location).expanduser().absolute()
        # A path may lead on into a file, as in cells.h5ad/obsm/X_pca.
        path = next(each for each in (whole, *whole.parents) if each.exists())
        inner, suffix = "/".join(whole.relative_to(path).parts), path.suffix.lower()
        if path.is_file() and suffix in _HDF5_SUFFIXES:
            require("h5py", "hdf5")
            from daskem.data.arrays.hdf5 import open_hdf5

            return open_hdf5(path, inner, self.gaps)
        if path.is_file() and suffix in NETCDF_SUFFIXES:
            dataset = open_dataset(read_netcdf(path), f"The netCDF file {path}", open_data_array)
            return dataset.variable(inner, self.gaps) if inner else dataset
        if path.is_file() and suffix == ".zip":
            return self._locate_zarr(path, inner)
        if inner:
            raise FileNotFoundError(f"{whole} does not exist. Check the path.")
        if path.is_dir():
            return self._locate_zarr(path)
        if suffix == ".npy":
            return open_npy(path)
        raise ValueError(
            f"The format of {path} is not known from its suffix. Give a zarr store, or a .zip, .npy, .h5, "
            ".nc, .parquet, .csv or .tsv file."
        )

    def _dask_source(self, array: "dask.array.Array") -> Source:
        from daskem.data.arrays.dask_source import open_dask_array

        return open_dask_array(array, self.gaps)

    def _locate_zarr(self, source: Data, inner: str = "") -> Variable | Group:
        from daskem.data.zarr.source import open_zarr

        options = self.storage_options if isinstance(source, str) else None
        return open_zarr(source, inner, self.gaps, options)


def is_zarr(source: Data) -> bool:
    return (
        is_instance(source, "zarr", "Array", "Group")
        or is_instance(source, "zarr.abc.store", "Store")
        or is_instance(source, "zarr.storage", "StorePath")
    )


def _as_array(source: Data) -> Array:
    if hasattr(type(source), "nnz"):
        raise ValueError(SPARSE)
    if hasattr(type(source), "obsm"):  # whose rows are objects of its own kind, which NumPy would descend for ever
        raise ValueError("An AnnData object holds many arrays. Give one, such as adata.X or adata.obsm['X_pca'].")
    if is_instance(source, "polars", "LazyFrame"):
        raise ValueError("A LazyFrame cannot be read. Give the path of its files, or collect() it first.")
    try:
        return np.asarray(source)
    except ValueError as error:
        raise ValueError(f"The data is not a rectangular array: {error}") from error
