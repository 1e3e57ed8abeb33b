"""Strict reads of a zarr array. zarr alone answers with fill values when chunks, or the store, are gone."""

import asyncio
import json
import os
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import count, repeat
from operator import call
from pathlib import Path
from socket import gethostname
from typing import Any
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore, MemoryStore, StorePath, WrapperStore, ZipStore

from daskem.data.arrays.conventions import ambiguous_gaps
from daskem.data.rows import Box
from daskem.data.zarr.direct import DirectReader, Index, overlaps
from daskem.data.zarr.remote import fetch
from daskem.data.zarr.shards import fetch_chunks
from daskem.records import Array
from daskem.runtime.threads import map_ahead

type ZarrArray = zarr.Array[Any]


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
    is_remote: bool = False
    token: str = field(default_factory=lambda: uuid4().hex)

    def ambiguous(self, lacking: str) -> ValueError:
        return ambiguous_gaps(self.title, lacking, self.doubtful_fill)

    def key(self, index: Index) -> str:
        return f"{self.path}/{self.metadata.encode_chunk_key(index)}".lstrip("/")

    def read(self, box: Box, absent: frozenset[str] | None) -> Array:
        """The values in the box. Only the chunks in `absent` may be missing, or any if the store was not listed."""
        store = self.open_store()
        if self.is_remote and (values := self._fetch(store, box)) is not None:
            return values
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

    @property
    def _document_key(self) -> str:
        return f"{self.path}/{'zarr.json' if self.metadata.zarr_format == 3 else '.zarray'}".lstrip("/")

    async def read_layout(self, store: Store) -> dict[str, Any]:
        """The metadata as it is stored now, without what may change harmlessly."""
        if (document := await store.get(self._document_key, default_buffer_prototype())) is None:
            raise self._not_found()
        return {**json.loads(document.to_bytes(), parse_constant=str), "attributes": None}

    def _fetch(self, store: Store, box: Box) -> Array | None:
        """None where zarr must fetch for itself, or name the damage. Only the last box asks for the metadata."""
        array = zarr.AsyncArray(self.metadata, StorePath(store, self.path))
        if array.shards and not self.direct:
            return None
        is_last = all(side.stop == size for side, size in zip(box, array.shape, strict=True))
        jobs: list[Callable[[], Any]] = [partial(self._fetch_chunks, store, box)]
        jobs += [lambda: sync(self._check_unchanged(store, set(), None))] * is_last
        contents, *_ = map_ahead(call, jobs, repeat(1))
        if absent := [index for index, content in contents.items() if content is None]:
            if self.doubtful_fill is not None or (len(absent) == len(contents) and _is_due(self.token)):
                sync(self._check_unchanged(store, set(), None))  # the whole store may be gone
            if self.doubtful_fill is not None:
                raise self.ambiguous("chunks within its shards" if array.shards else f"the chunk {self.key(absent[0])}")
        if self.direct:
            return self.direct.decode(contents, box, self.metadata.fill_value or 0) if contents else None
        buffer = default_buffer_prototype().buffer
        held = {self.key(index): buffer.from_bytes(each) for index, each in contents.items() if each is not None}
        with suppress(Exception):
            return np.asarray(zarr.Array(zarr.AsyncArray(self.metadata, StorePath(MemoryStore(held), self.path)))[box])
        return None

    def _fetch_chunks(self, store: Store, box: Box) -> dict[Index, memoryview | None]:
        if self.direct and self.direct.shards:
            shards = {self.key(index): within for index, within in overlaps(box, self.direct.shards)}
            try:
                return fetch_chunks(store, self.direct, shards, self.token)
            except RuntimeError, ValueError:  # a damaged index
                return {}
        indices = [index for index, _ in overlaps(box, zarr.AsyncArray(self.metadata, StorePath(store)).chunks)]
        return dict(zip(indices, fetch(store, [(self.key(index), None) for index in indices]), strict=True))

    async def _read(self, store: Store, box: Box, absent: frozenset[str] | None) -> Array:
        if self.direct and type(store) is LocalStore and not absent:  # noqa: SIM102
            if (decoded := self.direct.read(store.root / self.path, box)) is not None:
                await self._check_unchanged(store, set(), absent)
                return decoded
        watched = _WatchedStore(store)
        try:
            values, has_gaps = await self._decoded(StorePath(watched, self.path), box)
        except Exception as error:
            if watched.failures:
                raise watched.failures[0] from None  # zarr may have wrapped it in an exception group.
            if isinstance(error, MemoryError):
                raise
            await self._check_unchanged(store, watched.not_found, absent)
            keys = sorted(watched.found)
            raise ValueError(
                f"{self.title} has a corrupt chunk, among {', '.join(keys[:4])}{', ...' * (len(keys) > 4)} "
                f"({type(error).__name__}: {error}). Write it again or restore it."
            ) from error
        await self._check_unchanged(store, watched.not_found, absent)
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

    async def _check_unchanged(self, store: Store, not_found: set[str], absent: frozenset[str] | None) -> None:
        if (layout := await self.read_layout(store)) != self.layout:
            raise ValueError(
                f"{self.title} was resized or rewritten after it was opened: its shape was "
                f"{self.metadata.shape} and is {tuple(layout.get('shape', ()))}. Open it again."
            )
        for key in sorted(not_found):
            self.require_absence(key, absent)

    def require_absence(self, key: str, absent: frozenset[str] | None) -> None:
        """Raise unless this chunk may be missing."""
        if absent is None and self.doubtful_fill is not None:
            raise self.ambiguous(f"the chunk {key}")
        if absent is not None and key not in absent:
            raise FileNotFoundError(
                f"Chunk {key} of {self.title} has gone since the array was opened, or cannot be seen from "
                f"{gethostname()}. Leave the store unchanged while it is in use, where all workers can see it."
            )

    def _not_found(self) -> FileNotFoundError:
        return FileNotFoundError(
            f"{self.title} cannot be found on {gethostname()}. It was deleted after it was opened, or this "
            "worker cannot see the path. Keep the data on a shared file system or in an object store."
        )


def _is_due(token: str) -> bool:
    """Once every few seconds."""
    return next(_counter(token, int(time.monotonic() / 4))) == 0


@lru_cache(maxsize=256)
def _counter(token: str, period: int) -> Iterator[int]:
    return count()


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
    """Leads every read through `get`, past zarr's shortcuts."""

    _supports_sync_io = False

    def get_ranges(self, *args: Any, **kwargs: Any) -> Any:
        return super(WrapperStore, self).get_ranges(*args, **kwargs)


class StrictStore(_InterceptedStore):
    """It objects to missing chunks as `StoredArray.read` does."""

    def __init__(self, store: Store, array: StoredArray, absent: frozenset[str] | None) -> None:
        super().__init__(store)
        self.array, self.absent = array, absent

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        if (value := await super().get(key, prototype, byte_range)) is None:
            self.array.require_absence(key, self.absent)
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
    def submit[Result](self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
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


def _run_on_this_thread[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """zarr's own loop copies every chunk on a single thread, and its decoders compete with Dask's threads."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.get_loop().set_default_executor(_InlineExecutor())
        results = []

        async def keep() -> None:
            results.append(await coroutine)  # As the task's own result, asyncio would format it for nothing.

        runner.run(keep())
    return results.pop()
