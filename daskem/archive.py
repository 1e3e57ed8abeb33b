"""The file format of models and checkpoints: an .npz of plain arrays with a JSON header. Nothing is pickled."""

import io
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from daskem.drafts import drafted
from daskem.records import Array, Record, Tree
from daskem.remote.paths import PathLike, StorageOptions, locate

FORMAT_VERSION = 1


class _Refused(ValueError):
    """The file is whole, but not one that can be used."""


def _encode(value: Tree, arrays: dict[str, Array]) -> Tree:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype != object:
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"array": name, "shape": value.shape, "dtype": value.dtype.str}
    if isinstance(value, np.ndarray) and value.ndim == 1:  # a side column of text
        return {"objects": [_encode(each, arrays) for each in value]}
    if isinstance(value, Record):
        return {"record": value.stored_name(), "fields": _encode(value.as_dict(), arrays)["dict"]}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _encode(each, arrays) for key, each in value.items()}}
    if type(value) in (tuple, list):
        return {type(value).__name__: [_encode(each, arrays) for each in value]}
    raise ValueError(
        f"A {type(value).__name__} cannot be saved. Use arrays and numbers, or daskem.Record subclasses, "
        "tuples and dicts of them."
    )


def _decode(node: Tree, arrays: NpzFile) -> Tree:
    match node:
        case {"float": text}:
            return float(text)
        case {"array": name, "shape": shape, "dtype": dtype}:
            array = arrays[name]
            if list(array.shape) != shape or array.dtype.str != dtype:
                raise _Refused(f"its header gives {name} as {dtype} {shape}, but it is {array.dtype.str} {array.shape}")
            return array
        case {"record": name, "fields": fields}:
            if name not in Record.classes:
                raise _Refused(f"it holds a {name}, and that class has not been imported")
            return Record.classes[name](**_decode({"dict": fields}, arrays))
        case {"dict": items}:
            return {key: _decode(each, arrays) for key, each in items.items()}
        case {"objects": items}:
            return np.fromiter((_decode(each, arrays) for each in items), object)
        case {"tuple": items}:
            return tuple(_decode(each, arrays) for each in items)
        case {"list": items}:
            return [_decode(each, arrays) for each in items]
    return node


def write(path: PathLike, kind: str, content: dict[str, Tree]) -> None:
    """Replace the file in one step, so that a crash or a full disk leaves the previous one whole."""
    arrays = dict[str, Any]()
    header = {"daskem": kind, "format": FORMAT_VERSION, "content": _encode(content, arrays)}
    if (path := locate(path)).is_dir():
        raise IsADirectoryError(f"Cannot write the {kind} {path}: it is a folder. Name a file.")
    with drafted(path) as draft:
        try:
            with draft.open("xb") as file:
                np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, f"Cannot write the {kind} {path}: {error.strerror or error}") from error


def write_model(content: dict[str, Tree], path: PathLike, overwrite: bool, storage_options: StorageOptions) -> None:
    path = locate(path, storage_options)
    if not overwrite:
        refuse_to_replace_other_files(path, "model")
    write(path, "model", content)


def refuse_to_replace_other_files(path: PathLike, kind: str) -> None:
    """A slip in the path must not cost the user a file, such as the data. An empty one is no loss."""
    if not (path := locate(path)).is_file() or path.stat().st_size == 0:
        return
    with path.open("rb") as file, suppress(Exception), NpzFile(file, allow_pickle=False) as arrays:
        if _header(arrays)["daskem"] == kind:
            return
    raise FileExistsError(f"{path} exists and is not a daskem {kind}. Pass overwrite=True (--overwrite) to replace it.")


def read(path: PathLike, kind: str) -> dict[str, Tree]:
    if not (path := locate(path)).is_file():
        raise FileNotFoundError(f"There is no {kind} file at {path}")
    # A remote file is fetched whole, so that it is of one version even while it is being replaced.
    with path.open("rb") if isinstance(path, Path) else io.BytesIO(path.read_bytes()) as file:
        try:
            with NpzFile(file, allow_pickle=False) as arrays:
                return _content(arrays, kind)
        except _Refused as error:
            raise ValueError(f"Cannot load {path} as a daskem {kind}: {error}") from None
        except Exception as error:  # zipfile, zlib, NumPy and json raise a dozen kinds on damaged bytes
            raise ValueError(f"Cannot load {path}: it is damaged, or not a daskem {kind} file ({error})") from error


def _header(arrays: NpzFile) -> Tree:
    return json.loads(arrays["header"].tobytes())


def _content(arrays: NpzFile, kind: str) -> dict[str, Tree]:
    # NumPy may stop short of a member's end, where its checksum would be compared.
    if arrays.zip and (damaged := arrays.zip.testzip()) is not None:
        raise ValueError(f"{damaged} fails its checksum")
    header = _header(arrays)
    if header["daskem"] != kind:
        raise _Refused(f"it is a {header['daskem']} file")
    if header["format"] > FORMAT_VERSION:
        raise _Refused(f"its format {header['format']} is newer than {FORMAT_VERSION}; upgrade daskem")
    return dict(_decode(header["content"], arrays))
