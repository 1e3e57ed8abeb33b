"""The file format of models and checkpoints: an .npz of plain arrays with a JSON header. Nothing is pickled."""

import glob
import json
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from daskem.records import Array, Record

FORMAT_VERSION = 1
_TOKEN_LENGTH = 12


class _Refused(ValueError):
    """The file is whole, but not one that can be used."""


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
                raise _Refused(f"its header gives {name} as {dtype} {shape}, but it is {array.dtype.str} {array.shape}")
            return array
        case {"record": name, "fields": fields}:
            if name not in Record.classes:
                raise _Refused(f"it holds a {name}, and that class has not been imported")
            return Record.classes[name](**_decode({"dict": fields}, arrays))
        case {"dict": items}:
            return {key: _decode(each, arrays) for key, each in items.items()}
        case {"tuple": items}:
            return tuple(_decode(each, arrays) for each in items)
        case {"list": items}:
            return [_decode(each, arrays) for each in items]
    return node


def _draft_name(path: Path, token: str) -> str:
    return f".{path.name}.{token}.partial"


def remove_drafts(path: Path) -> None:
    """Those that killed writers left beside the file. Only for a file that nobody else is writing."""
    for draft in path.parent.glob(_draft_name(Path(glob.escape(path.name)), "[0-9a-f]" * _TOKEN_LENGTH)):
        draft.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], kind: str, content: dict[str, Any]) -> None:
    """Replace the file in one step, so that a crash or a full disk leaves the previous one whole."""
    path, arrays = _local(path), dict[str, Any]()
    header = {"daskem": kind, "format": FORMAT_VERSION, "content": _encode(content, arrays)}
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}")
    draft = path.with_name(_draft_name(path, uuid.uuid4().hex[:_TOKEN_LENGTH]))
    try:
        with draft.open("xb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if path.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"Cannot write the {kind} {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


def refuse_to_replace_other_files(path: str | os.PathLike[str], kind: str) -> None:
    """A slip in the path must not cost the user a file, such as the data. An empty one is no loss."""
    if not (local := _local(path)).is_file() or local.stat().st_size == 0:
        return
    with local.open("rb") as file, suppress(Exception), np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        if _header(arrays)["daskem"] == kind:
            return
    raise FileExistsError(f"{path} exists and is not a daskem {kind}. Pass overwrite=True to replace it.")


def read(path: str | os.PathLike[str], kind: str) -> dict[str, Any]:
    if not _local(path).is_file():
        raise FileNotFoundError(f"There is no {kind} file at {path}")
    with _local(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                return _content(arrays, kind)
        except _Refused as error:
            raise ValueError(f"Cannot load {path} as a daskem {kind}: {error}") from None
        except Exception as error:  # zipfile, zlib, NumPy and json raise a dozen kinds on damaged bytes
            raise ValueError(f"Cannot load {path}: it is damaged, or not a daskem {kind} file ({error})") from error


def _header(arrays: Any) -> Any:
    return json.loads(arrays["header"].tobytes())


def _content(arrays: Any, kind: str) -> dict[str, Any]:
    # NumPy may stop short of a member's end, where its checksum would be compared.
    if (damaged := arrays.zip.testzip()) is not None:
        raise ValueError(f"{damaged} fails its checksum")
    header = _header(arrays)
    if header["daskem"] != kind:
        raise _Refused(f"it is a {header['daskem']} file")
    if header["format"] > FORMAT_VERSION:
        raise _Refused(f"its format {header['format']} is newer than {FORMAT_VERSION}; upgrade daskem")
    return dict(_decode(header["content"], arrays))


def _local(path: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(path):
        raise ValueError(f"{path} is a URL, but models and checkpoints are local files. Give a path.")
    return Path(path).expanduser().resolve()
