"""Dask arrays as sources. Those that read a zarr store are made to notice its absent chunks."""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING

import dask.array
from dask.array.utils import meta_from_array
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from daskem.data.arrays.sources import DaskSource, is_instance
from daskem.records import Tree

if TYPE_CHECKING:
    from daskem.data.zarr.reading import ZarrArray


def open_dask_array(array: dask.array.Array, nodata: float | None, fill_absent: bool) -> DaskSource:
    paths: list[str] = []

    def checked(stored: "ZarrArray") -> "ZarrArray":
        from daskem.data.zarr.source import ZarrSource

        source = ZarrSource(stored, nodata, fill_absent)
        paths.extend(source.paths)
        return source.strict(stored)

    layers = dict(array.dask.layers)
    for name, layer in array.dask.layers.items():
        if layer.is_materialized() and len(layer) == 1:  # from_zarr and xarray keep the stored array in such a layer
            nodes = {key: _with_zarr_replaced(node, checked) for key, node in layer.items()}
            layers[name] = MaterializedLayer(nodes, layer.annotations)
    graph = HighLevelGraph(layers, array.dask.dependencies)
    return DaskSource(dask.array.Array(graph, array.name, array.chunks, meta=meta_from_array(array)), tuple(paths))


def _with_zarr_replaced(node: Tree, replace: Callable[["ZarrArray"], "ZarrArray"]) -> Tree:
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
