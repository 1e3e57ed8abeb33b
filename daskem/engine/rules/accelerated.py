"""EM sped up by quasi-Newton steps in the space of the sufficient statistics.

EM maps statistics s to S(M(s)). The *residual* S(M(s)) − s is the objective's gradient times the inverse of
the complete-data information, and the change that it makes in the natural parameters is the gradient
itself. That is all that L-BFGS needs, with EM as its preconditioner. Extrapolated statistics go through the
model's own M-step, so constraints, priors and frozen parameters hold without further code.
"""

import math

import numpy as np
from scipy.linalg.blas import dtrsv

from daskem.engine.loop import Rule, Run, Scored
from daskem.protocols import InvalidParameters
from daskem.records import Array, Record, Tree
from daskem.statistics import flatten, unflatten

_MAX_SECANTS = 12
_MAX_STORED = 2**24
"""Numbers in all secants together."""


class Point(Record):
    """An accepted iterate, in flattened statistics."""

    position: Array
    residual: Array
    gradient: Array | None
    """None for a model that does not give its natural parameters."""


class Secant(Record):
    """How a step changed things. The last two are decreases."""

    step: Array
    residual: Array
    gradient: Array | None


class Memory(Record):
    frame: Tree
    """Statistics whose shape and centres all vectors share."""
    trial: Array
    """The statistics from which the candidate was made."""
    point: Point | None = None
    secants: tuple[Secant, ...] = ()
    is_plain: bool = True
    n_rejected: int = 0
    reach: float = 1.0
    """Lengthens the steps while the objective curves upwards, as it does when leaving a saddle."""
    predicted: float = math.inf
    """The gain that the last step promised."""


class Accelerated(Rule):
    def advance(self, run: Run, scored: Scored) -> Run:
        memory: Memory | None = run.memory
        if memory is None or memory.is_plain:
            if not math.isfinite(scored.objective):
                return run.replace(stop_reason="not_finite")
            if self.has_fallen(run, scored):
                return run.replace(stop_reason="objective_fell")
            if self.model.monotone and run.best is not None and scored.objective <= run.best.objective:
                return run.replace(remaining=0.0, stop_reason="tol")  # nothing is left but rounding
        elif not scored.objective > run.accepted.objective:
            return self.retreat(run, memory)
        return self.propose(run, scored, memory)

    def target(self, run: Run, scored: Scored) -> tuple[Tree, float]:
        """The statistics that a step without secants would go to, and the gain that is known to bring."""
        return scored.evaluation.statistics, 0.0

    def propose(self, run: Run, scored: Scored, memory: Memory | None) -> Run:
        model, params, statistics = self.model, scored.params, scored.evaluation.statistics
        target, gain = self.target(run, scored)
        plain = model.m_step(params, statistics)
        if memory is None:
            trial = flatten(target, statistics)
            if target is statistics or (candidate := self._parameters(params, trial, statistics)) is None:
                return Run(plain, scored, memory=Memory(statistics, flatten(statistics, statistics)))
            return Run(candidate, scored, memory=Memory(statistics, trial, is_plain=False, predicted=gain or math.inf))

        frame = memory.frame
        before, after = model.natural_parameters(params, frame), model.natural_parameters(plain, frame)
        gradient = None if before is None else flatten(after, frame) - flatten(before, frame)
        point = Point(memory.trial, flatten(target, frame) - memory.trial, gradient)
        secants, reach = _remember(memory, point)
        is_extrapolated = bool(secants) or reach > 1
        if gradient is None:
            is_extrapolated, step, gain = len(secants) >= 3, point.residual, math.inf
            if is_extrapolated:
                step, secants = _squared_step(point, secants[-1]), ()
            # Only gains tell what is left, and they come in bursts.
            remaining = 10 * (scored.objective - run.history[-12:][0])
            remaining = min(remaining, 1e4 * abs(scored.objective - run.history[-1]))
        else:
            step = _lbfgs_step(point, secants)
            promised = 0.5 * abs(gradient @ step) / scored.evaluation.weight
            # A nearly flat secant can promise anything, so steps grow only as fast as they deliver.
            limit = 8 * max(
                gain, abs(gradient @ point.residual) / scored.evaluation.weight, scored.objective - run.history[-1]
            )
            if promised > limit:
                step, promised = step * (limit / promised), limit
            gain = max(gain, promised)
            remaining = self.estimate_remaining(run, scored, gain)
        if is_extrapolated or target is not statistics:
            for length in 1, 0.5, 0.25, 0.1:
                trial = point.position + reach * length * step
                if (candidate := self._parameters(params, trial, frame)) is not None:
                    memory = Memory(frame, trial, point, secants, False, 0, reach, gain)
                    return Run(candidate, scored, remaining=remaining, memory=memory)
        memory = Memory(frame, flatten(statistics, frame), point, () if is_extrapolated else secants, predicted=gain)
        return Run(plain, scored, remaining=remaining, memory=memory)

    def estimate_remaining(self, run: Run, scored: Scored, predicted: float) -> float:
        """Secants have not seen the flattest directions, so recent gains count too, and all with a margin."""
        recent = abs(scored.objective - run.history[-3:][0])
        return 10 * predicted + 3 * recent

    def retreat(self, run: Run, memory: Memory) -> Run:
        """After a step that lost: try a shorter one, and then a plain one."""
        best = run.accepted
        if memory.point is not None and memory.n_rejected == 0:
            trial = memory.point.position + 0.3 * (memory.trial - memory.point.position)
            if (candidate := self._parameters(best.params, trial, memory.frame)) is not None:
                return run.replace(candidate=candidate, memory=memory.replace(trial=trial, n_rejected=1, reach=1.0))
        statistics = best.evaluation.statistics
        fresh = Memory(statistics, flatten(statistics, statistics))
        return run.replace(candidate=self.model.m_step(best.params, statistics), memory=fresh)

    def _parameters(self, params: Tree, statistics: Array, frame: Tree) -> Tree | None:
        try:
            with np.errstate(all="ignore"):  # what is invalid but does not raise will score NaN, and lose
                candidate = self.model.m_step(params, unflatten(statistics, frame))
        except InvalidParameters, np.linalg.LinAlgError:
            return None
        # A variance that overshoots zero lands on its floor, where the likelihood may well be higher.
        collapsed = self.model.collapsed(candidate)
        return None if collapsed.any() and (collapsed > self.model.collapsed(params)).any() else candidate


