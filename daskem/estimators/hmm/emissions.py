"""The HMM of each built-in family."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from daskem.engine.fitting import Fit
from daskem.estimators import display
from daskem.estimators.hmm.base import HMMEstimator
from daskem.estimators.hmm.priors import checked_prior, emission_prior
from daskem.estimators.mixtures.discrete import checked_categories
from daskem.estimators.mixtures.elliptical import REG_COVAR, checked_covariances, describe_floors
from daskem.estimators.real_valued import RealValued
from daskem.estimators.settings import checked_array, checked_probabilities, number, one_of, setting
from daskem.families.bernoulli import Bernoulli
from daskem.families.categorical import Categorical
from daskem.families.discrete import floor_for
from daskem.families.family import Family
from daskem.families.gaussian.covariance import STRUCTURES, Full
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians
from daskem.families.poisson import Poisson
from daskem.models.hmm import HMM
from daskem.records import Array, Tree


class HMMOfFeatures(HMMEstimator):
    @property
    def n_features(self) -> int:
        """hmmlearn's name for `n_features_in_`. It follows from the parameters, so setting it changes nothing."""
        return self._emission_width()

    @n_features.setter
    def n_features(self, unused: int) -> None:
        pass


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianHMM(HMMOfFeatures, RealValued[HMM]):
    """A hidden Markov model with Gaussian emissions. Its letters are "m" and "c".

    Parameters
    ----------
    covariance_type : {"diag", "full", "tied", "spherical"} or one of mclust's "EII" to "VVV", default "diag"
    reg_covar : float or "auto", default "auto"
        As in `GaussianMixture`.
    min_covar : float, default 0
        As in hmmlearn, it is added to the variances of the starts, and has no part in the iterations.
    means_prior, means_weight : default 0
        As in hmmlearn: each mean is drawn towards `means_prior` as by so many rows.
    covars_prior, covars_weight : default 0 and 1
        As in hmmlearn, where `covars_prior`, which is added to each scatter, is 0.01 by default.

    Attributes
    ----------
    means_ : ndarray of shape (n_components, n_features)
    covars_ : ndarray of shape (n_components, n_features, n_features)
        As in hmmlearn, it is read as matrices, and set in the covariance type's own shape.
    """

    covariance_type: str = setting("diag", one_of(*STRUCTURES), kw_only=False)
    reg_covar: float | Literal["auto"] = setting("auto", REG_COVAR)
    min_covar: float = setting(0.0, number(0, 1e300))
    means_prior: ArrayLike = 0.0
    means_weight: float = setting(0.0, number(0, 1e300))
    covars_prior: ArrayLike = 0.0
    covars_weight: float = setting(1.0, number(0, 1e300))

    _emission_attributes: ClassVar = {"m": "means_", "c": "covariances_"}

    @property
    def covars_(self) -> Array:
        n_features = self._emission_width()
        matrices = STRUCTURES[self.covariance_type].matrices(self._covariances(n_features), n_features)
        return np.broadcast_to(matrices, (self.n_components, n_features, n_features)).copy()

    @covars_.setter
    def covars_(self, covariances: ArrayLike) -> None:
        self.covariances_ = covariances if hasattr(covariances, "columns") else np.asarray(covariances, float)

    def covariance_matrices(self) -> Array:
        """`covars_`, by the name that the mixtures have for it."""
        return self.covars_

    def _emission_width(self) -> int:
        return int(np.shape(self.means_ if hasattr(self, "means_") else self.covariances_)[-1])

    def _by_feature(self) -> dict[str, int]:
        n_axes = STRUCTURES[self.covariance_type].n_feature_axes
        return {"means_": 1, "means_prior": 1, "covariances_": n_axes, "covars_prior": n_axes}

    def _covariances(self, n_features: int) -> Array:
        structure = STRUCTURES[self.covariance_type]
        return checked_covariances(self.covariances_, "covars_", structure, self.n_components, n_features)

    def _means(self, n_features: int) -> Array:
        return checked_array(self.means_, "means_", (self.n_components, n_features))

    def _family(self, n_features: int) -> Gaussian:
        frozen = frozenset(name for name in ("means", "covariances") if not self._updates(name[0]))
        structure, sizes = STRUCTURES[self.covariance_type], (self.n_components, n_features)
        strength = max(self.covars_weight - (n_features if isinstance(structure, Full) else 1), 0)
        prior = emission_prior(structure, sizes, self.means_prior, self.means_weight, self.covars_prior, strength)
        return Gaussian(self.covariance_type, self.reg_covar, self.missing, frozen, prior)

    def _emissions(self) -> Gaussians:
        n_features = self._emission_width()
        return Gaussians.of(self._means(n_features), self._covariances(n_features), STRUCTURES[self.covariance_type])

    def _given_emissions(self, letters: set[str], n_features: int) -> Tree:
        if not (letters or self.min_covar):
            return None
        means = self._means(n_features) if "m" in letters else None
        covariances = self._covariances(n_features) if "c" in letters else None
        return partial(_amended, self._family(n_features), means, covariances, self.min_covar)

    def _publish_emissions(self, emissions: Gaussians, family: Gaussian) -> None:
        self.means_, self.floors_ = emissions.means, family.floors
        self.covars_ = emissions.covariances.reshape(family.structure.public_shape(*emissions.means.shape))

    def _degeneracies(self, fit: Fit) -> Iterator[str]:
        yield from super()._degeneracies(fit)
        yield from describe_floors(self.floors_, self._names)

    def _table(self) -> dict[str, Array]:
        return super()._table() | display.by_feature("mean", self.means_, self._names)


