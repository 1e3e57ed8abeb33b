"""Chunks with the usual codecs, decoded straight into the result.

zarr's own pipeline holds the GIL for a quarter of a millisecond a chunk, and copies each chunk once more.
This reader does the ordinary case only. Whatever else it meets, damage included, it leaves to zarr.
"""

import functools
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numcodecs
import numpy as np
from numpy.typing import NDArray

from daskem.data.rows import Box
from daskem.records import Array, Tree

type Index = tuple[int, ...]

_COMPRESSORS = {"zstd", "blosc", "gzip", "zlib", "lz4"}
_CANARY = 0xA5
_KEPT_BYTES = 2**25
_of_this_thread = threading.local()


@dataclass(frozen=True)
class DirectReader:
    metadata: Any
    dtype: np.dtype
    chunks: tuple[int, ...]
    codecs: tuple[str, ...]
    """numcodecs' names, in the order of decoding."""
    shards: tuple[int, ...] | None = None

    @staticmethod
    def of(array: Any, stored: dict[str, Any]) -> DirectReader | None:
        """`stored` is the array's metadata document. None for an array with filters or unusual codecs."""
        if stored["zarr_format"] == 2:
            names = [stored["compressor"]["id"]] if stored["compressor"] else []
            is_plain = stored["order"] == "C" and not stored.get("filters")
        else:
            codecs, is_plain = stored["codecs"], not stored.get("storage_transformers")
            if array.shards:
                sharding = codecs[0].get("configuration", {})
                is_plain &= len(codecs) == 1 and sharding.get("index_location", "end") == "end"
                is_plain &= [each["name"] for each in sharding.get("index_codecs", ())] == ["bytes", "crc32c"]
                codecs = sharding.get("codecs", codecs)
            first, *names = (each["name"] for each in codecs)
            is_plain &= first == "bytes" and codecs[0].get("configuration", {}).get("endian", "little") == "little"
        if not (
            is_plain and set(names) <= _COMPRESSORS | {"crc32c"} and np.little_endian and array.dtype.kind in "biuf"
        ):
            return None
        # In format 3 the codec has the byte order, whatever the array's type in memory.
        dtype = array.dtype if stored["zarr_format"] == 2 else array.dtype.newbyteorder("<")
        return DirectReader(array.metadata, dtype, array.chunks, tuple(names[::-1]), array.shards)

    def read(self, folder: Path, box: Box) -> Array | None:
        result = np.empty([side.stop - side.start for side in box], self.dtype)
        try:
            for file_index, in_file in overlaps(box, self.shards or self.chunks):
                with (folder / self.metadata.encode_chunk_key(file_index)).open("rb", buffering=0) as file:
                    spans = self._spans_in(file)
                    for index, wanted in overlaps(in_file, self.chunks):
                        with self._room(index, wanted, box, result) as raw:
                            self._read_chunk(file, *span_of(index, spans), raw)
        except Exception:  # zarr will meet the same, and its reader names the cause
            return None
        return result

    def decode(self, contents: Mapping[Index, memoryview | None], box: Box, fill: Tree) -> Array | None:
        """Of chunks that were fetched, by their indices."""
        result = np.empty([side.stop - side.start for side in box], self.dtype)
        try:
            for index, wanted in overlaps(box, self.chunks):
                if (encoded := contents[index]) is None:
                    result[_shifted(wanted, box)] = fill
                    continue
                with self._room(index, wanted, box, result) as raw:
                    self._decode(encoded, raw)
        except Exception:
            return None
        return result

    @property
    def index_bytes(self) -> int:
        """At the end of a shard."""
        return 16 * prod(self.shards or ()) // prod(self.chunks) + 4

    def spans(self, index: bytes | memoryview) -> NDArray[np.uint64]:
        """The offset and the size of each chunk in a shard."""
        grid = [shard // chunk for shard, chunk in zip(self.shards or (), self.chunks, strict=True)]
        return np.frombuffer(_codec("crc32c").decode(bytes(index)), "<u8").reshape(*grid, 2)

    def _spans_in(self, file: BinaryIO) -> NDArray[np.uint64]:
        end = file.seek(0, 2)
        if self.shards is None:
            return np.array([0, end], np.uint64).reshape(*(1 for _ in self.chunks), 2)
        file.seek(end - self.index_bytes)
        return self.spans(file.read())

    @contextmanager
    def _room(self, index: Index, wanted: Box, box: Box, result: Array) -> Iterator[NDArray[np.uint8]]:
        """The bytes to decode a chunk into: those of the result itself, where it lies there in one piece."""
        out = result[_shifted(wanted, box)]
        whole = out if out.shape == self.chunks and out.flags.c_contiguous else np.empty(self.chunks, self.dtype)
        yield whole.reshape(-1).view(np.uint8)
        if whole is not out:
            corner = tuple(slice(i * length, None) for i, length in zip(index, self.chunks, strict=True))
            out[...] = whole[_shifted(wanted, corner)]

    def _read_chunk(self, file: Any, start: int, size: int, raw: NDArray[np.uint8]) -> None:
        encoded = _buffer(size) if self.codecs else raw
        file.seek(start)  # fails for a chunk that its shard lacks
        if not file.readinto(encoded) == size == len(encoded):
            raise EOFError
        if self.codecs:
            self._decode(encoded, raw)

    def _decode(self, encoded: Any, raw: NDArray[np.uint8]) -> None:
        if not self.codecs:
            raw.data[:] = encoded
            return
        for name in self.codecs[:-1]:
            encoded = _codec(name).decode(encoded)
        raw[-16:] = _CANARY  # decoders do not complain of a chunk that is too short
        _codec(self.codecs[-1]).decode(encoded, raw)
        if raw[-1] == _CANARY and (raw[-16:] == _CANARY).all():
            raise EOFError


def span_of(index: Index, spans: NDArray[np.uint64]) -> tuple[int, int]:
    start, size = spans[tuple(i % n for i, n in zip(index, spans.shape, strict=False))].tolist()
    return start, size


def _buffer(size: int) -> NDArray[np.uint8]:
    """Reused, because a cluster's workers hand freed memory back at once, and then fault it in again."""
    if size > _KEPT_BYTES:
        return np.empty(size, np.uint8)
    if not hasattr(_of_this_thread, "buffer"):
        _of_this_thread.buffer = np.empty(_KEPT_BYTES, np.uint8)  # resident only as far as it is used
    buffer: NDArray[np.uint8] = _of_this_thread.buffer[:size]
    return buffer


@functools.cache
def _codec(name: str) -> Any:
    """Each reads the settings that it needs from the bytes."""
    return numcodecs.get_codec({"id": name, **({"location": "end"} if name == "crc32c" else {})})


def overlaps(box: Box, cell: tuple[int, ...]) -> Iterator[tuple[Index, Box]]:
    """The cells of a regular grid that a box touches, and what it covers of each."""
    axes = [
        [
            (i, slice(max(side.start, i * step), min(side.stop, (i + 1) * step)))
            for i in range(side.start // step, -(-side.stop // step))
        ]
        for side, step in zip(box, cell, strict=True)
    ]
    for pairs in product(*axes):
        yield tuple(i for i, _ in pairs), tuple(side for _, side in pairs)


def _shifted(box: Box, origin: Box) -> Box:
    return tuple(slice(side.start - at.start, side.stop - at.start) for side, at in zip(box, origin, strict=True))
