"""The files of a table, and the promise that they stay as they were found."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from glob import has_magic
from pathlib import PurePosixPath
from typing import IO, Any, Literal

from daskem.data.extras import require
from daskem.data.rows import StorageOptions
from daskem.drafts import PathLike

Format = Literal["parquet", "text"]

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "text"),
}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_ZARR_MARKERS = {"zarr.json", ".zarray", ".zgroup"}
# What local disks, object stores and web servers call the fields that a rewrite changes.
_VERSION_FIELDS = ("size", "mtime", "ETag", "etag", "generation")


@dataclass(frozen=True)
class File:
    """One version of one file."""

    filesystem: Any
    path: str
    size: int
    version: tuple[Any, ...] = field(repr=False)

    @property
    def is_local(self) -> bool:
        return bool(self.filesystem.protocol == ("file", "local"))

    @property
    def url(self) -> str:
        """The absolute path of a local file, else its URL."""
        return self.path if self.is_local else str(self.filesystem.unstrip_protocol(self.path))

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(PurePosixPath(self.path).suffix.lower())

    def open(self) -> IO[bytes]:
        """The decompressed bytes."""
        # Object stores read 50 MiB ahead by default, which suits only a stream that is read to its end.
        ahead = None if self.compression else 2**20
        stream: IO[bytes] = self.filesystem.open(self.path, block_size=ahead, compression=self.compression)
        return stream

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Check the file after a read. A change also explains any error that the read raised."""
        try:
            yield
        finally:
            self.filesystem.invalidate_cache(self.path)
            try:
                version = _version(self.filesystem.info(self.path))
            except FileNotFoundError as error:
                raise FileNotFoundError(
                    f"{self.url} was deleted or moved after it was opened, or this worker cannot see it."
                ) from error
            if version != self.version:
                raise ValueError(f"{self.url} changed after it was opened. Open it again when it is complete.")


def _version(info: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(info.get(name) for name in _VERSION_FIELDS)


def format_of(path: str) -> Format | None:
    """The format that a file's name declares."""
    name = PurePosixPath(path.lower().partition("?")[0] if path.startswith("http") else path.lower())
    return _FORMATS.get(name.with_suffix("").suffix if name.suffix in _COMPRESSIONS else name.suffix)


def find_files(source: PathLike, storage_options: StorageOptions) -> list[File]:
    """The table files that a path, folder, glob or URL names, with part.2 before part.10."""
    from dask.utils import natural_sort_key
    from fsspec.core import url_to_fs

    if os.fspath(source).startswith(("s3://", "s3a://")):
        require("s3fs", "s3")
    filesystem, path = url_to_fs(os.fspath(source), **(storage_options or {}))
    filesystem.invalidate_cache()
    if filesystem.isfile(path):
        found = {path: filesystem.info(path)}
    elif filesystem.isdir(path):
        found = _list_folder(filesystem, path)
    else:
        found = filesystem.glob(path, detail=True) if has_magic(path) else {}
    files = []
    for name in sorted(filter(format_of, found), key=natural_sort_key):
        # A listing describes the link, where a later check would describe its target.
        info = filesystem.info(name) if found[name].get("islink") else found[name]
        if info["type"] == "file":
            files.append(File(filesystem, name, info["size"], _version(info)))
    return files


def _list_folder(filesystem: Any, folder: str) -> dict[str, Any]:
    if any(filesystem.exists(f"{folder}/{marker}") for marker in _ZARR_MARKERS):
        return {}
    return {
        name: info
        for name, info in filesystem.find(folder, detail=True).items()
        # Spark, Dask and editors leave _SUCCESS, _temporary/ and hidden files beside the data.
        if not any(step.startswith(("_", ".")) for step in PurePosixPath(name).relative_to(folder).parts)
        and not name.lower().endswith(".txt")
    }
