"""A Gaussian mixture that is itself a family: each component, or each state of an HMM, is a mixture."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import xlogy

from daskem.blocks import Block, Survey
from daskem.families.family import Family
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians
from daskem.kernels import sweeps
from daskem.kernels.draws import outcomes, running_shares
from daskem.models.parameters import MixtureStatistics, log_or_minus_infinity
from daskem.models.starts.kmeans import k_means, nearest_centre, spread_centres
from daskem.models.starts.seeding import standardised
from daskem.protocols import Footprint, Missing
from daskem.records import Array, Record


class NestedMixtures(Record):
    weights: Array
    """(mixtures, members)"""
    members: Gaussians
    """Those of all mixtures, one after the other."""


@dataclass(frozen=True)
class Nested(Family[NestedMixtures, MixtureStatistics]):
    gaussian: Gaussian
    n_members: int
    is_tied: bool = False
    """Whether the members of each mixture share their covariance, which is stored as a full one."""
    prior_counts: Array | float = 0.0
    frozen_weights: bool = False

    @property
    def missing(self) -> Missing:
        return self.gaussian.missing

    @property
    def monotone(self) -> bool:
        return self.gaussian.monotone

    @property
    def is_exchangeable(self) -> bool:
        return self.gaussian.is_exchangeable and np.ndim(self.prior_counts) < 2

    def footprint(self, n_components: int, n_features: int) -> Footprint:
        members = self.gaussian.footprint(n_components * self.n_members, n_features)
        return members._replace(operations=3 * members.operations, n_components=n_components)

    def prepared(self, survey: Callable[[], Survey], n_components: int) -> Self:
        return replace(self, gaussian=self.gaussian.prepared(survey, n_components * self.n_members))

    def _within(self, params: NestedMixtures, block: Block, wanted: str) -> Array:
        """A row and a mixture together are one row of the normalising stage."""
        log_weights = log_or_minus_infinity(params.weights).ravel()
        joint = self.gaussian.score(params.members, log_weights, block, ["log_densities"])["log_densities"]
        out = sweeps.RowResults.allocate(len(block) * len(params.weights), self.n_members, [wanted])
        sweeps.score(sweeps.GivenPlan(np.zeros(self.n_members)), joint.reshape(-1, self.n_members), out)
        result: Array = getattr(out, wanted)
        return result

    def log_density(self, params: NestedMixtures, block: Block) -> Array:
        return self._within(params, block, "scores").reshape(len(block), len(params.weights))

    def statistics(self, params: NestedMixtures | None, block: Block, responsibilities: Array) -> MixtureStatistics:
        shares = (
            self._divided(block, responsibilities) if params is None else self._within(params, block, "probabilities")
        )
        shares *= responsibilities.reshape(-1, 1)
        shares = shares.reshape(len(block), responsibilities.shape[1] * self.n_members)
        moments = self.gaussian.statistics(params.members if params else None, block, shares)
        return MixtureStatistics(np.ones(len(block)) @ shares, moments)

    def _divided(self, block: Block, responsibilities: Array) -> Array:
        """For a start, k-means divides each mixture's rows among its members."""
        points, rng = standardised(block.values), np.random.default_rng(0)
        shares = np.full((*responsibilities.shape, self.n_members), 0.02 / self.n_members)
        for k, weights in enumerate(responsibilities.T):
            if len(rows := np.flatnonzero(weights > 1e-3 * weights.max())):
                own, its_weights = points[rows], weights[rows]
                centres = k_means(own, its_weights, spread_centres(own, its_weights, self.n_members, rng), 10).centres
                shares[np.arange(len(block)), k, nearest_centre(points, centres)] += 0.98
        return shares.reshape(-1, self.n_members)

    def maximize(self, params: NestedMixtures | None, statistics: MixtureStatistics, counts: Array) -> NestedMixtures:
        members = self.gaussian.maximize(params.members if params else None, statistics.components, statistics.counts)
        sizes = statistics.counts.reshape(-1, self.n_members)
        if self.is_tied:
            shares = sizes + (self.gaussian.prior.covariance_strength if self.gaussian.prior else 1e-300)
            matrices = members.covariances.reshape(*sizes.shape, *members.covariances.shape[1:])
            pooled = np.einsum("km,kmij->kij", shares / shares.sum(axis=1, keepdims=True), matrices)
            members = self.gaussian.floored(members.means, pooled.repeat(self.n_members, axis=0))
        if params is not None and self.frozen_weights:
            return params.replace(members=members)
        sizes = sizes + self.prior_counts + 1e-300
        return NestedMixtures(sizes / sizes.sum(axis=1, keepdims=True), members)

    def natural_parameters(self, params: NestedMixtures, like: MixtureStatistics) -> tuple[Array, MixtureStatistics]:
        constants, factors = self.gaussian.natural_parameters(params.members, like.components)
        log_weights = np.maximum(log_or_minus_infinity(params.weights).ravel(), -700)
        return np.zeros(len(params.weights)), MixtureStatistics(constants + log_weights, factors)

    def log_prior(self, params: NestedMixtures) -> float:
        return float(xlogy(self.prior_counts, params.weights).sum()) + self.gaussian.log_prior(params.members)

    def n_parameters(self, params: NestedMixtures) -> int:
        n_mixtures, n_features = len(params.weights), params.members.means.shape[1]
        shares_covariances = self.is_tied and "covariances" not in self.gaussian.frozen
        spared = (
            shares_covariances * (self.n_members - 1) * self.gaussian.structure.n_parameters(n_mixtures, n_features)
        )
        return (
            self.gaussian.n_parameters(params.members)
            - spared
            + n_mixtures * (self.n_members - 1) * (not self.frozen_weights)
        )

    def collapsed(self, params: NestedMixtures, n_components: int) -> Array:
        members = self.gaussian.collapsed(params.members, params.weights.size)
        return np.asarray(members.reshape(params.weights.shape).any(axis=1))

    def optimism(self, params: NestedMixtures, counts: Array) -> Array:
        members = self.gaussian.optimism(params.members, (counts[:, None] * params.weights).ravel())
        return np.asarray(members.reshape(params.weights.shape).sum(axis=1))

    def moments(self, params: NestedMixtures) -> tuple[Array, Array]:
        means, variances = (each.reshape(*params.weights.shape, -1) for each in self.gaussian.moments(params.members))
        mean = np.einsum("km,kmj->kj", params.weights, means)
        return mean, np.einsum("km,kmj->kj", params.weights, variances + (means - mean[:, None]) ** 2)

    def sample(self, params: NestedMixtures, labels: Array, rng: np.random.Generator) -> Array:
        members = outcomes(running_shares(params.weights), np.array([self.n_members]), labels, rng)[:, 0]
        return self.gaussian.sample(params.members, labels * self.n_members + members, rng)
