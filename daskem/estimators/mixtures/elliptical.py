"""The attributes that Gaussian, variational and Student-t mixtures have in common."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from daskem.blocks import name_columns
from daskem.data.opening import read_like
from daskem.data.rows import Data, Rows
from daskem.engine.fitting import Fit
from daskem.estimators import display
from daskem.estimators.base import Estimator
from daskem.estimators.mixtures.base import MixtureEstimator
from daskem.estimators.real_valued import RealValued
from daskem.estimators.settings import checked_array, number, one_of, setting
from daskem.estimators.warning import flagged
from daskem.families.gaussian.covariance import STRUCTURES, Structure
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.floors import Floors
from daskem.families.gaussian.moments import Gaussians
from daskem.models.conditioning import unobserved
from daskem.models.mixture import Mixture
from daskem.records import Array

REG_COVAR = number(0, 1e300) | one_of("auto")


def checked_covariances(value: object, name: str, structure: Structure, n_components: int, n_features: int) -> Array:
    """Covariances or precisions in scikit-learn's shape, checked and in ours."""
    array = checked_array(value, name, structure.public_shape(n_components, n_features))
    array = array.reshape(structure.shape(n_components, n_features))
    if not structure.is_valid(array):
        raise ValueError(f"{name} must be symmetric and positive definite.")
    return array


def describe_floors(floors: Floors | None, names: tuple[str, ...] | None) -> Iterator[str]:
    if floors is None:
        return
    for columns, fault in ((floors.constant, "never changes"), (floors.dependent, "follows from earlier columns")):
        if columns.any():
            yield (
                f"The data in {name_columns(np.flatnonzero(columns), names)} {fault}. That shifts every row's "
                "log-likelihood alike, and says nothing of the clusters. Leave it out."
            )
    if floors.too_few_rows:
        yield (
            "There are too few rows for so many covariances, which rest on a floor. "
            "Use covariance_type='diag' or a prior."
        )


@dataclass(eq=False, repr=False, kw_only=True)
class EllipticalMixture(MixtureEstimator, RealValued[Mixture]):
    """Mixtures whose components have means and covariances.

    Parameters
    ----------
    covariance_type : {"full", "tied", "diag", "spherical"} or one of mclust's "EII" to "VVV", default "full"
    reg_covar : float or "auto", default "auto"
        A number is added to every variance, as in scikit-learn. "auto" keeps variances above floors that
        follow each column's resolution, and leaves healthy components exactly as they are.

    Attributes
    ----------
    means_ : ndarray of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        In scikit-learn's shapes: (K, D, D) if full, (D, D) if tied, (K, D) if diag and (K,) if spherical.
        mclust's models have the first of spherical, diag, tied and full that can hold them.
    floors_ : Floors or None
        What `reg_covar="auto"` came to, with the columns that are constant or follow from others.
    unobserved_ : ndarray of shape (n_components, n_features)
        True where a component has next to no observations of a feature, so that its mean there says nothing.
    """

    covariance_type: str = setting("full", one_of(*STRUCTURES))
    reg_covar: float | Literal["auto"] = setting("auto", REG_COVAR)

    @property
    def _structure(self) -> Structure:
        return STRUCTURES[self.covariance_type]

    def _gaussian(self) -> Gaussian:
        return Gaussian(self.covariance_type, self.reg_covar, self.missing)

    def _publish(self, fit: Fit) -> None:
        super()._publish(fit)
        self.unobserved_ = np.zeros(self.means_.shape, bool)
        if fit.sample is not None and fit.sample.rows.has_missing:
            self.unobserved_ = unobserved(fit.model, fit.params, fit.sample.block())

    def _publish_gaussians(self, gaussians: Gaussians, floors: Floors | None) -> None:
        shape = self._structure.public_shape(*gaussians.means.shape)
        self.means_, self.floors_ = gaussians.means, floors
        self.covariances_ = gaussians.covariances.reshape(shape)
        self.precisions_cholesky_ = gaussians.factors.reshape(shape)
        self.precisions_ = self._structure.precisions(gaussians.factors).reshape(shape)

    def _gaussians(self) -> Gaussians:
        means = np.asarray(self.means_, float)
        structure = self._structure
        factors = np.asarray(self.precisions_cholesky_, float).reshape(structure.shape(*means.shape))
        factors = structure.usual_factors(factors)
        if hasattr(self, "covariances_"):
            return Gaussians(means, np.asarray(self.covariances_, float).reshape(factors.shape), factors)
        return Gaussians(means, structure.precisions(structure.factors(structure.precisions(factors))), factors)

    def _open(self, X: Data, sample_weight: Data = None) -> Rows:
        rows, labels = super()._open(X, sample_weight), getattr(self.means_, "columns", None)  # of means set by hand
        return rows if labels is None else read_like(rows, None, list(map(str, labels)))

    def _parameter_names(self) -> Iterable[str]:
        return "weights_", "means_", "precisions_cholesky_"

    def _n_features(self) -> int:
        self._require_fit()
        return int(np.shape(self.means_)[1])

    def _check_state(self) -> None:
        super()._check_state()
        sizes = self.n_components, Estimator._n_features(self)
        checked_array(self.means_, "means_", sizes)
        checked_array(self.precisions_cholesky_, "precisions_cholesky_", self._structure.public_shape(*sizes))
        checked_covariances(self.covariances_, "covariances_", self._structure, *sizes)

    def _degeneracies(self, fit: Fit) -> Iterator[str]:
        yield from super()._degeneracies(fit)
        yield from describe_floors(self.floors_, self._names)
        if (blind := self.unobserved_ & (self.weights_[:, None] * fit.n_samples >= 1)).any():
            yield (
                f"Components {flagged(blind.any(axis=1))} have next to no observations of "
                f"{name_columns(np.flatnonzero(blind.any(axis=0)), self._names)}. Their means there say nothing, "
                "and nothing is imputed from them. See `unobserved_`."
            )

    def covariance_matrices(self) -> Array:
        """The covariances as an array of shape (n_components, n_features, n_features), whatever their type."""
        n_features = self._n_features()
        matrices = self._structure.matrices(self._gaussians().covariances, n_features)
        return np.broadcast_to(matrices, (len(self.means_), n_features, n_features)).copy()

    def _table(self) -> dict[str, Array]:
        variances = np.broadcast_to(self._structure.variances(self._gaussians().covariances), self.means_.shape)
        means = display.by_feature("mean", self.means_, self._names)
        spreads = display.by_feature("sd", np.sqrt(variances), self._names) if self.means_.shape[1] <= 4 else {}
        return super()._table() | means | spreads
