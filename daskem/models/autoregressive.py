"""Vector autoregressions. A row holds its own values and then those of the rows before it, the latest first."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from daskem.blocks import LACKS_LAGS, Block, Survey
from daskem.families.compiled import DOUBLE
from daskem.families.family import Family
from daskem.families.gaussian.covariance import Full
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians, Moments
from daskem.kernels import sweeps
from daskem.kernels.draws import add_lagged
from daskem.kernels.stages.quadratics import QuadraticPlan, Quadratics
from daskem.models.starts.seeding import standardised
from daskem.protocols import Footprint, InvalidParameters, Missing
from daskem.records import Array, Record

_MOST_PRODUCTS = 8
"""Starts look at the products of so many features with their last values."""
_ANCHOR = 1e-12


class Autoregressions(Record):
    slopes: Array
    """(components, features, lags × features)"""
    centres: Array
    """(components, (1 + lags) × features): a point on each regression, near its rows."""
    noise: Gaussians

    @cached_property
    def whiteners(self) -> Array:
        """From a centred row to its residual of unit covariance."""
        n_components, n_features, _ = self.slopes.shape
        factors = self.noise.factors
        residual = np.concatenate([np.tile(np.eye(n_features), (n_components, 1, 1)), -self.slopes], axis=2)
        result: Array = factors.mT @ residual if factors.ndim == 3 else factors[:, :, None] * residual
        return result

    @property
    def intercepts(self) -> Array:
        own, lagged = np.split(self.centres, [self.slopes.shape[1]], axis=1)
        result: Array = own - np.einsum("kij,kj->ki", self.slopes, lagged)
        return result


@dataclass(frozen=True)
class Autoregressive(Family[Autoregressions, Moments]):
    """Steps that lack their lags are conditioned on: they have a density of one, and add nothing to the sums."""

    noise: Gaussian
    n_features: int
    n_lags: int

    @property
    def missing(self) -> Missing:
        return self.noise.missing

    @property
    def monotone(self) -> bool:
        return self.noise.monotone

    def footprint(self, n_components: int, n_features: int) -> Footprint:
        return Gaussian().footprint(n_components, (1 + self.n_lags) * self.n_features)

    def prepared(self, survey: Callable[[], Survey], n_components: int) -> Self:
        if (known := survey()).sample.without_gaps().side[LACKS_LAGS].all():
            raise ValueError(f"No step has {self.n_lags} observed ones before it in its sequence. Use fewer lags.")
        return replace(
            self, noise=self.noise.prepared(lambda: known.of_features(np.arange(self.n_features)), n_components)
        )

    def log_density(self, params: Autoregressions, block: Block) -> Array:
        n_components, width = params.centres.shape
        no_lifts = np.zeros((n_components, 0, 1))
        components = Quadratics.of(params.centres, np.ones(width), params.whiteners, no_lifts, (0.0, 1.0), DOUBLE)
        plan = QuadraticPlan.of(self.noise.constants(params.noise, DOUBLE), components)
        sweeps.score(plan, block.stored, out := sweeps.RowResults.allocate(len(block), n_components, ["log_densities"]))
        out.log_densities[block.side[LACKS_LAGS]] = 0
        return out.log_densities

    def statistics(self, params: Autoregressions | None, block: Block, responsibilities: Array) -> Moments:
        shares, joint = responsibilities.copy(), Gaussian()
        shares[block.side[LACKS_LAGS]] = 0
        if params is None:
            return joint.statistics(None, block, shares)
        unit = np.broadcast_to(np.eye(block.n_features), (*params.centres.shape, block.n_features))
        return joint.statistics(Gaussians(params.centres, unit, unit), block, shares)

    def maximize(self, params: Autoregressions | None, statistics: Moments, counts: Array) -> Autoregressions:
        d, centres = self.n_features, statistics.means()
        scatters = statistics.about(centres).second
        if not (scales := scatters.diagonal(axis1=1, axis2=2)[:, d:, None]).min() >= -1e-9 * scales.max():
            raise InvalidParameters("A variance is negative")
        scales = np.sqrt(np.where(scales > 0, scales, 1))
        lagged = scatters[:, d:, d:] / scales / scales.mT + _ANCHOR * np.eye(scales.shape[1])
        slopes = (np.linalg.solve(lagged, scatters[:, d:, :d] / scales) / scales).mT
        left = scatters[:, :d, :d] - slopes @ scatters[:, d:, :d]
        structure, zeros = self.noise.structure, np.zeros((len(centres), d))
        left = (left + left.mT) / 2 if isinstance(structure, Full) else left.diagonal(axis1=1, axis2=2)
        residuals = Moments(zeros, structure.name, statistics.counts, zeros, structure.gathered(left))
        return Autoregressions(
            slopes, centres, self.noise.maximize(params.noise if params else None, residuals, statistics.counts)
        )

    def natural_parameters(self, params: Autoregressions, like: Moments) -> tuple[Array, Moments]:
        factors = Gaussian().quadratic_factors(
            Gaussians(params.centres, params.slopes, params.whiteners.mT), like.centres
        )
        constants = self.noise.constants(params.noise, DOUBLE)
        return np.zeros(len(constants)), factors.replace(counts=factors.counts + constants)

    def n_parameters(self, params: Autoregressions) -> int:
        return params.slopes.size + self.noise.n_parameters(params.noise)

    def collapsed(self, params: Autoregressions, n_components: int) -> Array:
        return self.noise.collapsed(params.noise, n_components)

    def optimism(self, params: Autoregressions, counts: Array) -> Array:
        """The slopes use up so many rows as there are lagged values."""
        return self.noise.optimism(params.noise, np.maximum(counts - params.slopes.shape[2], np.minimum(counts, 1)))

    def coordinates(self, block: Block) -> Array:
        """How each row pulls on one regression for all rows: on its intercept, its noise and its slopes."""
        own, lagged = np.split(standardised(block.values), [self.n_features], axis=1)
        residuals = standardised(own - lagged @ np.linalg.lstsq(lagged, own)[0])
        some = slice(min(self.n_features, _MOST_PRODUCTS))
        products = (residuals[:, some, None] * lagged[:, None, some]).reshape(len(block), -1)
        return np.hstack([residuals, np.abs(residuals), products])

    def series(self, params: Autoregressions, states: Array, rng: np.random.Generator) -> Array:
        """A sequence for these states, which starts from the first one's centre."""
        values = self.noise.noise(params.noise, states, rng) + params.intercepts[states]
        values = np.vstack([params.centres[states[0], self.n_features :].reshape(self.n_lags, -1)[::-1], values])
        add_lagged(values, np.ascontiguousarray(params.slopes), states)
        return values[self.n_lags :]

    def forecast(
        self, params: Autoregressions, transmat: Array, filtered: Array, last: Array, n_steps: int
    ) -> tuple[Array, Array]:
        """The exact means and variances after one row. Each state carries its share of the moments of (1, lags)."""
        d, width = self.n_features, self.n_features * self.n_lags
        origin = last[:width]  # moments about the present values do not cancel
        steps = np.zeros((len(transmat), 1 + width, 1 + width))
        steps[:, 0, 0], steps[:, 1 : 1 + d, 1:] = 1, params.slopes
        steps[:, 1 + d :, 1 : 1 + width - d] = np.eye(width - d)
        steps[:, 1 : 1 + d, 0] = params.intercepts
        steps[:, 1:, 0] += steps[:, 1:, 1:] @ origin - origin
        moments, results = np.zeros(steps.shape), []
        moments[:, 0, 0] = filtered
        for _ in range(n_steps):
            moments = steps @ np.tensordot(transmat.T, moments, 1) @ steps.mT
            moments[:, 1 : 1 + d, 1 : 1 + d] += moments[:, :1, :1] * self.noise.structure.matrices(
                params.noise.covariances, d
            )
            shift, squares = (total := moments.sum(axis=0))[0, 1 : 1 + d], total.diagonal()[1 : 1 + d]
            results.append((origin[:d] + shift, squares - shift**2))
        means, variances = np.transpose(results, (1, 0, 2))
        return means, variances
