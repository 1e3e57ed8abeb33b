"""Digests of rows, by which a fit notices that its data is no longer the same."""

import hashlib

import numpy as np
import xxhash

from daskem.blocks import Block
from daskem.records import Array


def _arrays(block: Block) -> list[Array]:
    side = (block.side[name] for name in sorted(block.side))
    return [block.stored, *(each for each in (block.observed, *side) if each is not None)]


def _update(digest: xxhash.xxh3_64, array: Array) -> None:
    if array.dtype.kind in "OT":
        digest.update("\0".join(map(str, array)).encode(errors="replace"))
    else:
        digest.update(array.ravel("A").view(np.uint8).data)


def part_digest(block: Block, number: int, keeps_order: bool) -> int:
    """As fast as memory can be read. Those of several parts are added up."""
    digest = xxhash.xxh3_64(repr(sorted(block.side)).encode(), number)
    for array in _arrays(block):
        if keeps_order:
            _update(digest, array)
        elif array.dtype.kind in "biuf":  # sums of bit patterns, which no order changes
            _update(digest, array.view(f"u{array.itemsize}").sum(axis=0, dtype=np.uint64, keepdims=True))
    return digest.intdigest()


def portable_digest(block: Block) -> int:
    """For arrays in memory, whose type and layout are not part of the data."""
    digest = xxhash.xxh3_64(repr(sorted(block.side)).encode())
    for array in _arrays(block):
        for start in range(0, len(array), 8192):  # so that any layout costs only a small copy
            rows = array[start : start + 8192]
            _update(digest, np.ascontiguousarray(rows, float) if array.dtype.kind in "biuf" else rows)
    return digest.intdigest()


def probe_digest(*arrays: Array | None) -> str:
    """That which checkpoints have held from the first."""
    digest = hashlib.sha256()
    for array in (each for each in arrays if each is not None):
        for start in range(0, len(array), 8192):
            digest.update(array[start : start + 8192].astype("<f8").tobytes())
    return digest.hexdigest()[:16]
