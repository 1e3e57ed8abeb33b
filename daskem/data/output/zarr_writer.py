"""Results as a zarr store in which every chunk is present, checksummed and written by one task."""

import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isnan, prod
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import zarr
from dask.base import compute
from dask.delayed import delayed
from zarr.codecs import ZstdCodec
from zarr.errors import ZarrUserWarning
from zarr.storage import LocalStore, MemoryStore, StorePath

from daskem.data import planning
from daskem.data.output.results import crs_of, dims_of_results
from daskem.data.rows import Box, Output, RowResult, Rows
from daskem.data.zarr.source import stored_keys
from daskem.drafts import UNSEEN, add_files
from daskem.records import Array, Tree
from daskem.remote.paths import Location

_COMPRESSOR = ZstdCodec(level=1, checksum=True)
_LARGEST_CHUNK_BYTES = 4 * planning.PART_BYTES


@dataclass(frozen=True)
class _ChunkWriter:
    """Encodes with zarr, and adds the chunks to the draft."""

    folder: Location
    path: str
    metadata: Any

    def __setitem__(self, box: Box, block: Array) -> None:
        encoded: dict[str, Any] = {}
        # An absent chunk would look like an interrupted write.
        array = zarr.AsyncArray(self.metadata, StorePath(MemoryStore(encoded), self.path), {"write_empty_chunks": True})
        zarr.Array(array)[box] = block
        _add_encoded(self.folder, encoded)


def _add_encoded(folder: Location, encoded: Mapping[str, Any]) -> None:
    add_files(folder, {key: buffer.as_buffer_like() for key, buffer in encoded.items()})


def has_coordinates(results: Mapping[str, RowResult]) -> bool:
    return any(hasattr(result, "coords") and hasattr(result, "variable") for result in results.values())


def write_zarr(
    rows: Rows,
    results: Mapping[str, RowResult],
    outputs: Mapping[str, Output],
    path: Location,
    root_attrs: Mapping[str, Tree],
    array_attrs: Mapping[str, Mapping[str, Tree]] | None = None,
) -> None:
    """One plain array if that holds everything, else a group that xarray opens. `path.parent` is scratch."""
    labelled = has_coordinates(results)
    arrays = [results[name].data if labelled else results[name] for name in outputs]
    if isnan(arrays[0].shape[0]):
        arrays = _measure_through_disk(arrays, path.parent)

    documents: dict[str, Any] = {}
    store = MemoryStore(documents)  # for all but the results' chunks
    is_group = labelled or len(outputs) > 1
    attrs = {str(key): np.asarray(value, object).tolist() for key, value in rows.attrs.items()}
    if (crs := crs_of(rows.attrs, results[next(iter(outputs))])) and "[" in crs:
        attrs["_CRS"] = {"wkt": crs}  # where GDAL looks
    if labelled:
        attrs |= _write_coordinates(store, [results[name] for name in outputs])
    elif is_group:
        _write_axis_labels(zarr.create_group(store), outputs)

    sources, targets = [], []
    for (name, output), array in zip(outputs.items(), arrays, strict=True):
        n_row_axes = array.ndim - bool(output.axis)
        order, part = rows.result_axes or range(n_row_axes), rows.parts[0].region
        dims = [*dims_of_results(rows, n_row_axes), *filter(None, [output.axis])]
        source, chunks = _evenly_chunked(array, n_row_axes, part and tuple(part[axis] for axis in order))
        sources.append(source)
        target = zarr.create_array(
            store,
            name=name if is_group else None,
            shape=array.shape,
            chunks=tuple(max(length, 1) for length in chunks),
            dtype=str if array.dtype == object else array.dtype.newbyteorder("="),
            fill_value={"f": np.nan, "i": -1, "O": ""}.get(array.dtype.kind, 0),
            compressors=_COMPRESSOR,
            dimension_names=dims if is_group or rows.dims else None,
            attributes={**attrs, **({} if is_group else root_attrs), **(array_attrs or {}).get(name, {})},
        )
        targets.append(target)
    writers = [_ChunkWriter(path, target.path, target.metadata) for target in targets]
    dask.array.store(sources, writers, lock=False)  # type: ignore[arg-type]
    n_written = len(stored_keys(LocalStore(path)) if isinstance(path, Path) else path.filesystem.find(path.path))
    if n_written < sum(target.nchunks for target in targets):
        raise FileNotFoundError(UNSEEN.format(path.parent))
    if is_group:
        zarr.open_group(store, mode="r+").attrs.update(root_attrs)
        with warnings.catch_warnings():
            # zarr warns that format 3 does not yet specify this, and xarray warns where it is left out.
            warnings.filterwarnings("ignore", "Consolidated metadata", ZarrUserWarning)
            zarr.consolidate_metadata(store)
    _add_encoded(path, documents)


