"""URLs as paths. A password or a signature stays in the file system, and is never part of a path."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import IO
from urllib.parse import urlsplit

from daskem.extras import require
from daskem.records import Tree

type StorageOptions = Mapping[str, Tree] | None

CONNECTIONS = 128
"""To one store, from one process."""
WEB, S3 = ("http://", "https://"), ("s3://", "s3a://")
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"=]*=[^\s'\"]*")


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path and not path.startswith("file://")


def without_secrets(text: object) -> str:
    """Without the user and the query of any URL in it."""
    return _SECRETS.sub("", str(text)) if "://" in str(text) else str(text)


def are_in_one_bucket(url: object, other: object) -> bool:
    return is_url(url) and is_url(other) and urlsplit(str(url))[:2] == urlsplit(str(other))[:2]


@dataclass(frozen=True)
class RemotePath:
    """The methods of `Path` that daskem uses, on any of fsspec's file systems."""

    filesystem: Tree
    path: str

    @staticmethod
    def of(url: str, storage_options: StorageOptions = None) -> RemotePath:
        import fsspec.config

        options = dict(storage_options or {})
        if url.startswith(WEB):
            require("aiohttp", "http")
            from daskem.remote.web import WebFileSystem

            return RemotePath(*WebFileSystem.for_url(url, options))
        if url.startswith(S3):
            require("s3fs", "s3")
            options = {**fsspec.config.conf.get("s3", {}), **options}
            # By default s3fs has ten connections, trusts old listings, and asks for an object's size before each read.
            options["config_kwargs"] = {"max_pool_connections": CONNECTIONS, **(options.get("config_kwargs") or {})}
            options = {"use_listings_cache": False, "max_concurrency": 1, **options}
        filesystem, path = fsspec.url_to_fs(url, **options)
        filesystem.invalidate_cache()
        return RemotePath(filesystem, path.rstrip("/"))

    def __str__(self) -> str:
        return without_secrets(self.filesystem.unstrip_protocol(self.path))

    __repr__ = as_posix = __str__

    def __truediv__(self, name: str) -> RemotePath:
        return replace(self, path=f"{self.path}/{name}".rstrip("/"))

    @property
    def parent(self) -> RemotePath:
        return replace(self, path=self.path.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def _info(self) -> dict[str, Tree]:
        self.filesystem.invalidate_cache(self.path)
        try:
            return dict(self.filesystem.info(self.path))
        except FileNotFoundError:
            return {}

    def exists(self) -> bool:
        return bool(self._info())

    def is_dir(self) -> bool:
        return self._info().get("type") == "directory"

    def is_file(self) -> bool:
        return self._info().get("type") == "file"

    def stat(self) -> SimpleNamespace:
        return SimpleNamespace(st_size=self._info()["size"])

    def iterdir(self) -> Iterator[RemotePath]:
        names = (name.rstrip("/") for name in self.filesystem.ls(self.path, detail=False))
        return (replace(self, path=name) for name in names if name != self.path)

    def open(self, mode: str = "rb") -> IO[bytes]:
        stream: IO[bytes] = self.filesystem.open(self.path, mode, block_size=2**20)
        return stream

    def read_bytes(self) -> bytes:
        return bytes(self.filesystem.cat_file(self.path))


type Location = Path | RemotePath
type PathLike = str | os.PathLike[str] | RemotePath


def locate(path: PathLike, storage_options: StorageOptions = None) -> Location:
    """An absolute path, or a place in a remote store."""
    if isinstance(path, RemotePath):
        return path
    if is_url(path):
        return RemotePath.of(str(path), storage_options)
    return Path(os.fspath(path).removeprefix("file://")).expanduser().resolve()


def suffix_of(path: PathLike) -> str:
    return PurePosixPath(without_secrets(path if isinstance(path, RemotePath) else os.fspath(path))).suffix.lower()
