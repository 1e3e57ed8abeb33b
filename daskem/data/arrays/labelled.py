"""xarray objects, netCDF files, and the labels of the stores that xarray writes."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from daskem.data.arrays.conventions import DECODED_ATTRIBUTES, Attributes, Decoding, Gaps, decoding_of, holds_dates
from daskem.data.arrays.sources import Group, MemorySource, Variable
from daskem.data.planning import PART_BYTES
from daskem.extras import require
from daskem.records import Array, Tree

if TYPE_CHECKING:
    import xarray
    import zarr

NETCDF_SUFFIXES = ".nc", ".nc4"

_UNDECODED = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False, "decode_coords": "all"}
"""Values are decoded by `conventions`, and coordinates one by one."""


def open_data_array(array: xarray.DataArray, gaps: Gaps) -> Variable:
    decoding = _decoding(array)
    if array.chunks is None and not array.variable._in_memory:
        # Still in its file: `array.data` would load all of it.
        array = array.chunk(_stored_chunks(array, decoding))
    if array.chunks is None:
        return _labelled(array, Variable(MemorySource(array.values), decoding=decoding))
    from daskem.data.arrays.dask_source import open_dask_array

    return _labelled(array, Variable(open_dask_array(array.data, gaps), decoding=decoding))


def open_dataset(dataset: xarray.Dataset, title: str, open_variable: Callable[[Tree, Gaps], Variable]) -> Group:
    dataset = _with_scalars_as_coordinates(dataset)
    names = {str(name): name for name in dataset.variables}

    def get(name: str, gaps: Gaps) -> Variable | None:
        if name not in names:
            return None
        array = dataset[names[name]].copy(deep=False)
        if "source" in dataset.encoding:
            array.encoding["source"] = dataset.encoding["source"]
        found = open_variable(array, gaps)
        return replace(found, attrs={**_without_units(dataset.attrs), **found.attrs})

    return Group(title, get, lambda: list(map(str, dataset.data_vars)), is_dataset=True, attrs=dataset.attrs)


def _with_scalars_as_coordinates(dataset: xarray.Dataset) -> xarray.Dataset:
    """Undecoded, a CRS is a data variable without dimensions."""
    return dataset.set_coords([name for name, array in dataset.data_vars.items() if array.ndim == 0])


def read_netcdf(path: Path) -> xarray.Dataset:
    return _with_decoded_coordinates(require("xarray", "xarray").open_dataset(path, **_UNDECODED))


def read_netcdfs(paths: Sequence[Path], steps: Hashable | None) -> xarray.Dataset:
    """Several files as one dataset. Each is decoded by its own attributes, since packing may differ among them."""
    xarray, datasets = require("xarray", "xarray"), []
    for path in paths:
        dataset = _with_scalars_as_coordinates(read_netcdf(path))
        for name, array in dataset.data_vars.items():
            dataset[name] = _lazily_decoded(array, steps, len(paths))
        datasets.append(dataset)
    options = {
        "data_vars": "minimal",
        "coords": "minimal",
        "compat": "equals",
        "join": "exact",
        "combine_attrs": "drop_conflicts",
    }
    try:
        if (dim := _joining_dim(datasets)) is None:
            return xarray.combine_by_coords(datasets, **options)  # type: ignore[no-any-return]
        return xarray.concat(datasets, dim, **options | ({} if dim in datasets[0].dims else {"data_vars": "all"}))  # type: ignore[no-any-return]
    except ValueError as error:
        raise ValueError(f"The netCDF files, from {paths[0]} on, do not fit together: {error}") from error


def _joining_dim(datasets: Sequence[xarray.Dataset]) -> Hashable | None:
    """One along which files lie in their own order, since no coordinate of it says otherwise."""
    first, others = datasets[0], datasets[1:]
    if not others or any(each.data_vars.keys() != first.data_vars.keys() for each in others):
        return None
    if any(not index.equals(each.indexes.get(dim)) for dim, index in first.indexes.items() for each in others):
        return None
    scalars = [
        name
        for name, own in first.coords.items()
        if not own.ndim and any(not own.variable.equals(each.variables.get(name)) for each in others)
    ]
    uneven = [dim for dim, size in first.sizes.items() if any(each.sizes.get(dim) != size for each in others)]
    if len(dims := list(uneven or first.encoding.get("unlimited_dims") or scalars)) != 1:
        raise ValueError("no coordinate or unlimited dimension says how. Join them with xarray, and give the dataset")
    return dims[0]


def _lazily_decoded(array: xarray.DataArray, steps: Hashable | None, n_files: int) -> xarray.DataArray:
    """With `steps`, in blocks so narrow that a part can hold them for all steps of all files."""
    if array.dtype.kind not in "biuf" or holds_dates(array.attrs):
        return array
    if steps is None:
        array = array.chunk(_stored_chunks(array, decoding := _decoding(array)))
    else:
        size, decoding = PART_BYTES // n_files // 2, _decoding(array)
        array = array.chunk({dim: -1 if dim == steps else f"{size} B" for dim in array.dims})
    decoded = (
        array.copy(data=array.data.map_blocks(decoding, dtype=decoding.dtype)) if decoding else array.copy(deep=False)
    )
    decoded.attrs = {key: value for key, value in array.attrs.items() if key not in DECODED_ATTRIBUTES}
    decoded.encoding = {key: array.encoding[key] for key in array.encoding.keys() & {"grid_mapping"}}
    return decoded


def _stored_chunks(array: xarray.DataArray, decoding: Decoding | None) -> dict[Hashable, Tree]:
    stored = {dim: size for dim, size in array.encoding.get("preferred_chunks", {}).items() if dim in array.dims}
    return stored or {array.dims[0]: f"{PART_BYTES * array.dtype.itemsize // (decoding or array).dtype.itemsize} B"}


def open_stored_dataset(node: zarr.Group, stored: Group) -> Group:
    """The values are read from `stored`. xarray gives only the labels."""
    options = {
        "group": node.path or None,
        "chunks": None,
        "consolidated": node.metadata.consolidated_metadata is not None,
    }
    dataset = _with_decoded_coordinates(require("xarray", "xarray").open_zarr(node.store, **options, **_UNDECODED))
    group = open_dataset(dataset, stored.title, lambda array, gaps: _labelled(array, stored.variable(array.name, gaps)))
    # A store lists its arrays in no fixed order, and the order of the features must not depend on that.
    return replace(group, list_names=lambda: sorted(group.list_names()))


def decoded_dates(values: Array, attrs: Attributes) -> Array:
    own = {key: attrs[key] for key in ("units", "calendar") if key in attrs}
    return np.asarray(_decoded(require("xarray", "xarray").Variable("time", values, own)).values)


def _decoded(coordinate: Tree) -> Tree:
    """One that cannot be decoded, such as "months since", keeps its numbers. It only labels the rows."""
    import xarray

    with suppress(ValueError, OverflowError, ImportError):
        return xarray.decode_cf(xarray.Dataset({"decoded": coordinate}), decode_timedelta=False).variables["decoded"]
    return coordinate


def _with_decoded_coordinates(dataset: xarray.Dataset) -> xarray.Dataset:
    return dataset.assign_coords({name: _decoded(dataset.variables[name]) for name in dataset.coords})


def _decoding(array: xarray.DataArray) -> Decoding | None:
    """xarray moves the attributes that it has applied to `encoding`."""
    encoding = array.encoding
    is_netcdf = Path(str(encoding.get("source", ""))).suffix.lower() in NETCDF_SUFFIXES
    if not {"scale_factor", "add_offset"} & encoding.keys() or array.dtype.kind != "f":
        # It misses single-precision cells whose sentinel is declared in double precision.
        applied = {name: encoding[name] for name in ("_FillValue", "missing_value") if encoding.get(name) is not None}
        return decoding_of({**applied, **array.attrs}, array.dtype, is_netcdf=is_netcdf)  # type: ignore[dict-item]
    stored = np.dtype(encoding.get("dtype", array.dtype))
    decoding = decoding_of({**encoding, **array.attrs}, stored, is_netcdf=is_netcdf)
    return decoding and decoding.after_xarray(array.dtype)


def _without_units(attrs: Attributes) -> Attributes:
    return {key: value for key, value in attrs.items() if key != "units"}


def _labelled(array: xarray.DataArray, bare: Variable) -> Variable:
    crs: Attributes = {"grid_mapping": array.encoding["grid_mapping"]} if "grid_mapping" in array.encoding else {}
    if not bare.source.paths and "source" in array.encoding:
        bare.source.paths = (str(array.encoding["source"]),)
    attrs, labels = {**crs, **array.attrs}, partial(labels_in, array.coords)
    return replace(
        bare,
        dims=array.dims,
        attrs=attrs,
        coords=array.coords,
        labels=labels,
        name=None if array.name is None else str(array.name),
    )


def labels_in(coords: xarray.Coordinates, dim: Hashable) -> Array | None:
    return coords[dim].values if dim in coords else None
