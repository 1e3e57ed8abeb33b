"""The corrected sample: many cheap iterations in memory between two passes over all rows.

After a pass at θ₀, the statistics of all rows at θ are estimated as S(θ₀) + trust · (s(θ) − s(θ₀)), where s are
the sample's. EM on that estimate has the fixed points of EM on all rows. With no trust it is one plain
step; a trust just below one keeps directions in which the sample is too flat from running away.
"""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from daskem.blocks import Block
from daskem.engine.loop import Rule, Run, Scored, Stopping, iterate
from daskem.engine.passes.evaluation import N_WORST_ROWS, Evaluation, Request, WorstRows, evaluate
from daskem.engine.passes.jobs import BlockPasses
from daskem.engine.rules.accelerated import Accelerated, Memory
from daskem.engine.rules.plain import PlainEM
from daskem.protocols import InvalidParameters, Model
from daskem.records import Array, Record, Tree
from daskem.statistics import add, flatten, scale


class _Estimate(Model):
    """The model whose fit to the sample is the estimate above. Its objective is scaled by 1 / trust."""

    def __init__(self, model: Model, offset: Tree, trust: float, has_objective: bool) -> None:
        self.model, self.offset, self.trust, self.has_objective = model, offset, trust, has_objective
        self.flat_offset = flatten(offset, offset)

    def initialize(self, sample: Block, rng: np.random.Generator) -> Tree:
        return self.model.initialize(sample, rng)

    def e_step(self, params: Tree, block: Block) -> tuple[Tree, float]:
        return self.model.e_step(params, block)

    def corrected(self, statistics: Tree) -> Tree:
        return add(scale(statistics, self.trust), self.offset)

    def empties(self, statistics: Tree, whole: Tree) -> bool:
        """Whether a sizeable component has lost most of its rows. EM would not bring them back."""
        before = self.model.sizes(whole)
        after = self.trust * self.model.sizes(statistics) + self.model.sizes(self.offset)
        return bool(((after < before / 5) & (100 * len(before) * before > before.sum())).any())

    def m_step(self, params: Tree, statistics: Tree) -> Tree:
        return self.model.m_step(params, self.corrected(statistics))

    def collapsed(self, params: Tree) -> Array:
        return self.model.collapsed(params)

    def natural_parameters(self, params: Tree, like: Tree) -> Tree | None:
        return self.model.natural_parameters(params, like)

    def log_prior(self, params: Tree) -> float:
        if not self.has_objective:
            return 0.0
        natural = flatten(self.model.natural_parameters(params, self.offset), self.offset)
        return float(self.model.log_prior(params) + natural @ self.flat_offset) / self.trust

    @property
    def monotone(self) -> bool:
        return self.has_objective and self.model.monotone


class Trust(Record):
    doubt: float
    """One less the trust. At 1 the sample has been given up."""
    least_doubt: float
    """Rises with each step that loses, so that the same mistake is not made again."""
    worst: Block | None = None
    """The worst-fitted rows of all, which join the sample with their own weights."""
    replaced: Array | None = None
    """Which of the sample's rows stood for them."""
    steps: Memory | None = None
    is_leap: bool = False
    """Whether the candidate comes from a new search, and not from a step."""

    def scaled(self, factor: float) -> Trust:
        doubt = max(factor * self.doubt, self.least_doubt)
        return self.replace(doubt=doubt if doubt < 0.3 else 1.0)


