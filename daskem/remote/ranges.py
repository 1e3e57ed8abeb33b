"""Byte ranges of one file, joined where one request is cheaper than two."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

type Span = tuple[int, int]
_WORTH_SKIPPING = 2**18


def coalesced(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start - joined[-1][1] < _WORTH_SKIPPING:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def cut_from(spans: Sequence[Span], contents: Sequence[bytes | memoryview], start: int, end: int) -> memoryview:
    """A range that lies within one of those that were fetched."""
    number = bisect_right(spans, start, key=lambda span: span[0]) - 1
    return memoryview(contents[number])[start - spans[number][0] : end - spans[number][0]]
