"""The HMM in which each state has a vector autoregression."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from daskem.blocks import LACKS_LAGS, Block
from daskem.engine.fitting import Fit
from daskem.estimators import display
from daskem.estimators.hmm.decoding import Decoder
from daskem.estimators.hmm.emissions import HMMOfFeatures
from daskem.estimators.mixtures.elliptical import REG_COVAR, checked_covariances, describe_floors
from daskem.estimators.real_valued import RealValued
from daskem.estimators.settings import checked_array, integer, one_of, setting
from daskem.families.gaussian.covariance import STRUCTURES
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians
from daskem.models.autoregressive import Autoregressions, Autoregressive
from daskem.models.hmm import HMM
from daskem.protocols import Missing
from daskem.records import Array


@dataclass(eq=False, repr=False, kw_only=True)
class AutoregressiveHMM(HMMOfFeatures, RealValued[HMM]):
    """A hidden Markov model in which a step is a linear function of those before it, plus Gaussian noise.

    The first `n_lags` steps of a sequence, and those after a gap, are conditioned on: they emit nothing.
    The letter of all three emission attributes is "e".

    Parameters
    ----------
    n_lags : int, default 1
    covariance_type : str, default "full"
    reg_covar : float or "auto", default "auto"
        Both as in `GaussianMixture`, for the noise.
    missing : {"drop", "raise"}, default "drop"
        With "drop", a step with any NaN is a gap.

    Attributes
    ----------
    coefficients_ : ndarray of shape (n_components, n_lags, n_features, n_features)
        In state k, a step's mean is `intercepts_[k]` plus each `coefficients_[k, lag - 1] @ X[t - lag]`.
    intercepts_ : ndarray of shape (n_components, n_features)
    covariances_ : ndarray
        Of the noise, in the shapes of `GaussianMixture`.
    """

    n_lags: int = setting(1, integer(1), kw_only=False)
    covariance_type: str = setting("full", one_of(*STRUCTURES))
    reg_covar: float | Literal["auto"] = setting("auto", REG_COVAR)
    missing: Missing = setting("drop", one_of("drop", "raise"))

    _emission_attributes: ClassVar = {"e": "coefficients_"}

    @property
    def _n_lags(self) -> int:
        return self.n_lags

    def _parameter_names(self) -> Iterable[str]:
        return *super()._parameter_names(), "intercepts_", "covariances_"

    def _emission_width(self) -> int:
        return int(np.shape(self.coefficients_)[-1])

    def _family(self, n_features: int) -> Autoregressive:
        return Autoregressive(Gaussian(self.covariance_type, self.reg_covar, self.missing), n_features, self.n_lags)

    def _emissions(self) -> Autoregressions:
        k, d, structure = self.n_components, self._emission_width(), STRUCTURES[self.covariance_type]
        coefficients = checked_array(self.coefficients_, "coefficients_", (k, self.n_lags, d, d))
        centres = np.hstack([checked_array(self.intercepts_, "intercepts_", (k, d)), np.zeros((k, self.n_lags * d))])
        noise = Gaussians.of(
            np.zeros((k, d)), checked_covariances(self.covariances_, "covariances_", structure, k, d), structure
        )
        return Autoregressions(coefficients.transpose(0, 2, 1, 3).reshape(k, d, -1), centres, noise)

    def _publish_emissions(self, emissions: Autoregressions, family: Autoregressive) -> None:
        k, d = emissions.noise.means.shape
        self.coefficients_ = emissions.slopes.reshape(k, d, self.n_lags, d).transpose(0, 2, 1, 3).copy()
        self.intercepts_, self.floors_ = emissions.intercepts, family.noise.floors
        self.covariances_ = emissions.noise.covariances.reshape(family.noise.structure.public_shape(k, d))

    def _degeneracies(self, fit: Fit) -> Iterator[str]:
        yield from super()._degeneracies(fit)
        yield from describe_floors(self.floors_, self._names)

    def _table(self) -> dict[str, Array]:
        persistence = self.coefficients_.sum(axis=1).diagonal(axis1=1, axis2=2)
        return (
            super()._table()
            | display.by_feature("intercept", self.intercepts_, self._names)
            | display.by_feature("own lags", persistence, self._names)
        )

    def _emitted(self, emissions: Autoregressions, states: Array, rng: np.random.Generator) -> Array:
        return self._family(self._emission_width()).series(emissions, states, rng)

    def _forecast_moments(self, decoder: Decoder, ahead: Array, filtered: Array, last: Block) -> tuple[Array, Array]:
        """NaN for a sequence whose last steps are too near a gap or its start."""
        family, params = self._family(self._emission_width()), decoder.params
        is_known = ~last.side[LACKS_LAGS] if self.n_lags > 1 else np.ones(len(last), bool)
        values = np.where(
            (is_known if last.observed is None else is_known & last.observed)[:, None], last.values, np.nan
        )
        each = [
            family.forecast(params.emissions, params.transmat, *own, ahead.shape[1])
            for own in zip(filtered, values, strict=True)
        ]
        means, variances = np.transpose(each, (1, 0, 2, 3))
        return means, variances
