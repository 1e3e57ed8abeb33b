"""The mixture of factor analysers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from sklearn.utils import Tags, TransformerTags

from daskem.blocks import Block
from daskem.data.rows import Data, Output, RowResult
from daskem.engine.fitting import Fit
from daskem.engine.passes.screening import Place, Screen
from daskem.estimators import display
from daskem.estimators.mixtures.elliptical import REG_COVAR, describe_floors
from daskem.estimators.mixtures.shortlisting import ShortlistingMixture
from daskem.estimators.real_valued import RealValued
from daskem.estimators.results.labelling import map_screened
from daskem.estimators.settings import checked_array, integer, one_of, setting
from daskem.families.factor.family import Factor
from daskem.families.factor.holes import Posterior
from daskem.families.factor.moments import Factors
from daskem.models.mixture import Mixture
from daskem.models.parameters import MixtureParameters
from daskem.records import Array


@dataclass(eq=False, repr=False, kw_only=True)
class FactorMixture(ShortlistingMixture, RealValued[Mixture]):
    """A mixture of factor analysers, for wide data: each covariance is of low rank, plus noise.

    With one component it is factor analysis, or with spherical noise probabilistic PCA.

    Parameters
    ----------
    n_factors : int, default 5
        The rank.
    noise_type : {"diag", "spherical"}, default "diag"
        A noise variance for each feature, or one for all.
    reg_covar : float or "auto", default "auto"
        A number is added to every noise variance. "auto" keeps them above floors that follow each column's resolution.

    Attributes
    ----------
    means_, noise_variance_ : ndarray of shape (n_components, n_features)
    loadings_ : ndarray of shape (n_components, n_features, n_factors)
    """

    n_factors: int = setting(5, integer(0), kw_only=False)
    noise_type: Literal["diag", "spherical"] = setting("diag", one_of("diag", "spherical"))
    reg_covar: float | Literal["auto"] = setting("auto", REG_COVAR)

    def _family(self, n_features: int) -> Factor:
        return Factor(self.n_factors, self.noise_type, self.reg_covar, self.missing, self.algorithm != "em")

    def _publish_components(self, components: Factors, family: Factor) -> None:
        self.means_, self.loadings_, self.noise_variance_ = components.means, components.loadings, components.noise
        self.floors_ = family.floors

    def _components(self) -> Factors:
        return Factors.of(*(np.asarray(each, float) for each in (self.means_, self.loadings_, self.noise_variance_)))

    def _parameter_names(self) -> Iterable[str]:
        return "weights_", "means_", "loadings_", "noise_variance_"

    def _n_features(self) -> int:
        self._require_fit()
        return int(np.shape(self.means_)[1])

    def _check_state(self) -> None:
        super()._check_state()
        sizes = self.n_components, self._n_features()
        checked_array(self.means_, "means_", sizes)
        checked_array(self.loadings_, "loadings_", (*sizes, self.n_factors))
        if not checked_array(self.noise_variance_, "noise_variance_", sizes).min() > 0:
            raise ValueError("noise_variance_ must be positive.")

    def _degeneracies(self, fit: Fit) -> Iterator[str]:
        yield from super()._degeneracies(fit)
        yield from describe_floors(self.floors_, self._names)

    def _table(self) -> dict[str, Array]:
        explained = 1 - self.noise_variance_.sum(axis=1) / self._components().variances.sum(axis=1)
        return super()._table() | {"explained": explained} | display.by_feature("mean", self.means_, self._names)

    def covariance_matrices(self, features: Sequence[int] | slice = slice(None)) -> Array:
        """The covariances of these features, by default all, as an array of one matrix for each component."""
        self._require_fit()
        loadings, noise = self.loadings_[:, features], self.noise_variance_[:, features]
        result: Array = loadings @ loadings.mT + noise[:, :, None] * np.eye(noise.shape[1])
        return result

    def transform(self, X: Data) -> RowResult:
        """Each row's expected factors under its likeliest component, along a new last axis. Lazy for stored data."""
        rows, outputs = self._open(X), {"factors": Output(np.float64, "factor", range(self.n_factors))}
        function = partial(_factors, self._fitted_model(), self._parameters())
        return map_screened(rows, Screen(self.missing, rows.feature_names), function, outputs)["factors"]

    def fit_transform(self, X: Data, y: object = None, sample_weight: Data = None) -> RowResult:
        """`fit`, and then `transform`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def __sklearn_tags__(self) -> Tags:
        return replace(super().__sklearn_tags__(), transformer_tags=TransformerTags())


def _factors(model: Mixture, params: MixtureParameters, block: Block, place: Place) -> dict[str, Array]:
    labels, components = model.score(params, block, ["labels"])["labels"], params.components
    factors = np.full((len(block), components.loadings.shape[2]), np.nan)
    for k in np.unique(labels[labels >= 0]):
        values = block[rows := labels == k].values
        if block.has_missing:
            factors[rows] = Posterior(components, k, values).factors
        else:
            slopes = components.roots[k] @ components.roots[k].T @ (components.loadings[k].T / components.noise[k])
            factors[rows] = (values - components.means[k]) @ slopes.T
    return {"factors": factors}
