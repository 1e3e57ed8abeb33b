"""The one way from parts to Dask tasks, for fits, predictions, writes, copies and descriptions alike."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from operator import add
from typing import cast
from uuid import uuid4

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef

from daskem.blocks import Block
from daskem.data.cache import Cache
from daskem.data.planning import GridParts
from daskem.data.rows import Box, Graph, Part, RowWork
from daskem.data.runs import fold, run_lengths
from daskem.runtime.blas import one_blas_thread
from daskem.runtime.retries import retried
from daskem.runtime.schedulers import Compute, capacity, client_of, scheduler
from daskem.runtime.threads import map_ahead


def count_tasks(parts: Sequence[Part]) -> int:
    """That read, in a pass on the scheduler in force."""
    return sum(1 for _ in run_lengths(parts, range(len(parts)), capacity()))


class Tasks[Result]:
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

    def merged(self, merge: Callable[[Result, Result], Result], lengths: Sequence[int], fan_in: int) -> Hashable:
        """The key of the fold of runs of these lengths. `fan_in` is a power of two."""
        level = self.results
        while len(level) > 1:
            span, starts = fan_in * lengths[0], [*accumulate(lengths, initial=0)]
            ends = [number for number in range(len(level)) if starts[number] % span == 0] + [len(level)]
            level = [self._add("merge", partial(_merge, merge, lengths[a:b]), *level[a:b]) for a, b in pairwise(ends)]
            lengths = [span] * len(level)
        return level[0].key


@dataclass(frozen=True, repr=False)
class _Run[Result]:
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


def _merge[Result](merge: Callable[[Result, Result], Result], lengths: Sequence[int], *results: Result) -> Result:
    return fold(merge, results, lengths)


def reduce_parts[Result](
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
    lengths = list(run_lengths(parts, numbers, capacity(compute), n_sums))
    runs = [numbers[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]
    tasks = Tasks(name, parts, inputs, work, runs, partial(fold, merge), cache)
    # Results wait in memory for their siblings, so large ones get few.
    key = tasks.merged(merge, lengths, 2 ** min(max((2**21 // max(n_sums, 1)).bit_length() - 1, 1), 4))
    graph: Graph = tasks.graph
    if (client := client_of(compute)) is not None:
        holders, keys = cache.holders(client) if cache else {}, [task.key for task in tasks.results]
        wishes: dict[Hashable, list[str]] = {
            key: [holders[run[0]]] for key, run in zip(keys, runs, strict=True) if run[0] in holders
        }
        graph = _steered(
            graph, wishes, {key: n - lengths[0] for key, n in zip(keys, lengths, strict=True) if n < lengths[0]}
        )
    result: Result = compute(graph, key)
    return result


def _steered(graph: Graph, workers: Mapping[Hashable, list[str]], priorities: Mapping[Hashable, int]) -> Graph:
    """Runs go back to the workers that hold them, as long as those live, and the short ones come last."""
    if not (workers or priorities):
        return graph
    layer = MaterializedLayer(graph, {"workers": workers.get, "allow_other_workers": True, "priority": priorities.get})
    return cast(Graph, HighLevelGraph({"daskem": layer}, {"daskem": set()}))


def ask_parts[Result](parts: Sequence[Part], inputs: Graph, question: Callable[[Block], Result]) -> list[Result]:
    """The answer for each part."""
    with scheduler() as compute:
        return reduce_parts("read", parts, inputs, partial(_answer, question), add, compute)


def _answer[Result](question: Callable[[Block], Result], block: Block, number: int, region: Box | None) -> list[Result]:
    return [question(block)]
