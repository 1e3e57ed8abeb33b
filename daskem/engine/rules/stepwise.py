"""Stepwise EM: an M-step after every batch, from a running average of the batches' statistics.

A running average cannot undo a start made when only some of the clusters had arrived. So a sample of all
rows so far is kept, and the average is dropped when a fit to that sample is clearly better.
"""

import math

import numpy as np

from daskem.engine.loop import Rule, Run, Scored, Stopping
from daskem.engine.passes.dataset import survey_of
from daskem.engine.passes.evaluation import Evaluation, Request, evaluate
from daskem.engine.passes.jobs import BlockPasses
from daskem.engine.passes.sampling import Sample
from daskem.engine.starts.search import Search
from daskem.protocols import Model
from daskem.records import Record, Tree
from daskem.statistics import add, scale


class Reservoir(Record):
    samples: tuple[Sample, ...]
    """Together a sample of all rows so far. Joining them after every batch would cost more than the batch."""
    surveyed: Sample | None = None
    """What the last review knew of the data, from which the model takes settings such as its floors."""
    n_reviewed: int = 0

    def joined(self) -> Sample:
        return self.samples[0].joined(*self.samples[1:])

    def with_sample(self, sample: Sample) -> Reservoir:
        grown = self.replace(samples=(*self.samples, sample))
        if len(grown.samples) > 256 or sum(len(each.rows) for each in grown.samples) > 2 * sample.capacity:
            return self.replace(samples=(grown.joined(),))
        return grown


class Stepwise(Rule):
    """`Run.best` holds the newest parameters, with running totals in place of an evaluation.

    A run without a reservoir goes on from an earlier fit whose rows are gone, and is never started over.
    """

    def __init__(self, model: Model, decay: float, searches: bool) -> None:
        super().__init__(model, Stopping(0, max_iter=2**62))
        self.decay, self.searches = decay, searches
        self._surveyed: Sample | None = None

    def request(self, run: Run) -> Request:
        self._prepare(run.memory)
        return super().request(run)

    def _prepare(self, reservoir: Reservoir | None) -> None:
        if reservoir is not None and (sample := reservoir.surveyed) is not None and sample is not self._surveyed:
            self.model, self._surveyed = self.model.prepared(lambda: survey_of(sample, None)), sample

    def step(self, run: Run, evaluation: Evaluation) -> Run:
        if evaluation.statistics is None and run.best is not None:  # a batch without rows
            totals = run.best.evaluation.as_given().joined(evaluation.replace(sample=None)).counted()
            return run.replace(best=run.best.replace(evaluation=totals), history=(*run.history, run.best.objective))
        return super().step(run, evaluation)

    def advance(self, run: Run, scored: Scored) -> Run:
        batch, sample = scored.evaluation.as_given().replace(sample=None), scored.evaluation.sample
        assert sample is not None
        if not math.isfinite(scored.objective):
            return run.replace(stop_reason="not_finite")
        if run.best is None:
            return self._moved(run.candidate, batch, Reservoir((sample,), None, sample.n_rows))
        before = run.best.evaluation.as_given()
        totals = batch.joined(before)  # about the newest centres
        if self.decay < 1:  # the batch gets more than its share
            step = (batch.weight / totals.weight) ** self.decay
            old, new = (1 - step) * totals.weight / before.weight, step * totals.weight / batch.weight
            totals = totals.replace(
                statistics=add(scale(batch.statistics, new), scale(before.statistics, old)),
                log_likelihood=new * batch.log_likelihood + old * before.log_likelihood,
            )
        after = self._moved(run.candidate, totals, run.memory and run.memory.with_sample(sample))
        surprise = before.log_likelihood / before.weight * batch.weight - batch.log_likelihood
        is_surprising = surprise > max(0.05 * totals.weight, batch.weight)
        is_due = run.memory is not None and (totals.n_rows >= 2 * run.memory.n_reviewed or is_surprising)
        return self._reviewed(after) if is_due else after

    def _moved(self, params: Tree, totals: Evaluation, reservoir: Reservoir | None) -> Run:
        totals = totals.counted()
        params = self.model.m_step(params, totals.statistics)
        objective = (totals.log_likelihood + self.model.log_prior(params)) / totals.weight
        return Run(params, Scored(params, objective, totals), memory=reservoir)

    def _reviewed(self, run: Run) -> Run:
        """The run, started over from its sample if that is clearly better."""
        sample, totals, params = run.memory.joined(), run.accepted.evaluation, run.candidate
        footprint = self.model.footprint(sample.rows.n_features)
        small = sample.thinned(footprint.sample_rows)
        run = run.replace(memory=Reservoir((sample,), small, totals.n_rows))
        self._prepare(run.memory)
        # The sample forgets nothing, where the user may want the past forgotten.
        if self.decay < 1 or footprint.is_crowded:
            return run
        rng, rows = np.random.default_rng([sample.seed, totals.n_rows]), sample.block()
        if self.searches:
            search = Search(self.model, small.block(), totals.n_rows // 4, rng)
            rivals = search.attempt(params, 30), search.best_start()
            params = search.improved(max(rivals, key=lambda trial: trial.merit), 2).params
        # A fit to a sample beats even the truth there, by half a unit for each parameter.
        chance = 0.0 if sample.is_whole else 0.5 * footprint.n_sums / len(rows)
        search = Search(self.model, rows, totals.n_rows, rng)
        refitted = search.attempt(params, 50, max(chance, 1e-4))
        if not refitted.merit > search.attempt(run.candidate, 0).merit + chance:
            return run
        (on_sample,) = evaluate(BlockPasses(rows), [Request(self.model, refitted.params)])
        totals = totals.replace(statistics=on_sample.statistics, log_likelihood=on_sample.log_likelihood)
        return self._moved(refitted.params, totals, run.memory).replace(history=run.history)

    def concluded(self, run: Run) -> Run:
        """The objective is estimated anew, because the running one is mostly that of older parameters."""
        if run.stop_reason is not None:
            return run
        if run.memory.n_reviewed < run.accepted.evaluation.n_rows:
            run = self._reviewed(run)
        (on_sample,) = evaluate(BlockPasses(run.memory.joined().block()), [Request(self.model, run.candidate)])
        totals = run.accepted.evaluation.replace(log_likelihood=on_sample.log_likelihood)
        objective = (totals.log_likelihood + self.model.log_prior(run.candidate)) / totals.weight
        best = Scored(run.candidate, objective, totals)
        return super().concluded(run.replace(best=best, history=(*run.history[:-1], objective)))
