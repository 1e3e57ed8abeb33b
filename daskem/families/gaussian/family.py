"""The multivariate normal family, by maximum likelihood or with a conjugate prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from daskem.blocks import Block, Survey
from daskem.families.compiled import QuadraticFamily, centres_of, projected_variances, rounding_error
from daskem.families.gaussian import plans
from daskem.families.gaussian.constraints import CONSTRAINTS, Constraint
from daskem.families.gaussian.covariance import STRUCTURES, Full, Structure
from daskem.families.gaussian.floors import Floors, find_floors
from daskem.families.gaussian.moments import Gaussians, Moments
from daskem.families.gaussian.optimism import above_cells, with_accidents
from daskem.families.gaussian.plans import GaussianPlan
from daskem.families.gaussian.priors import Prior
from daskem.kernels.stages.full import LOG_TWO_PI, MomentSums
from daskem.kernels.stages.quadratics import Quadratics, QuadraticSums
from daskem.protocols import Footprint, InvalidParameters, Missing
from daskem.records import Array
from daskem.statistics import add


@dataclass(frozen=True)
class Gaussian(QuadraticFamily[GaussianPlan, MomentSums, Gaussians, Moments]):
    """Multivariate normal distributions.

    Parameters
    ----------
    covariance_type, reg_covar
        As in `GaussianMixture`.
    """

    covariance_type: str = "full"
    reg_covar: float | Literal["auto"] = "auto"
    missing: Missing = "marginalize"
    frozen: frozenset[str] = frozenset()
    prior: Prior | None = None
    floors: Floors | None = None
    """What `reg_covar="auto"` comes to for the data."""

    @property
    def structure(self) -> Structure:
        return STRUCTURES[self.covariance_type]

    @property
    def constraint(self) -> Constraint | None:
        return CONSTRAINTS.get(self.covariance_type)

    @property
    def monotone(self) -> bool:
        return self.reg_covar in ("auto", 0)

    def _n_matrices(self, n_components: int) -> int:
        return self.structure.shape(n_components, 1)[0] if isinstance(self.structure, Full) else 0

    def footprint(self, n_components: int, n_features: int) -> Footprint:
        in_matrices = self._n_matrices(n_components) * n_features**2
        return Footprint(
            operations=in_matrices + n_components * (4 * n_features + 40.0),
            n_sums=in_matrices + 2 * n_components * n_features,
            n_components=n_components,
            sample_rows=max(8192, 64 * n_components, 8 * in_matrices // n_features, in_matrices // 2),
        )

    def prepared(self, survey: Callable[[], Survey], n_components: int) -> Self:
        prior = self.prior
        if prior is not None and (prior.mean is None or prior.covariance is None):
            prior = prior.completed(survey(), self.structure, n_components)
        n_matrices = 0 if prior is not None and prior.covariance_strength > 0 else self._n_matrices(n_components)
        if self.constraint is not None and self.covariance_type != "EVV":  # the components borrow from each other
            n_matrices = min(n_matrices, 1)
        return replace(
            self, prior=prior, floors=find_floors(survey(), n_matrices) if self.reg_covar == "auto" else None
        )

    def constants(self, params: Gaussians, dtype: np.dtype) -> Array:
        n_components, n_features = params.means.shape
        # Of the factors as the kernel will have them, so that the density stays normalised.
        result = self.structure.half_log_precision(params.factors.astype(dtype, copy=False), n_features)
        constants: Array = np.full(n_components, -0.5 * n_features * LOG_TWO_PI) + result
        return constants

    def plan(self, params: Gaussians, constants: Array, block: Block) -> GaussianPlan:
        return plans.make_plan(self.structure, params, constants, block.has_missing)

    def zero_sums(self, plan: GaussianPlan) -> MomentSums:
        return plans.zero_sums(plan)

    def collect(self, params: Gaussians, plan: GaussianPlan, sums: MomentSums) -> Moments:
        return plans.collect(self.structure, params, plan, sums)

    def _diagonals(self, params: Gaussians) -> tuple[Array, Array]:
        """Of the covariances and of their inverses."""
        variances = self.variances(params)
        return variances, (params.factors**2).reshape(*variances.shape, -1).sum(axis=2)

    def tolerates_single(self, params: Gaussians) -> bool:
        variances, precisions = self._diagonals(params)
        return bool(variances.min() > 1e-20 and variances.max() < 1e20 and (variances * precisions).max() < 1e3)

    def quadratics(self, params: Gaussians, dtype: np.dtype) -> Quadratics:
        return plans.make_quadratics(self.structure, params, dtype)

    def from_quadratics(self, params: Gaussians, components: Quadratics, sums: QuadraticSums) -> Moments:
        centres, offsets = centres_of(params.means, components), sums.offsets[:, :, : params.means.shape[1]]
        second = (offsets[:, 2:] + offsets[:, 2:].mT) / 2 if isinstance(self.structure, Full) else offsets[:, 1]
        return Moments(centres, self.structure.name, sums.counts, offsets[:, 0], self.structure.gathered(second))

    def variances(self, params: Gaussians) -> Array:
        return self.structure.variances(params.covariances)

    def projected(self, params: Gaussians, axes: Array) -> Array:
        if isinstance(self.structure, Full):
            return np.asarray(axes.T @ params.covariances @ axes)
        return projected_variances(params.covariances, axes)

    def single_error(self, params: Gaussians) -> float:
        return rounding_error(*np.broadcast_arrays(params.means, *self._diagonals(params)))

    def provisional(self, block: Block, responsibilities: Array) -> Gaussians:
        if not block.has_missing:
            counts = np.maximum(np.ones(len(block)) @ responsibilities, 1e-300)
            return self.uncorrelated(responsibilities.T @ block.values / counts[:, None], np.ones(block.n_features))
        observed = ~np.isnan(block.values)
        counts = responsibilities.T @ observed
        means = (responsibilities.T @ np.where(observed, block.values, 0)) / np.maximum(counts, 1e-300)
        means = np.where(counts > 0, means, np.nanmean(block.values, axis=0))
        # The holes are filled as if from these, so they must be in the data's own units.
        variances = np.nanvar(block.values - means[responsibilities.argmax(axis=1)], axis=0)
        return self.uncorrelated(means, variances + 1e-100)

    def uncorrelated(self, means: Array, variances: Array) -> Gaussians:
        """Components that all have the same (D,) variances."""
        covariances = np.empty(self.structure.shape(*means.shape))
        covariances[:] = self.structure.from_variances(variances[None])
        return Gaussians.of(means, covariances, self.structure)

    def _prior_moments(self, n_components: int) -> tuple[Moments, Array]:
        """The prior as the moments of imagined rows, and what it adds to the divisor of the scatter."""
        assert self.prior is not None
        n_features = self.prior.mean.shape[1]
        shape = self.structure.shape(n_components, n_features)
        divisor = self.structure.pool(np.full(shape[0], self.prior.covariance_strength), n_features)
        counts, first = np.full(n_components, self.prior.mean_strength), np.zeros((n_components, n_features))
        return Moments(self.prior.mean, self.covariance_type, counts, first, divisor * self.prior.covariance), divisor

    def maximize(self, params: Gaussians | None, statistics: Moments, counts: Array) -> Gaussians:
        if statistics.counts.min() < 0:
            raise InvalidParameters("A component has a negative count")
        n_components, n_features = statistics.first.shape
        divisor = self.structure.pool(counts, n_features)
        if self.prior is not None:
            imagined, imagined_divisor = self._prior_moments(n_components)
            statistics, divisor = add(statistics, imagined), divisor + imagined_divisor
        means = params.means if params is not None and "means" in self.frozen else statistics.means()
        if params is not None and "covariances" in self.frozen:
            return params.replace(means=means)
        covariances = statistics.about(means).second / np.maximum(divisor, 1e-300)
        if params is not None and not divisor.all():  # an empty component keeps its shape
            covariances = np.where(divisor > 0, covariances, params.covariances)
        covariances = covariances + self.added_variance(n_features)
        if self.constraint is None:
            return self.floored(means, covariances)
        return self._constrained(self.constraint, means, covariances, divisor.ravel() + 1e-300, params)

    def _constrained(
        self, constraint: Constraint, means: Array, own: Array, counts: Array, params: Gaussians | None
    ) -> Gaussians:
        structure, previous = self.structure, None if params is None else params.covariances
        if not structure.variances(own).min() > -1e-9 * structure.variances(own).max():
            raise InvalidParameters("A variance is negative")
        if self.floors is not None:  # a constant column holds only rounding, of either sign
            own = own + structure.from_variances(1e-11 * self.floors.variances[None])
        try:
            with np.errstate(all="ignore"):
                result = self.floored(means, constraint.likeliest(own, counts, previous))
                if result.n_floored is None or not result.n_floored.any():
                    return result
                # Raising the result would break the constraint, so what it is fitted to is raised instead.
                raised = constraint.likeliest(self.floored(means, own).covariances, counts, previous)
        except np.linalg.LinAlgError:
            raise InvalidParameters("A covariance is not positive definite") from None

        def deviance(of: Gaussians) -> float:
            traces = (structure.precisions(of.factors) * own).reshape(len(own), -1).sum(axis=1)
            return float(counts @ (traces - 2 * np.log(structure.variances(of.factors)).sum(axis=1)))

        # That is not the exact maximum, and EM needs at least no loss.
        best = min([Gaussians.of(means, raised, structure), *([params] if params else [])], key=deviance)
        return best.replace(means=means, n_floored=result.n_floored)

    def given(self, means: Array, covariances: Array) -> Gaussians:
        """A start, which must keep the constraint."""
        if self.constraint is not None:
            covariances = self.constraint.likeliest(covariances, np.ones(len(covariances)), covariances)
        return Gaussians.of(means, covariances, self.structure)

    def added_variance(self, n_features: int) -> Array | float:
        """What a number for `reg_covar` adds to each covariance."""
        if self.reg_covar == "auto":
            return 0.0
        return self.structure.from_variances(np.full((1, n_features), self.reg_covar))

    def floored(self, means: Array, covariances: Array) -> Gaussians:
        if self.floors is None:
            return Gaussians.of(means, covariances, self.structure)
        return Gaussians(means, *self.structure.floored(covariances, self.floors.variances))

    def moments(self, params: Gaussians) -> tuple[Array, Array]:
        return params.means, np.broadcast_to(self.variances(params), params.means.shape)

    @property
    def is_exchangeable(self) -> bool:
        given = () if self.prior is None else (self.prior.mean, self.prior.covariance)
        return all(each is None or len(each) == 1 for each in given)

    def quadratic_factors(self, params: Gaussians, centres: Array) -> Moments:
        """The factors of moments about `centres` in −½ Σ r (x − mean)ᵀ precision (x − mean)."""
        precisions, offsets = self.structure.precisions(params.factors), params.means - centres
        pulls = self.structure.apply(precisions, offsets)
        return Moments(centres, self.covariance_type, -0.5 * np.vecdot(offsets, pulls), pulls, -0.5 * precisions)

    def natural_parameters(self, params: Gaussians, like: Moments) -> tuple[Array, Moments]:
        return self.constants(params, params.means.dtype), self.quadratic_factors(params, like.centres)

    def log_prior(self, params: Gaussians) -> float:
        if self.prior is None:
            return 0.0
        imagined, _ = self._prior_moments(len(params.means))
        factors = self.quadratic_factors(params, imagined.centres)
        half_log_precision = self.structure.half_log_precision(params.factors, params.means.shape[1])
        return float(
            self.prior.covariance_strength * half_log_precision.sum()
            + imagined.counts @ factors.counts
            + (imagined.second * factors.second).sum()
        )

    def n_parameters(self, params: Gaussians) -> int:
        sizes = {"means": params.means.size, "covariances": self._n_in_covariances(*params.means.shape)}
        return sum(size for name, size in sizes.items() if name not in self.frozen)

    def _n_in_covariances(self, n_components: int, n_features: int) -> int:
        return (self.constraint or self.structure).n_parameters(n_components, n_features)

    def collapsed(self, params: Gaussians, n_components: int) -> Array:
        if params.n_floored is None or self.floors is None or self.floors.too_few_rows:
            return super().collapsed(params, n_components)
        # Directions in which the data itself has no spread are no component's fault.
        flat = np.count_nonzero(self.floors.constant | self.floors.dependent)
        return np.full(n_components, params.n_floored > flat * params.covariances.shape[1] // len(self.floors.constant))

    def optimism(self, params: Gaussians, counts: Array) -> Array:
        n_features, structure = params.means.shape[1], self.structure
        overstated = counts * above_cells(self.floors, structure.variances(params.factors))
        if not (own := self._n_in_covariances(2, n_features) - self._n_in_covariances(1, n_features)):
            return overstated
        tightness = structure.half_log_precision(params.factors, n_features)
        return with_accidents(overstated, counts, tightness, n_features + own, self.rows_needed(n_features))

    def rows_needed(self, n_features: int) -> int:
        """For a component to predict other rows at all."""
        has_own_axes = self.constraint.axes == "V" if self.constraint else isinstance(self.structure, Full)
        return n_features + 2 if has_own_axes else 3

    def sample(self, params: Gaussians, labels: Array, rng: np.random.Generator) -> Array:
        rows = self.noise(params, labels, rng)
        rows += params.means.take(labels, axis=0)
        return rows

    def noise(self, params: Gaussians, labels: Array, rng: np.random.Generator) -> Array:
        """Draws with each label's covariance and a mean of zero."""
        noise = rng.standard_normal((len(labels), params.means.shape[1]))
        if not isinstance(self.structure, Full):
            noise /= params.factors.take(labels, axis=0)
            return noise
        roots = np.linalg.cholesky(params.covariances).mT
        if len(roots) == 1:
            result: Array = noise @ roots[0]
            return result
        # Each component shapes one run of the draws, and then they are dealt out.
        ends, shaped = np.cumsum(np.bincount(labels, minlength=len(roots))), np.empty_like(noise)
        for root, start, end in zip(roots, [0, *ends], ends, strict=False):
            np.matmul(noise[start:end], root, out=shaped[start:end])
        places = np.empty(len(labels), np.intp)
        places[np.argsort(labels.astype(np.min_scalar_type(len(roots))), kind="stable")] = np.arange(len(labels))
        return shaped.take(places, axis=0, out=noise, mode="clip")
