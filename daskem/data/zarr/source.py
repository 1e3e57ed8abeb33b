"""zarr arrays and groups as sources."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import LocalStore, MemoryStore, StorePath, ZipStore

from daskem.data.arrays.labelled import decode, open_stored_dataset, packing_of
from daskem.data.arrays.sources import COPY_ATTRIBUTE, Group, Load, Source, Variable
from daskem.data.rows import Box, StorageOptions
from daskem.data.zarr.direct import DirectReader
from daskem.data.zarr.reading import StoredArray, StrictStore, ZarrArray, open_zip


class ZarrSource(Source):
    def __init__(self, array: Any, nodata: float | None, fill_absent: bool) -> None:
        store, self.paths = _portable(array.store), _store_paths(array.store)
        title = "/".join((*self.paths, array.path)).rstrip("/") or "The zarr array"
        stored = StoredArray(title, store, array.path, replace(array.metadata, attributes={}))
        layout = sync(stored.read_layout(stored.open_store()))
        direct = (
            DirectReader.of(array, layout, store.root / array.path)
            if type(store) is LocalStore and array.ndim
            else None
        )
        self._stored = replace(stored, layout=layout, direct=direct)
        if tuple((self._stored.layout or {})["shape"]) != array.shape:
            raise ValueError(f"{title} was resized after it was opened. Open it again.")
        self._packing = packing_of(array)
        # Format 2 may leave the fill value open, and then zarr reads zeros.
        fill = np.zeros(1, array.dtype) if array.fill_value is None else np.full(1, array.fill_value, array.dtype)
        fill = decode(fill, self._packing)
        self.shape, self.dtype, self.chunks, self.shards = array.shape, fill.dtype, array.chunks, array.shards
        self.in_memory = isinstance(store, MemoryStore)  # No other process can see it.

        self._key_shape: tuple[int, ...] = array.shards or array.chunks
        expected = self._keys(tuple(slice(0, size) for size in self.shape))
        self._absent = expected - stored_keys(stored.open_store(), array.path)
        if not (fill_absent or fill[0] != fill[0] or (nodata is not None and fill[0] == nodata)):
            self._stored = replace(self._stored, doubtful_fill=str(fill[0]))
            if self._absent:
                raise self._stored.ambiguous(f"{len(self._absent)} of its {len(expected)} chunks")

    def loader(self, box: Box) -> Load:
        absent = self._absent & self._keys(box) if self._absent else frozenset()
        return partial(_load, self._stored, box, absent, self._packing)

    def strict(self, array: ZarrArray) -> ZarrArray:
        """The array for others to read, such that a chunk that has gone is an error."""
        store = StrictStore(array.store, self._stored.title, self._absent)
        return zarr.Array(zarr.AsyncArray(array.metadata, StorePath(store, array.path)))

    def _keys(self, box: Box) -> frozenset[str]:
        sides = zip(box, self._key_shape, strict=True)
        indices = product(*(range(side.start // step, -(-side.stop // step)) for side, step in sides))
        prefix = f"{self._stored.path}/".lstrip("/")
        return frozenset(prefix + self._stored.metadata.encode_chunk_key(index) for index in indices)


def open_zarr(
    source: Any, inner: str, nodata: float | None, fill_absent: bool, storage_options: StorageOptions
) -> Variable | Group:
    """`source` is an array, a group, a store, a URL or a path, and `inner` a path within a zip file."""

    def variable(array: Any) -> Variable:
        return Variable(ZarrSource(array, nodata, fill_absent), _dimension_names(array), array.attrs.asdict())

    node = _open_node(source, inner, storage_options)
    if isinstance(node, zarr.Array):
        return variable(node)

    def get(name: str) -> Variable | None:
        member = node.get(name)
        return variable(member) if isinstance(member, zarr.Array) else None

    def list_names() -> list[str]:
        return [name for name, member in node.members(max_depth=None) if isinstance(member, zarr.Array)]

    group = Group(f"The zarr group {node.store_path}", get, list_names, attrs=node.attrs.asdict())
    return open_stored_dataset(node, group) if _is_dataset(node) else group


def _open_node(source: Any, inner: str, storage_options: StorageOptions) -> Any:
    if isinstance(source, zarr.Array | zarr.Group):
        return source
    if isinstance(source, StorePath):
        source, inner = source.store, source.path
    store = _portable(source)
    if isinstance(store, Path) and store.is_file():
        store = open_zip(store)
    options = dict(storage_options) if storage_options else None
    try:
        # Consolidated metadata may be stale, so each array's own is read.
        return zarr.open_array(store, mode="r", path=inner, storage_options=options)
    except (FileNotFoundError, ValueError):
        try:
            return zarr.open_group(store, mode="r", path=inner, storage_options=options, use_consolidated=False)
        except FileNotFoundError:
            where = f"{source}/{inner}".rstrip("/")
            raise FileNotFoundError(f"There is no zarr array or group at {where}. Check the path.") from None


def _store_paths(store: Any) -> tuple[str, ...]:
    """The absolute path or URL, if it has one."""
    location = getattr(store, "root", None) or getattr(store, "path", None)
    if not location:
        return ()
    if hasattr(store, "fs") and "file" not in store.fs.protocol:
        return (store.fs.unstrip_protocol(location),)
    return (str(Path(location).absolute()),)


def _portable(store: Store) -> Store | Path:
    """The store in a form that means the same in any process."""
    if isinstance(store, ZipStore) and store.path is not None:  # it has none if it reads from a file object
        return Path(store.path).absolute()
    return LocalStore(store.root.absolute(), read_only=True) if type(store) is LocalStore else store


def stored_keys(store: Store, path: str) -> set[str]:
    if isinstance(store, LocalStore):  # Many times quicker than the store's own listing.
        start = len(os.path.join(store.root, ""))  # noqa: PTH118
        walk = os.walk(store.root / path, followlinks=True)
        return {f"{folder}/{name}"[start:].replace(os.sep, "/") for folder, _, names in walk for name in names}

    async def collect() -> set[str]:
        return {key async for key in store.list_prefix(path)}

    return sync(collect())


def _dimension_names(array: Any) -> tuple[str, ...] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names) if names and all(names) and len(set(names)) == array.ndim else None


def _is_dataset(group: Any) -> bool:
    """Whether arrays name their axes and agree on the lengths, unlike the levels of an image pyramid."""
    if COPY_ATTRIBUTE in group.attrs:
        return bool(group.attrs[COPY_ATTRIBUTE]["has_coordinates"])
    sizes: dict[str, int] = {}
    for _, array in group.arrays():
        dims = _dimension_names(array) or ()
        if len(dims) < array.ndim or any(
            sizes.setdefault(dim, size) != size for dim, size in zip(dims, array.shape, strict=True)
        ):
            return False
    return bool(sizes) and not {"multiscales", "ome"} & set(group.attrs)


def _load(stored: StoredArray, box: Box, absent: frozenset[str], packing: Mapping[str, Any]) -> Any:
    return decode(stored.read(box, absent), packing)
