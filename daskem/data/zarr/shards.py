"""The chunks of a box, out of remote shards."""

import threading
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice

from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest

from daskem.data.rows import Box
from daskem.data.zarr.direct import DirectReader, Index, overlaps, span_of
from daskem.data.zarr.remote import fetch
from daskem.records import Array
from daskem.remote.ranges import coalesced, cut_from

_ABSENT = 2**64 - 1


def fetch_chunks(
    store: Store, reader: DirectReader, shards: Mapping[str, Box], token: str
) -> dict[Index, memoryview | None]:
    """`shards` has what is wanted of each, by its key. `token` stands for one opening of the array."""
    whole = [key for key, box in shards.items() if tuple(side.stop - side.start for side in box) == reader.shards]
    partly = tuple(key for key in shards if key not in whole)
    spans = _indices(store, reader, partly, token)
    ranges = {
        key: coalesced((start, start + size) for _, start, size in _places(reader, shards[key], spans[key]) if size)
        for key in partly
    }
    pieces = [(key, RangeByteRequest(*span)) for key in partly for span in ranges[key]]
    fetched = iter(fetch(store, [*((key, None) for key in whole), *pieces]))
    chunks: dict[Index, memoryview | None] = {}
    for key in (*whole, *partly):
        contents = list(islice(fetched, 1 if key in whole else len(ranges[key])))
        present = [content for content in contents if content is not None]
        if key in whole:
            ranges[key], spans[key] = [(0, 0)], reader.spans(present[0][-reader.index_bytes :]) if present else None
        for index, start, size in _places(reader, shards[key], spans[key] if len(present) == len(contents) else None):
            chunks[index] = cut_from(ranges[key], present, start, start + size) if size else None
    return chunks


def _places(reader: DirectReader, box: Box, spans: Array | None) -> Iterator[tuple[Index, int, int]]:
    """Each chunk's offset and size, which is 0 if it is absent."""
    for index, _ in overlaps(box, reader.chunks):
        start, size = (0, _ABSENT) if spans is None else span_of(index, spans)
        yield index, start, size * (size != _ABSENT)


def _indices(store: Store, reader: DirectReader, keys: tuple[str, ...], token: str) -> dict[str, Array | None]:
    """Many parts lie in one shard, and they ask for its index at the same time."""
    lock, known = _known_indices(token, keys)
    with lock:
        if keys and not known:
            found = fetch(store, [(key, SuffixByteRequest(reader.index_bytes)) for key in keys])
            known |= {key: None if each is None else reader.spans(each) for key, each in zip(keys, found, strict=True)}
    return dict(known)


@lru_cache(maxsize=256)
def _known_indices(token: str, keys: tuple[str, ...]) -> tuple[threading.Lock, dict[str, Array | None]]:
    return threading.Lock(), {}
