"""The search for a good start, on a sample in memory: many short runs, the losers dropped, and then moves.

Effort is counted in operations and never in seconds, so that a seed gives the same result on a busy machine.
"""

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from daskem.blocks import Block
from daskem.engine.loop import Rule, Run, Scored, Stopping, finish
from daskem.engine.passes.evaluation import Request, evaluate
from daskem.engine.passes.jobs import BlockPasses
from daskem.engine.rules.accelerated import Accelerated
from daskem.engine.rules.plain import PlainEM
from daskem.protocols import InvalidParameters, Model, SequenceModel
from daskem.records import Tree
from daskem.statistics import scale

_OVERHEAD = 2e6
"""The Python in an iteration, as operations."""
_MOST_STARTS, _AGREEING_STARTS = 12, 3
_SHORT_RUN, _LONG_RUN = 8, 40
"""Iterations that show whether a trial is hopeless, and that take it near its maximum."""
_SAME = 1e-3
"""Merits a row that differ by less belong to one maximum."""
_WORTH_LUCK = 0.005
"""Where rival maxima differ by this much, the outcome depends on luck, and the search goes on for longer."""
_RUGGED_EFFORT, _FRESH_ROUNDS = 5, 1
_LEAST_PATIENCE, _MOST_PATIENCE, _RUGGED_PATIENCE = 4, 24, 12
"""Moves in a row that may fail. It takes four to try every kind."""
_HOPELESS = 0.1
"""A maximum that trails by more is no rival."""
_MOST_CHANCE = 0.02
"""The most that a lead a row may be put down to chance. It keeps overlapping clusters, as in the SIPU sets."""


class Trial(NamedTuple):
    merit: float
    """The objective for each row, less what is owed to the sample's accidents."""
    params: Tree
    handicap: float = 0.0
    """The lead that a rival needs to replace it."""
    pace: float = 0.0
    """What its last iteration gained."""


def _winner(holder: Trial, challenger: Trial) -> Trial:
    return challenger if challenger.merit > holder.merit + holder.handicap else holder


