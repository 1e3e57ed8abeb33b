"""xarray objects, netCDF files, and the labels of the stores that xarray writes."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from daskem.data.arrays.conventions import Attributes, Decoding, Gaps, decoding_of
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


def open_data_array(array: "xarray.DataArray", gaps: Gaps) -> Variable:
    decoding = _decoding(array)
    if array.chunks is None and not array.variable._in_memory:
        # Still in its file: `array.data` would load all of it.
        stored = {dim: size for dim, size in array.encoding.get("preferred_chunks", {}).items() if dim in array.dims}
        n_bytes = PART_BYTES * array.dtype.itemsize // (decoding or array).dtype.itemsize
        array = array.chunk(stored or {array.dims[0]: f"{n_bytes} B"})
    if array.chunks is None:
        return _labelled(array, Variable(MemorySource(array.values), decoding=decoding))
    from daskem.data.arrays.dask_source import open_dask_array

    return _labelled(array, Variable(open_dask_array(array.data, gaps), decoding=decoding))


def open_dataset(dataset: "xarray.Dataset", title: str, open_variable: Callable[[Tree, Gaps], Variable]) -> Group:
    # Undecoded, a CRS is a data variable without dimensions.
    dataset = dataset.set_coords([name for name, array in dataset.data_vars.items() if array.ndim == 0])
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


def read_netcdf(path: Path) -> "xarray.Dataset":
    return _with_decoded_coordinates(require("xarray", "xarray").open_dataset(path, **_UNDECODED))


def open_stored_dataset(node: "zarr.Group", stored: Group) -> Group:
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
    return _decoded(require("xarray", "xarray").Variable("time", values, own)).values


def _decoded(coordinate: "xarray.Variable") -> "xarray.Variable":
    """One that cannot be decoded, such as "months since", keeps its numbers. It only labels the rows."""
    import xarray

    with suppress(ValueError, OverflowError, ImportError):
        return xarray.decode_cf(xarray.Dataset({"decoded": coordinate}), decode_timedelta=False).variables["decoded"]
    return coordinate


def _with_decoded_coordinates(dataset: "xarray.Dataset") -> "xarray.Dataset":
    return dataset.assign_coords({name: _decoded(dataset.variables[name]) for name in dataset.coords})


def _decoding(array: "xarray.DataArray") -> Decoding | None:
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


def _labelled(array: "xarray.DataArray", bare: Variable) -> Variable:
    crs: Attributes = {"grid_mapping": array.encoding["grid_mapping"]} if "grid_mapping" in array.encoding else {}
    if not bare.source.paths and "source" in array.encoding:
        bare.source.paths = (str(array.encoding["source"]),)
    attrs, labels = {**crs, **array.attrs}, partial(_labels, array.coords)
    return replace(bare, dims=array.dims, attrs=attrs, coords=array.coords, labels=labels)


def _labels(coords: "xarray.Coordinates", dim: Hashable) -> Array | None:
    return coords[dim].values if dim in coords else None
