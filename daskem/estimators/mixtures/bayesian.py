"""The variational Gaussian mixture."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from daskem.engine.fitting import Fit
from daskem.estimators.mixtures.elliptical import EllipticalMixture, checked_covariances
from daskem.estimators.settings import NONE, POSITIVE, checked_array, one_of, setting
from daskem.families.gaussian.covariance import PLAIN_NAMES
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians
from daskem.models.variational import Posterior, VariationalMixture, VariationalPrior, posterior
from daskem.records import Array


@dataclass(eq=False, repr=False, kw_only=True)
class BayesianGaussianMixture(EllipticalMixture):
    """A Gaussian mixture by variational Bayes, which empties the components that it does not need.

    Parameters
    ----------
    covariance_type : {"full", "tied", "diag", "spherical"}, default "full"
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior : float, default 1 / n_components
    mean_precision_prior : float, default 1
    mean_prior : array of shape (n_features,), optional
        By default the data's mean.
    degrees_of_freedom_prior : float, default n_features
    covariance_prior : array or float, optional
        In the shape of one covariance. By default the data's.

    Attributes
    ----------
    weight_concentration_, mean_precision_, degrees_of_freedom_
        The posterior, as in scikit-learn. Each prior also has an attribute with the value that was used.
    lower_bound_ : float
        The evidence lower bound for each row, with all its constants.
    """

    covariance_type: str = setting("full", one_of(*PLAIN_NAMES))
    weight_concentration_prior_type: str = setting(
        "dirichlet_process", one_of("dirichlet_process", "dirichlet_distribution")
    )
    weight_concentration_prior: float | None = setting(None, POSITIVE | NONE)
    mean_precision_prior: float | None = setting(None, POSITIVE | NONE)
    mean_prior: ArrayLike | None = None
    degrees_of_freedom_prior: float | None = setting(None, POSITIVE | NONE)
    covariance_prior: ArrayLike | None = None

    _expects_every_component: ClassVar = False

    def _by_feature(self) -> dict[str, int]:
        return {"mean_prior": 1, "covariance_prior": self._structure.n_feature_axes}

    def _family(self, n_features: int) -> Gaussian:
        return self._gaussian()

    def _model(self, n_features: int) -> VariationalMixture:
        return VariationalMixture(self._gaussian(), self.n_components, self.init_params, prior=self._prior(n_features))

    def _prior(self, n_features: int) -> VariationalPrior:
        structure, mean, covariance = self._structure, None, None
        dof = self.degrees_of_freedom_prior or n_features
        if dof <= n_features - 1:
            raise ValueError(f"degrees_of_freedom_prior must be greater than {n_features - 1}, not {dof}.")
        if self.mean_prior is not None:
            mean = checked_array(self.mean_prior, "mean_prior", (n_features,))
        if self.covariance_prior is not None:
            given = np.asarray(self.covariance_prior)
            given = given if given.ndim == len(structure.public_shape(1, n_features)) else given[None]
            covariance = checked_covariances(given, "covariance_prior", structure, 1, n_features)
        is_process = self.weight_concentration_prior_type == "dirichlet_process"
        concentration = self.weight_concentration_prior or 1 / self.n_components
        return VariationalPrior(is_process, concentration, self.mean_precision_prior or 1.0, mean, dof, covariance)

    def _publish(self, fit: Fit) -> None:
        super()._publish(fit)
        params, prior = fit.params, fit.model.prior
        self.weight_concentration_, self.mean_precision_ = params.concentration, params.mean_precisions
        self.degrees_of_freedom_ = float(params.dofs[0]) if self.covariance_type == "tied" else params.dofs
        self.divergence_, self.prior_ = params.divergence, prior
        self.weight_concentration_prior_, self.mean_precision_prior_ = (prior.concentration, prior.mean_precision)
        self.mean_prior_, self.degrees_of_freedom_prior_ = prior.mean, prior.dof
        self.covariance_prior_ = prior.covariance.item() if self.covariance_type == "spherical" else prior.covariance[0]

    def _publish_components(self, components: Gaussians, family: Gaussian) -> None:
        self._publish_gaussians(components, family.floors)

    def _components(self) -> Gaussians:
        return self._gaussians()

    def _parameters(self) -> Posterior:
        dofs: Array = np.atleast_1d(self.degrees_of_freedom_)
        params = posterior(self.weight_concentration_, self.mean_precision_, dofs, self._gaussians())
        return params.replace(divergence=self.divergence_)
