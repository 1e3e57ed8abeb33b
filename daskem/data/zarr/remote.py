"""Stores behind a network, with many requests in flight."""

import asyncio
from collections.abc import Awaitable, Sequence

from fsspec.asyn import AsyncFileSystem
from zarr.abc.store import ByteRequest, Store
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore, ZipStore

from daskem.records import Tree
from daskem.remote.paths import CONNECTIONS, RemotePath
from daskem.runtime.retries import retried

type Wanted = tuple[str, ByteRequest | None]
_DOCUMENTS = "zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"


class _Bridge(AsyncFileSystem):  # type: ignore[misc]
    """Lets zarr's event loop use a file system that lives on fsspec's, which shares and closes its connections."""

    cachable = False

    def __init__(self, inner: Tree, remembers: bool) -> None:
        """While a store is being opened, zarr and xarray ask for the same metadata many times. So it is remembered."""
        super().__init__(asynchronous=True)
        self.inner, self.protocol = inner, inner.protocol
        self.refusal: PermissionError | None = None
        self._answers: dict[tuple[str, str], Awaitable[Tree]] | None = {} if remembers else None

    def unstrip_protocol(self, name: str) -> str:
        return str(RemotePath(self.inner, name))

    def _ask(self, method: str, path: str, **options: Tree) -> Awaitable[Tree]:
        if not self.inner.async_impl:
            return asyncio.ensure_future(asyncio.to_thread(getattr(self.inner, method), path, **options))
        request = getattr(self.inner, f"_{method}")(path, **options)
        if asyncio.get_running_loop() is self.inner.loop:
            return request  # type: ignore[no-any-return]
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(request, self.inner.loop))

    def _ask_once(self, method: str, path: str, **options: Tree) -> Awaitable[Tree]:
        answers = {} if self._answers is None else self._answers
        if (method, path) not in answers:
            answers[method, path] = self._ask(method, path, **options)
        return answers[method, path]

    async def _cat_file(self, path: str, **span: int | None) -> Tree:
        if self._answers is None or not path.endswith(_DOCUMENTS):
            return await self._ask("cat_file", path, **span)
        try:
            return await self._ask_once("cat_file", path)
        except PermissionError as error:  # as a bucket that may not be listed says of the other format's names
            self.refusal = error
            raise FileNotFoundError(path) from None

    async def _ls(self, path: str, **options: Tree) -> Tree:
        return await self._ask_once("ls", path, **options)

    async def _exists(self, path: str, **unused: Tree) -> Tree:
        return await self._ask("exists", path)


def store_at(place: RemotePath, remembers: bool = False) -> FsspecStore:
    return FsspecStore(_Bridge(place.filesystem, remembers), read_only=True, path=place.path)


def refusal_of(store: Store) -> PermissionError | None:
    """That which was taken for an absent document."""
    return getattr(getattr(store, "fs", None), "refusal", None)


def is_remote(store: Store) -> bool:
    while isinstance(store, WrapperStore):
        store = store._store
    if isinstance(store, FsspecStore):
        return "file" not in getattr(store.fs, "sync_fs", store.fs).protocol
    return not isinstance(store, LocalStore | MemoryStore | ZipStore)


def for_reading(store: FsspecStore) -> FsspecStore:
    """The same store with nothing remembered, and with our settings for connections where the user has none."""
    if isinstance(store.fs, _Bridge):
        return store_at(RemotePath(store.fs.inner, store.path))
    if type(store.fs).__name__ not in ("S3FileSystem", "HTTPFileSystem") or store.fs.storage_args:
        return store
    options = {name: value for name, value in store.fs.storage_options.items() if name not in ("asynchronous", "loop")}
    return store_at(RemotePath.of(store.fs.unstrip_protocol(store.path), options))


def fetch(store: Store, wanted: Sequence[Wanted]) -> list[memoryview | None]:
    """All at once, with None for what is absent. Only the requests that fail are made again."""
    found: dict[int, memoryview | None] = {}

    async def get(number: int, turns: asyncio.Semaphore) -> None:
        async with turns:
            buffer = await store.get(wanted[number][0], default_buffer_prototype(), wanted[number][1])
        found[number] = None if buffer is None else buffer.as_numpy_array().data

    async def get_the_rest() -> None:
        turns = asyncio.Semaphore(2 * CONNECTIONS)
        requests = (get(number, turns) for number in range(len(wanted)) if number not in found)
        for outcome in await asyncio.gather(*requests, return_exceptions=True):
            if outcome is not None:
                raise outcome

    inner = getattr(getattr(store, "fs", None), "inner", None)
    retried(lambda: sync(get_the_rest(), getattr(inner, "loop", None)))
    return [found[number] for number in range(len(wanted))]
