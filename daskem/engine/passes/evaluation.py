"""The E-step as a pass. One read serves any number of models and parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from daskem.blocks import Block
from daskem.engine.passes.evidence import Evidence, amount, together
from daskem.engine.passes.jobs import Job, Listing, Passes
from daskem.engine.passes.sampling import Sample, Sampling
from daskem.engine.passes.screening import Place
from daskem.protocols import Footprint, Model, SequenceModel
from daskem.records import Array, Record, Tree
from daskem.statistics import add, scale

N_WORST_ROWS = 512

type Contexts = Sequence[Sequence[Tree]]


class Request(NamedTuple):
    model: Model
    params: Tree
    worst_below: float | None = None
    """Bring back the worst-fitted rows among those that score below this."""
    reweigh: Callable[[Block, Place], Array] | None = None
    """Gives the rows other weights."""


class WorstRows(Record):
    rows: Block
    scores: Array

    def trimmed(self) -> WorstRows:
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

    def joined(self, later: WorstRows) -> WorstRows:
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
    evidence: Evidence | None = None
    unit: float = 1.0
    """How much of the data's own weights one unit of `weight` is."""

    def counted(self) -> Evaluation:
        """In the unit in which the weight is the amount of evidence."""
        is_counted = self.evidence is None or self.weight == 0
        return self if is_counted else self._in_unit(self.unit * self.weight / amount(self.evidence, self.weight))

    def as_given(self) -> Evaluation:
        """In the data's own unit, in which evaluations can be joined."""
        return self._in_unit(1.0)

    def _in_unit(self, unit: float) -> Evaluation:
        if (factor := self.unit / unit) == 1:
            return self
        worst = self.worst and WorstRows(
            self.worst.rows.replace(stored_weights=self.worst.rows.weights * factor), self.worst.scores
        )
        statistics, log_likelihood = scale(self.statistics, factor), factor * self.log_likelihood
        return self.replace(
            statistics=statistics, log_likelihood=log_likelihood, weight=factor * self.weight, worst=worst, unit=unit
        )

    def joined(self, later: Evaluation) -> Evaluation:
        return Evaluation(
            _either(add, self.statistics, later.statistics),
            self.log_likelihood + later.log_likelihood,
            self.weight + later.weight,
            self.n_rows + later.n_rows,
            self.n_masked + later.n_masked,
            _either(WorstRows.joined, self.worst, later.worst),
            _either(Sample.joined, self.sample, later.sample),
            (self.evidence or later.evidence)
            and together((self.evidence, self.weight), (later.evidence, later.weight)),
        )


def _either[Result](
    join: Callable[[Result, Result], Result], earlier: Result | None, later: Result | None
) -> Result | None:
    return later if earlier is None else earlier if later is None else join(earlier, later)


@dataclass(frozen=True)
class _EStep(Job[list[Evaluation]]):
    name: ClassVar = "e-step"
    requests: Sequence[Request]
    contexts: Contexts | None
    sampling: Sampling | None
    footprint: Footprint

    def __call__(self, block: Block, place: Place) -> list[Evaluation]:
        sample = None if self.sampling is None else self.sampling(block, place)
        given, counts, results = block, (block.n_observed, place.n_read - block.n_observed), []
        for number, (model, params, worst_below, reweigh) in enumerate(self.requests):
            block = given if reweigh is None else given.replace(stored_weights=reweigh(given, place))
            totals = block.total(block.stored_weights), *counts
            context = () if self.contexts is None else (self.contexts[number][place.part],)
            statistics, log_likelihood, worst = None, 0.0, None
            if len(block):
                statistics, log_likelihood = model.e_step(params, block, *context)
                if worst_below is not None and (scores := model.score_rows(params, block)) is not None:
                    below = np.flatnonzero(scores < worst_below)
                    worst = WorstRows(block[below], scores[below]).trimmed()
            results.append(Evaluation(statistics, float(log_likelihood), *totals, worst, sample, place.evidence))
        return results

    @staticmethod
    def merge(earlier: list[Evaluation], later: list[Evaluation]) -> list[Evaluation]:
        return [a.joined(b) for a, b in zip(earlier, later, strict=True)]


def _summaries(requests: Sequence[tuple[SequenceModel, Tree]], block: Block, place: Place) -> list[Tree]:
    return [model.summarize(params, block) for model, params in requests]


def find_contexts(
    passes: Passes, requests: Sequence[tuple[SequenceModel, Tree]], footprint: Footprint
) -> Contexts | None:
    """For each request and part, what the part must know of the others. None where that is nothing."""
    if not passes.splits_sequences(footprint):
        return None
    by_part = passes.run(Listing(partial(_summaries, requests), footprint))
    return [
        model.connect(params, summaries)
        for (model, params), summaries in zip(requests, zip(*by_part, strict=True), strict=True)
    ]


def e_step_job(passes: Passes, requests: Sequence[Request], sampling: Sampling | None = None) -> Job[list[Evaluation]]:
    footprints = [request.model.footprint(passes.n_features) for request in requests]
    footprint = Footprint(sum(each.operations for each in footprints), sum(each.n_sums for each in footprints))
    sequential = [(model, params) for model, params, *_ in requests if isinstance(model, SequenceModel)]
    return _EStep(requests, find_contexts(passes, sequential, footprint) if sequential else None, sampling, footprint)


def evaluate(passes: Passes, requests: Sequence[Request], sampling: Sampling | None = None) -> list[Evaluation]:
    return passes.run(e_step_job(passes, requests, sampling))
