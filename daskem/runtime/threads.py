"""Threads within one process: for data in its memory, where a task graph would only cost time, and for waiting."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

AHEAD_BYTES = 2**26
"""What one task may have on its way."""
_MOST_AHEAD = 128


def thread_count() -> int:
    """As many threads as Dask's threaded scheduler would use."""
    if "dask" not in sys.modules and not any(name.startswith("DASK_") for name in os.environ):
        # Nobody has configured Dask, and importing it would slow the start of a small script.
        return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    import dask.config
    import dask.system

    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


@cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """One pool a process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(n_threads, thread_name_prefix="daskem")


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Results in order, with only a few waiting at any time. `function` must not call this again."""
    if len(items) <= 1 or (n_threads := thread_count()) == 1:
        yield from map(function, items)
        return
    pool = _pool(n_threads, os.getpid())
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], sizes: Iterable[int]
) -> Generator[Result]:
    """The same for a function that waits for a network. As many calls are under way as their bytes allow.

    An item of size 0 is not remote, and gets no thread.
    """
    pending: deque[tuple[Future[Result], int]] = deque()
    pool = ThreadPoolExecutor(_MOST_AHEAD, thread_name_prefix="daskem-ahead")
    try:
        for item, size in zip(items, sizes, strict=False):
            while pending and not (
                size and len(pending) < _MOST_AHEAD and sum(n for _, n in pending) + size <= AHEAD_BYTES
            ):
                yield pending.popleft()[0].result()
            if size and len(items) > 1:
                pending.append((pool.submit(function, item), size))
            else:
                yield function(item)
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
