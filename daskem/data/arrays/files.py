"""Local files as sources. A task gets a path and a box, since neither maps nor handles pickle."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from socket import gethostname

import numpy as np

from daskem.data.arrays.sources import Load, Source, Variable
from daskem.data.rows import Box
from daskem.records import Array, Tree

type Read = Callable[[Path, Box], Array]


class FileSource(Source):
    pickles_small = True

    def __init__(self, path: Path, array: Tree, read: Read) -> None:
        self.shape, self.dtype, self.paths = array.shape, array.dtype, (str(path),)
        self.chunks = getattr(array, "chunks", None)
        self._load = partial(_load, path, _version(path), read)

    def loader(self, box: Box) -> Load:
        return partial(self._load, box)


def open_npy(path: Path) -> Variable:
    return Variable(FileSource(path, _map_npy(path), _read_npy))


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _load(path: Path, version: tuple[int, int], read: Read, box: Box) -> Array:
    if not path.exists():
        raise FileNotFoundError(
            f"{path} cannot be found on {gethostname()}. It was deleted after it was opened, or this worker "
            "cannot see the path. Keep the data on a shared file system."
        )
    if _version(path) != version:
        raise ValueError(f"{path} was resized or rewritten after it was opened. Open it again.")
    return read(path, box)


def _map_npy(path: Path) -> Array:
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except ValueError as error:
        raise ValueError(f"{path} is not a complete .npy file of numbers ({error}). Save it again.") from error


def _read_npy(path: Path, box: Box) -> Array:
    return _map_npy(path)[box]  # The pages leave this process's memory with the view.
