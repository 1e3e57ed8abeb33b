"""Whole fits: from a sample to starts, through the loop, to results. Several fits share every read."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from daskem.blocks import Block, Survey
from daskem.engine.checkpoint import Checkpoint
from daskem.engine.limits import refuse_if_too_large
from daskem.engine.loop import CONVERGED, Rule, Run, Stopping, advance_all, iterate, requests_of
from daskem.engine.passes.dataset import Dataset, sample_capacity, survey_of
from daskem.engine.passes.evaluation import Evaluation, Request
from daskem.engine.passes.sampling import Sample
from daskem.engine.rules.accelerated import Accelerated
from daskem.engine.rules.corrected import Corrected
from daskem.engine.rules.plain import PlainEM, Sparing
from daskem.engine.rules.stepwise import Stepwise
from daskem.engine.starts.starting import Starter
from daskem.engine.starts.warming import tuned_for_passes, warmed_up
from daskem.protocols import Model
from daskem.records import Array, Tree

logger = logging.getLogger("daskem")

type Algorithm = Literal["auto", "em", "online"]
type Start = Callable[[Any, Callable[[], Block], np.random.Generator], Tree]
"""Makes the user's start from the prepared model, a function that gives a sample, and random numbers."""
_WORTH_A_PASS, _WORTH_ALL_PASSES = 0.1, 0.02
"""Shares of what a large model gains by the rows' accidents: for one more pass, and for all that would follow."""
_AMPLE_ROWS = 500
"""For each component of a crowded model. More make a pass dearer, and so do not lower what it has to gain."""


def given_start(params: Tree, *unused: object) -> Tree:
    """With its parameters bound, it is a `Start`."""
    return params


@dataclass(frozen=True)
class Problem:
    model: Model
    algorithm: Algorithm = "auto"
    stopping: Stopping = Stopping()
    n_init: int = 1
    start: Start | None = None
    learning_decay: float = 1.0


@dataclass(frozen=True)
class Progress:
    """What a callback is told after each pass."""

    iteration: int
    """0 for the pass that scores the start."""
    n_passes: int
    """Full reads of the data so far."""
    objective: float
    """The best so far, for each row."""
    remaining: float
    """An estimate of what is left to gain."""
    params: Tree


@dataclass(frozen=True)
class Fit:
    """The outcome of EM. Everything describes `params`."""

    model: Any
    params: Tree
    evaluation: Evaluation
    objective: float
    log_likelihood: float
    """The weighted total over all rows."""
    history: Array
    stop_reason: str
    n_passes: int
    n_samples: int
    n_masked: int
    total_weight: float
    sample: Sample | None = None

    @staticmethod
    def of(model: Model, run: Run, n_passes: int, n_masked: int, sample: Sample | None = None) -> Fit:
        best, evaluation = run.accepted, run.accepted.evaluation
        return Fit(
            model=model,
            params=best.params,
            evaluation=evaluation,
            objective=best.objective,
            log_likelihood=evaluation.log_likelihood,
            history=np.array(run.history),
            stop_reason=run.stop_reason or "end_of_data",
            n_passes=n_passes,
            n_samples=evaluation.n_rows,
            n_masked=n_masked,
            total_weight=evaluation.weight,
            sample=sample,
        )

    def concluded(self) -> Fit:
        model, statistics = self.model.concluded(self.params, self.evaluation.statistics)
        return replace(self, model=model, evaluation=self.evaluation.replace(statistics=statistics))

    @property
    def converged(self) -> bool:
        return self.stop_reason in CONVERGED

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1


