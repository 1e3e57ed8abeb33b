"""A pass applies a job to every part of the data and merges the results in a fixed order."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from daskem.blocks import Block
from daskem.data import Chunk, Part
from daskem.engine.screening import Place, Screen, Screened
from daskem.protocols import Footprint
from daskem.threads import map_in_threads

Result = TypeVar("Result")


class Job(ABC, Generic[Result]):
    """A reduction over rows. It is pickled to the workers."""

    name: ClassVar[str] = "read"
    """Of its tasks on Dask's dashboard."""
    footprint: Footprint = Footprint(operations=100.0)

    @abstractmethod
    def __call__(self, part: Screened) -> Result: ...

    @staticmethod
    @abstractmethod
    def merge(earlier: Result, later: Result) -> Result:
        """Static, so that merging tasks do not carry the job's parameters."""


@dataclass(frozen=True)
class Listing(Job[list[Any]]):
    """A function's result for each part, in order."""

    function: Callable[[Screened], Any]
    footprint: Footprint = Job.footprint

    def __call__(self, part: Screened) -> list[Any]:
        return [self.function(part)]

    @staticmethod
    def merge(earlier: list[Any], later: list[Any]) -> list[Any]:
        return earlier + later


class Passes(ABC):
    """Rows that can be read again and again."""

    n_features: int
    screen: Screen
    n_reads: int = 0

    @abstractmethod
    def run(self, job: Job[Result]) -> Result: ...

    @abstractmethod
    def n_parts(self, footprint: Footprint) -> int:
        """How many parts a job of this size sees."""

    def splits_sequences(self, footprint: Footprint) -> bool:
        return self.n_parts(footprint) > 1


class _ThreadPasses(Passes):
    """Rows of this process, cut into slices for threads. There is no task graph to build."""

    n_rows: int

    @abstractmethod
    def _slice(self, number: int, rows: slice) -> Screened: ...

    def _starts(self, footprint: Footprint) -> range:
        # The square root balances the cost of handing out slices against that of waiting for the last.
        n_slices = 2 ** math.ceil(math.log2(max(self.n_rows * footprint.operations / 2e7, 1)) / 2)
        # Each slice also pays for a set of sums, which takes as long as several hundred rows.
        while n_slices > 1 and self.n_rows < (1024 if n_slices <= 4 else 4096) * n_slices:
            n_slices //= 2
        n_rows = max(self.n_rows, 1)
        return range(0, n_rows, min(-(-n_rows // n_slices), 2**20))

    def n_parts(self, footprint: Footprint) -> int:
        return len(self._starts(footprint))

    def run(self, job: Job[Result]) -> Result:
        self.n_reads += 1
        starts = self._starts(job.footprint)

        def work(start: int) -> Result:
            return job(self._slice(start // starts.step, slice(start, start + starts.step)))

        return reduce(job.merge, map_in_threads(work, starts))


class ArrayPasses(_ThreadPasses):
    """Over the user's own arrays, which are not copied whole."""

    def __init__(self, chunk: Chunk, screen: Screen) -> None:
        self.chunk, self.screen = chunk, screen
        self.n_rows, self.n_features = chunk.values.shape
        self._clean: set[tuple[int, int]] = set()

    def _slice(self, number: int, rows: slice) -> Screened:
        chunk = Chunk(**{name: array[rows] for name, array in vars(self.chunk).items() if array is not None})
        place, key = Place(number, rows.start), (rows.start, rows.stop)
        if key in self._clean:
            return Screened(Block(chunk.values, chunk.weights), place, len(chunk.values), None, chunk.groups)
        part = self.screen(chunk, place)
        if part.block.stored is chunk.values and not part.block.has_missing and part.block.breaks is None:
            self._clean.add(key)
        return part


class BlockPasses(_ThreadPasses):
    """Over rows that are already screened, such as a sample."""

    def __init__(self, block: Block, screen: Screen = Screen()) -> None:  # noqa: B008
        self.block, self.screen = block, screen
        self.n_rows, self.n_features = block.stored.shape
        self._whole = Screened(block, Place(), len(block))

    def _slice(self, number: int, rows: slice) -> Screened:
        if rows.start == 0 and rows.stop >= self.n_rows:
            return self._whole
        block = self.block[rows]
        return Screened(block, Place(number, rows.start), len(block))


class PartPasses(Passes):
    """Over given parts of data in memory, for results that must go by those parts."""

    def __init__(self, parts: Sequence[tuple[Place, Part]], n_features: int, screen: Screen) -> None:
        self.parts, self.n_features, self.screen = parts, n_features, screen

    def n_parts(self, footprint: Footprint) -> int:
        return len(self.parts)

    def splits_sequences(self, footprint: Footprint) -> bool:
        assert self.screen.sequence_starts is not None
        first_rows = [place.first_row or 0 for place, _ in self.parts[1:]]
        return bool(first_rows) and not np.isin(first_rows, self.screen.sequence_starts).all()

    def run(self, job: Job[Result]) -> Result:
        self.n_reads += 1

        def work(each: tuple[Place, Part]) -> Result:
            return job(self.screen(each[1].read(), each[0]))

        return reduce(job.merge, map_in_threads(work, self.parts))
