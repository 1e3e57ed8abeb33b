"""How many parts make a task, and a way of merging results on which that has no effect."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat

from daskem.data.planning import GridParts
from daskem.data.rows import Part
from daskem.runtime.schedulers import Capacity

MOST_TASKS = 2**14
_LONGEST_RUN = 128
"""Unless there would be too many tasks. Progress shows, and a lost worker costs little."""
_THREAD_COST, _PROCESS_COST, _LATENCY_COST = 0.002, 8.0, 32.0
"""What a task costs besides its parts, in parts: on a thread, in another process, and until the first bytes arrive."""
_SUMS_PER_PART = 2**20
"""So many sums take as long to send and to add as a part takes."""


def can_run_together(parts: Sequence[Part]) -> bool:
    """Parts that other tasks compute would all have to wait in memory, and to move to one worker."""
    return isinstance(parts, GridParts) or all(part.dependencies == parts[0].dependencies for part in parts)


def run_length(n_parts: int, workers: Capacity, is_remote: bool = False, n_sums: int = 0) -> int:
    """A power of two, which balances what tasks cost against the wait for the last of them."""
    cost = (_THREAD_COST if workers.is_one_process else _PROCESS_COST) + is_remote * _LATENCY_COST
    share = n_parts / workers.n_threads
    best = round(math.log2(2 * (cost + n_sums / _SUMS_PER_PART) * share) / 2)
    most = math.floor(math.log2(min(share if is_remote else share / 2, _LONGEST_RUN)))
    return int(2 ** max(min(best, most), math.ceil(math.log2(n_parts / MOST_TASKS)), 0))


def run_lengths(parts: Sequence[Part], numbers: Sequence[int], workers: Capacity, n_sums: int = 0) -> Iterator[int]:
    """Once there is not a run for every thread, runs are halved, so that all threads end together."""
    n_left, is_remote = len(numbers), parts[numbers[0]].remote_bytes > 0
    length = longest = run_length(n_left, workers, is_remote, n_sums) if can_run_together(parts) else 1
    while n_left > 0:
        while n_left < length * workers.n_threads and 8 * length > longest and length > 1:
            length //= 2
        yield from repeat(length, min(workers.n_threads, -(-n_left // length)))
        n_left -= length * workers.n_threads


def fold[Result](
    merge: Callable[[Result, Result], Result], results: Iterable[Result], lengths: Iterable[int] = ()
) -> Result:
    """Neighbouring parts are merged in pairs, those in pairs, and so on, as the results come.

    They may be the folds of runs, whose `lengths` are powers of two that never rise. The merges are then the very
    same, and so are the bits.
    """
    waiting: list[tuple[int, Result]] = []
    for length, result in zip(lengths or repeat(1), results, strict=False):
        while waiting and waiting[-1][0] == length:
            length, result = 2 * length, merge(waiting.pop()[1], result)
        waiting.append((length, result))
    result = waiting.pop()[1]
    while waiting:
        result = merge(waiting.pop()[1], result)
    return result
