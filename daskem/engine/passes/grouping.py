"""A job for each group of rows, in one read."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskem.blocks import Block
from daskem.data.rows import Label
from daskem.engine.passes.jobs import Job
from daskem.engine.passes.screening import Place
from daskem.protocols import Footprint

GROUPS = "daskem groups"
"""The side column."""


def _split(block: Block, place: Place, skips_nulls: bool) -> Iterator[tuple[Label, Block, Place]]:
    groups = block.side[GROUPS]
    is_null = (groups != groups) | (np.equal(groups, np.array(None)) if groups.dtype == object else False)
    if is_null.any() and not skips_nulls:
        raise ValueError("Some rows have no group. Give them a label, or leave them out with a mask.")
    labels, members = np.unique(groups[present := np.flatnonzero(~is_null)], return_inverse=True)
    in_groups = np.split(present[np.argsort(members, kind="stable")], np.cumsum(np.bincount(members))[:-1])
    positions = np.arange(len(block)) if place.kept is None else np.flatnonzero(place.kept)
    for label, rows in zip(labels.tolist(), in_groups, strict=False):
        own = block[rows]
        evidence = place.evidence and place.evidence.of_some(own, block)
        side = {name: column for name, column in own.side.items() if name != GROUPS}
        yield label, own.replace(side=side), place._replace(kept=positions[rows], evidence=evidence)


@dataclass(frozen=True)
class ByGroup[Result](Job[dict[Label, Result]]):
    """One job for every group, or else one for each of some. Rows of other groups count as masked."""

    jobs: Job[Result] | Mapping[Label, Job[Result]]
    skips_nulls: bool = False
    footprint: Footprint = Job.footprint

    def __call__(self, block: Block, place: Place) -> dict[Label, Result]:
        split, jobs = _split(block, place, self.skips_nulls), self.jobs
        if isinstance(jobs, Job):
            return {label: jobs(*own) for label, *own in split}  # type: ignore[arg-type]
        return {label: jobs[label](*own) for label, *own in split if label in jobs}  # type: ignore[arg-type]

    @property
    def merge(self) -> Callable[[dict[Label, Result], dict[Label, Result]], dict[Label, Result]]:  # type: ignore[override]
        return partial(_merged, (self.jobs if isinstance(self.jobs, Job) else next(iter(self.jobs.values()))).merge)


def _merged[Result](
    merge: Callable[[Result, Result], Result], earlier: dict[Label, Result], later: dict[Label, Result]
) -> dict[Label, Result]:
    return earlier | {label: merge(earlier[label], each) if label in earlier else each for label, each in later.items()}
