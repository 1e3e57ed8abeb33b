"""The data of one fit: its passes, on whichever scheduler, and its sample."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from daskem.blocks import Survey, name_columns
from daskem.data import Chunk, Part, Rows
from daskem.engine.blas import one_blas_thread
from daskem.engine.evaluation import Evaluation, Request, evaluate
from daskem.engine.loop import no_rows_message
from daskem.engine.passes import ArrayPasses, BlockPasses, Listing, PartPasses, Passes
from daskem.engine.sampling import Sample, Sampling
from daskem.engine.screening import Holdout, Place, Screen, Screened
from daskem.protocols import Footprint

_SAMPLE_ROWS, _MAX_SAMPLE_VALUES = 2**18, 2**24
_SAMPLE_VALUES = 6 * _SAMPLE_ROWS
"""Merging holds about six samples at once, which must not make a worker of 500 MB spill."""


def sample_capacity(footprint: Footprint, n_features: int) -> int:
    usual = min(_SAMPLE_ROWS, _SAMPLE_VALUES // n_features)
    return max(usual, min(footprint.sample_rows, _MAX_SAMPLE_VALUES // n_features), 4 * footprint.n_components)


class Dataset:
    def __init__(self, rows: Rows, screen: Screen, resources: ExitStack) -> None:
        self.rows, self.screen, self._resources = rows, screen, resources
        resources.enter_context(screen.naming_columns())
        self.drawn: Sample | None = None
        self.seed = self.capacity = self._earlier_reads = 0

    @cached_property
    def _compute(self) -> Any:
        from daskem.engine.schedulers import scheduler  # Dask is slow to import, and data in memory does without

        return self._resources.enter_context(scheduler())

    @cached_property
    def places(self) -> list[Place]:
        shape, parts = self.rows.shape, self.rows.parts
        if self.screen.sequence_starts is None:
            return [Place(number, None, part.region, shape) for number, part in enumerate(parts)]
        firsts = np.cumsum([0, *self.part_lengths])
        return [Place(number, int(firsts[number])) for number in range(len(parts))]

    @cached_property
    def part_lengths(self) -> list[int]:
        """Of data with one axis of rows. They cost a pass where only reading tells."""
        parts = self.rows.parts
        if all(part.region is not None for part in parts):
            return [part.region[0].stop - part.region[0].start for part in parts if part.region]
        self._earlier_reads += 1
        anywhere = [(Place(number, None), part) for number, part in enumerate(parts)]
        return self._over(anywhere, Screen("drop", self.screen.feature_names)).run(Listing(_length))

    def _over(self, parts: Sequence[tuple[Place, Part]], screen: Screen) -> Passes:
        if self.rows.in_memory:
            return PartPasses(parts, self.rows.n_features, screen)
        from daskem.engine.graph import GraphPasses

        return GraphPasses(parts, self.rows.n_features, screen, self.rows.graph, self._compute)

    def some_parts(self, numbers: Sequence[int]) -> Passes:
        return self._over([(self.places[number], self.rows.parts[number]) for number in numbers], self.screen)

    @cached_property
    def source(self) -> Passes:
        """Passes that read the data where it lies."""
        if self.rows.in_memory:
            return ArrayPasses(self.rows.whole(), self.screen)
        if not self.rows.parts:
            raise ValueError(no_rows_message(0))
        return self.some_parts(range(len(self.rows.parts)))

    def restricted(self, holdout: Holdout) -> "Dataset":
        """One side of a split of the rows, on the same workers."""
        side = Dataset(self.rows, replace(self.screen, holdout=holdout), self._resources)
        if not self.rows.in_memory:
            side._compute, side.places = self._compute, self.places
        return side

    def begin(self, seed: int, capacity: int) -> None:
        """Settle how the data is to be sampled."""
        self.seed, self.capacity = seed, capacity

    def sample(self) -> Sample:
        """Drawn at the first call."""
        if self.drawn is None:
            self.drawn = self.source.run(sampling_of(self.source, self.seed, self.capacity))
            if self.drawn.n_rows == 0:
                raise ValueError(no_rows_message(self.drawn.n_masked))
        return self.drawn

    @cached_property
    def passes(self) -> Passes:
        """Over the sample instead, if that has turned out to hold every row."""
        is_held = self.drawn is not None and self.drawn.is_whole
        return BlockPasses(self.sample().block(), self.screen) if is_held else self.source

    def evaluate(self, requests: Sequence[Request]) -> list[Evaluation]:
        return evaluate(self.passes, requests)

    @property
    def is_exhausted(self) -> bool:
        return False

    @property
    def n_reads(self) -> int:
        return self._earlier_reads + self.source.n_reads

    def n_masked(self, evaluation: Evaluation) -> int:
        return evaluation.n_masked if self.drawn is None else self.drawn.n_masked

    @property
    def position(self) -> tuple[int, ...]:
        """What `restore` takes."""
        return (self.n_reads,)

    def restore(self, sample: Sample | None, position: tuple[int, ...]) -> None:
        self.drawn, self._earlier_reads = sample, position[0] - self.source.n_reads

    def probe(self) -> str:
        """A digest of data in memory, or of the first, middle and last part of stored data."""
        if self.rows.in_memory:
            return _digest(self.rows.whole())
        if not (n_parts := len(self.rows.parts)):
            raise ValueError(no_rows_message(0))
        return "".join(self.some_parts(sorted({0, n_parts // 2, n_parts - 1})).run(Listing(_part_digest)))


def sampling_of(passes: Passes, seed: int, capacity: int) -> Sampling:
    # Parts hand in several times their share, so that the sample is the same unless they are very uneven.
    n_parts = passes.n_parts(Sampling.footprint)
    footprint = Sampling.footprint._replace(n_sums=capacity * passes.n_features)  # so that few wait to be merged
    return Sampling(seed, capacity, capacity * min(8 / n_parts, 1.1) + 32, footprint=footprint)


def survey_of(sample: Sample, feature_names: tuple[str, ...] | None) -> Survey:
    if np.isnan(sample.low).any():
        columns = name_columns(np.flatnonzero(np.isnan(sample.low)), feature_names)
        raise ValueError(f"No row has a value in {columns}. Pick the other features with daskem.open(..., variables=).")
    return Survey(sample.block(), sample.low, sample.high, sample.n_rows, feature_names)


def _length(part: Screened) -> int:
    return part.n_read


def _digest(chunk: Chunk) -> str:
    digest = hashlib.sha256()
    for array in chunk.values, chunk.weights, chunk.mask:
        if array is not None:
            for start in range(0, len(array), 8192):  # so that any layout costs only a small copy
                digest.update(array[start : start + 8192].astype("<f8").tobytes())
    return digest.hexdigest()[:16]


def _part_digest(part: Screened) -> str:
    return _digest(Chunk(part.block.stored, part.block.stored_weights))


@contextmanager
def fit_resources() -> Iterator[ExitStack]:
    """Holds what a dataset starts."""
    with one_blas_thread(), ExitStack() as resources:
        yield resources
