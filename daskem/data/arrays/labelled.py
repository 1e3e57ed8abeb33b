"""xarray objects, and the conventions of the stores that xarray writes."""

import base64
import struct
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from daskem.data.arrays.sources import Group, MemorySource, Source, Variable
from daskem.data.extras import require
from daskem.records import Array, Tree

_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def open_data_array(array: Any, dask_source: Callable[[Any], Source]) -> Variable:
    if array.chunks is None and not array.variable._in_memory:
        # Still in its file: `array.data` would load all of it.
        stored_in_chunks = bool(array.encoding.get("preferred_chunks"))
        array = array.chunk(_preferred_chunks(array) if stored_in_chunks else {array.dims[0]: "16 MiB"})
    return _labelled(array, MemorySource(array.values) if array.chunks is None else dask_source(array.data))


def open_dataset(dataset: Any, title: str, open_variable: Callable[[Any], Variable]) -> Group:
    # Undecoded, a CRS is a data variable without dimensions.
    dataset = dataset.set_coords([name for name, array in dataset.data_vars.items() if array.ndim == 0])

    def get(name: str) -> Variable | None:
        if name not in dataset.variables:
            return None
        array = dataset[name].copy(deep=False)
        if "source" in dataset.encoding:
            array.encoding["source"] = dataset.encoding["source"]
        found = open_variable(array)
        return replace(found, attrs={**dataset.attrs, **found.attrs})

    return Group(title, get, lambda: list(dataset.data_vars), is_dataset=True, attrs=dataset.attrs)


def open_stored_dataset(node: Any, stored: Group) -> Group:
    """The values are read from `stored`. xarray gives only the labels."""
    dataset = require("xarray", "xarray").open_zarr(
        node.store,
        group=node.path or None,
        chunks=None,
        consolidated=False,
        decode_coords="all",
        decode_timedelta=False,
    )
    group = open_dataset(dataset, stored.title, lambda array: _labelled(array, stored.variable(array.name).source))
    # A store lists its arrays in no fixed order, and the order of the features must not depend on that.
    return replace(group, list_names=lambda: sorted(group.list_names()))


def packing_of(array: Any) -> dict[str, Any]:
    """The attributes by which xarray would decode a zarr array, if they change anything."""
    packing = {key: array.attrs[key] for key in _PACKING if array.attrs.get(key) is not None}
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs:
        packing["_FillValue"] = array.fill_value
    sentinel = packing.pop("_FillValue", None)
    if array.dtype.kind not in "iuf":
        return {}
    if isinstance(sentinel, str):  # Format 3 holds a float's sentinel as the base64 of a double.
        (sentinel,) = struct.unpack("<d", base64.standard_b64decode(sentinel))
    if sentinel is not None and not np.isnan(sentinel):
        packing["_FillValue"] = array.dtype.type(sentinel)
    return packing


def decode(values: Array, packing: Mapping[str, Any]) -> Array:
    if not packing:
        return values
    xarray = require("xarray", "xarray")
    packed = xarray.Variable([f"axis_{axis}" for axis in range(values.ndim)], values, dict(packing))
    return np.asarray(xarray.decode_cf(xarray.Dataset({"values": packed}))["values"])


def _labelled(array: Any, source: Source) -> Variable:
    crs: dict[Hashable, Tree] = (
        {"grid_mapping": array.encoding["grid_mapping"]} if "grid_mapping" in array.encoding else {}
    )
    if not source.paths and "source" in array.encoding:
        source.paths = (str(array.encoding["source"]),)
    return Variable(source, array.dims, {**crs, **array.attrs}, array.coords)


def _preferred_chunks(array: Any) -> dict[str, int]:
    return {dim: size for dim, size in array.encoding["preferred_chunks"].items() if dim in array.dims}