class Search:
    def __init__(
        self, model: Model, sample: Block, n_rows: int, rng: np.random.Generator, unseen: Block | None = None
    ) -> None:
        """The effort grows with `n_rows`, the size of the whole data.

        Given `unseen` rows, trials are judged on those, where the sample's accidents gain them nothing.
        """
        self.model, self.sample, self.rng = model, sample, rng
        self.unseen = None if unseen is None else BlockPasses(unseen)
        self.in_order, self.without_gaps = BlockPasses(sample), BlockPasses(sample.without_gaps())
        footprint, shares = model.footprint(sample.n_features), sample.weights / sample.weights.mean()
        # However little a row weighs, it is one more row for a component to learn from.
        self.as_rows = BlockPasses(sample.replace(stored_weights=np.maximum(shares, 1))) if shares.min() < 0.5 else None
        self.iteration_cost = _OVERHEAD + len(sample) * footprint.operations
        # Making a start or a move handles a (rows, components) array many times over.
        self.proposal_cost = 5 * self.iteration_cost + 1000.0 * len(sample) * footprint.n_components
        affordable = n_rows * (5 * footprint.operations + 4000 * footprint.n_components)
        self.budget = max(affordable, 100 * _OVERHEAD * min(footprint.n_components, 20) ** 1.5)
        self.patience = int(
            np.clip(
                affordable / (30 * self.iteration_cost + 2 * self.proposal_cost) / 4,
                min(footprint.n_components + 1, _LEAST_PATIENCE),
                _MOST_PATIENCE,
            )
        )
        self.spent, self.is_rugged = 0.0, False
        # What fitting a sample's accidents can gain, where no unseen rows would show it.
        self.chance = min(footprint.n_sums / len(sample), _MOST_CHANCE) if unseen is None else 0.0

    def _run(self, rule: Rule, params: Tree) -> Run:
        passes = self.in_order if isinstance(rule.model, SequenceModel) else self.without_gaps
        run = finish(rule, Run(params), partial(evaluate, passes))
        self.spent += len(run.history) * self.iteration_cost
        return run

    def refine(self, params: Tree, n_iterations: int, model: Model | None = None) -> Tree:
        run = self._run(PlainEM(model or self.model, Stopping(1e-4, max_iter=n_iterations - 1)), params)
        return run.candidate if run.stop_reason in ("tol", "max_iter") else run.accepted.params

    def attempt(self, params: Tree, max_iter: int, tol: float = _SAME) -> Trial:
        rule = PlainEM if max_iter <= _SHORT_RUN else Accelerated
        try:
            best = (run := self._run(rule(self.model, Stopping(tol, max_iter=max_iter)), params)).accepted
        except InvalidParameters:
            return Trial(-math.inf, params)
        n_rows, judged = best.evaluation.n_rows, best.evaluation
        optimism = self.model.optimism(best.params, self._in_rows(best))
        if self.unseen is not None:
            self.spent += 2 * self.iteration_cost
            (judged,) = evaluate(self.unseen, [Request(self.model, best.params)])
        log_prior = self.model.log_prior(best.params) if self.model.starts_are_judged_by_prior else 0.0
        merit = (judged.log_likelihood + log_prior) / judged.weight - optimism / n_rows
        return Trial(
            merit if math.isfinite(merit) else -math.inf, best.params, pace=run.history[-1] - run.history[-2:][0]
        )

    def _in_rows(self, scored: Scored) -> Tree:
        """The statistics in units of the sample's rows."""
        if self.as_rows is None:
            return scale(scored.evaluation.statistics, scored.evaluation.n_rows / scored.evaluation.weight)
        return evaluate(self.as_rows, [Request(self.model, scored.params)])[0].statistics

    def continued(self, trial: Trial, max_iter: int) -> Trial:
        """Unseen rows may show that further iterations only fitted the sample's accidents."""
        further = self.attempt(trial.params, max_iter)
        return further if self.unseen is None else _winner(further, trial)

    def best_start(self) -> Trial:
        starts, trials, failure = self.model.starts(self.sample, self.rng, self.refine), list[Trial](), None
        before = self.spent
        for _ in range(_MOST_STARTS):
            self.spent += self.proposal_cost
            try:
                trials.append(self.attempt(next(starts), _SHORT_RUN))
            except InvalidParameters as error:
                failure = error
            trials.sort(key=lambda trial: -trial.merit)
            agreed = (
                len(trials) >= _AGREEING_STARTS and trials[0].merit - trials[_AGREEING_STARTS - 1].merit < 3 * _SAME
            )
            allowed = self.budget * (0.25 if len(trials) >= _AGREEING_STARTS else 1)
            if trials and (agreed or self.spent - before > allowed):
                break
        if not trials:
            assert failure is not None
            raise failure
        distinct = [b for a, b in zip([None, *trials], trials, strict=False) if a is None or a.merit - b.merit > _SAME]
        finalists = distinct[: 1 + len(trials) // 4]
        first, *others = (self.continued(trial, _LONG_RUN) for trial in finalists)
        if any(abs(first.merit - other.merit) > _WORTH_LUCK for other in others):
            self.is_rugged = True
        # Clusters that three starts find are not given up for a contrived fit whose lead is within chance.
        return reduce(_winner, others, first._replace(handicap=self.chance * agreed))

    def improved(self, best: Trial, patience: int) -> Trial:
        """Make moves until so many in a row have failed."""
        moves, n_failed = self.model.moves(best.params, self.sample, self.rng, self.refine), 0
        while self._goes_on(n_failed, patience) and (moved := next(moves, None)) is not None:
            self.spent += 2 * self.proposal_cost + _SHORT_RUN * self.iteration_cost
            trial = self.attempt(moved, _SHORT_RUN)
            # Most moves are either hopeless or lead straight back, which shows as the very same merit.
            may_catch_up = trial.merit + _LONG_RUN * trial.pace > best.merit - _HOPELESS / 5
            if may_catch_up and abs(trial.merit - best.merit) > _SAME / 10:
                trial = self.continued(trial, _LONG_RUN)
            self.is_rugged |= abs(trial.merit - best.merit) > _WORTH_LUCK and trial.merit > best.merit - _HOPELESS
            before, best = best, _winner(best, trial)
            n_failed = 0 if best.merit > before.merit + _SAME else n_failed + 1
            if n_failed == 0:
                moves = self.model.moves(best.params, self.sample, self.rng, self.refine)
        return best

    def _goes_on(self, n_failed: int, patience: int) -> bool:
        if self.is_rugged:
            return n_failed < max(patience, _RUGGED_PATIENCE) and self.spent < _RUGGED_EFFORT * self.budget
        return n_failed < patience and self.spent < self.budget

    def find(self) -> Trial:
        best = self.improved(self.best_start(), self.patience)
        # Moves stay near their start, so where luck matters, other starts get what is left of the effort.
        for _ in range(_FRESH_ROUNDS):
            if not self._goes_on(0, 1) or not self.is_rugged:
                break
            fresh = self.best_start()
            if abs(fresh.merit - best.merit) < _SAME:
                break
            best = _winner(best, self.improved(fresh, self.patience) if fresh.merit > best.merit - _HOPELESS else fresh)
        return best
