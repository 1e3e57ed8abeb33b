"""The one loop of EM: score each run's candidate in a shared pass, and let its rule propose the next."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskem.engine.passes.evaluation import Evaluation, Request
from daskem.protocols import Model
from daskem.records import Array, Record, Tree, leaves

CONVERGED = ("tol", "param_tol")


class Scored(Record):
    """Parameters together with what a pass said of those very parameters."""

    params: Tree
    objective: float
    """The log-likelihood and log prior, for each unit of weight."""
    evaluation: Evaluation


class Run(Record):
    """The whole state of one fit, so that a checkpoint can hold it."""

    candidate: Tree
    """The parameters for the next pass to score."""
    best: Scored | None = None
    """The last ones accepted."""
    history: tuple[float, ...] = ()
    """The accepted objective after each pass."""
    remaining: float = math.inf
    """The estimated gain still to come."""
    stop_reason: str | None = None
    memory: Tree = None
    """The rule's own."""

    @property
    def accepted(self) -> Scored:
        assert self.best is not None
        return self.best


@dataclass(frozen=True)
class Stopping:
    tol: float = 1e-6
    param_tol: float | None = None
    max_iter: int = 1000

    def above_chance(self, n_numbers: int, n_rows: float, share: float) -> Stopping:
        """A fit gains half a nat for each of its numbers by the rows' accidents alone. A finer `tol` is obeyed."""
        return self if self.tol < Stopping.tol else replace(self, tol=max(self.tol, share * n_numbers / 2 / n_rows))


class Rule(ABC):
    """How to get from a scored candidate to the next one. A rule keeps its state in `Run.memory`."""

    def __init__(self, model: Model, stopping: Stopping) -> None:
        self.model, self.stopping = model, stopping

    def request(self, run: Run) -> Request:
        return Request(self.model, run.candidate)

    @abstractmethod
    def advance(self, run: Run, scored: Scored) -> Run:
        """The run with its next candidate and, if `scored` is accepted, with that as its best."""

    def concluded(self, run: Run) -> Run:
        """The run once a stream has no more rows."""
        return run.replace(stop_reason="end_of_data")

    def has_fallen(self, run: Run, scored: Scored) -> bool:
        """Whether a plain step lost more than rounding explains."""
        slack = 1e-7 * (1 + abs(scored.objective))
        return self.model.monotone and run.best is not None and scored.objective < run.best.objective - slack

    def step(self, run: Run, evaluation: Evaluation) -> Run:
        if evaluation.statistics is None:
            raise ValueError(no_rows_message(evaluation.n_masked))
        evaluation = evaluation.counted()
        objective = (evaluation.log_likelihood + self.model.log_prior(run.candidate)) / evaluation.weight
        if run.best is None and not math.isfinite(objective):
            raise ValueError(
                f"The log-likelihood at the start is {objective}: some rows are impossible under the starting "
                "parameters, or so large that their squares overflow."
            )
        after = self.advance(run, Scored(run.candidate, objective, evaluation))
        history = (*run.history, after.accepted.objective)
        return after.replace(history=history, stop_reason=after.stop_reason or self._reason_to_stop(run, after))

    def _reason_to_stop(self, before: Run, after: Run) -> str | None:
        tol, param_tol = self.stopping.tol, self.stopping.param_tol
        if before.best is not None and after.best is not before.best:
            if after.remaining < tol:
                return "tol"
            if param_tol is not None and largest_change(before.best.params, after.accepted.params) < param_tol:
                return "param_tol"
        return "max_iter" if len(before.history) >= self.stopping.max_iter else None


def no_rows_message(n_masked: int) -> str:
    if n_masked:
        return f"All {n_masked} rows are masked, missing or have zero weight, so there is nothing to work on."
    return "The data has 0 samples, so there is nothing to work on."


def largest_change(before: Tree, after: Tree) -> float:
    """The largest change in any array of parameters, relative to that array's largest entry."""
    changes = [0.0]
    for old, new in zip(_real_leaves(before), _real_leaves(after), strict=True):
        finite = np.isfinite(old) & np.isfinite(new)
        if size := np.abs(new).max(where=finite, initial=0):
            changes.append(np.abs(np.subtract(new, old, where=finite, out=np.zeros(np.shape(new)))).max() / size)
    return max(changes)


def _real_leaves(params: Tree) -> Iterator[Array]:
    """Without counters and flags, which a given start may lack."""
    return (leaf for leaf in leaves(params) if np.asarray(leaf).dtype.kind == "f")


def iterate(
    rules: Sequence[Rule], runs: list[Run], evaluate: Callable[[list[Request]], list[Evaluation]]
) -> Iterator[None]:
    """Advance `runs` in place, and yield after each pass. The caller may stop runs in between."""
    while requests := requests_of(rules, runs):
        advance_all(rules, runs, evaluate(requests))
        yield


def requests_of(rules: Sequence[Rule], runs: Sequence[Run]) -> list[Request]:
    """Of the runs that have not stopped."""
    return [rule.request(run) for rule, run in zip(rules, runs, strict=True) if run.stop_reason is None]


def advance_all(rules: Sequence[Rule], runs: list[Run], evaluations: Sequence[Evaluation]) -> None:
    active = [number for number, run in enumerate(runs) if run.stop_reason is None]
    for number, evaluation in zip(active, evaluations, strict=True):
        runs[number] = rules[number].step(runs[number], evaluation)


def finish(rule: Rule, run: Run, evaluate: Callable[[list[Request]], list[Evaluation]]) -> Run:
    runs = [run]
    for _ in iterate([rule], runs, evaluate):
        pass
    return runs[0]
