"""Families whose densities and sums come from the compiled tile stages."""

from abc import abstractmethod
from collections.abc import Collection
from weakref import WeakKeyDictionary

import numpy as np

from daskem.blocks import Block
from daskem.families.family import Family
from daskem.kernels import sweeps
from daskem.kernels.stages.quadratics import Quadratics, QuadraticSums
from daskem.records import Array, Tree

DOUBLE, SINGLE = np.dtype(np.float64), np.dtype(np.float32)


class CompiledFamily[Plan, Tallies, Params = Tree, Sums = Tree](Family[Params, Sums]):
    """A family that describes its parameters as a plan for `kernels.sweeps`, which add to its tallies."""

    @abstractmethod
    def constants(self, params: Params, dtype: np.dtype) -> Array:
        """The part of each component's log-density that is the same for all rows, in float64."""

    @abstractmethod
    def plan(self, params: Params, constants: Array, block: Block) -> Plan:
        """The parameters for the kernels, in the precision of `constants`."""

    @abstractmethod
    def zero_sums(self, plan: Plan) -> Tallies:
        """What the plan's accumulating stage adds to. It has `counts`."""

    @abstractmethod
    def collect(self, params: Params, plan: Plan, sums: Tallies) -> Sums:
        """The statistics that filled sums stand for."""

    @abstractmethod
    def provisional(self, block: Block, responsibilities: Array) -> Params:
        """Parameters that serve to take the first sums, where there are none yet."""

    def check(self, plan: Plan) -> None:
        """Raise for what the kernels met in the data."""

    def tolerates_single(self, params: Params) -> bool:
        """Whether float32 arithmetic is accurate enough for these parameters."""
        return False

    def _precisions(self, params: Params, block: Block) -> tuple[np.dtype, ...]:
        """The precisions to try in turn: float32 can overflow where float64 does not."""
        weights = block.stored_weights
        single = (
            block.stored.dtype == SINGLE
            and len(block) >= 1024
            and not block.has_missing
            and (weights is None or weights.min() > 1e-12)
            and self.tolerates_single(params)
        )
        return (SINGLE, DOUBLE) if single else (DOUBLE,)

    def expect(self, params: Params, log_weights: Array, block: Block) -> tuple[Sums, Array, float]:
        for dtype in self._precisions(params, block):
            constants = self.constants(params, dtype) + log_weights
            plan: Tree = self.plan(params, constants.astype(dtype), block)
            sums: Tree = self.zero_sums(plan)
            log_likelihood = sweeps.e_step(plan, sums, block.stored, block.stored_weights)
            if dtype == SINGLE and np.isfinite([log_likelihood, *(np.sum(each) for each in sums[1:])]).all():
                # Rounding the constants shifts every row alike, by as much as the default tolerance.
                used = np.isfinite(constants)
                log_likelihood += sums.counts[used] @ (constants[used] - plan.constants[used])
                break
        self.check(plan)
        return self.collect(params, plan, sums), sums.counts, log_likelihood

    def score(self, params: Params, log_weights: Array, block: Block, wanted: Collection[str]) -> dict[str, Array]:
        out = sweeps.RowResults.allocate(len(block), len(log_weights), wanted)
        for dtype in self._precisions(params, block):
            constants = (self.constants(params, dtype) + log_weights).astype(dtype)
            plan = self.plan(params, constants, block)
            sweeps.score(plan, block.stored, out)
            self.check(plan)
            if dtype == SINGLE and not out.has_overflowed():
                break
        return {name: getattr(out, name) for name in wanted}

    def log_density(self, params: Params, block: Block) -> Array:
        no_weights = np.zeros_like(self.constants(params, DOUBLE))
        return self.score(params, no_weights, block, ["log_densities"])["log_densities"]

    def statistics(self, params: Params | None, block: Block, responsibilities: Array) -> Sums:
        if params is None:
            params = self.provisional(block, responsibilities)
        plan = self.plan(params, self.constants(params, DOUBLE), block)
        sums = self.zero_sums(plan)
        sweeps.sum_given(plan, sums, block.stored, responsibilities)
        self.check(plan)
        return self.collect(params, plan, sums)


class QuadraticFamily[Plan, Tallies, Params = Tree, Sums = Tree](CompiledFamily[Plan, Tallies, Params, Sums]):
    """A family that can also score one row against one component, as shortlists need."""

    @abstractmethod
    def quadratics(self, params: Params, dtype: np.dtype) -> Quadratics: ...

    @abstractmethod
    def from_quadratics(self, params: Params, components: Quadratics, sums: QuadraticSums) -> Sums: ...

    @abstractmethod
    def variances(self, params: Params) -> Array:
        """In a shape that broadcasts to (components, features)."""

    @abstractmethod
    def projected(self, params: Params, axes: Array) -> Array:
        """The covariances of `x @ axes`."""

    @abstractmethod
    def single_error(self, params: Params) -> float:
        """About how far float32 arithmetic can move a log-density."""

    def kept_quadratics(self, params: Params, dtype: np.dtype) -> Quadratics:
        """With thousands of components they take as long to make as a part's rows do to score."""
        kept: dict[np.dtype, Quadratics] = _KEPT.setdefault(params, {})
        if dtype not in kept:
            kept[dtype] = self.quadratics(params, dtype)
        return kept[dtype]


_KEPT: WeakKeyDictionary[Tree, dict[np.dtype, Quadratics]] = WeakKeyDictionary()


def centres_of(means: Array, components: Quadratics) -> Array:
    """What the kernels took the sums about."""
    return means if components.table.dtype == DOUBLE else components.table[:, 0, : means.shape[1]].astype(DOUBLE)


def rounding_error(means: Array, variances: Array, precisions: Array) -> float:
    """In float32, of squares that cancel and of rounded means."""
    if not 1e-20 < variances.min() <= variances.max() < 1e20:
        return np.inf
    cancelling, far = np.vecdot(variances, precisions).max(), np.einsum("kj,kj,kj->k", means, means, precisions).max()
    return float(np.finfo(SINGLE).eps * (cancelling + far**0.5))


def projected_variances(variances: Array, axes: Array) -> Array:
    """`QuadraticFamily.projected` for independent features."""
    products = (axes[:, :, None] * axes[:, None]).reshape(len(axes), -1)
    result: Array = np.broadcast_to(variances, (len(variances), len(axes))) @ products
    return result.reshape(len(variances), axes.shape[1], -1)
