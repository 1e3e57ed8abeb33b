"""The one way from parts to Dask tasks, for fits, predictions, writes, copies and descriptions alike."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Generic, TypeVar
from uuid import uuid4

from dask.task_spec import DataNode, Task, TaskRef

from daskem.blocks import Block
from daskem.data.cache import Cache
from daskem.data.planning import GridParts
from daskem.data.rows import Box, Graph, Part, RowWork
from daskem.runtime.blas import one_blas_thread
from daskem.runtime.retries import retried
from daskem.runtime.schedulers import Capacity, Compute, capacity, client_of, scheduler
from daskem.runtime.threads import map_ahead

Result = TypeVar("Result")

MOST_TASKS = 2**14
_LONGEST_RUN = 64
"""Unless there would be too many tasks. Progress shows, and a lost worker costs little."""
_THREAD_COST, _PROCESS_COST, _LATENCY_COST = 0.002, 1.0, 32.0
"""What a task costs besides its parts, in parts: on a thread, in another process, and until the first bytes arrive."""
_SUMS_PER_PART = 2**20
"""So many sums take as long to send and to add as a part takes."""


def can_run_together(parts: Sequence[Part]) -> bool:
    """Parts that other tasks compute would all have to wait in memory, and to move to one worker."""
    return isinstance(parts, GridParts) or all(part.dependencies == parts[0].dependencies for part in parts)


def run_length(n_parts: int, workers: Capacity, is_remote: bool = False, n_sums: int = 0) -> int:
    """The parts in a task: a power of two. It balances what tasks cost against the wait for the last of them."""
    cost = (_THREAD_COST if workers.is_one_process else _PROCESS_COST) + is_remote * _LATENCY_COST
    share = max(n_parts / workers.n_threads, 1)
    best = round(math.log2(2 * (cost + n_sums / _SUMS_PER_PART) * share) / 2)
    least = math.ceil(math.log2(max(n_parts / MOST_TASKS, 1)))
    return int(2 ** max(min(best, math.floor(math.log2(min(share, _LONGEST_RUN)))), least))


def _runs(parts: Sequence[Part], numbers: Sequence[int], workers: Capacity, n_sums: int) -> list[Sequence[int]]:
    is_remote = parts[numbers[0]].remote_bytes > 0
    length = run_length(len(numbers), workers, is_remote, n_sums) if can_run_together(parts) else 1
    return [numbers[start : start + length] for start in range(0, len(numbers), length)]


def count_tasks(parts: Sequence[Part]) -> int:
    """That read, in a pass on the scheduler in force."""
    return len(_runs(parts, range(len(parts)), capacity(), 0))


def fold(merge: Callable[[Result, Result], Result], results: Iterable[Result]) -> Result:
    """Neighbours are merged in pairs, those in pairs, and so on, as the results come.

    Folding the folds of runs of any power of two makes the very same merges. So tasks can have any such size, and
    the bits stay the same.
    """
    waiting: list[Result] = []
    for count, result in enumerate(results, 1):
        while count % 2 == 0:
            result, count = merge(waiting.pop(), result), count // 2
        waiting.append(result)
    while len(waiting) > 1:
        waiting[-2:] = [merge(*waiting[-2:])]
    return waiting[0]


class Tasks(Generic[Result]):
    """A graph in which each task reads a run of parts and works on them, so that no row travels."""

    def __init__(
        self,
        name: str,
        parts: Sequence[Part],
        inputs: Graph,
        work: RowWork[Result],
        runs: Iterable[Sequence[int]],
        gather: Callable[[Iterator[Result]], object] = next,
        cache: Cache | None = None,
    ) -> None:
        """`gather` makes a task's result of those of its parts."""
        # Dask's tokens can collide for different parameters or a rewritten store, so keys are always fresh.
        self.token = uuid4().hex
        shared = f"daskem-parameters-{self.token}"
        self.graph: dict[Hashable, object] = {**inputs, shared: DataNode(shared, work)}
        self.results = []
        for run in runs:
            own = parts if isinstance(parts, GridParts) else {number: parts[number] for number in run}
            dependencies = map(TaskRef, own[run[0]].dependencies if inputs else ())  # type: ignore[arg-type]
            self.results.append(self._add(name, _Run(own, run, gather, cache), TaskRef(shared), *dependencies))

    def _add(self, name: str, function: Callable[..., object], *arguments: TaskRef) -> TaskRef:
        key = (f"daskem-{name}-{self.token}", len(self.graph))
        self.graph[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def merged(self, merge: Callable[[Result, Result], Result], fan_in: int = 16) -> Hashable:
        """The key of the results' fold. `fan_in` is a power of two."""
        level = self.results
        while len(level) > 1:
            groups = (level[start : start + fan_in] for start in range(0, len(level), fan_in))
            level = [self._add("merge", partial(_merge, merge), *group) for group in groups]
        return level[0].key


@dataclass(frozen=True, repr=False)
class _Run(Generic[Result]):
    parts: Sequence[Part] | Mapping[int, Part]
    numbers: Sequence[int]
    gather: Callable[[Iterator[Result]], object]
    cache: Cache | None

    def __call__(self, work: RowWork[Result], *inputs: object) -> object:
        def read(number: int) -> Block:
            fetch = partial(retried, parts[number].read, *inputs)
            return cache.block(number, fetch) if cache and parts[number].is_costly else fetch()

        def size(number: int) -> int:
            return 0 if cache and parts[number].remote_bytes and cache.holds(number) else parts[number].remote_bytes

        parts, cache = {number: self.parts[number] for number in self.numbers}, self.cache and self.cache.here()
        blocks = map_ahead(read, self.numbers, map(size, self.numbers))
        with one_blas_thread(), closing(blocks):  # a worker may have been started without a limit
            return self.gather(work(next(blocks), number, parts[number].region) for number in self.numbers)


def _merge(merge: Callable[[Result, Result], Result], *results: Result) -> Result:
    return fold(merge, results)


def reduce_parts(
    name: str,
    parts: Sequence[Part],
    inputs: Graph,
    work: RowWork[Result],
    merge: Callable[[Result, Result], Result],
    compute: Compute,
    numbers: Sequence[int] | None = None,
    n_sums: int = 0,
    cache: Cache | None = None,
) -> Result:
    """The fold of the parts' results, which no scheduler changes."""
    numbers = range(len(parts)) if numbers is None else numbers
    runs = _runs(parts, numbers, capacity(compute), n_sums)
    tasks = Tasks(name, parts, inputs, work, runs, partial(fold, merge), cache)
    # Results wait in memory for their siblings, so large ones get few.
    key = tasks.merged(merge, 2 ** min(max((2**21 // max(n_sums, 1)).bit_length() - 1, 1), 4))
    graph: Graph = tasks.graph
    if cache and (client := client_of(compute)) is not None:
        graph = cache.steered(graph, {task.key: run[0] for task, run in zip(tasks.results, runs, strict=True)}, client)
    result: Result = compute(graph, key)
    return result


def ask_parts(parts: Sequence[Part], inputs: Graph, question: Callable[[Block], Result]) -> list[Result]:
    """The answer for each part."""
    with scheduler() as compute:
        return reduce_parts("read", parts, inputs, partial(_answer, question), add, compute)


def _answer(question: Callable[[Block], Result], block: Block, number: int, region: Box | None) -> list[Result]:
    return [question(block)]
