"""Dask arrays as sources. Those that read a zarr store are made to notice its absent chunks."""

from collections.abc import Callable
from copy import copy
from typing import Any

import dask.array
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from daskem.data.sources import DaskSource, is_instance


def open_dask_array(array: Any, nodata: float | None, fill_absent: bool) -> DaskSource:
    paths: list[str] = []

    def checked(stored: Any) -> Any:
        from daskem.data.zarr_source import ZarrSource

        source = ZarrSource(stored, nodata, fill_absent)
        paths.extend(source.paths)
        return source.strict(stored)

    layers = dict(array.dask.layers)
    for name, layer in array.dask.layers.items():
        if str(name).startswith("original-"):  # from_zarr and xarray keep the stored array as a node of its own
            nodes = {key: _with_zarr_replaced(node, checked) for key, node in layer.items()}
            layers[name] = MaterializedLayer(nodes, layer.annotations)
    graph = HighLevelGraph(layers, array.dask.dependencies)
    return DaskSource(dask.array.Array(graph, array.name, array.chunks, meta=array._meta), tuple(paths))


def _with_zarr_replaced(node: Any, replace: Callable[[Any], Any]) -> Any:
    """xarray wraps the array several times over. The wrappers are copied, since they are the user's."""
    if is_instance(node, "zarr", "Array"):
        return replace(node)
    for attribute in "array", "_array":
        inner = getattr(node, attribute, None) if type(node).__module__.startswith("xarray.") else None
        if inner is not None and (replaced := _with_zarr_replaced(inner, replace)) is not inner:
            node = copy(node)
            setattr(node, attribute, replaced)
            break
    return node
