"""Textbook EM."""

import math
from collections.abc import Sequence
from itertools import pairwise

from daskem.engine.loop import Rule, Run, Scored


class PlainEM(Rule):
    def advance(self, run: Run, scored: Scored) -> Run:
        if not math.isfinite(scored.objective):
            return run.replace(stop_reason="not_finite")
        if self.has_fallen(run, scored):
            return run.replace(stop_reason="objective_fell")
        candidate = self.model.m_step(scored.params, scored.evaluation.statistics)
        return Run(candidate, scored, remaining=extrapolated_gain([*run.history[-3:], scored.objective]))


def extrapolated_gain(objectives: Sequence[float]) -> float:
    """The last gain and all that follow, if they go on shrinking as they have (Aitken)."""
    gains = [abs(after - before) for before, after in pairwise(objectives)][-3:]
    if gains and gains[-1] <= 1e-14 * (1 + abs(objectives[-1])):
        return gains[-1]
    if len(gains) < 3 or not all(gains):
        return math.inf
    earlier, rate = gains[1] / gains[0], gains[2] / gains[1]
    # A rate that is still rising is that of a fast direction, behind which a slower one is emerging.
    rate += 10 * max(rate - earlier, 0)
    return gains[-1] / (1 - rate) if rate < 1 else 1e4 * gains[-1]


class Sparing(PlainEM):
    """For crowded models, whose objective may be a bound that falls a little. The last gain decides when to stop."""

    def advance(self, run: Run, scored: Scored) -> Run:
        gain = scored.objective - run.best.objective if run.best else math.inf
        if gain < self.stopping.tol > 0:
            return run.replace(best=scored if gain > 0 else run.best, remaining=max(gain, 0), stop_reason="tol")
        return super().advance(run, scored).replace(remaining=abs(gain))
