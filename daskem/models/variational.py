"""The variational Gaussian mixture, with the updates of scikit-learn's `BayesianGaussianMixture`.

Its E-step is a plain mixture's, with expected logs in place of the log-weights. Its objective is the
evidence lower bound: the E-step's log-normaliser, less the posterior's divergence from the prior.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import betaln, digamma, gammaln

from daskem.blocks import Block, Survey
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians, Moments
from daskem.kernels.stages.full import LOG_TWO_PI
from daskem.models.mixture import Mixture
from daskem.models.parameters import MixtureParameters, MixtureStatistics
from daskem.protocols import InvalidParameters, Refine
from daskem.records import Array, Record
from daskem.statistics import add, flatten

type Concentration = Array | tuple[Array, Array]


class VariationalPrior(Record):
    is_process: bool
    """A Dirichlet process on the weights, or else a Dirichlet distribution."""
    concentration: float
    mean_precision: float
    mean: Any
    dof: float
    covariance: Any
    """The Wishart's inverse scale, in the shape of one covariance. None, here and for the mean, is the data's."""


class Posterior(MixtureParameters):
    """`components.covariances` are the inverses of the expected precisions."""

    concentration: Concentration
    """For a process, the two parameters of each stick's beta distribution."""
    mean_precisions: Array
    dofs: Array
    """One for each covariance."""
    divergence: float = 0.0


def posterior(concentration: Concentration, mean_precisions: Array, dofs: Array, components: Gaussians) -> Posterior:
    if isinstance(concentration, tuple):
        kept, passed = concentration
        both = kept + passed
        weights = kept / both * np.cumprod([1, *(passed / both)[:-1]])
        log_weights = digamma(kept) - digamma(both) + np.cumsum([0, *(digamma(passed) - digamma(both))[:-1]])
    else:
        weights, log_weights = concentration, digamma(concentration) - digamma(concentration.sum())
    n_features = components.means.shape[1]
    # What the uncertainty of the means and of the precisions takes from each log-density.
    spread = (
        digamma(_halves(dofs, n_features)).sum(axis=1) - n_features * np.log(dofs / 2) - n_features / mean_precisions
    )
    return Posterior(
        weights / weights.sum(), log_weights + spread / 2, components, concentration, mean_precisions, dofs
    )


def _halves(dofs: Array, n_features: int) -> Array:
    result: Array = (dofs[:, None] - np.arange(n_features)) / 2
    return result


class _Unlabelled(Mixture):
    e_step = Mixture._expect


@dataclass(frozen=True)
class VariationalMixture(Mixture):
    family: Gaussian
    prior: VariationalPrior = field(kw_only=True)
    keeps_spares: ClassVar = True

    def prepared(self, survey: Callable[[], Survey]) -> Self:
        model, prior = super().prepared(survey), self.prior
        if prior.mean is not None and prior.covariance is not None:
            return model
        known = survey()
        single = _Unlabelled(replace(self.family, reg_covar="auto"), 1).prepared(survey)
        params = single.from_responsibilities(known.sample, np.ones((len(known.sample), 1)))
        if known.e_step is not None:
            params = single.m_step(params, known.e_step(single, params))
        weight = known.sample.weights.sum()
        unbiased = params.components.covariances * weight / max(weight - 1, weight / 2)
        prior = prior.replace(
            mean=params.components.means[0] if prior.mean is None else prior.mean,
            covariance=unbiased if prior.covariance is None else prior.covariance,
        )
        return replace(model, prior=prior)

    def _concentration(self, counts: Array) -> Concentration:
        if self.prior.is_process:
            return 1 + counts, self.prior.concentration + np.append(np.cumsum(counts[:0:-1])[::-1], 0)
        return self.prior.concentration + counts

    def m_step(self, params: MixtureParameters | None, statistics: MixtureStatistics) -> Posterior:
        prior = self.prior
        structure = self.family.structure
        counts = statistics.counts
        moments = statistics.components
        if not counts.min() >= 0:
            raise InvalidParameters("A component has a negative count")
        n_components, n_features = moments.first.shape
        imagined = Moments(
            prior.mean[None],
            structure.name,
            np.full(n_components, prior.mean_precision),
            0 * moments.first,
            0 * moments.second,
        )
        together = add(moments, imagined)
        means = together.means()
        # Each covariance is estimated from the average component among those that share it.
        n_sharing = structure.pool(np.ones(n_components), n_features)
        seen = structure.pool(counts, n_features) / n_sharing
        scale = (
            prior.covariance + together.about(means).second / n_sharing + seen * self.family.added_variance(n_features)
        )
        components = self.family.floored(means, scale / (prior.dof + seen))
        result = posterior(self._concentration(counts), together.counts, (prior.dof + seen).ravel(), components)
        # The evidence of the expected statistics is their expected log-likelihood less the divergence.
        expected = flatten(self.natural_parameters(result, statistics), statistics) @ flatten(statistics, statistics)
        return result.replace(divergence=expected - self._log_evidence(result, counts))

    def _log_evidence(self, after: Posterior, counts: Array) -> float:
        prior = self.prior
        n_features, means = len(prior.mean), np.tile(prior.mean, (len(counts), 1))
        factors = self.family.structure.factors(prior.covariance / prior.dof)
        precisions = np.full(len(counts), prior.mean_precision)
        before = posterior(
            self._concentration(0 * counts), precisions, np.array([prior.dof]), Gaussians(means, factors, factors)
        )
        constant = float(counts.sum()) * n_features / 2 * LOG_TWO_PI
        return self._log_normaliser(after) - self._log_normaliser(before) - constant

    def _log_normaliser(self, of: Posterior) -> float:
        n_features = of.components.means.shape[1]
        if isinstance(of.concentration, tuple):
            on_weights = betaln(*of.concentration).sum()
        else:
            on_weights = gammaln(of.concentration).sum() - gammaln(of.concentration.sum())
        half_log_precision = self.family.structure.half_log_precision(of.components.factors, n_features)
        wishart = of.dofs * (half_log_precision + n_features / 2 * (math.log(2) - np.log(of.dofs)))
        wishart += gammaln(_halves(of.dofs, n_features)).sum(axis=1)
        return float(on_weights + (wishart - n_features / 2 * np.log(of.mean_precisions)).sum())

    def log_prior(self, params: Posterior) -> float:  # type: ignore[override]
        return -params.divergence

    @property
    def starts_are_judged_by_prior(self) -> bool:
        """The usual prior is as wide as all the data, so the bound gains by merging clusters that are plainly apart."""
        return False

    def optimism(self, params: MixtureParameters, statistics: MixtureStatistics) -> float:
        """What fitting gains over the truth: half a unit for each parameter of the components that are in use."""
        size, counts = self.n_parameters(params) / len(statistics.counts), statistics.counts
        return float(size * np.minimum(counts, 1).sum() / 2)

    def starts(self, sample: Block, rng: np.random.Generator, refine: Refine) -> Iterator[MixtureParameters]:
        """Every other one first settles by maximum likelihood, before the wide prior can blur it."""
        plain = Mixture(self.family, self.n_components)

        def start(turn: int, params: MixtureParameters) -> MixtureParameters:
            return self.m_step(None, plain.e_step(refine(params, 20, plain), sample)[0]) if turn % 2 else params

        return map(start, itertools.count(), super().starts(sample, rng, refine))

    def _require_rows(self, values: Array) -> None:
        """`n_components` is only an upper bound, so the rows need not differ."""
        if len(values) < self.n_components:
            raise ValueError(f"Found only {len(values)} sample(s) for n_components={self.n_components}. Use fewer.")
