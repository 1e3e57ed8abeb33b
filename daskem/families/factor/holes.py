"""A factor analyser on rows with missing cells, exactly. Each row has a covariance of its factors of its own."""

import numpy as np

from daskem.families.factor.moments import FactorMoments, Factors
from daskem.kernels.stages.full import LOG_TWO_PI
from daskem.records import Array


class Posterior:
    """Of one component's factors, given the cells that the rows have."""

    def __init__(self, params: Factors, k: int, values: Array) -> None:
        self.params, self.k, self.missing = params, k, np.isnan(values)
        loadings, noise, observed = params.scaled_loadings[k], params.noise[k], (~self.missing).astype(float)
        n_factors = len(loadings)
        self.offsets = np.where(self.missing, 0, values - params.means[k])
        scaled = self.offsets / np.sqrt(noise)
        products = (loadings[:, None] * loadings).reshape(-1, len(noise))
        precisions = (observed @ products.T).reshape(len(values), n_factors, n_factors) + np.eye(n_factors)
        self.covariances, pulls = np.linalg.inv(precisions), scaled @ loadings.T
        self.factors: Array = np.einsum("nij,nj->ni", self.covariances, pulls)
        distances = np.vecdot(scaled, scaled) - np.vecdot(pulls, self.factors)
        self.log_densities = (
            -(distances + np.linalg.slogdet(precisions)[1] + observed @ (np.log(noise) + LOG_TWO_PI)) / 2
        )

    def filled_offsets(self) -> Array:
        return np.where(self.missing, self.factors @ self.params.loadings[self.k].T, self.offsets)

    def sums(self, shares: Array) -> tuple[Array, ...]:
        """The fields of `FactorMoments` that add up."""
        loadings, frame, count = self.params.loadings[self.k], self.params.frames[self.k], shares.sum()
        offsets, absent = self.filled_offsets(), self.missing.T * shares
        # What is unsure about the factors is unsure about each missing cell.
        doubts = np.einsum("jhi,ji->jh", np.tensordot(absent, self.covariances, 1), loadings)
        squares = shares @ offsets**2 + np.vecdot(doubts, loadings) + absent.sum(axis=1) * self.params.noise[self.k]
        shift, mixing = frame[:, 0], frame[:, 1:]
        latents = shift + self.factors @ mixing.T
        weighted, unsure = latents.T * shares, mixing @ np.tensordot(shares, self.covariances, 1) @ mixing.T
        crossed = weighted @ offsets + mixing @ doubts.T
        return count, shares @ offsets, squares, crossed, weighted.sum(axis=1), weighted @ latents + unsure


def holed_log_densities(params: Factors, values: Array) -> Array:
    return np.column_stack([Posterior(params, k, values).log_densities for k in range(len(params.means))])


def holed_moments(params: Factors, values: Array, responsibilities: Array) -> FactorMoments:
    by_component = []
    for k, shares in enumerate(responsibilities.T):
        claimed = shares > 1e-17 * responsibilities.max(axis=1, initial=0)
        by_component.append(Posterior(params, k, values[claimed]).sums(shares[claimed]))
    return FactorMoments(params.means, *map(np.array, zip(*by_component, strict=True)))
