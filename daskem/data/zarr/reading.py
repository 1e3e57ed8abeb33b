"""Strict reads of a zarr array. zarr alone answers with fill values when chunks, or the store, are gone."""

import asyncio
import json
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from socket import gethostname
from typing import Any, TypeAlias, TypeVar
from zipfile import BadZipFile

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore, StorePath, WrapperStore, ZipStore

from daskem.data.arrays.conventions import ambiguous_gaps
from daskem.data.rows import Box
from daskem.data.zarr.direct import DirectReader
from daskem.records import Array

Result = TypeVar("Result")
ZarrArray: TypeAlias = "zarr.Array[Any]"


@dataclass(frozen=True)
class StoredArray:
    """What any process needs to read an array, and to notice that it is no longer the one that was opened."""

    title: str
    store: Store | Path
    """A path stands for a zip file, because a ZipStore opens its file whenever it is unpickled."""
    path: str
    metadata: Any
    layout: dict[str, Any] | None = None
    direct: DirectReader | None = None
    doubtful_fill: str | None = None
    """The decoded fill value, unless it is known whether that stands for data or for missing cells."""

    def ambiguous(self, lacking: str) -> ValueError:
        return ambiguous_gaps(self.title, lacking, self.doubtful_fill)

    def read(self, box: Box, absent: frozenset[str]) -> Array:
        """The values in the box. Only the chunks whose keys are in `absent` may be missing."""
        store = self.open_store()
        # A synchronous scheduler in a notebook calls this inside a running event loop.
        if isinstance(store, LocalStore | ZipStore) and not _is_in_event_loop():
            return _run_on_this_thread(self._read(store, box, absent))
        return sync(self._read(store, box, absent))

    def open_store(self) -> Store:
        if isinstance(self.store, Store):
            return self.store
        if not self.store.exists():
            raise self._not_found()
        return open_zip(self.store)

    async def read_layout(self, store: Store) -> dict[str, Any]:
        """The metadata as it is stored now, without what may change harmlessly."""
        name = "zarr.json" if self.metadata.zarr_format == 3 else ".zarray"
        document = await (StorePath(store, self.path) / name).get(default_buffer_prototype())
        if document is None:
            raise self._not_found()
        return {**json.loads(document.to_bytes(), parse_constant=str), "attributes": None}

    async def _read(self, store: Store, box: Box, absent: frozenset[str]) -> Array:
        if self.direct and not absent and (decoded := self.direct.read(box)) is not None:
            await self._check_unchanged(store, set())
            return decoded
        watched = _WatchedStore(store)
        try:
            values, has_gaps = await self._decoded(StorePath(watched, self.path), box)
        except Exception as error:
            if watched.failures:
                raise watched.failures[0] from None  # zarr may have wrapped it in an exception group.
            if isinstance(error, MemoryError):
                raise
            await self._check_unchanged(store, watched.not_found - absent)
            keys = sorted(watched.found)
            raise ValueError(
                f"{self.title} has a corrupt chunk, among {', '.join(keys[:4])}{', ...' * (len(keys) > 4)} "
                f"({type(error).__name__}: {error}). Write it again or restore it."
            ) from error
        await self._check_unchanged(store, watched.not_found - absent)
        if has_gaps:
            raise self.ambiguous("chunks within its shards")
        return values

    async def _decoded(self, place: StorePath, box: Box) -> tuple[Array, bool]:
        """The values, and whether shards lack chunks whose meaning is in doubt."""

        async def read(metadata: Any) -> Array:
            return np.asarray(await zarr.AsyncArray(metadata, place).getitem(box))

        array = zarr.AsyncArray(self.metadata, place)
        if self.doubtful_fill is None or array.shards is None:
            return await read(self.metadata), False
        # No listing shows these chunks, but only they change with the fill value. A rare one mostly saves a read.
        rare = next(each for each in map(array.dtype.type, (101, 0)) if each != self.metadata.fill_value)
        values = await read(replace(self.metadata, fill_value=rare))
        corners = tuple(
            np.r_[0, -side.start % step : side.stop - side.start : step]
            for side, step in zip(box, array.chunks, strict=True)
        )
        if not (values[np.ix_(*corners)] == rare).any():
            return values, False
        return values, not np.array_equal(values, await read(self.metadata), equal_nan=True)

    async def _check_unchanged(self, store: Store, lost_keys: set[str]) -> None:
        if (layout := await self.read_layout(store)) != self.layout:
            raise ValueError(
                f"{self.title} was resized or rewritten after it was opened: its shape was "
                f"{self.metadata.shape} and is {tuple(layout.get('shape', ()))}. Open it again."
            )
        if lost_keys:
            raise _gone(min(lost_keys), self.title)

    def _not_found(self) -> FileNotFoundError:
        return FileNotFoundError(
            f"{self.title} cannot be found on {gethostname()}. It was deleted after it was opened, or this "
            "worker cannot see the path. Keep the data on a shared file system or in an object store."
        )


def _gone(key: str, title: str) -> FileNotFoundError:
    return FileNotFoundError(
        f"Chunk {key} of {title} has gone since the array was opened, or cannot be seen from {gethostname()}. "
        "Leave the store unchanged while it is in use, where all workers can see it."
    )


def open_zip(path: Path) -> ZipStore:
    status = path.stat()
    return _open_zip(path, status.st_mtime_ns, status.st_size, os.getpid())


@lru_cache(maxsize=8)
def _open_zip(path: Path, modified: int, size: int, process: int) -> ZipStore:
    """Cached, since opening reads the archive's whole index. A forked child must not share the handle."""
    try:
        return sync(ZipStore.open(path, mode="r"))
    except BadZipFile as error:
        raise ValueError(f"{path} is not a complete zip file. Close the store that writes it.") from error


class _InterceptedStore(WrapperStore[Store]):
    """Leads every read through `get`, past the shortcuts that newer versions of zarr have."""

    _supports_sync_io = False

    def get_ranges(self, *args: Any, **kwargs: Any) -> Any:
        return super(WrapperStore, self).get_ranges(*args, **kwargs)  # type: ignore[misc, unused-ignore]


class StrictStore(_InterceptedStore):
    """Only the keys in `absent` may be missing."""

    def __init__(self, store: Store, title: str, absent: frozenset[str]) -> None:
        super().__init__(store)
        self.title, self.absent = title, absent

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        if (value := await super().get(key, prototype, byte_range)) is None and key not in self.absent:
            raise _gone(key, self.title)
        return value


class _WatchedStore(_InterceptedStore):
    """Notes what zarr asked for, so that absent chunks and failed transfers can be told from corrupt data."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.found: set[str] = set()
        self.not_found: set[str] = set()
        self.failures: list[Exception] = []

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        self.found.add(key)
        try:
            value = await super().get(key, prototype, byte_range)
        except Exception as error:
            if not isinstance(error, BadZipFile):
                self.failures.append(error)
            raise
        if value is None:
            self.found.discard(key)
            self.not_found.add(key)
        return value


class _InlineExecutor(ThreadPoolExecutor):
    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def _is_in_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def _run_on_this_thread(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """zarr's own loop copies every chunk on a single thread, and its decoders compete with Dask's threads."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.get_loop().set_default_executor(_InlineExecutor())
        results = []

        async def keep() -> None:
            results.append(await coroutine)  # As the task's own result, asyncio would format it for nothing.

        runner.run(keep())
    return results.pop()
