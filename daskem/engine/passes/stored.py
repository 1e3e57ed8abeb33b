"""Passes that go by the data's own parts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from daskem.blocks import Block
from daskem.data.rows import Box, Rows
from daskem.engine.passes.jobs import Job, Passes, Result
from daskem.engine.passes.screening import Places, Screen
from daskem.protocols import Footprint
from daskem.runtime.threads import map_in_threads

if TYPE_CHECKING:
    from daskem.runtime.schedulers import Compute


@dataclass
class PartPasses(Passes):
    rows: Rows
    numbers: Sequence[int]
    """Of the parts to read."""
    places: Places
    screen: Screen
    compute: Callable[[], "Compute"]
    """Asked only for stored data, since Dask is slow to import."""

    def __post_init__(self) -> None:
        self.n_features = self.rows.n_features

    def n_parts(self, footprint: Footprint) -> int:
        return len(self.numbers)

    def splits_sequences(self, footprint: Footprint) -> bool:
        assert self.screen.sequence_starts is not None and self.places.first_rows is not None
        return not np.isin(self.places.first_rows[1:], self.screen.sequence_starts).all()

    def run(self, job: Job[Result]) -> Result:
        self.n_reads += 1
        parts, work = self.rows.parts, partial(_work, job, self.screen, self.places)
        if self.rows.in_memory:
            return reduce(job.merge, map_in_threads(lambda n: work(parts[n].read(), n, parts[n].region), self.numbers))
        from daskem.data.tasks import Tasks

        # Results wait in memory for their siblings, so large ones get few.
        fan_in = min(max(2**21 // job.footprint.n_sums, 2), 16)
        return Tasks(job.name, parts, self.rows.graph, work, self.numbers).reduced(job.merge, self.compute(), fan_in)


def _work(job: Job[Result], screen: Screen, places: Places, read: Block, number: int, region: Box | None) -> Result:
    return job(*screen(read, places.of(number, region)))
