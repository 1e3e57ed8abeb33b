"""Factor analysers: Gaussians whose covariance is of low rank, plus noise. Nothing here is of size D × D."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from daskem.blocks import Block, Survey
from daskem.families.compiled import CompiledFamily, QuadraticFamily, centres_of, projected_variances
from daskem.families.factor.holes import holed_log_densities, holed_moments
from daskem.families.factor.moments import FactorMoments, Factors
from daskem.families.family import Family
from daskem.families.gaussian.covariance import below_diagonal
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.floors import Floors, find_floors
from daskem.families.gaussian.optimism import above_cells, with_accidents
from daskem.kernels.stages.full import LOG_TWO_PI
from daskem.kernels.stages.quadratics import QuadraticPlan, Quadratics, QuadraticSums
from daskem.kernels.tiles import BLOCK
from daskem.protocols import Footprint, InvalidParameters, Missing
from daskem.records import Array, leaves

_RELATIVE_FLOOR = 1e-8
"""Of a feature's variance. Woodbury's identity subtracts, so less noise would be lost to rounding."""
_FIRST_STEPS = 3
"""From random loadings, EM is the power method."""


@dataclass(frozen=True)
class Factor(QuadraticFamily[QuadraticPlan, QuadraticSums, Factors, FactorMoments]):
    """Factor analysers, or with spherical noise probabilistic PCA.

    Parameters
    ----------
    n_factors, noise_type, reg_covar
        As in `FactorMixture`.
    """

    n_factors: int = 5
    noise_type: Literal["diag", "spherical"] = "diag"
    reg_covar: float | Literal["auto"] = "auto"
    missing: Missing = "marginalize"
    fits_frames: bool = True
    floors: Floors | None = None

    @property
    def monotone(self) -> bool:
        return self.reg_covar in ("auto", 0)

    def footprint(self, n_components: int, n_features: int) -> Footprint:
        size = n_components * n_features * (self.n_factors + 2)
        rows = max(8192, 64 * n_components)
        return Footprint(1.5 * size + 40.0 * n_components + 20 * size / n_components, size, n_components, rows)

    def prepared(self, survey: Callable[[], Survey], n_components: int) -> Self:
        return replace(self, floors=find_floors(survey(), 0) if self.reg_covar == "auto" else None)

    def constants(self, params: Factors, dtype: np.dtype) -> Array:
        return np.asarray(params.half_log_precision - params.means.shape[1] * LOG_TWO_PI / 2)

    def quadratics(self, params: Factors, dtype: np.dtype) -> Quadratics:
        lifts = np.concatenate([params.frames[:, :, :1], params.frames[:, :, 1:] @ params.roots], axis=2)
        projections = params.roots.mT @ params.scaled_loadings
        return Quadratics.of(params.means, params.noise**-0.5, projections, lifts, (1.0, -1.0), dtype)

    def from_quadratics(self, params: Factors, components: Quadratics, sums: QuadraticSums) -> FactorMoments:
        offsets = sums.offsets[:, : 2 + self.n_factors, : params.means.shape[1]]
        latents, spreads = sums.latents[:, : self.n_factors, : 1 + self.n_factors], components.lifts[:, :, 1:]
        second = np.where(below_diagonal(self.n_factors), latents[:, :, 1:], latents[:, :, 1:].mT)
        second += sums.counts[:, None, None] * (spreads @ spreads.mT)
        centres = centres_of(params.means, components)
        return FactorMoments(
            centres, sums.counts, offsets[:, 0], offsets[:, 1], offsets[:, 2:], latents[:, :, 0], second
        )

    def plan(self, params: Factors, constants: Array, block: Block) -> QuadraticPlan:
        return QuadraticPlan.of(constants, self.kept_quadratics(params, constants.dtype))

    def zero_sums(self, plan: QuadraticPlan) -> QuadraticSums:
        return QuadraticSums.zeros(plan.components, BLOCK)

    def collect(self, params: Factors, plan: QuadraticPlan, sums: QuadraticSums) -> FactorMoments:
        return self.from_quadratics(params, plan.components, sums)

    def tolerates_single(self, params: Factors) -> bool:
        return self.single_error(params) < 1e-3

    def single_error(self, params: Factors) -> float:
        return params.single_error

    def variances(self, params: Factors) -> Array:
        return params.variances

    def moments(self, params: Factors) -> tuple[Array, Array]:
        return params.means, params.variances

    def projected(self, params: Factors, axes: Array) -> Array:
        loadings = params.loadings.mT @ axes
        return np.asarray(projected_variances(params.noise, axes) + loadings.mT @ loadings)

    def expect(self, params: Factors, log_weights: Array, block: Block) -> tuple[FactorMoments, Array, float]:
        return (Family if block.has_missing else CompiledFamily).expect(self, params, log_weights, block)

    def score(self, params: Factors, log_weights: Array, block: Block, wanted: Collection[str]) -> dict[str, Array]:
        return (Family if block.has_missing else CompiledFamily).score(self, params, log_weights, block, wanted)

    def log_density(self, params: Factors, block: Block) -> Array:
        return holed_log_densities(params, block.values) if block.has_missing else super().log_density(params, block)

    def statistics(self, params: Factors | None, block: Block, responsibilities: Array) -> FactorMoments:
        params = params or self.provisional(block, responsibilities)
        if block.has_missing:
            return holed_moments(params, block.values, responsibilities)
        return super().statistics(params, block, responsibilities)

    def provisional(self, block: Block, responsibilities: Array) -> Factors:
        counts, diagonal = responsibilities.sum(axis=0), Gaussian("diag", floors=self.floors)
        moments = diagonal.statistics(None, block, responsibilities)
        variances = moments.about(means := moments.means()).second / np.maximum(counts, 1e-300)[:, None]
        noise = self._pooled(variances) + 1e-3 * self._pooled(counts @ variances / (counts.sum() or 1)) + 1e-100
        directions = np.random.default_rng(0).standard_normal((block.n_features, self.n_factors))
        params = Factors.of(means, directions * np.sqrt(noise / block.n_features)[:, :, None], noise)
        quick = replace(self, fits_frames=True)
        for _ in range(_FIRST_STEPS):
            params = quick.maximize(params, self.statistics(params, block, responsibilities), counts)
        return Factors.of(params.means, params.loadings, params.noise)

    def _pooled(self, variances: Array) -> Array:
        if self.noise_type == "diag":
            return variances
        return np.broadcast_to(variances.mean(axis=-1, keepdims=True), variances.shape).copy()

    @cached_property
    def _least_noise(self) -> Array | float:
        if self.floors is None:
            return 0.0
        return self.floors.variances if self.noise_type == "diag" else self.floors.variances.min()

    def maximize(self, params: Factors | None, statistics: FactorMoments, counts: Array) -> Factors:
        """Each feature is regressed on the factors."""
        is_empty = counts < 1e-200
        per_row = 1 / np.where(is_empty, np.inf, counts)[:, None]
        offsets, centres = statistics.first * per_row, statistics.latent_first * per_row
        spreads = statistics.latent_second * per_row[:, None] - centres[:, :, None] * centres[:, None]
        try:
            mixing = np.linalg.cholesky(spreads + is_empty[:, None, None] * np.eye(self.n_factors))
        except np.linalg.LinAlgError:
            raise InvalidParameters("The factors have a negative variance") from None
        unmixing = np.linalg.inv(mixing)
        crossed = statistics.crossed - statistics.latent_first[:, :, None] * offsets[:, None]
        loadings = (unmixing * per_row[:, None]) @ crossed
        means, variances = statistics.centres + offsets, statistics.squares * per_row - offsets**2
        noise = self._pooled(variances - np.einsum("khj,khj->kj", loadings, loadings))
        if self.reg_covar == "auto":
            noise = np.maximum(noise, np.maximum(self._least_noise, _RELATIVE_FLOOR * self._pooled(variances)))
        else:
            noise += self.reg_covar
        if self.fits_frames:
            result = Factors(means, loadings.mT, noise, np.concatenate([centres[:, :, None], mixing], axis=2))
        else:
            slopes = loadings.mT @ unmixing
            result = Factors.of(means - np.einsum("kjh,kh->kj", slopes, centres), slopes, noise)
        if params is not None and is_empty.any():  # such a component keeps its shape
            for new, old in zip(leaves(result), leaves(params), strict=True):
                new[is_empty] = old[is_empty]
        if not result.noise.min() > 0:
            raise InvalidParameters("A noise variance is not positive. Use reg_covar='auto', or a larger number.")
        return result

    def natural_parameters(self, params: Factors, like: FactorMoments) -> tuple[Array, FactorMoments]:
        """Of x given the factors in their frame, and of those."""
        shifts, unmixing = params.frames[:, :, 0], np.linalg.inv(params.frames[:, :, 1:])
        slopes, precisions = unmixing.mT @ params.loadings.mT, unmixing.mT @ unmixing
        intercepts = params.means - like.centres - np.einsum("khj,kh->kj", slopes, shifts)
        pulls, crossed = intercepts / params.noise, slopes / params.noise[:, None]
        latent_pulls = np.einsum("khi,ki->kh", precisions, shifts)
        constants = np.linalg.slogdet(unmixing)[1] - np.log(params.noise).sum(axis=1) / 2
        return constants, FactorMoments(
            like.centres,
            -(np.vecdot(intercepts, pulls) + np.vecdot(shifts, latent_pulls)) / 2,
            pulls,
            -0.5 / params.noise,
            crossed,
            latent_pulls - np.einsum("khj,kj->kh", slopes, pulls),
            -(crossed @ slopes.mT + precisions) / 2,
        )

    def concluded(self, params: Factors, statistics: FactorMoments) -> tuple[Self, FactorMoments]:
        """With the sums of the standard factors, which is what the published parameters have."""
        shifts, unmixing = params.frames[:, :, :1], np.linalg.inv(params.frames[:, :, 1:])
        given, first = statistics.latent_first[:, :, None], statistics.first[:, None]
        centred = given - statistics.counts[:, None, None] * shifts
        second = statistics.latent_second - given * shifts.mT - shifts * centred.mT
        return self, statistics.replace(
            crossed=unmixing @ (statistics.crossed - shifts * first),
            latent_first=(unmixing @ centred)[:, :, 0],
            latent_second=unmixing @ second @ unmixing.mT,
        )

    def n_parameters(self, params: Factors) -> int:
        """Rotating the factors changes nothing, and no covariance has more parameters than a full one."""
        n_components, n_features, n_factors = params.loadings.shape
        rank, n_noises = min(n_factors, n_features), n_features if self.noise_type == "diag" else 1
        in_covariance = n_features * rank - rank * (rank - 1) // 2 + n_noises
        return int(n_components * (n_features + min(in_covariance, n_features * (n_features + 1) // 2)))

    def collapsed(self, params: Factors, n_components: int) -> Array:
        """So many features as there are factors may be free of noise, if they vary."""
        if self.floors is None:
            return super().collapsed(params, n_components)
        least = np.maximum(self._least_noise, _RELATIVE_FLOOR * self._pooled(params.variances))
        n_noiseless = ((params.noise < 1.01 * least) & ~self.floors.constant).sum(axis=1)
        is_fixed = (self._pooled(params.variances) < 1.01 * least) & ~self.floors.constant
        result: Array = (n_noiseless > self.n_factors) | is_fixed.any(axis=1)
        return result

    def optimism(self, params: Factors, counts: Array) -> Array:
        precisions = params.noise**-0.5
        precisions = np.where(self.collapsed(params, len(counts))[:, None], precisions, params.variances**-0.5)
        size = self.n_parameters(params) / len(counts)
        overstated = counts * above_cells(self.floors, precisions)
        return with_accidents(overstated, counts, params.half_log_precision, size, self.n_factors + 3)

    def sample(self, params: Factors, labels: Array, rng: np.random.Generator) -> Array:
        rows = rng.standard_normal((len(labels), params.means.shape[1]))
        rows *= np.sqrt(params.noise).take(labels, axis=0)
        rows += params.means.take(labels, axis=0)
        for loadings in params.loadings.transpose(2, 0, 1):
            rows += rng.standard_normal((len(labels), 1)) * loadings[labels]
        return rows