def _remember(memory: Memory, point: Point) -> tuple[tuple[Secant, ...], float]:
    """The secants with the latest step among them, and the next reach."""
    last = memory.point
    if last is None:
        return (), 1.0
    gradient = None if last.gradient is None else last.gradient - point.gradient
    secant = Secant(point.position - last.position, last.residual - point.residual, gradient)
    if gradient is not None and not gradient @ secant.step > 0:
        return memory.secants, min(2 * memory.reach, 64)
    n_kept = min(max(_MAX_STORED // (3 * len(secant.step)), 1), _MAX_SECANTS)
    return (*memory.secants, secant)[-n_kept:], 1.0


def _lbfgs_step(point: Point, secants: tuple[Secant, ...]) -> Array:
    """The two-loop recursion. Residuals stand in wherever it would apply the preconditioner to gradients."""
    assert point.gradient is not None
    if not secants:
        return point.residual
    stacked = np.array([(secant.step, secant.residual, secant.gradient) for secant in secants])
    steps, residuals, gradients = stacked[:, 0], stacked[:, 1], stacked[:, 2]
    curvatures = (gradients @ steps.T).T  # in the order that BLAS takes, which reads only the upper triangle
    first = dtrsv(curvatures, steps @ point.gradient)
    step = point.residual - first @ residuals
    second = dtrsv(curvatures, curvatures.diagonal() * first - gradients @ step, trans=True)
    result: Array = step + second @ steps
    return result


def _squared_step(point: Point, secant: Secant) -> Array:
    """Without gradients: Varadhan and Roland's SQUAREM, from a secant that was a plain step."""
    units = np.abs(point.position) + np.abs(secant.step) + 1e-300
    length = np.linalg.norm(secant.step / units) / (np.linalg.norm(secant.residual / units) + 1e-300)
    length = min(max(length, 1.0), 1e3)
    result: Array = (2 * length - 1) * secant.step - length**2 * secant.residual
    return result
