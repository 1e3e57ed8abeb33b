"""The one way from parts to Dask tasks, for fits, predictions, writes, copies and descriptions alike."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from operator import add
from typing import Generic, TypeVar
from uuid import uuid4

from dask.task_spec import DataNode, Task, TaskRef

from daskem.blocks import Block
from daskem.data.rows import Box, Graph, Part, RowWork
from daskem.runtime.blas import one_blas_thread
from daskem.runtime.retries import retried
from daskem.runtime.schedulers import Compute, scheduler

Result = TypeVar("Result")


class Tasks(Generic[Result]):
    """A graph in which each task reads a part and works on it, so that no row travels."""

    def __init__(
        self,
        name: str,
        parts: Sequence[Part],
        inputs: Graph,
        work: RowWork[Result],
        numbers: Sequence[int] | None = None,
    ) -> None:
        # Dask's tokens can collide for different parameters or a rewritten store, so keys are always fresh.
        self.token = uuid4().hex
        shared = f"daskem-parameters-{self.token}"
        self.graph: dict[Hashable, object] = {**inputs, shared: DataNode(shared, work)}
        self.results = [
            self._add(name, partial(_work, parts[n], n), TaskRef(shared), *map(TaskRef, parts[n].dependencies))  # type: ignore[arg-type]
            for n in (range(len(parts)) if numbers is None else numbers)
        ]

    def _add(self, name: str, function: Callable[..., Result], *arguments: TaskRef) -> TaskRef:
        key = (f"daskem-{name}-{self.token}", len(self.graph))
        self.graph[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def reduced(self, merge: Callable[[Result, Result], Result], compute: Compute, fan_in: int = 16) -> Result:
        """The results, merged in a tree whose shape no scheduler changes."""
        level = self.results
        while len(level) > 1:
            groups = (level[start : start + fan_in] for start in range(0, len(level), fan_in))
            level = [self._add("merge", partial(_merge, merge), *group) for group in groups]
        result: Result = compute(self.graph, level[0].key)
        return result


def ask_parts(parts: Sequence[Part], inputs: Graph, question: Callable[[Block], Result]) -> list[Result]:
    """The answer for each part."""
    with scheduler() as compute:
        return Tasks("read", parts, inputs, partial(_answer, question)).reduced(add, compute)


def _answer(question: Callable[[Block], Result], block: Block, number: int, region: Box | None) -> list[Result]:
    return [question(block)]


def _work(part: Part, number: int, work: RowWork[Result], *inputs: object) -> Result:
    with one_blas_thread():  # a worker may have been started without a limit
        return work(retried(part.read, *inputs), number, part.region)


def _merge(merge: Callable[[Result, Result], Result], *results: Result) -> Result:
    return reduce(merge, results)
