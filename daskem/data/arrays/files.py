""".npy and HDF5 files as sources. A task gets a path and a box, since neither maps nor handles pickle."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from socket import gethostname
from typing import Any

import numpy as np

from daskem.data.arrays.sources import Group, Load, Source, Variable
from daskem.data.extras import require
from daskem.data.rows import Box
from daskem.records import Array

Read = Callable[[Path, Box], Array]


class FileSource(Source):
    def __init__(self, path: Path, array: Any, read: Read) -> None:
        self.shape, self.dtype, self.paths = array.shape, array.dtype, (str(path),)
        self.chunks = getattr(array, "chunks", None)
        self._load = partial(_load, path, _version(path), read)

    def loader(self, box: Box) -> Load:
        return partial(self._load, box)


def open_npy(path: Path) -> Variable:
    return Variable(FileSource(path, _map_npy(path), _read_npy))


def open_hdf5(path: Path, inner: str) -> Variable | Group:
    h5py = require("h5py", "hdf5")
    if not h5py.is_hdf5(path):
        raise ValueError(f"{path} is not an HDF5 file. Check that it is complete and has the right suffix.")

    def get(name: str) -> Variable | None:
        name = f"/{inner}/{name}".rstrip("/") or "/"
        with h5py.File(path, "r") as file:
            if not isinstance(dataset := file.get(name), h5py.Dataset):
                return None
            return Variable(FileSource(path, dataset, partial(_read_hdf5, name)))

    def list_names() -> list[str]:
        names: list[str] = []
        with h5py.File(path, "r") as file:
            group = file[inner or "/"]
            group.visit(names.append)
            return [name for name in names if isinstance(group[name], h5py.Dataset)]

    with h5py.File(path, "r") as file:
        if inner and inner not in file:
            raise FileNotFoundError(f"{path} holds nothing named {inner!r}. It has: {', '.join(file)}.")
    return get("") or Group(f"The HDF5 file {path}", get, list_names)


def open_h5py_object(node: Any) -> Variable | Group:
    if node.file.mode != "r":
        node.file.flush()
    return open_hdf5(Path(node.file.filename).absolute(), node.name.strip("/"))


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


def _read_hdf5(name: str, path: Path, box: Box) -> Array:
    with require("h5py", "hdf5").File(path, "r") as file:
        try:
            return np.asarray(file[name][box])
        except OSError as error:
            if error.errno is not None:
                raise
            raise ValueError(f"{name} in {path} has a corrupt chunk ({error}). Write it again.") from error
