"""The E-step as a pass. One read serves any number of models and parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from daskem.blocks import Block
from daskem.engine.passes import Job, Listing, Passes
from daskem.engine.sampling import Sample, Sampling
from daskem.engine.screening import Screened
from daskem.protocols import Footprint, Model, SequenceModel
from daskem.records import Array, Record, Tree
from daskem.statistics import add

N_WORST_ROWS = 512


class Request(NamedTuple):
    model: Model
    params: Tree
    worst_below: float | None = None
    """Bring back the worst-fitted rows among those that score below this."""


class WorstRows(Record):
    rows: Block
    scores: Array

    def trimmed(self) -> "WorstRows":
        kept = np.sort(np.argsort(self.scores, kind="stable")[:N_WORST_ROWS])
        return WorstRows(self.rows[kept], self.scores[kept])

    def stand_ins(self, sample: Block, model: Model, params: Tree) -> Array:
        """Which of a sample's rows stand for these, given the parameters under which they are the worst."""
        scores = model.score_rows(params, sample)
        assert scores is not None
        result: Array = scores <= self.scores.max()
        return result

    def joined_to(self, sample: Block, model: Model, params: Tree) -> Block:
        return Block.joined([sample[~self.stand_ins(sample, model, params)], self.rows])

    def joined(self, later: "WorstRows") -> "WorstRows":
        return WorstRows(Block.joined([self.rows, later.rows]), np.append(self.scores, later.scores)).trimmed()


class Evaluation(Record):
    """What some rows say of one set of parameters."""

    statistics: Tree | None
    """None where there were no rows."""
    log_likelihood: float
    weight: float
    n_rows: int
    n_masked: int
    worst: WorstRows | None = None
    sample: Sample | None = None

    def joined(self, later: "Evaluation") -> "Evaluation":
        return Evaluation(
            _either(add, self.statistics, later.statistics),
            self.log_likelihood + later.log_likelihood,
            self.weight + later.weight,
            self.n_rows + later.n_rows,
            self.n_masked + later.n_masked,
            _either(WorstRows.joined, self.worst, later.worst),
            _either(Sample.joined, self.sample, later.sample),
        )


def _either(join: Any, earlier: Any, later: Any) -> Any:
    return later if earlier is None else earlier if later is None else join(earlier, later)


@dataclass(frozen=True)
class _EStep(Job[list[Evaluation]]):
    name: ClassVar = "e-step"
    requests: Sequence[Request]
    contexts: Sequence[Sequence[Any]] | None
    sampling: Sampling | None
    footprint: Footprint

    def __call__(self, part: Screened) -> list[Evaluation]:
        sample = None if self.sampling is None else self.sampling(part)
        results = []
        for number, (model, params, worst_below) in enumerate(self.requests):
            context = () if self.contexts is None else (self.contexts[number][part.place.part],)
            statistics, log_likelihood, worst = None, 0.0, None
            if len(part.block):
                statistics, log_likelihood = model.e_step(params, part.block, *context)
                if worst_below is not None and (scores := model.score_rows(params, part.block)) is not None:
                    below = np.flatnonzero(scores < worst_below)
                    worst = WorstRows(part.block[below], scores[below]).trimmed()
            n_masked = part.n_read - part.n_rows
            results.append(
                Evaluation(statistics, float(log_likelihood), part.weight, part.n_rows, n_masked, worst, sample)
            )
        return results

    @staticmethod
    def merge(earlier: list[Evaluation], later: list[Evaluation]) -> list[Evaluation]:
        return [a.joined(b) for a, b in zip(earlier, later, strict=True)]


def _summaries(requests: Sequence[tuple[SequenceModel, Tree]], part: Screened) -> list[Any]:
    return [model.summarize(params, part.block) for model, params in requests]


def find_contexts(passes: Passes, requests: Sequence[tuple[SequenceModel, Tree]], footprint: Footprint) -> Any:
    """For each request and part, what the part must know of the others. None where that is nothing."""
    if not passes.splits_sequences(footprint):
        return None
    by_part = passes.run(Listing(partial(_summaries, requests), footprint))
    return [
        model.connect(params, summaries)
        for (model, params), summaries in zip(requests, zip(*by_part, strict=True), strict=True)
    ]


def evaluate(passes: Passes, requests: Sequence[Request], sampling: Sampling | None = None) -> list[Evaluation]:
    footprints = [request.model.footprint(passes.n_features) for request in requests]
    footprint = Footprint(sum(each.operations for each in footprints), sum(each.n_sums for each in footprints))
    sequential = [(model, params) for model, params, _ in requests if isinstance(model, SequenceModel)]
    contexts = find_contexts(passes, sequential, footprint) if sequential else None
    return passes.run(_EStep(requests, contexts, sampling, footprint))
