"""Dask arrays as sources. Those that read a zarr store are made to notice its absent chunks."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import dask.array
from dask.array.utils import meta_from_array
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from daskem.data.arrays.conventions import Gaps
from daskem.data.arrays.sources import DaskSource, Source
from daskem.data.labels import is_instance
from daskem.data.rows import SPARSE
from daskem.records import Tree

if TYPE_CHECKING:
    from daskem.data.zarr.reading import ZarrArray


def open_dask_array(array: dask.array.Array, gaps: Gaps) -> DaskSource:
    if hasattr(meta_from_array(array), "nnz"):
        raise ValueError(SPARSE)
    # Flags behind an array of numbers have served to mask it.
    gaps = replace(gaps, is_mask=gaps.is_mask or array.dtype != bool)
    sources: list[Source] = []

    def checked(stored: ZarrArray) -> ZarrArray:
        from daskem.data.zarr.source import ZarrSource

        sources.append(source := ZarrSource(stored, gaps))
        return source.strict(stored)

    layers = dict(array.dask.layers)
    for name, layer in array.dask.layers.items():
        if layer.is_materialized() and len(layer) == 1:  # from_zarr and xarray keep the stored array in such a layer
            nodes = {key: _with_zarr_replaced(node, checked) for key, node in layer.items()}
            layers[name] = MaterializedLayer(nodes, layer.annotations)
    graph = HighLevelGraph(layers, array.dask.dependencies)
    return DaskSource(
        dask.array.Array(graph, array.name, array.chunks, meta=meta_from_array(array)),
        tuple(path for source in sources for path in source.paths),
        any(source.is_remote for source in sources),
    )


def _with_zarr_replaced(node: Tree, exchange: Callable[[ZarrArray], ZarrArray]) -> Tree:
    """xarray wraps the array several times over. The wrappers are copied, since they are the user's."""
    if is_instance(node, "zarr", "Array"):
        return exchange(node)
    for attribute in "array", "_array":
        inner = getattr(node, attribute, None) if type(node).__module__.startswith("xarray.") else None
        if inner is not None and (replaced := _with_zarr_replaced(inner, exchange)) is not inner:
            node = copy(node)
            setattr(node, attribute, replaced)
            break
    return node
