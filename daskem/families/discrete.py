"""What the families of independent whole-number features share."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from daskem.blocks import Block
from daskem.families.compiled import CompiledFamily
from daskem.kernels.stages.discrete import CategoricalPlan, LinearPlan, LinearSums, Support
from daskem.kernels.tiles import round_up
from daskem.protocols import Footprint, Missing, OutsideSupport
from daskem.records import Array, Record, Tree

SOFTENING = 0.05
"""The share of the overall average in a start. EM never revives a probability that starts at zero."""


def floor_for(algorithm: str) -> float:
    """How far a probability may sink. All but textbook EM fit some rows first, which lack the rare events."""
    return 0.0 if algorithm == "em" else 1e-9


def proportions(totals: Array, out_of: Array, previous: Array | None, floor: float = 0.0) -> Array:
    """`totals / out_of`, or the previous values where nothing was seen. Nothing sinks below the floor."""
    result = totals / np.where(out_of > 0, out_of, np.inf)
    if previous is None:
        return result
    # Extrapolated statistics can overshoot a value that is heading for zero.
    result = np.maximum(np.where(totals < 0, previous / 10, result), np.minimum(previous, floor))
    return np.where(out_of > 0, result, previous)


@dataclass(frozen=True)
class DiscreteFamily[Plan: (LinearPlan, CategoricalPlan), Tallies, Sums = Tree](
    CompiledFamily[Plan, Tallies, Array, Sums]
):
    missing: Missing = "marginalize"
    floor: float = field(default=0.0, kw_only=True)

    @abstractmethod
    def describe_support(self, highest: float) -> str: ...

    def footprint(self, n_components: int, n_features: int) -> Footprint:
        size = n_components * n_features
        operations = 2.0 * size + 40 * n_components + 20 * n_features
        return Footprint(operations, 2 * size, n_components, max(8192, 128 * n_components))

    def check(self, plan: Plan) -> None:
        column, value = plan.support.violation
        if column >= 0:
            allowed = self.describe_support(plan.support.highest[int(column)])
            raise OutsideSupport(int(column), f"holds {value:.10g}, but this model takes only {allowed}.")


def support_of(highest: Array) -> Support:
    return Support(highest.astype(float), np.array([-1.0, 0.0]))


class Totals(Record):
    values: Array
    observed: Array
    """Both (components, features): Σ r x, and Σ r over the cells that are not missing."""


@dataclass(frozen=True)
class LinearFamily(DiscreteFamily[LinearPlan, LinearSums, Totals]):
    """log p(x) = intercept + slope · x − log x!, where the parameters are the (components, features) means."""

    highest: ClassVar[float]
    log_factorials: ClassVar[Array] = np.empty(0)

    @abstractmethod
    def line(self, means: Array) -> tuple[Array, Array]:
        """The intercepts and the slopes."""

    def constants(self, params: Array, dtype: np.dtype) -> Array:
        result: Array = self.line(params)[0].sum(axis=1)
        return result

    def plan(self, params: Array, constants: Array, block: Block) -> LinearPlan:
        (n_components, n_features), (intercepts, slopes) = params.shape, self.line(params)
        both = np.zeros((2, round_up(n_components), round_up(n_features)))
        both[:, :n_components, :n_features] = slopes, -intercepts
        support = support_of(np.full(n_features, self.highest))
        return LinearPlan(constants, both, support, self.log_factorials, block.has_missing)

    def zero_sums(self, plan: LinearPlan) -> LinearSums:
        return LinearSums(np.zeros(len(plan.constants)), np.zeros(plan.slopes.shape))

    def collect(self, params: Array, plan: LinearPlan, sums: LinearSums) -> Totals:
        values, missing = sums.totals[:, : params.shape[0], : params.shape[1]]
        return Totals(values, sums.counts[:, None] - missing)

    def provisional(self, block: Block, responsibilities: Array) -> Array:
        return np.full((responsibilities.shape[1], block.n_features), 0.5)

    def maximize(self, params: Array | None, statistics: Totals, counts: Array) -> Array:
        means = proportions(statistics.values, statistics.observed, params, self.floor)
        if params is None:
            overall = proportions(statistics.values.sum(axis=0), statistics.observed.sum(axis=0), None)
            means += np.where(statistics.observed > 0, SOFTENING, 1) * (overall - means)
        return means

    def natural_parameters(self, params: Array, like: Totals) -> tuple[Array, Totals]:
        intercepts, slopes = self.line(params)
        return np.zeros(len(params)), Totals(slopes, intercepts)
