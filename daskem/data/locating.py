"""From whatever the user gave to the reader for it."""

import glob
import os
from collections.abc import Hashable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from daskem.data.arrays.cells import open_anndata
from daskem.data.arrays.conventions import Gaps
from daskem.data.arrays.files import open_npy
from daskem.data.arrays.labelled import NETCDF_SUFFIXES, open_data_array, open_dataset, read_netcdf, read_netcdfs
from daskem.data.arrays.sources import Group, MemorySource, Source, Variable
from daskem.data.assembly import MASK
from daskem.data.labels import is_instance
from daskem.data.rows import SPARSE, Data
from daskem.extras import require
from daskem.records import Array, Tree
from daskem.remote.paths import Location, StorageOptions, is_url, locate, suffix_of

if TYPE_CHECKING:
    import dask.array

_RASTER_SUFFIXES = ".tif", ".tiff", ".jp2"
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".h5ad")


@dataclass(frozen=True)
class Locator:
    gaps: Gaps = Gaps()
    storage_options: StorageOptions = None
    steps: Hashable | None = None

    def locate(self, source: Tree) -> Variable | Group:
        if isinstance(source, np.ndarray):
            return Variable(MemorySource(source))
        if names_several_files(source):
            return self._locate_files(source)
        if hasattr(type(source), "obsm"):
            return open_anndata(source, self.variable)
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
        if isinstance(column, str | os.PathLike) and suffix_of(column) in _RASTER_SUFFIXES:
            return _rasters().open_raster(self._existing(os.fspath(column)), drops_lone_band=True)  # type: ignore[no-any-return]
        return own.variable(column)

    def _locate_path(self, location: str) -> Variable | Group:
        if suffix_of(location) in _RASTER_SUFFIXES:
            return _rasters().open_raster(self._existing(location))  # type: ignore[no-any-return]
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
            dataset = self._netcdf([path], f"The netCDF file {path}")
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
            ".nc, .tif, .jp2, .parquet, .csv or .tsv file."
        )

    def _existing(self, location: str) -> Location:
        if not (path := locate(location, self.storage_options if is_url(location) else None)).is_file():
            raise FileNotFoundError(f"{path} does not exist. Check the path.")
        return path

    def _locate_files(self, source: Tree) -> Group:
        from dask.utils import natural_sort_key

        is_glob = not isinstance(source, list | tuple)
        if is_glob and is_url(source):
            raise ValueError("A glob of rasters or netCDF files must be local. Give a list of the rasters' URLs.")
        pattern = str(Path(source).expanduser().absolute()) if is_glob else ""
        names = sorted(glob.glob(pattern, recursive=True), key=natural_sort_key) if is_glob else map(os.fspath, source)  # noqa: PTH207
        if not (paths := list(map(self._existing, names))):
            raise FileNotFoundError(f"No file matches {source}.")
        title = f"The files {source if is_glob else f'from {paths[0]} on'}"
        if suffix_of(paths[0]) in _RASTER_SUFFIXES:
            group: Group = _rasters().open_bands(paths, title)
        else:
            group = self._netcdf([Path(str(each)) for each in paths], title)
        return _with_paths(group, (*map(str, paths), *[pattern] * is_glob))

    def _netcdf(self, paths: list[Path], title: str) -> Group:
        is_plain = len(paths) == 1 and self.steps is None
        dataset = read_netcdf(paths[0]) if is_plain else read_netcdfs(paths, self.steps)
        return _with_paths(open_dataset(dataset, title, open_data_array), tuple(map(str, paths)))

    def _dask_source(self, array: dask.array.Array) -> Source:
        from daskem.data.arrays.dask_source import open_dask_array

        return open_dask_array(array, self.gaps)

    def _locate_zarr(self, source: Data, inner: str = "") -> Variable | Group:
        from daskem.data.zarr.source import open_zarr

        options = self.storage_options if isinstance(source, str) else None
        return open_zarr(source, inner, self.gaps, options)


def _rasters() -> ModuleType:
    require("rasterio", "raster"), require("xarray", "raster")
    return import_module("daskem.data.arrays.rasters")


def _with_paths(group: Group, paths: tuple[str, ...]) -> Group:
    """So that no output touches any of the files, also one that is not used."""

    def get(name: str, gaps: Gaps) -> Variable | None:
        if (variable := group.get(name, gaps)) is not None:
            variable.source.paths = paths
        return variable

    return replace(group, get=get)


def names_several_files(source: Data) -> bool:
    """A list or a glob of rasters, or of netCDF files."""
    if isinstance(source, str | os.PathLike):
        path = os.fspath(source).partition("?")[0] if is_url(source) else os.fspath(source)
        names: Tree = [path] if glob.has_magic(path) and not Path(path).exists() else []
    else:
        is_listed = isinstance(source, list | tuple) and source and isinstance(source[0], str | os.PathLike)
        names = source if is_listed else []
    suffixes = {suffix_of(name) if isinstance(name, str | os.PathLike) else None for name in names}
    return bool(suffixes) and any(suffixes <= set(kind) for kind in (_RASTER_SUFFIXES, NETCDF_SUFFIXES))


def is_zarr(source: Data) -> bool:
    return (
        is_instance(source, "zarr", "Array", "Group")
        or is_instance(source, "zarr.abc.store", "Store")
        or is_instance(source, "zarr.storage", "StorePath")
    )


def _as_array(source: Data) -> Array:
    if hasattr(type(source), "nnz"):
        raise ValueError(SPARSE)
    if is_instance(source, "polars", "LazyFrame"):
        raise ValueError("A LazyFrame cannot be read. Give the path of its files, or collect() it first.")
    try:
        return np.asarray(source)
    except ValueError as error:
        raise ValueError(f"The data is not a rectangular array: {error}") from error
