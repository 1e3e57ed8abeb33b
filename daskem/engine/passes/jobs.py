"""A pass applies a job to every part of the data and merges the results in a fixed order."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

from daskem.blocks import Block
from daskem.engine.passes.digests import portable_digest
from daskem.engine.passes.screening import Place, Screen
from daskem.protocols import Footprint
from daskem.records import Array
from daskem.runtime.threads import map_in_threads


class Job[Result](ABC):
    """A reduction over rows. It is pickled to the workers."""

    name: ClassVar[str] = "read"
    """Of its tasks on Dask's dashboard."""
    footprint: Footprint = Footprint(operations=100.0)

    @abstractmethod
    def __call__(self, block: Block, place: Place) -> Result: ...

    @staticmethod
    @abstractmethod
    def merge(earlier: Result, later: Result) -> Result:
        """Static, so that merging tasks do not carry the job's parameters."""


@dataclass(frozen=True)
class Listing[Result](Job[list[Result]]):
    """A function's result for each part, in order."""

    function: Callable[[Block, Place], Result]
    footprint: Footprint = Job.footprint

    def __call__(self, block: Block, place: Place) -> list[Result]:
        return [self.function(block, place)]

    @staticmethod
    def merge(earlier: list[Result], later: list[Result]) -> list[Result]:
        return earlier + later


class Passes(ABC):
    """Rows that can be read again and again."""

    n_features: int
    n_reads: int = 0

    @abstractmethod
    def run[Result](self, job: Job[Result]) -> Result: ...

    @abstractmethod
    def n_parts(self, footprint: Footprint) -> int:
        """How many parts a job of this size sees."""

    def digest(self) -> int:
        """Of the rows as they are stored. It costs a read, unless a watched one has been made."""
        raise NotImplementedError

    def splits_sequences(self, footprint: Footprint) -> bool:
        return self.n_parts(footprint) > 1


class _ThreadPasses(Passes):
    """Rows of this process, cut into slices for threads. There is no task graph to build."""

    n_rows: int

    @abstractmethod
    def _slice(self, number: int, rows: slice) -> tuple[Block, Place]: ...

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

    def run[Result](self, job: Job[Result]) -> Result:
        self.n_reads += 1
        starts = self._starts(job.footprint)

        def work(start: int) -> Result:
            return job(*self._slice(start // starts.step, slice(start, start + starts.step)))

        return reduce(job.merge, map_in_threads(work, starts))


class ArrayPasses(_ThreadPasses):
    """Over the user's own arrays, which are not copied whole."""

    def __init__(self, read: Block, screen: Screen) -> None:
        self.read, self.screen = read, screen
        self.n_rows, self.n_features = read.stored.shape
        self._clean: dict[tuple[int, int], tuple[Place, dict[str, Array]]] = {}

    def _slice(self, number: int, rows: slice) -> tuple[Block, Place]:
        read, key = self.read[rows], (rows.start, rows.stop)
        if key in self._clean:
            place, side = self._clean[key]
            return Block(read.stored, read.stored_weights, side=side), place
        block, place = self.screen(read, Place(number, rows.start))
        if block.stored is read.stored and not block.has_missing and block.breaks is None and read.observed is None:
            self._clean[key] = place, block.side
        return block, place

    def digest(self) -> int:
        return portable_digest(self.read)


class BlockPasses(_ThreadPasses):
    """Over rows that are already screened, such as a sample."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.n_rows, self.n_features = block.stored.shape

    def _slice(self, number: int, rows: slice) -> tuple[Block, Place]:
        block = self.block if rows.start == 0 and rows.stop >= self.n_rows else self.block[rows]
        return block, Place(number, rows.start, n_read=len(block))