class Fitting:
    """Problems on one dataset, with a run for each start of each."""

    def __init__(self, problems: Sequence[Problem], data: Dataset, seed: int, checkpoint: Checkpoint | None) -> None:
        n_features = data.rows.n_features
        footprints = [problem.model.footprint(n_features) for problem in problems]
        self.owners = [number for number, problem in enumerate(problems) for _ in range(_n_runs(problem))]
        n_rows = None if data.rows.shape is None or data.reads_once else math.prod(data.rows.shape)
        refuse_if_too_large([footprints[owner] for owner in self.owners], n_features, n_rows)
        self.problems, self.data, self.checkpoint = problems, data, checkpoint
        data.reader.is_watching = checkpoint is not None or not data.reads_once
        data.reader.reads_again = not data.reads_once
        seed, runs = checkpoint.resume(data, seed) if checkpoint else (seed, [])
        if runs and len(runs) != len(self.owners):  # version 0.1.0 went on with the best search alone
            self.owners = list(range(len(problems)))
        data.lists_codes = problems[0].algorithm != "online" and any(each.lists_codes for each in footprints)
        data.begin(seed, max(sample_capacity(footprint, n_features) for footprint in footprints))
        if checkpoint and data.reads_once:  # no later pass will see the rows again
            checkpoint.confirm(data)
        self._survey: Survey | None = None
        self._starters: dict[int, Starter] = {}
        self.models = [problem.model.prepared(self.survey) for problem in problems]
        self.rules = [self._rule(owner) for owner in self.owners]
        self.runs = runs or [Run(self._start(number)) for number in range(len(self.owners))]
        for number, run in enumerate(runs):
            self.rules[number].request(run)  # a rule may take its model from the run, also from a finished one
            if run.stop_reason == "max_iter" and len(run.history) <= self.rules[number].stopping.max_iter:
                self.runs[number] = run.replace(stop_reason=None)

    def sample(self) -> Sample:
        is_new, sample = self.data.drawn is None, self.data.sample()
        if is_new and self.checkpoint:
            self.checkpoint.save(self.data, self.data.seed, [])
        return sample

    def survey(self) -> Survey:
        if self._survey is None:
            rows = self.data.rows
            self._survey = replace(survey_of(self.sample(), rows.feature_names), labels=rows.labels_by_feature)
            if self.problems[0].algorithm != "online":
                self._survey = replace(self._survey, e_step=self._statistics)
        return self._survey

    def _statistics(self, model: Model, params: Tree) -> Tree:
        return self.data.evaluate([Request(model, params)])[0].counted().statistics

    def _starter(self, owner: int) -> Starter:
        if owner not in self._starters:
            self._starters[owner] = Starter(self.models[owner], self.sample())
        return self._starters[owner]

    def _rule(self, owner: int) -> Rule:
        problem, model = self.problems[owner], self.models[owner]
        if problem.algorithm == "online":
            return Stepwise(model, problem.learning_decay, searches=problem.start is None)
        if problem.algorithm == "em":
            return PlainEM(model, problem.stopping)
        starter, stopping = self._starter(owner), problem.stopping
        n_sums, n_rows = starter.footprint.n_sums, starter.sample.amount
        if starter.footprint.is_crowded:
            n_rows = min(n_rows, _AMPLE_ROWS * starter.footprint.n_components)
            return Sparing(model, stopping.above_chance(n_sums, n_rows, _WORTH_A_PASS))
        if starter.large is None:
            return Accelerated(model, stopping)
        if n_sums > n_rows and starter.footprint.n_components > 1:
            stopping = stopping.above_chance(n_sums, n_rows, _WORTH_ALL_PASSES)
        reconsider = None if problem.start else starter.reconsider
        return Corrected(model, stopping, starter.large, starter.sample.n_rows, reconsider)

    def _start(self, number: int) -> Tree:
        owner = self.owners[number]
        problem, model = self.problems[owner], self.models[owner]
        rng = np.random.default_rng([self.data.seed, turn := number - self.owners.index(owner)])
        is_crowded = self._is_crowded(owner)
        if problem.start:
            params = problem.start(model, lambda: self._starter(owner).small, rng)
        elif problem.algorithm == "em" or is_crowded:
            params = model.initialize(self._starter(owner).small, rng)
        else:
            return self._starter(owner).search(range(problem.n_init) if problem.algorithm == "online" else [turn])
        if not (is_crowded and problem.algorithm == "auto"):
            return params
        sample = self._starter(owner).small
        return tuned_for_passes(
            model, params if problem.start else warmed_up(model, params, self.data, sample, rng), sample
        )

    def _is_crowded(self, owner: int) -> bool:
        return self.models[owner].footprint(self.data.rows.n_features).is_crowded

    def requests(self) -> list[Request]:
        """For a caller that makes the passes itself, and hands their results to `advance`."""
        return requests_of(self.rules, self.runs)

    def advance(self, evaluations: list[Evaluation]) -> None:
        advance_all(self.rules, self.runs, evaluations)

    def best_run(self, owner: int) -> Run:
        """Never below the first, and with no more collapse than that."""
        runs = [run for run, its_owner in zip(self.runs, self.owners, strict=True) if its_owner == owner]
        if len(runs) > 1:
            n_collapsed = [self.models[owner].collapsed(run.accepted.params).sum() for run in runs]
            runs = [run for run, count in zip(runs, n_collapsed, strict=True) if count <= n_collapsed[0]]
        return max(runs, key=lambda run: run.accepted.objective)

    def stop(self, owner: int, reason: str) -> None:
        for number, run in enumerate(self.runs):
            if self.owners[number] == owner and run.stop_reason is None:
                self.runs[number] = run.replace(stop_reason=reason)

    def run(
        self, callback: Callable[[Progress], object] | None = None, referee: Callable[[Fitting], None] | None = None
    ) -> list[Fit]:
        """`referee` may stop runs after each pass."""
        for _ in iterate(self.rules, self.runs, self.data.evaluate):
            if referee:
                referee(self)
            if self.data.is_exhausted:
                self.runs[:] = [rule.concluded(run) for rule, run in zip(self.rules, self.runs, strict=True)]
            if self.checkpoint:
                self.checkpoint.save(self.data, self.data.seed, self.runs)
            leader = max(self.runs, key=lambda run: run.accepted.objective)
            iteration = max(len(run.history) for run in self.runs) - 1
            logger.info(
                "iteration %d: objective %.9g, about %.2g to gain", iteration, leader.history[-1], leader.remaining
            )
            if callback and callback(
                Progress(iteration, self.data.n_reads, leader.history[-1], leader.remaining, leader.accepted.params)
            ):
                for owner in range(len(self.problems)):
                    self.stop(owner, "callback")
        if self.checkpoint:
            self.checkpoint.confirm(self.data)
        return [self.outcome(owner) for owner in range(len(self.problems))]

    def outcome(self, owner: int) -> Fit:
        run, model = self.best_run(owner), self.rules[self.owners.index(owner)].model
        return Fit.of(model, run, self.data.n_reads, self.data.n_masked(run.accepted.evaluation), self.data.drawn)


def _n_runs(problem: Problem) -> int:
    """Starts are compared on all rows, side by side. A stream can compare them only on its sample."""
    return problem.n_init if problem.algorithm != "online" and not problem.start else 1
