"""Web servers as they are: with signed links, and perhaps without ranges, lengths or listings."""

import asyncio
import io
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote, urlsplit, urlunsplit

import aiohttp
import yarl
from fsspec.asyn import sync, sync_wrapper
from fsspec.implementations.http import HTTPFileSystem
from fsspec.spec import AbstractBufferedFile

from daskem.records import Tree
from daskem.remote.paths import CONNECTIONS, without_secrets

_REFUSALS = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError, 410: FileNotFoundError}


async def _session(**options: Tree) -> aiohttp.ClientSession:
    # A limit on the total time would also count the wait for a connection, and the whole of a long download.
    options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=30, sock_read=300))
    return aiohttp.ClientSession(**{"connector": aiohttp.TCPConnector(limit=CONNECTIONS), **options})


class WebFileSystem(HTTPFileSystem):  # type: ignore[misc]
    """It adds the link's user and query to every request, so that a signature also holds for a store's chunks."""

    def __init__(self, origin: str, user: str, query: str, **options: Tree) -> None:
        super().__init__(**{"get_client": _session, **options})
        self._origin, self._user, self._query = origin, user, query

    @classmethod
    def for_url(cls, url: str, options: dict[str, Tree]) -> tuple[WebFileSystem, str]:
        scheme, location, path, query, _ = urlsplit(url)
        user, _, host = location.rpartition("@")
        return cls(f"{scheme}://{host}", user, query, **options), f"{scheme}://{host}{path}".rstrip("/")

    def encode_url(self, url: str) -> yarl.URL:
        if not f"{url}/".startswith(f"{self._origin}/"):  # a listing may link to anywhere
            return yarl.URL(url)
        scheme, host, path, *_ = urlsplit(url)
        # A signature covers the link as it was written, so nothing that is valid is quoted anew.
        path, query = (quote(each, safe="%/:=&?~+!$,;'@()*[]") for each in (path, self._query))
        return yarl.URL(urlunsplit((scheme, f"{self._user}@{host}".lstrip("@"), path, query, "")), encoded=True)

    def _raise_not_found_for_status(self, response: aiohttp.ClientResponse, url: str) -> None:
        if response.status >= 400:
            raise _REFUSALS.get(response.status, OSError)(f"{url} gave the answer {response.status} {response.reason}")

    @asynccontextmanager
    async def _request(
        self, url: str, span: str | None = None, body: IO[bytes] | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        options = dict(self.kwargs)
        headers = {"Accept-Encoding": "identity", **options.pop("headers", {}), **({"Range": span} if span else {})}
        session, method = await self.set_session(), "GET" if body is None else "PUT"
        try:
            async with session.request(method, self.encode_url(url), headers=headers, data=body, **options) as response:
                if response.status != 416:  # a range beyond the end
                    self._raise_not_found_for_status(response, url)
                yield response
        except aiohttp.ClientError as error:  # it would show the whole link and the headers
            raise ConnectionError(f"{url} could not be read: {without_secrets(error)}") from None

    async def _info(self, url: str, **unused: Tree) -> dict[str, Tree]:
        """By GET, since a link is signed for one method. That also shows whether the server knows ranges."""
        async with self._request(url, "bytes=0-0") as response:
            has_ranges, total = response.status != 200, response.headers.get("Content-Range", "/0").partition("/")[2]
            size = int(total) if has_ranges and total.isdecimal() else None if has_ranges else response.content_length
            version = {"ETag": response.headers.get("ETag"), "mtime": response.headers.get("Last-Modified")}
            if has_ranges:
                await response.read()  # or the connection could not be used again
            return {"name": url, "type": "file", "size": size, "partial": has_ranges and size is not None, **version}

    async def _exists(self, path: str, **unused: Tree) -> bool:
        with suppress(FileNotFoundError):
            return bool(await self._info(path))
        return False

    async def _ls(self, url: str, detail: bool = True, **unused: Tree) -> list[Tree]:
        try:
            return list(await self._ls_real(url, detail))
        except PermissionError as error:
            raise FileNotFoundError(str(error)) from None

    ls = sync_wrapper(_ls)

    async def _cat_file(self, url: str, start: int | None = None, end: int | None = None, **unused: Tree) -> bytes:
        if start is None and end is None:
            span = None
        else:
            span = f"bytes={start}" if (start or 0) < 0 else f"bytes={start or 0}-{'' if end is None else end - 1}"
        async with self._request(url, span) as response:
            content = b"" if response.status == 416 else await response.read()
            return content[start:end] if response.status == 200 else content

    async def _put_file(self, source: str, url: str, **unused: Tree) -> None:
        with Path(source).open("rb") as file:
            async with self._request(url, body=file):
                pass

    def _open(self, path: str, mode: str = "rb", block_size: int | None = None, **unused: Tree) -> IO[bytes]:
        info = self.info(path)
        if not info["partial"]:
            return io.BufferedReader(_Download(self.loop, self._pieces(path)))
        file: IO[bytes] = AbstractBufferedFile(self, path, mode, block_size or self.block_size, size=info["size"])
        return file

    async def _pieces(self, url: str) -> AsyncGenerator[bytes]:
        async with self._request(url) as response:
            async for piece in response.content.iter_any():
                yield piece


class _Download(io.RawIOBase):
    """One response, read from its start."""

    def __init__(self, loop: asyncio.AbstractEventLoop, pieces: AsyncGenerator[bytes]) -> None:
        self._loop, self._pieces, self._rest = loop, pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Tree) -> int:
        rest = self._rest or memoryview(sync(self._loop, anext, self._pieces, b""))
        piece, self._rest = rest[: len(buffer)], rest[len(buffer) :]
        buffer[: len(piece)] = piece
        return len(piece)

    def close(self) -> None:
        if not self.closed and self._loop.is_running():
            asyncio.run_coroutine_threadsafe(self._pieces.aclose(), self._loop)
        super().close()
