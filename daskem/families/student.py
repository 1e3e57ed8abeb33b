"""The multivariate Student-t family, whose heavy tails keep outliers from dragging the centres."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln, zeta

from daskem.blocks import Block, Survey
from daskem.families.compiled import CompiledFamily
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians, Moments
from daskem.kernels.stages.student import StudentPlan, StudentSums
from daskem.kernels.tiles import aligned_zeros, tile_for
from daskem.protocols import Footprint, Missing
from daskem.records import Array, Record

_FIRST_DOF, _LEAST_DOF, _MOST_DOF = 4.0, 0.5, 1000.0


class StudentTs(Record):
    shapes: Gaussians
    """The locations and the scale matrices."""
    dofs: Array


class StudentStatistics(Record):
    moments: Moments
    """With each row's share multiplied by its precision u."""
    evenness: Array
    """Σ r E[log u − u], which is near −Σ r where the tails are light."""


@dataclass(frozen=True)
class StudentT(CompiledFamily[StudentPlan, StudentSums, StudentTs, StudentStatistics]):
    """Multivariate Student-t distributions.

    Parameters
    ----------
    gaussian : Gaussian
        Gives the type of the scale matrices.
    dof : float, optional
    """

    gaussian: Gaussian = Gaussian(missing="raise")
    dof: float | None = None
    """None to learn each component's."""

    @property
    def missing(self) -> Missing:
        return "raise" if self.gaussian.missing == "marginalize" else self.gaussian.missing

    @property
    def monotone(self) -> bool:
        return self.gaussian.monotone

    def footprint(self, n_components: int, n_features: int) -> Footprint:
        return self.gaussian.footprint(n_components, n_features)

    def prepared(self, survey: Callable[[], Survey], n_components: int) -> Self:
        return replace(self, gaussian=self.gaussian.prepared(survey, n_components))

    def constants(self, params: StudentTs, dtype: np.dtype) -> Array:
        half, half_posterior = params.dofs / 2, (params.dofs + params.shapes.means.shape[1]) / 2
        posterior = gammaln(half_posterior) - half_posterior * np.log(half_posterior)
        result: Array = self.gaussian.constants(params.shapes, dtype) + _gamma_constant(half) + posterior
        return result

    def plan(self, params: StudentTs, constants: Array, block: Block) -> StudentPlan:
        shape = len(constants), tile_for(block.n_features, len(constants), float).capacity
        gaussian = self.gaussian.plan(params.shapes, np.zeros_like(constants), block)
        scratch = aligned_zeros(shape, float), aligned_zeros(shape, float)
        return StudentPlan(constants, gaussian, np.array(params.dofs, float), block.n_features, *scratch)

    def zero_sums(self, plan: StudentPlan) -> StudentSums:
        return StudentSums(np.zeros(len(plan.dofs)), np.zeros(len(plan.dofs)), self.gaussian.zero_sums(plan.gaussian))

    def collect(self, params: StudentTs, plan: StudentPlan, sums: StudentSums) -> StudentStatistics:
        half_posterior = (params.dofs + plan.n_features) / 2
        evenness = sums.evenness + sums.counts * (digamma(half_posterior) - np.log(half_posterior))
        return StudentStatistics(self.gaussian.collect(params.shapes, plan.gaussian, sums.moments), evenness)

    def coordinates(self, block: Block) -> Array:
        """Outliers are pulled in, or every start would spend a component on them."""
        low, high = np.quantile(block.values[:: 1 + len(block) // 4096], [0.1, 0.9], axis=0)
        margin = np.where(high > low, (high - low) / 2, np.inf)
        result: Array = block.values.clip(low - margin, high + margin)
        return result

    def provisional(self, block: Block, responsibilities: Array) -> StudentTs:
        counts, tamed = responsibilities.sum(axis=0), block.values.copy()
        labels = responsibilities.argmax(axis=1)
        for rows in (np.flatnonzero(labels == label) for label in np.unique(labels)):
            tamed[rows] = self.coordinates(block[rows])
        shapes = self.gaussian.maximize(None, self.gaussian.statistics(None, Block(tamed), responsibilities), counts)
        return StudentTs(shapes, np.full(len(counts), self.dof or _FIRST_DOF))

    def maximize(self, params: StudentTs | None, statistics: StudentStatistics, counts: Array) -> StudentTs:
        shapes = self.gaussian.maximize(None if params is None else params.shapes, statistics.moments, counts)
        if self.dof is not None:
            return StudentTs(shapes, np.full(len(counts), float(self.dof)))
        # Solve log(a) − ψ(a) = gap for a = ν / 2, by Minka's Newton steps on 1 / a.
        gap = np.clip(-1 - statistics.evenness / np.maximum(counts, 1e-300), 0.5 / _MOST_DOF, 10)
        half = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(3):
            half = 1 / (1 / half + (np.log(half) - digamma(half) - gap) / (half - half**2 * zeta(2, half)))
        return StudentTs(shapes, np.clip(2 * half, _LEAST_DOF, _MOST_DOF))

    def moments(self, params: StudentTs) -> tuple[Array, Array]:
        factors = np.divide(params.dofs, params.dofs - 2, where=params.dofs > 2, out=np.full(len(params.dofs), np.inf))
        return params.shapes.means, self.gaussian.moments(params.shapes)[1] * factors[:, None]

    def natural_parameters(self, params: StudentTs, like: StudentStatistics) -> tuple[Array, StudentStatistics]:
        constants, quadratic = self.gaussian.natural_parameters(params.shapes, like.moments)
        return constants + _gamma_constant(params.dofs / 2), StudentStatistics(quadratic, params.dofs / 2)

    def n_parameters(self, params: StudentTs) -> int:
        return self.gaussian.n_parameters(params.shapes) + len(params.dofs) * (self.dof is None)

    def collapsed(self, params: StudentTs, n_components: int) -> Array:
        return self.gaussian.collapsed(params.shapes, n_components)

    def optimism(self, params: StudentTs, counts: Array) -> Array:
        return self.gaussian.optimism(params.shapes, counts)

    def sample(self, params: StudentTs, labels: Array, rng: np.random.Generator) -> Array:
        half = params.dofs[labels, None] / 2
        rows = self.gaussian.noise(params.shapes, labels, rng)
        rows *= np.sqrt(half / rng.standard_gamma(half))
        rows += params.shapes.means.take(labels, axis=0)
        return rows


def _gamma_constant(shape: Array) -> Array:
    """Of the density of a gamma variable with a mean of one."""
    result: Array = shape * np.log(shape) - gammaln(shape)
    return result
