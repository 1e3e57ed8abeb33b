"""The files of a table, and the promise that they stay as they were found."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO

from daskem.records import Tree

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
# What local disks, object stores and web servers call the fields that a rewrite changes.
_VERSION_FIELDS = ("size", "mtime", "ETag", "etag", "generation")


@dataclass(frozen=True)
class File:
    """One version of one file."""

    filesystem: Tree
    path: str
    size: int
    version: tuple[Tree, ...] = field(repr=False)

    @property
    def is_local(self) -> bool:
        return bool(self.filesystem.protocol == ("file", "local"))

    @property
    def url(self) -> str:
        """The absolute path of a local file, else its URL."""
        return self.path if self.is_local else str(self.filesystem.unstrip_protocol(self.path))

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(PurePosixPath(self.path).suffix.lower())

    def open(self) -> IO[bytes]:
        """The decompressed bytes."""
        # Object stores read 50 MiB ahead by default, which suits only a stream that is read to its end.
        ahead = None if self.compression else 2**20
        stream: IO[bytes] = self.filesystem.open(self.path, block_size=ahead, compression=self.compression)
        return stream

    def read(self, start: int, end: int) -> bytes:
        """Of the bytes as they are stored."""
        content: bytes = (
            self.filesystem.cat_file(self.path, start=start, end=min(end, self.size)) if start < self.size else b""
        )
        return content

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Check the file after a read. A change also explains any error that the read raised."""
        try:
            yield
        finally:
            self.filesystem.invalidate_cache(self.path)
            try:
                version = version_of(self.filesystem.info(self.path))
            except FileNotFoundError as error:
                raise FileNotFoundError(
                    f"{self.url} was deleted or moved after it was opened, or this worker cannot see it."
                ) from error
            if version != self.version:
                raise ValueError(f"{self.url} changed after it was opened. Open it again when it is complete.")


def version_of(info: Mapping[str, Tree]) -> tuple[Tree, ...]:
    return tuple(info.get(name) for name in _VERSION_FIELDS)
