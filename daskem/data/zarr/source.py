"""zarr arrays and groups as sources."""

import os
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, ZipStore

from daskem.data.arrays.conventions import Decoding, Gaps, decoding_of, holds_dates, numbers_in
from daskem.data.arrays.labelled import decoded_dates, open_stored_dataset
from daskem.data.arrays.sources import COPY_ATTRIBUTE, Group, Load, Source, Variable
from daskem.data.rows import Box, NoStore
from daskem.data.zarr.direct import DirectReader
from daskem.data.zarr.reading import StoredArray, StrictStore, ZarrArray, open_zip
from daskem.data.zarr.remote import for_reading, is_remote, refusal_of, store_at
from daskem.records import Array, Tree
from daskem.remote.paths import WEB, RemotePath, StorageOptions, is_url, without_secrets

_MOST_LISTED = 2**18
"""A store of more chunks, like a remote one, would take too long to list. Reading finds what it lacks."""


class ZarrSource(Source):
    def __init__(self, array: ZarrArray, gaps: Gaps) -> None:
        store, self.paths = _portable(array.store), _store_paths(array.store)
        title = "/".join((*self.paths, array.path)).rstrip("/") or "The zarr array"
        self.is_remote = is_remote(array.store)
        stored = StoredArray(title, store, array.path, replace(array.metadata, attributes={}), is_remote=self.is_remote)
        layout = sync(stored.read_layout(array.store if self.is_remote else stored.open_store()))
        self._stored = replace(stored, layout=layout, direct=DirectReader.of(array, layout) if array.ndim else None)
        if tuple(layout["shape"]) != array.shape:
            raise ValueError(f"{title} was resized after it was opened or consolidated. Open or consolidate it again.")

        self.decoding = _decoding(array)
        # Format 2 may leave the fill value open, and then zarr reads zeros.
        fill = np.zeros(1, array.dtype) if array.fill_value is None else np.full(1, array.fill_value, array.dtype)
        self.shape, self.dtype, self.chunks, self.shards = array.shape, array.dtype, array.chunks, array.shards
        self.in_memory = isinstance(store, MemoryStore)  # No other process can see it.

        self._key_shape: tuple[int, ...] = array.shards or array.chunks
        n_expected = prod(-(-size // step) for size, step in zip(self.shape, self._key_shape, strict=True))
        self._absent: frozenset[str] | None = None
        if not self.is_remote and n_expected <= _MOST_LISTED:
            expected = self._keys(tuple(slice(0, size) for size in self.shape))
            self._absent = expected - stored_keys(stored.open_store(), array.path)
        self.pickles_small = not (self._absent or self.in_memory)
        if (doubt := gaps.doubt(fill, array.attrs.asdict(), self.decoding)) is not None:  # type: ignore[arg-type]
            self._stored = replace(self._stored, doubtful_fill=doubt)
            if self._absent:
                raise self._stored.ambiguous(f"{len(self._absent)} of its {n_expected} chunks")

    def loader(self, box: Box) -> Load:
        return partial(self._stored.read, box, self._absent and self._absent & self._keys(box))

    def strict(self, array: ZarrArray) -> ZarrArray:
        """The array for others to read, such that a chunk that has gone is an error."""
        store = StrictStore(self._stored.open_store() if self.is_remote else array.store, self._stored, self._absent)
        return zarr.Array(zarr.AsyncArray(array.metadata, StorePath(store, array.path)))

    def _keys(self, box: Box) -> frozenset[str]:
        sides = zip(box, self._key_shape, strict=True)
        indices = product(*(range(side.start // step, -(-side.stop // step)) for side, step in sides))
        return frozenset(map(self._stored.key, indices))


def open_zarr(source: Any, inner: str, gaps: Gaps, storage_options: StorageOptions) -> Variable | Group:
    """`source` is an array, a group, a store, a URL or a path, and `inner` a path within a zip file."""

    def variable(array: ZarrArray, gaps: Gaps) -> Variable:
        stored, attrs = ZarrSource(array, gaps), dict[Hashable, Tree](array.attrs.items())
        return Variable(stored, _dimension_names(array), attrs, None, stored.decoding, partial(_labels_beside, array))

    node = _open_node(source, inner, storage_options)
    if isinstance(node, zarr.Array):
        return variable(node, gaps)

    def get(name: str, gaps: Gaps) -> Variable | None:
        if not isinstance(member := node.get(name), zarr.Array):
            return None
        if is_remote(node.store) and _dimension_names(member) and not any(node.keys()):
            raise ValueError(
                f"{title} cannot be listed, so the coordinates of {name!r} cannot be found. Consolidate its "
                "metadata, or give the array's own URL."
            )
        if node.metadata.consolidated_metadata is not None and is_remote(node.store):  # it may be stale
            own = zarr.open_array(node.store, mode="r", path=member.path, zarr_format=member.metadata.zarr_format)
            member = own if own.shape == member.shape else member
        return variable(member, gaps)

    def list_names() -> list[str]:
        return [name for name, member in node.members(max_depth=None) if isinstance(member, zarr.Array)]

    title = f"The zarr group {'/'.join((*_store_paths(node.store), node.path)).rstrip('/')}".rstrip()
    group = Group(title, get, list_names, attrs=node.attrs.asdict())
    return open_stored_dataset(node, group) if _is_dataset(node) else group


def _open_node(source: Any, inner: str, storage_options: StorageOptions) -> Any:
    if isinstance(source, zarr.Array | zarr.Group):
        return source
    if isinstance(source, StorePath):
        source, inner = source.store, source.path
    store = store_at(RemotePath.of(source, storage_options), remembers=True) if is_url(source) else _portable(source)
    if isinstance(store, Path) and store.is_file():
        store = open_zip(store)
    try:
        return zarr.open_array(store, mode="r", path=inner)
    except FileNotFoundError, ValueError:
        # Consolidated metadata may be stale, so it serves only where there may be no listing.
        consolidated = None if "".join(_store_paths(store)).startswith(WEB) else False
        try:
            return zarr.open_group(store, mode="r", path=inner, use_consolidated=consolidated)
        except FileNotFoundError:
            where = f"{without_secrets(source)}/{inner}".rstrip("/")
            raise refusal_of(store) or NoStore(f"There is no zarr array or group at {where}. Check the path.") from None  # type: ignore[arg-type]


def _store_paths(store: Any) -> tuple[str, ...]:
    """The absolute path or URL, if it has one."""
    location = getattr(store, "root", None) or getattr(store, "path", None)
    if not location:
        return ()
    if hasattr(store, "fs") and is_remote(store):
        return (without_secrets(store.fs.unstrip_protocol(location)),)
    return (str(Path(location).absolute()),)


def _portable(store: Store) -> Store | Path:
    """The store in a form that means the same in any process."""
    if isinstance(store, ZipStore) and store.path is not None:  # it has none if it reads from a file object
        return Path(store.path).absolute()
    if type(store) is FsspecStore:
        return for_reading(store)
    return LocalStore(store.root.absolute(), read_only=True) if type(store) is LocalStore else store


def stored_keys(store: Store, path: str = "") -> set[str]:
    if isinstance(store, LocalStore):  # Many times quicker than the store's own listing.
        start = len(os.path.join(store.root, ""))  # noqa: PTH118
        walk = os.walk(store.root / path, followlinks=True)
        return {f"{folder}/{name}"[start:].replace(os.sep, "/") for folder, _, names in walk for name in names}

    async def collect() -> set[str]:
        return {key async for key in store.list_prefix(path)}

    return sync(collect())


def _dimension_names(array: ZarrArray) -> tuple[str, ...] | None:
    names: Tree = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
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


def _decoding(array: ZarrArray) -> Decoding | None:
    attrs = dict[Hashable, Tree](array.attrs.items())
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attrs and array.fill_value is not None:
        # Here xarray keeps the sentinel as the fill value.
        attrs["_FillValue"] = np.array([*numbers_in(attrs.get("_FillValue")), array.fill_value], object)
    return decoding_of(attrs, array.dtype) if attrs or _dimension_names(array) else None


def _labels_beside(array: ZarrArray, dim: Hashable) -> Array | None:
    """The coordinate in the group that holds an array, which the array's own path leads past."""
    store, folder = array.store, array.path.rpartition("/")[0]
    if not array.path and isinstance(store, LocalStore):
        store = LocalStore(store.root.absolute().parent, read_only=True)
    elif not array.path and isinstance(store, FsspecStore) and "/" in store.path:
        store = FsspecStore(store.fs, True, store.path.rpartition("/")[0])
    try:
        coordinate = zarr.open_group(store, mode="r", path=folder, use_consolidated=False).get(str(dim))
    except FileNotFoundError, PermissionError, ValueError:
        return None
    if not isinstance(coordinate, zarr.Array) or _dimension_names(coordinate) != (dim,):
        return None
    values, attrs = np.asarray(coordinate[:]), dict[Hashable, Tree](coordinate.attrs.items())
    return decoded_dates(values, attrs) if holds_dates(attrs) else values
