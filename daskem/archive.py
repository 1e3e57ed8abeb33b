"""The file format of models and checkpoints: an .npz of plain arrays with a JSON header. Nothing is pickled."""

import json
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from daskem.records import Array, Record

FORMAT_VERSION = 1


def _encode(value: Any, arrays: dict[str, Array]) -> Any:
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


def _decode(node: Any, arrays: Any) -> Any:
    match node:
        case {"float": text}:
            return float(text)
        case {"array": name, "shape": shape, "dtype": dtype}:
            array = arrays[name]
            if list(array.shape) != shape or array.dtype.str != dtype:
                raise ValueError(
                    f"its header gives {name} as {dtype} {shape}, but it is {array.dtype.str} {array.shape}"
                )
            return array
        case {"record": name, "fields": fields}:
            if name not in Record.classes:
                raise ValueError(f"it holds a {name}, and that class has not been imported")
            return Record.classes[name](**_decode({"dict": fields}, arrays))
        case {"dict": items}:
            return {key: _decode(each, arrays) for key, each in items.items()}
        case {"tuple": items}:
            return tuple(_decode(each, arrays) for each in items)
        case {"list": items}:
            return [_decode(each, arrays) for each in items]
    return node


def write(path: str | os.PathLike[str], kind: str, content: dict[str, Any]) -> None:
    """Replace the file in one step, so that a crash or a full disk leaves the previous one whole."""
    path, arrays = Path(path), dict[str, Any]()
    header = {"daskem": kind, "format": FORMAT_VERSION, "content": _encode(content, arrays)}
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}")
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], kind: str) -> dict[str, Any]:
    if not Path(path).exists():
        raise FileNotFoundError(f"There is no {kind} file at {path}")
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["daskem"] != kind:
                raise ValueError(f"it is a {header['daskem']} file")
            if header["format"] > FORMAT_VERSION:
                raise ValueError(f"its format {header['format']} is newer than {FORMAT_VERSION}; upgrade daskem")
            content: dict[str, Any] = _decode(header["content"], arrays)
            return content
    except ValueError as error:
        raise ValueError(f"Cannot load {path} as a daskem {kind}: {error}") from error
    except (zipfile.BadZipFile, KeyError, TypeError, EOFError, NotImplementedError, OSError) as error:
        raise ValueError(f"Cannot load {path}: it is damaged, or not a daskem {kind} file ({error})") from error