def _evenly_chunked(array: RowResult, n_row_axes: int, part: Box | None) -> tuple[RowResult, tuple[int, ...]]:
    """The chunks of a zarr array, and blocks that hold whole ones. The input's parts are kept where they serve."""
    tail = array.shape[n_row_axes:]
    row_bytes = prod(tail) * array.dtype.itemsize
    lazy = isinstance(array, dask.array.Array)
    if not array.size:
        return dask.array.empty(array.shape, dtype=array.dtype), array.shape
    chunk = block = array.chunksize[:n_row_axes] if lazy else array.shape[:n_row_axes]
    if lazy and part:
        sides = zip(block, (side.stop for side in part), array.shape, strict=False)
        chunk = tuple(
            step if step and (length % step == 0 or length == size) else length for length, step, size in sides
        )
    if not lazy or prod(chunk) * row_bytes > _LARGEST_CHUNK_BYTES:
        n_rows = planning.rows_per_part(prod(array.shape[:n_row_axes]), row_bytes)
        chunk = block = tuple(lengths[0] for lengths in planning.plan_grid(chunk, (1,) * n_row_axes, n_rows))
    if lazy:
        return array.rechunk(block + tail, method="tasks"), chunk + tail
    return dask.array.from_array(array, block + tail, name=False), chunk + tail


def _write_coordinates(store: MemoryStore, results: Sequence[RowResult]) -> dict[str, str]:
    """Gives the attribute by which xarray finds the coordinates that are not dimensions."""
    import xarray

    dataset = xarray.Dataset(coords={name: c for result in results for name, c in result.coords.items()})
    stacked = [dim for dim in dataset.dims if dim in dataset.indexes and dataset.indexes[dim].nlevels > 1]
    dataset = dataset.reset_index(stacked).drop_encoding().compute()
    # Format 3 specifies text of variable length only.
    text = {name: c.astype(object) for name, c in dataset.coords.items() if c.dtype.kind == "U"}
    dataset = dataset.assign_coords(text)
    encoding = {name: {"compressors": (_COMPRESSOR,)} for name in dataset.coords}
    dataset.to_zarr(store, zarr_format=3, consolidated=False, encoding=encoding, write_empty_chunks=True)
    others = " ".join(str(name) for name in dataset.coords if name not in dataset.dims)
    return {"coordinates": others} if others else {}


def _write_axis_labels(group: zarr.Group, outputs: Mapping[str, Output]) -> None:
    for axis, labels in {output.axis: output.labels for output in outputs.values() if output.axis}.items():
        values = np.asarray(labels)
        group.create_array(
            axis,
            shape=values.shape,
            dtype=str if values.dtype.kind == "U" else values.dtype,
            compressors=_COMPRESSOR,
            dimension_names=[axis],
            config={"write_empty_chunks": True},
        )[:] = values


def _measure_through_disk(arrays: Sequence[RowResult], folder: Location) -> list[RowResult]:
    """The arrays with known chunk sizes. Blocks wait on disk, since measuring would cost a second read."""
    # Optimised one by one, the arrays would no longer share their reads.
    blocks = [array.to_delayed(optimize_graph=False).ravel() for array in arrays]
    files = [[folder / f"{i}-{j}.npy" for j in range(len(own))] for i, own in enumerate(blocks)]
    saves = [list(map(delayed(_save), *pair, strict=True)) for pair in zip(files, blocks, strict=True)]
    measured = []
    for array, own_files, shapes in zip(arrays, files, compute(*saves), strict=True):
        loads = [
            dask.array.from_delayed(delayed(_load)(file, array.dtype), shape, array.dtype)
            for file, shape in zip(own_files, shapes, strict=True)
        ]
        grid = np.empty(len(loads), object)
        for position, load in enumerate(loads):
            grid[position] = load
        measured.append(dask.array.block(grid.reshape(array.numblocks).tolist()))
    return measured


def _save(file: Location, block: Array) -> tuple[int, ...]:
    np.save(content := io.BytesIO(), block.astype(str) if block.dtype == object else block)
    add_files(file.parent, {file.name: content.getvalue()})
    return block.shape


def _load(file: Location, dtype: np.dtype) -> Array:
    return np.asarray(np.load(io.BytesIO(file.read_bytes())), dtype)
