"""A pass as a Dask graph: one task for each part, and a reduction tree whose shape no scheduler changes."""

import logging
import time
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef

from daskem.data import Chunk, Part
from daskem.engine.blas import one_blas_thread
from daskem.engine.passes import Job, PartPasses, Result
from daskem.engine.screening import Place, Screen

logger = logging.getLogger("daskem")

_RETRY_DELAYS = (0.1, 0.5, 2.0)
_LASTING_ERRORS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_NETWORK_PACKAGES = ("aiohttp", "aiobotocore", "botocore")
"""Their errors, such as a response that was cut short, are not OSErrors."""


def _may_pass(error: Exception) -> bool:
    if isinstance(error, OSError):
        return not isinstance(error, _LASTING_ERRORS)
    return type(error).__module__.partition(".")[0] in _NETWORK_PACKAGES


def _read(read: Callable[..., Chunk], inputs: Sequence[Any]) -> Chunk:
    """Retry here, because the local schedulers retry nothing, and a cluster would retry any error."""
    for delay in _RETRY_DELAYS:
        try:
            return read(*inputs)
        except Exception as error:
            if not _may_pass(error):
                raise
            logger.warning("A read failed and will be tried again in %g s: %r", delay, error)
            time.sleep(delay)
    return read(*inputs)


def _work(shared: tuple[Job[Result], Screen], place: Place, read: Callable[..., Chunk], *inputs: Any) -> Result:
    job, screen = shared
    with one_blas_thread():  # a worker may have been started without a limit
        return job(screen(_read(read, inputs), place))


def _merge(merge: Callable[[Result, Result], Result], *results: Result) -> Result:
    return reduce(merge, results)


class GraphPasses(PartPasses):
    def __init__(
        self,
        parts: Sequence[tuple[Place, Part]],
        n_features: int,
        screen: Screen,
        inputs: Mapping[Hashable, Any],
        compute: Callable[[dict[Any, Any], Any], Any],
    ) -> None:
        super().__init__(parts, n_features, screen)
        self.inputs, self.compute = inputs, compute

    def run(self, job: Job[Result]) -> Result:
        self.n_reads += 1
        # Dask's tokens can collide for different parameters or a rewritten store, so keys are always fresh.
        token = uuid.uuid4().hex
        shared = f"daskem-parameters-{token}"
        graph: dict[Any, Any] = {**self.inputs, shared: DataNode(shared, (job, self.screen))}

        refer_to: Callable[[Any], TaskRef] = TaskRef

        def add(name: str, number: int, function: Callable[..., Any], *arguments: Any) -> TaskRef:
            key = (f"daskem-{name}-{token}", number)
            graph[key] = Task(key, function, *arguments)
            return TaskRef(key)

        level = [
            add(job.name, n, _work, TaskRef(shared), place, part.read, *map(refer_to, part.dependencies))
            for n, (place, part) in enumerate(self.parts)
        ]
        # Results wait in memory for their siblings, so large ones get few.
        fan_in = min(max(2**21 // job.footprint.n_sums, 2), 16)
        while len(level) > 1:
            groups = (level[start : start + fan_in] for start in range(0, len(level), fan_in))
            level = [add("merge", len(graph), _merge, job.merge, *group) for group in groups]
        result: Result = self.compute(graph, level[0].key)
        return result
