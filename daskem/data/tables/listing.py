"""Which files a path, a folder, a glob or a URL names."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import repeat, takewhile
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal

from daskem.data.rows import ZARR_MARKERS
from daskem.data.tables.files import COMPRESSIONS, File
from daskem.records import Tree
from daskem.remote.paths import WEB, RemotePath, StorageOptions, is_url, without_secrets
from daskem.runtime.threads import map_ahead

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

type Format = Literal["parquet", "text"]

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "text"),
}
_HIDDEN = "_", "."
"""Spark, Dask and editors leave _SUCCESS, _temporary/ and hidden files beside the data."""
_LOGS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}


def format_of(path: str) -> Format | None:
    """The format that a file's name declares."""
    name = PurePosixPath(path.lower().partition("?")[0] if path.startswith(WEB) else path.lower())
    return _FORMATS.get(name.with_suffix("").suffix if name.suffix in COMPRESSIONS else name.suffix)


def names_tables(url: str) -> bool:
    return format_of(url) is not None or glob.has_magic(without_secrets(url))


def find_files(location: str, storage_options: StorageOptions) -> tuple[list[File], str]:
    """The table files, with part.2 before part.10, and the location in its absolute form."""
    from dask.utils import natural_sort_key
    from fsspec.core import url_to_fs

    if is_url(location):
        place = RemotePath.of(location, storage_options)
        filesystem, path = place.filesystem, place.path
    else:
        filesystem, path = url_to_fs(location)
    found = {}
    if format_of(path):
        with suppress(FileNotFoundError, NotADirectoryError):
            found = {path: info} if (info := filesystem.info(path))["type"] == "file" else {}
    found = found or _list(filesystem, path)
    # A web server's listing has no sizes.
    unsized = [name for name, info in found.items() if info["size"] is None and "partial" not in info]
    found |= zip(unsized, map_ahead(filesystem.info, unsized, repeat(1)), strict=True)
    files = [File.of(filesystem, name, info) for name, info in found.items()]
    return sorted(files, key=lambda file: natural_sort_key(file.path)), File(filesystem, path, 0, ()).url


def _list(filesystem: AbstractFileSystem, path: str) -> dict[str, Tree]:
    is_local, is_folder = "file" in filesystem.protocol, filesystem.isdir(path)
    if not (is_folder or glob.has_magic(path)):
        return {}
    if is_folder and any(filesystem.exists(f"{path}/{marker}") for marker in ZARR_MARKERS):
        return {}
    steps = path.rstrip("/").split("/")
    n_fixed = len(steps if is_folder else list(takewhile(lambda step: not glob.has_magic(step), steps)))
    root, patterns = "/".join(steps[:n_fixed]), steps[n_fixed:]
    if is_local:
        found = dict.fromkeys(_walk(Path(path)) if is_folder else glob.glob(path, recursive=True))  # noqa: PTH207
    else:
        found = filesystem.find(path, detail=True) if is_folder else filesystem.glob(path, detail=True)
    names = [name for name in found if format_of(name) and _is_wanted(name[len(root) + 1 :].split("/"), patterns)]
    if any(format_of(name) == "parquet" for name in names):
        _refuse_logged_tables(filesystem, {root, *(name.rpartition("/")[0] for name in names)})
    if is_local:
        # A file that links lead to twice is read once.
        names = list({Path(name).resolve(): name for name in sorted(names, reverse=True)}.values())
        found = {name: filesystem.info(name) for name in names}
    return {name: found[name] for name in names if found[name]["type"] == "file"}  # type: ignore[index]


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Through linked folders too."""
    if (real := folder.resolve()) in above:
        return
    for entry in os.scandir(folder):
        if entry.name.startswith(_HIDDEN):
            continue
        if entry.is_dir():
            yield from _walk(Path(entry.path), above | {real})
        elif not Path(entry.path).exists():
            raise FileNotFoundError(f"The link {entry.path} leads nowhere, so rows may be missing. Mend or remove it.")
        else:
            yield Path(entry.path).as_posix()


def _is_wanted(steps: list[str], patterns: list[str]) -> bool:
    """A glob skips what a folder skips, unless it asks for just that."""
    asked = [pattern for pattern in patterns if pattern.startswith(_HIDDEN)]
    if any(step.startswith(_HIDDEN) and not any(fnmatchcase(step, each) for each in asked) for step in steps):
        return False
    return not steps[-1].lower().endswith(".txt") or "txt" in "".join(patterns[-1:]).lower()


def _refuse_logged_tables(filesystem: AbstractFileSystem, folders: Iterable[str]) -> None:
    roots = set()
    for folder in map(PurePosixPath, folders):
        while "=" in folder.name:  # a partition
            folder = folder.parent
        roots |= {folder, folder.parent} if folder.name == "data" else {folder}
    for root in sorted(roots):
        for kind, log in _LOGS.items():
            first = f"{root}/{log.partition('/')[0]}"
            if filesystem.exists(first) and ("*" not in log or filesystem.glob(f"{glob.escape(str(root))}/{log}")):
                raise ValueError(
                    f"{root} is a{'n' * (kind == 'Iceberg')} {kind} table, whose files also hold deleted rows. Read "
                    "it with its own library, and give the dataframe, or export it as plain Parquet."
                )
