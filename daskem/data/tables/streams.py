"""Parts of data that can only be read from its start: compressed text, and large Parquet row groups.

A process keeps a few streams open where their last part ended. Parts that are asked for in roughly
ascending order then cost one traversal, and any other order is slower but just as right.
"""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

_MOST_PAUSED = 8


@dataclass(eq=False)
class _Paused:
    key: Hashable
    position: int
    items: Iterator[Any]


_paused: list[_Paused] = []
_lock = threading.Lock()

if hasattr(os, "register_at_fork"):
    # A forked child would share its parent's file offsets.
    os.register_at_fork(after_in_child=_paused.clear)


def item_of_stream[Item](key: Hashable, start: Callable[[], Iterator[Item]], number: int, length: int) -> Item:
    """Item `number` of the `length` that `start()` yields. Equal keys promise equal streams."""
    with _lock:
        behind = [stream for stream in _paused if stream.key == key and stream.position <= number]
        if nearest := max(behind, key=lambda stream: stream.position, default=None):
            _paused.remove(nearest)
    stream = nearest or _Paused(key, 0, start())
    item: Item = next(islice(stream.items, number - stream.position, None))
    if number + 1 < length:
        with _lock:
            _paused.append(_Paused(key, number + 1, stream.items))
            del _paused[:-_MOST_PAUSED]
    return item
