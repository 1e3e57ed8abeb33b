"""A fit for each group of rows. All groups share every read."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

from daskem.data.rows import Label
from daskem.engine.fitting import Fit, Fitting, Problem
from daskem.engine.passes.dataset import Dataset, sample_capacity, sampling_of
from daskem.engine.passes.evaluation import e_step_job
from daskem.engine.passes.grouping import ByGroup
from daskem.engine.passes.jobs import Job, Passes
from daskem.engine.passes.sampling import Sample
from daskem.protocols import Footprint

_SHARE_OF_A_SAMPLE = 4
"""A group's sample is so many times smaller than a whole fit's, where the model allows."""


@dataclass
class _GroupPasses(Passes):
    whole: Passes
    label: Label

    def __post_init__(self) -> None:
        self.n_features = self.whole.n_features

    def run[Result](self, job: Job[Result]) -> Result:
        return self.whole.run(ByGroup({self.label: job}, True, job.footprint))[self.label]

    def n_parts(self, footprint: Footprint) -> int:
        return self.whole.n_parts(footprint)


class _Group(Dataset):
    def __init__(self, whole: Dataset, label: Label, sample: Sample) -> None:
        super().__init__(whole.rows, whole.screen, ExitStack())
        self.whole, self.label, self.drawn = whole, label, sample

    @cached_property
    def reads(self) -> Passes:
        return _GroupPasses(self.whole.reads, self.label)

    def batches(self, n_rows: int) -> list[Passes]:
        return super().batches(n_rows) if self.sample().is_whole else [self.reads]

    @property
    def n_reads(self) -> int:
        return self.whole.n_reads


def sample_groups(problem: Problem, data: Dataset, seed: int) -> dict[Label, Sample]:
    """Rows without a group are left out. Any group may lie in one part, so each part hands in a whole sample."""
    footprint, n_features = problem.model.footprint(data.rows.n_features), data.rows.n_features
    capacity = sample_capacity(footprint, n_features)
    capacity = min(capacity, max(capacity // _SHARE_OF_A_SAMPLE, footprint.sample_rows))
    job = replace(sampling_of(data.reads, seed, capacity, footprint.lists_codes), rows_per_part=1.1 * capacity + 32)
    data.reader.reads_again = True
    return data.reads.run(ByGroup(job, True, job.footprint))


def fit_groups(problem: Problem, data: Dataset, samples: dict[Label, Sample], seed: int) -> dict[Label, Fit]:
    fittings = {}
    for label, sample in samples.items():
        try:
            fittings[label] = Fitting([problem], _Group(data, label, sample), seed, None)
        except ValueError as error:
            raise ValueError(f"In the class {label!r}: {error}") from error
    while active := {label: requests for label, each in fittings.items() if (requests := each.requests())}:
        jobs = {label: e_step_job(data.reads, active[label]) for label in active if not samples[label].is_whole}
        footprint = max((job.footprint for job in jobs.values()), default=Job.footprint)
        read = data.reads.run(ByGroup(jobs, True, footprint)) if jobs else {}
        for label, requests in active.items():
            fittings[label].advance(read[label] if label in jobs else fittings[label].data.evaluate(requests))
    return {label: each.outcome(0) for label, each in fittings.items()}
