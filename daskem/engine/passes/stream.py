"""Data that is read once, batch by batch."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from daskem.data import Rows
from daskem.engine.loop import no_rows_message
from daskem.engine.passes.dataset import Dataset, sampling_of
from daskem.engine.passes.evaluation import Evaluation, Request, evaluate
from daskem.engine.passes.jobs import ArrayPasses, Passes
from daskem.engine.passes.sampling import Sample
from daskem.engine.passes.screening import Screen

_N_BATCHES = 32


def evaluate_batch(
    batch: Passes, requests: Sequence[Request], seed: int, capacity: int, offset: int
) -> list[Evaluation]:
    """Together with a sample of the batch, which follows `offset` rows in its stream."""
    return evaluate(batch, requests, replace(sampling_of(batch, seed, capacity), offset=offset))


class Stream(Dataset):
    """A dataset's parts in shuffled batches, or else `rows` and then each of `later` as one batch."""

    reads_once = True

    def __init__(self, rows: Rows, screen: Screen, resources: ExitStack, later: Iterable[Rows] | None = None) -> None:
        super().__init__(rows, screen, resources)
        self._later = later
        self._batches: Iterator[Passes] = iter(())
        self._current: Passes | None = None
        self._n_done = self._n_skipped_rows = self._n_rows_read = self._digest_so_far = 0

    def _all_batches(self) -> Iterator[Passes]:
        rng = np.random.default_rng(self.seed)
        if self._later is not None:
            for rows in itertools.chain([self.rows], self._later):
                with ExitStack() as resources:
                    batch = Dataset(rows, self.screen, resources)
                    batch.reader.is_watching = self.reader.is_watching
                    yield batch.reads
        elif self.rows.in_memory:
            whole = self.rows.whole()
            n_batches = min(max(len(whole) // 2048, 1), _N_BATCHES)
            for offset in rng.permutation(n_batches):  # interleaved, so that sorted rows do no harm
                yield ArrayPasses(whole[offset::n_batches], self.screen)
        else:
            order = rng.permutation(len(self.rows.parts))
            for numbers in np.array_split(order, min(max(len(order) // 4, 1), _N_BATCHES)):
                yield self.some_parts(tuple(np.sort(numbers).tolist()))

    def begin(self, seed: int, capacity: int) -> None:
        super().begin(seed, capacity)
        self._batches, n_done, self._n_done = self._all_batches(), self._n_done, 0
        self._current = next(self._batches, None)
        while self._n_done < n_done and self._current is not None:  # those that a checkpoint has seen
            self._advance()

    def _advance(self) -> None:
        assert self._current is not None
        if self.reader.is_watching:
            self._digest_so_far = (31 * self._digest_so_far + self._current.digest()) % 2**64
        self._n_done, self._current = self._n_done + 1, next(self._batches, None)

    def digest(self) -> int:
        return self._digest_so_far

    def sample(self) -> Sample:
        """Of the first batch that has rows."""
        while self.drawn is None:
            if self._current is None:
                raise ValueError(no_rows_message(self._n_skipped_rows))
            sample = self._current.run(sampling_of(self._current, self.seed, self.capacity))
            if sample.n_rows:
                self.drawn = sample
            else:
                self._n_skipped_rows += sample.n_masked
                self._advance()
        return self.drawn

    def evaluate(self, requests: Sequence[Request]) -> list[Evaluation]:
        self.sample()
        assert self._current is not None
        evaluations = evaluate_batch(self._current, requests, self.seed, self.capacity, self._n_rows_read)
        evaluations = [each.replace(n_masked=each.n_masked + self._n_skipped_rows) for each in evaluations]
        self._n_rows_read += evaluations[0].n_rows + evaluations[0].n_masked
        self._n_skipped_rows = 0
        self._advance()  # only now, because an iterator may hand out the same buffer again
        return evaluations

    @property
    def is_exhausted(self) -> bool:
        return self._current is None

    @property
    def n_reads(self) -> int:
        return 1

    def n_masked(self, evaluation: Evaluation) -> int:
        return evaluation.n_masked

    @property
    def position(self) -> tuple[int, ...]:
        return self._n_done, self._n_skipped_rows, self._n_rows_read

    def restore(self, sample: Sample | None, position: tuple[int, ...]) -> None:
        self.drawn, (self._n_done, self._n_skipped_rows, self._n_rows_read) = sample, position
