"""The data of one fit: its passes, on whichever scheduler, and its sample."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from daskem.blocks import Block, Survey, name_columns
from daskem.data import Rows
from daskem.data.planning import lengths_of
from daskem.engine.loop import no_rows_message
from daskem.engine.passes.digests import probe_digest
from daskem.engine.passes.evaluation import Evaluation, Request, evaluate
from daskem.engine.passes.jobs import ArrayPasses, BlockPasses, Listing, Passes
from daskem.engine.passes.sampling import Sample, Sampling
from daskem.engine.passes.screening import Holdout, Place, Places, Screen
from daskem.engine.passes.stored import PartPasses, Reader
from daskem.protocols import Footprint
from daskem.runtime.blas import one_blas_thread

_SAMPLE_ROWS, _MAX_SAMPLE_VALUES = 2**18, 2**24
_SAMPLE_VALUES = 6 * _SAMPLE_ROWS
"""Merging holds about six samples at once, which must not make a worker of 500 MB spill."""


def sample_capacity(footprint: Footprint, n_features: int) -> int:
    usual = min(_SAMPLE_ROWS, _SAMPLE_VALUES // n_features)
    return max(usual, min(footprint.sample_rows, _MAX_SAMPLE_VALUES // n_features), 4 * footprint.n_components)


class Dataset:
    reads_once = False

    def __init__(self, rows: Rows, screen: Screen, resources: ExitStack) -> None:
        self.rows, self.screen, self._resources = rows, screen, resources
        resources.enter_context(screen.naming_columns())
        self.reader = Reader(rows, resources)
        self.drawn: Sample | None = None
        self.lists_codes = False
        self._batchings: list[list[Passes]] = []
        self.seed, self.capacity, self._earlier_reads = 0, 0, rows.n_reads

    @cached_property
    def places(self) -> Places:
        if self.screen.sequences is None or self.rows.result_axes:
            return Places(self.rows.shape)
        return Places(first_rows=np.cumsum([0, *self.part_lengths])[:-1])

    @cached_property
    def part_lengths(self) -> Sequence[int]:
        """Of data with one axis of rows. They cost a pass where only reading tells."""
        if self.rows.shape is not None:
            return lengths_of(self.rows.parts)
        return self.ask_parts(len)

    def ask_parts[Result](self, question: Callable[[Block], Result]) -> list[Result]:
        """The answer for each part's rows as they were read, from one pass."""
        self._earlier_reads += 1
        self.reader.reads_again = True
        passes = PartPasses(self.reader, range(len(self.rows.parts)), Places(), _unscreened)
        return passes.run(Listing(partial(_answer, question)))

    def some_parts(self, numbers: range | tuple[int, ...]) -> Passes:
        return PartPasses(self.reader, numbers, self.places, self.screen)

    @cached_property
    def reads(self) -> Passes:
        """Passes that read the data where it lies."""
        if self.rows.in_memory:
            return ArrayPasses(self.rows.whole(), self.screen)
        if not self.rows.parts:
            raise ValueError(no_rows_message(0))
        return self.some_parts(range(len(self.rows.parts)))

    def restricted(self, holdout: Holdout) -> Dataset:
        """One side of a split of the rows, on the same workers."""
        side = Dataset(self.rows, replace(self.screen, holdout=holdout), self._resources)
        if not self.rows.in_memory:
            side.reader, side.places = self.reader, self.places
        return side

    def begin(self, seed: int, capacity: int) -> None:
        """Settle how the data is to be sampled."""
        self.seed, self.capacity = seed, capacity

    def sample(self) -> Sample:
        """Drawn at the first call."""
        if self.drawn is None:
            self.drawn = self.reads.run(sampling_of(self.reads, self.seed, self.capacity, self.lists_codes))
            if self.drawn.n_rows == 0:
                raise ValueError(no_rows_message(self.drawn.n_masked))
        return self.drawn

    @cached_property
    def passes(self) -> Passes:
        """Over the sample instead, if that has turned out to hold every row."""
        is_held = self.drawn is not None and self.drawn.is_whole
        return BlockPasses(self.sample().block()) if is_held else self.reads

    def batches(self, n_rows: int) -> list[Passes]:
        """All rows, in interleaved batches of about this size. Each has at least two parts, for threads to share."""
        count = max(self.sample().n_rows // n_rows, 1)
        if self.sample().is_whole:
            return [BlockPasses(self.sample().block()[first::count]) for first in range(count)]
        count = max(min(count, len(self.rows.parts) // 2), 1)
        batches = [self.some_parts(range(first, len(self.rows.parts), count)) for first in range(count)]
        self._batchings.append(batches)
        return batches

    def evaluate(self, requests: Sequence[Request]) -> list[Evaluation]:
        return evaluate(self.passes, requests)

    @property
    def is_exhausted(self) -> bool:
        return False

    @property
    def n_reads(self) -> int:
        in_batches = sum(sum(each.n_reads for each in batches) / len(batches) for batches in self._batchings)
        return self._earlier_reads + self.reads.n_reads + math.ceil(in_batches)

    def n_masked(self, evaluation: Evaluation) -> int:
        return evaluation.n_masked if self.drawn is None else self.drawn.n_masked

    @property
    def position(self) -> tuple[int, ...]:
        """What `restore` takes."""
        return (self.n_reads,)

    def restore(self, sample: Sample | None, position: tuple[int, ...]) -> None:
        self.drawn, self._earlier_reads = sample, position[0] - self.reads.n_reads

    def digest(self) -> int:
        """Of all the rows that the fit has used so far."""
        return self._digest

    @cached_property
    def _digest(self) -> int:
        return self.reads.digest()

    def probe(self) -> str:
        """A digest of data in memory, or of the first, middle and last part of stored data."""
        if self.rows.in_memory:
            whole = self.rows.whole()
            return probe_digest(whole.stored, whole.stored_weights, whole.observed)
        if not (n_parts := len(self.rows.parts)):
            raise ValueError(no_rows_message(0))
        return "".join(self.some_parts(tuple(sorted({0, n_parts // 2, n_parts - 1}))).run(Listing(_part_digest)))


def sampling_of(passes: Passes, seed: int, capacity: int, lists_codes: bool = False) -> Sampling:
    # Parts hand in several times their share, so that the sample is the same unless they are very uneven.
    n_parts = passes.n_parts(Sampling.footprint)
    n_sums = capacity * passes.n_features  # so that few wait to be merged
    footprint = Sampling.footprint._replace(n_sums=n_sums, lists_codes=lists_codes)
    return Sampling(seed, capacity, capacity * min(8 / n_parts, 1.1) + 32, footprint=footprint)


def survey_of(sample: Sample, feature_names: tuple[str, ...] | None) -> Survey:
    if np.isnan(sample.low).any():
        columns = name_columns(np.flatnonzero(np.isnan(sample.low)), feature_names)
        raise ValueError(f"No row has a value in {columns}. Pick the other features with daskem.open(..., variables=).")
    return Survey(
        sample.block(), sample.low, sample.high, sample.n_rows, feature_names, None, sample.n_holes, sample.codes
    )


def _unscreened(read: Block, place: Place) -> tuple[Block, Place]:
    return read, place


def _answer[Result](question: Callable[[Block], Result], block: Block, place: Place) -> Result:
    return question(block)


def _part_digest(block: Block, place: Place) -> str:
    return probe_digest(block.stored, block.stored_weights)


@contextmanager
def fit_resources() -> Iterator[ExitStack]:
    """Holds what a dataset starts."""
    with one_blas_thread(), ExitStack() as resources:
        yield resources
