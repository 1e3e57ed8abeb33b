"""The files of a table, and the promise that they stay as they were found."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import PurePosixPath
from typing import IO

from daskem.records import Tree
from daskem.remote.paths import RemotePath
from daskem.remote.ranges import Span
from daskem.runtime.threads import map_ahead, map_in_threads

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
# What local disks, object stores and web servers call the fields that a rewrite changes.
_VERSION_FIELDS = ("size", "mtime", "ETag", "etag", "generation")


@dataclass(frozen=True)
class File:
    """One version of one file."""

    filesystem: Tree
    path: str
    size: int
    """The largest integer where a server does not tell."""
    version: tuple[Tree, ...] = field(repr=False)
    has_ranges: bool = True

    @staticmethod
    def of(filesystem: Tree, path: str, info: Mapping[str, Tree]) -> File:
        size = sys.maxsize if info["size"] is None else info["size"]
        return File(filesystem, path, size, _version_of(info), info.get("partial", True))

    @property
    def is_local(self) -> bool:
        return bool(self.filesystem.protocol == ("file", "local"))

    @property
    def url(self) -> str:
        """The absolute path of a local file, else its URL."""
        return self.path if self.is_local else str(RemotePath(self.filesystem, self.path))

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(PurePosixPath(self.path).suffix.lower())

    def open(self, is_read_through: bool = False) -> IO[bytes]:
        """The decompressed bytes."""
        ahead = 2**24 if is_read_through else 2**17
        stream: IO[bytes] = self.filesystem.open(self.path, block_size=ahead, compression=self.compression)
        return stream

    def read(self, start: int, end: int) -> bytes:
        """Of the bytes as they are stored."""
        content: bytes = (
            self.filesystem.cat_file(self.path, start=start, end=min(end, self.size)) if start < self.size else b""
        )
        return content

    def read_all(self, spans: Sequence[Span]) -> list[bytes]:
        return list(map_ahead(lambda span: self.read(*span), spans, repeat(1)))

    @contextmanager
    def unchanged(self, is_last: bool = True) -> Iterator[None]:
        """Check the file after a read, but a remote one only after its last part. A change explains any error."""
        try:
            yield
        except Exception:
            self._check()
            raise
        if is_last or self.is_local:
            self._check()

    def _check(self) -> None:
        self.filesystem.invalidate_cache(self.path)
        try:
            version = _version_of(self.filesystem.info(self.path))
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"{self.url} was deleted or moved after it was opened, or this worker cannot see it."
            ) from error
        if version != self.version:
            raise self.changed()

    def changed(self) -> ValueError:
        return ValueError(f"{self.url} changed after it was opened. Open it again when it is complete.")


def map_files[Item, Result](function: Callable[[Item], Result], items: Sequence[Item], file: File) -> Iterator[Result]:
    """For work on the head or the foot of each file, where this is one of them."""
    return map_in_threads(function, items) if file.is_local else map_ahead(function, items, repeat(2**19))


def _version_of(info: Mapping[str, Tree]) -> tuple[Tree, ...]:
    return tuple(info.get(name) for name in _VERSION_FIELDS)
