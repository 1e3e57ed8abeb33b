"""Passes that go by the data's own parts."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING

from daskem.blocks import Block
from daskem.data.rows import Box, Rows, RowWork
from daskem.engine.passes.digests import part_digest
from daskem.engine.passes.jobs import Job, Listing, Passes
from daskem.engine.passes.screening import Place, Places, Screen
from daskem.protocols import Footprint
from daskem.runtime.threads import map_in_threads

if TYPE_CHECKING:
    from daskem.data.cache import Cache
    from daskem.runtime.schedulers import Compute

type Screening = Callable[[Block, Place], tuple[Block, Place]]


class Reader:
    """Reads stored rows for all passes of a fit."""

    def __init__(self, rows: Rows, resources: ExitStack) -> None:
        self.rows, self._resources = rows, resources
        self.is_watching = False
        """Whether passes carry a digest of their rows, which must be that of every earlier pass."""
        self.reads_again = False
        """Whether more passes follow, for which costly parts are kept."""
        self._digests: dict[Sequence[int], int] = {}

    @cached_property
    def _compute(self) -> Compute:
        from daskem.runtime.schedulers import scheduler  # Dask is slow to import, and data in memory does without

        return self._resources.enter_context(scheduler())

    @cached_property
    def _cache(self) -> Cache | None:
        from daskem.data.cache import cache_for
        from daskem.runtime.schedulers import client_of

        parts = self.rows.parts
        if not (self.rows.may_be_cached and (parts[0].is_costly or parts[-1].is_costly)):
            return None
        return self._resources.enter_context(cache_for(client_of(self._compute)))

    def run[Result](self, job: Job[Result], work: RowWork[Result], numbers: Sequence[int]) -> Result:
        from daskem.data.tasks import reduce_parts

        rows, merge = self.rows, partial(_merge_with_digests, job.merge)
        watched = partial(_with_digest, work, self.is_watching, rows.keeps_order)
        cache = self._cache if self.reads_again else None
        result: Result
        result, digest = reduce_parts(
            job.name, rows.parts, rows.graph, watched, merge, self._compute, numbers, job.footprint.n_sums, cache
        )
        if self.is_watching and self._digests.setdefault(numbers, digest) != digest:
            raise ValueError(
                "The data changed between two passes of the fit: it was rewritten, or is computed anew with another "
                "outcome. Fit a copy that stays as it is."
            )
        return result

    def digest(self, numbers: Sequence[int]) -> int:
        if numbers not in self._digests:
            self.is_watching = True
            self.run(Listing(lambda block, place: None), _nothing, numbers)
        return self._digests[numbers]


def _nothing(block: Block, number: int, region: Box | None) -> list[None]:
    return []


def _with_digest[Result](
    work: RowWork[Result], is_wanted: bool, keeps_order: bool, block: Block, number: int, region: Box | None
) -> tuple[Result, int]:
    digest = part_digest(block, number, keeps_order) if is_wanted else 0
    return work(block, number, region), digest


def _merge_with_digests[Result](
    merge: Callable[[Result, Result], Result], earlier: tuple[Result, int], later: tuple[Result, int]
) -> tuple[Result, int]:
    return merge(earlier[0], later[0]), (earlier[1] + later[1]) % 2**64


@dataclass
class PartPasses(Passes):
    reader: Reader
    numbers: range | tuple[int, ...]
    """Of the parts to read."""
    places: Places
    screen: Screening

    def __post_init__(self) -> None:
        self.rows, self.n_features = self.reader.rows, self.reader.rows.n_features

    def digest(self) -> int:
        return self.reader.digest(self.numbers)

    def n_parts(self, footprint: Footprint) -> int:
        return len(self.numbers)

    def splits_sequences(self, footprint: Footprint) -> bool:
        assert isinstance(self.screen, Screen) and self.screen.sequences is not None
        sequences = self.screen.sequences
        if (cuts := self.places.first_rows) is None or len(cuts) == 1:
            return False
        return not len(sequences.starts) or bool((sequences.first_rows(sequences.of_rows(cuts)) != cuts).any())

    def run[Result](self, job: Job[Result]) -> Result:
        self.n_reads += 1
        parts, work = self.rows.parts, partial(_work, job, self.screen, self.places)
        if self.rows.in_memory:
            return reduce(job.merge, map_in_threads(lambda n: work(parts[n].read(), n, parts[n].region), self.numbers))
        return self.reader.run(job, work, self.numbers)


def _work[Result](
    job: Job[Result], screen: Screening, places: Places, read: Block, number: int, region: Box | None
) -> Result:
    return job(*screen(read, places.of(number, region)))