class Corrected(Rule):
    """Quasi-Newton steps between passes, each preconditioned by a fit to the corrected sample."""

    def __init__(
        self,
        model: Model,
        stopping: Stopping,
        sample: Block,
        n_rows: int,
        reconsider: Callable[[Tree, WorstRows], Tree | None] | None = None,
    ) -> None:
        """`reconsider` looks for much better parameters once the worst-fitted rows are known."""
        super().__init__(model, stopping)
        self.sample, self.n_rows, self.reconsider = sample, n_rows, reconsider

    def request(self, run: Run) -> Request:
        if run.best is None and (scores := self.model.score_rows(run.candidate, self.sample)) is not None:
            # A bar that some more rows than needed fall below, so that tasks hand in little.
            rank = min(2 + 2 * N_WORST_ROWS * len(scores) // self.n_rows, len(scores) - 1)
            return Request(self.model, run.candidate, float(np.partition(scores, rank)[rank]))
        return super().request(run)

    def advance(self, run: Run, scored: Scored) -> Run:
        trust: Trust = run.memory or self._first_trust()
        worst = scored.evaluation.worst
        if worst is not None and len(worst.rows):
            trust = trust.replace(worst=worst.rows, replaced=worst.stand_ins(self.sample, self.model, scored.params))
            if self.reconsider and (leap := self.reconsider(scored.params, worst)) is not None:
                return Run(leap, scored, memory=trust.replace(is_leap=True))

        steps = trust.steps
        is_bold = trust.is_leap or (steps is not None and not steps.is_plain and trust.doubt < 1)
        if is_bold and not scored.objective > run.accepted.objective:
            if steps and max(steps.predicted, run.accepted.objective - scored.objective) < self.stopping.tol:
                return run.replace(remaining=steps.predicted, stop_reason="tol")
            if steps is not None:
                trust = trust.replace(least_doubt=2 * trust.doubt).scaled(4)
            if steps and steps.secants and not steps.n_rejected and trust.doubt < 1:
                after = self._stepper(trust).retreat(run, steps)
            else:
                after = self._stepper(trust).propose(run, run.accepted, None)
        else:
            if is_bold and steps is not None and math.isfinite(steps.predicted):
                delivered = (scored.objective - run.accepted.objective) / steps.predicted
                trust = trust.scaled(0.5 if delivered > 0.75 else 2 if delivered < 0.25 else 1)
            after = self._stepper(trust).advance(run.replace(memory=steps), scored)
        return after.replace(memory=trust.replace(steps=after.memory, is_leap=False))

    def _first_trust(self) -> Trust:
        """A sample knows less of the curvature the fewer rows it has for each parameter."""
        n_sampled, n_sums = len(self.sample), self.model.footprint(self.sample.n_features).n_sums
        saves_time = self.n_rows >= 6 * n_sampled
        return Trust(0.5 / math.sqrt(n_sampled) + n_sums / n_sampled / 8, 1 / n_sampled).scaled(
            1 if saves_time else math.inf
        )

    def _stepper(self, trust: Trust) -> Accelerated:
        if trust.doubt == 1:
            return Accelerated(self.model, self.stopping)
        sample = self.sample
        if trust.worst is not None and trust.replaced is not None:
            sample = Block.joined([sample[~trust.replaced], trust.worst])
        return _Preconditioned(self.model, self.stopping, BlockPasses(sample), 1 - trust.doubt)


class _Preconditioned(Accelerated):
    def __init__(self, model: Model, stopping: Stopping, sample: BlockPasses, trust: float) -> None:
        super().__init__(model, stopping)
        self.sample, self.trust = sample, trust

    def _evaluate(self, requests: list[Request]) -> list[Evaluation]:
        return evaluate(self.sample, [Request(self.model, request.params) for request in requests])

    def target(self, run: Run, scored: Scored) -> tuple[Tree, float]:
        params, whole = scored.params, scored.evaluation.statistics
        (on_sample,) = self._evaluate([Request(self.model, params)])
        has_objective = self.model.natural_parameters(params, whole) is not None
        estimate = _Estimate(
            self.model, add(whole, scale(on_sample.statistics, -self.trust)), self.trust, has_objective
        )
        rule = (
            Accelerated(estimate, Stopping(0, max_iter=40))
            if has_objective
            else PlainEM(estimate, Stopping(0, max_iter=20))
        )
        inner = [rule.step(Run(params), on_sample)]
        gain, reached = 0.0, on_sample.statistics
        with contextlib.suppress(InvalidParameters):  # the estimate has left the valid models: go no further
            for _ in iterate([rule], inner, self._evaluate):
                gain = (inner[0].history[-1] - inner[0].history[0]) * self.trust * has_objective
                if estimate.empties(statistics := inner[0].accepted.evaluation.statistics, whole):
                    break
                reached = statistics
                if has_objective and inner[0].remaining < 0.1 * max(gain, 0.1 * self.stopping.tol):
                    break
        return estimate.corrected(reached), gain

    def estimate_remaining(self, run: Run, scored: Scored, predicted: float) -> float:
        """The sample knows the curvature in all directions, so a small margin is enough."""
        return 2 * predicted