def _amended(
    family: Gaussian, means: Array | None, covariances: Array | None, widening: float, start: Gaussians
) -> Gaussians:
    if covariances is None:
        covariances = start.covariances + family.structure.from_variances(np.full((1, start.means.shape[1]), widening))
        if means is not None and len(covariances) > 1:
            covariances = covariances[cdist(means, start.means).argmin(axis=1)]
    return family.given(start.means if means is None else means, covariances)


class _HMMOfMeans(HMMOfFeatures):
    """For families whose parameters are one array of means, under one attribute."""

    @property
    def _attribute(self) -> str:
        return next(iter(self._emission_attributes.values()))

    def _emission_width(self) -> int:
        return int(np.shape(getattr(self, self._attribute))[-1])

    def _by_feature(self) -> dict[str, int]:
        return {self._attribute: 1}

    def _emissions(self) -> Array:
        n_features = self._emission_width()
        means = checked_array(getattr(self, self._attribute), self._attribute, (self.n_components, n_features))
        if not 0 <= means.min() <= means.max() <= (highest := self._family(n_features).highest):  # type: ignore[attr-defined]
            raise ValueError(f"{self._attribute} must lie between 0 and {highest:g}.")
        return means

    def _publish_emissions(self, emissions: Array, family: Family) -> None:
        setattr(self, self._attribute, emissions)

    def _table(self) -> dict[str, Array]:
        return super()._table() | display.by_feature("mean", self._emissions(), self._names)


@dataclass(eq=False, repr=False, kw_only=True)
class PoissonHMM(_HMMOfMeans):
    """A hidden Markov model of independent counts. Its letter is "l".

    Parameters
    ----------
    lambdas_prior, lambdas_weight : float or array, default 0
        A gamma prior, which adds the first to a state's total of counts and the second to its number of steps.

    Attributes
    ----------
    lambdas_ : ndarray of shape (n_components, n_features)
    """

    lambdas_prior: ArrayLike = 0.0
    lambdas_weight: ArrayLike = 0.0

    _emission_attributes: ClassVar = {"l": "lambdas_"}

    def _family(self, n_features: int) -> Poisson:
        shape = self.n_components, n_features
        total, rows = (
            checked_prior(getattr(self, name), name, shape, 0) for name in ("lambdas_prior", "lambdas_weight")
        )
        return Poisson(self.missing, floor=floor_for(self.algorithm), prior_total=total, prior_rows=rows)


class BernoulliHMM(_HMMOfMeans):
    """A hidden Markov model of independent features that are 0 or 1. Its letter is "e".

    Attributes
    ----------
    emissionprob_ : ndarray of shape (n_components, n_features)
        The probability of a 1.
    """

    _emission_attributes: ClassVar = {"e": "emissionprob_"}

    def _family(self, n_features: int) -> Bernoulli:
        return Bernoulli(self.missing, floor=floor_for(self.algorithm))


@dataclass(eq=False, repr=False, kw_only=True)
class CategoricalHMM(HMMEstimator):
    """A hidden Markov model of one column of symbols, coded 0, 1, 2 and so on. Its letter is "e".

    Parameters
    ----------
    n_features : int, optional
        The number of symbols, as hmmlearn calls it. By default one more than the largest.
    emissionprob_prior : float or array, default 1
        Dirichlet concentrations, of at least 1.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (n_components, n_symbols)
    """

    n_features: ArrayLike | None = None
    emissionprob_prior: ArrayLike = 1.0

    _emission_attributes: ClassVar = {"e": "emissionprob_"}

    def _family(self, n_features: int) -> Categorical:
        if n_features != 1:
            raise ValueError(f"CategoricalHMM takes one column of symbols, but the data has {n_features}.")
        n_symbols = np.shape(self.emissionprob_)[-1] if "e" in self._kept() else self.n_features
        shape = self.n_components, np.shape(self.emissionprob_prior)[-1] if np.ndim(self.emissionprob_prior) else 1
        counts = checked_prior(self.emissionprob_prior, "emissionprob_prior", shape, 1) - 1
        n_symbols = shape[1] if n_symbols is None and shape[1] > 1 else n_symbols
        return Categorical(
            self.missing,
            checked_categories(n_symbols, "n_features", 1),
            lists_codes=False,
            prior_counts=counts,
            floor=floor_for(self.algorithm),
        )

    def _emission_width(self) -> int:
        return 1

    def _emissions(self) -> Array:
        shape = self.n_components, np.shape(self.emissionprob_)[-1]
        return checked_probabilities(self.emissionprob_, "emissionprob_", shape)

    def _publish_emissions(self, emissions: Array, family: Family) -> None:
        self.emissionprob_ = emissions

    def _table(self) -> dict[str, Array]:
        return super()._table() | display.by_feature("symbol", self._emissions(), None)
