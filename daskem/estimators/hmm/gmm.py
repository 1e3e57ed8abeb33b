"""The HMM whose states emit Gaussian mixtures."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from daskem.engine.fitting import Fit
from daskem.estimators import display
from daskem.estimators.hmm.emissions import HMMOfFeatures
from daskem.estimators.hmm.priors import checked_prior, emission_prior
from daskem.estimators.mixtures.elliptical import REG_COVAR, checked_covariances, describe_floors
from daskem.estimators.real_valued import RealValued
from daskem.estimators.settings import checked_array, checked_probabilities, integer, number, one_of, setting
from daskem.families.gaussian.covariance import PLAIN_NAMES, STRUCTURES, Structure
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians
from daskem.models.hmm import HMM
from daskem.models.nested import Nested, NestedMixtures
from daskem.records import Array, Tree


@dataclass(eq=False, repr=False, kw_only=True)
class GMMHMM(HMMOfFeatures, RealValued[HMM]):
    """A hidden Markov model in which each state emits a Gaussian mixture. Its letters are "m", "c" and "w".

    Parameters
    ----------
    n_mix : int, default 1
        The Gaussians of each state.
    covariance_type : {"diag", "full", "tied", "spherical"}, default "diag"
        As in hmmlearn, "tied" gives each state one matrix for all its Gaussians.
    reg_covar : float or "auto", default "auto"
        As in `GaussianMixture`.
    min_covar : float, default 0
        It is added to the variances of the starts.
    weights_prior : float or array, default 1
        Dirichlet concentrations, of at least 1.
    means_prior, means_weight : default 0
        Each mean is drawn towards `means_prior` as by so many rows.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components, n_mix)
    means_ : ndarray of shape (n_components, n_mix, n_features)
    covars_ : ndarray
        In hmmlearn's shapes: (K, M, D, D) if full, (K, D, D) if tied, (K, M, D) if diag and (K, M) if spherical.
    """

    n_mix: int = setting(1, integer(1), kw_only=False)
    covariance_type: str = setting("diag", one_of(*PLAIN_NAMES))
    reg_covar: float | Literal["auto"] = setting("auto", REG_COVAR)
    min_covar: float = setting(0.0, number(0, 1e300))
    weights_prior: ArrayLike = 1.0
    means_prior: ArrayLike = 0.0
    means_weight: float = setting(0.0, number(0, 1e300))

    _emission_attributes: ClassVar = {"m": "means_", "c": "covars_", "w": "weights_"}

    @property
    def _structure(self) -> Structure:
        return STRUCTURES["full" if self.covariance_type == "tied" else self.covariance_type]

    def _emission_width(self) -> int:
        return int(np.shape(self.means_)[-1])

    def _family(self, n_features: int) -> Nested:
        shape = (self.n_components, self.n_mix)
        frozen = frozenset(each for each in ("means", "covariances") if not self._updates(each[0]))
        means = checked_prior(self.means_prior, "means_prior", (*shape, n_features))
        means = np.broadcast_to(means, (*shape, n_features)).reshape(-1, n_features) if np.ndim(means) > 1 else means
        prior = emission_prior(self._structure, (prod(shape), n_features), means, self.means_weight, 0.0, 0)
        gaussian = Gaussian(self._structure.name, self.reg_covar, self.missing, frozen, prior)
        counts = checked_prior(self.weights_prior, "weights_prior", shape, 1) - 1
        return Nested(gaussian, self.n_mix, self.covariance_type == "tied", counts, not self._updates("w"))

    def _covars_shape(self, n_features: int) -> tuple[int, ...]:
        members = () if self.covariance_type == "tied" else (self.n_mix,)
        return self.n_components, *members, *[n_features] * self._structure.n_feature_axes

    def _parts(self, letters: Collection[str], n_features: int) -> dict[str, Array]:
        shape, parts = (self.n_components, self.n_mix), {}
        if "w" in letters:
            parts["weights"] = checked_probabilities(self.weights_, "weights_", shape)
        if "m" in letters:
            parts["means"] = checked_array(self.means_, "means_", (*shape, n_features)).reshape(-1, n_features)
        if "c" in letters:
            given = checked_array(self.covars_, "covars_", self._covars_shape(n_features))
            given = given.repeat(self.n_mix, axis=0) if self.covariance_type == "tied" else given
            given = given.reshape(self._structure.public_shape(prod(shape), n_features))
            parts["covariances"] = checked_covariances(given, "covars_", self._structure, prod(shape), n_features)
        return parts

    def _emissions(self) -> NestedMixtures:
        parts = self._parts("wmc", self._emission_width())
        return NestedMixtures(parts["weights"], Gaussians.of(parts["means"], parts["covariances"], self._structure))

    def _given_emissions(self, letters: set[str], n_features: int) -> Tree:
        return (
            partial(_amended, self._structure, self._parts(letters, n_features), self.min_covar)
            if letters or self.min_covar
            else None
        )

    def _publish_emissions(self, emissions: NestedMixtures, family: Nested) -> None:
        self.weights_, self.floors_ = emissions.weights, family.gaussian.floors
        self.means_ = emissions.members.means.reshape(self.n_components, self.n_mix, -1)
        covariances = emissions.members.covariances[:: self.n_mix if family.is_tied else 1]
        self.covars_ = covariances.reshape(self._covars_shape(self.means_.shape[2]))

    def _degeneracies(self, fit: Fit) -> Iterator[str]:
        yield from super()._degeneracies(fit)
        yield from describe_floors(self.floors_, self._names)

    def _table(self) -> dict[str, Array]:
        return super()._table() | display.by_feature(
            "mean", np.einsum("km,kmj->kj", self.weights_, self.means_), self._names
        )


def _amended(structure: Structure, given: dict[str, Array], widening: float, start: NestedMixtures) -> NestedMixtures:
    widened = start.members.covariances + structure.from_variances(np.full((1, start.members.means.shape[1]), widening))
    members = Gaussians.of(given.get("means", start.members.means), given.get("covariances", widened), structure)
    return NestedMixtures(given.get("weights", start.weights), members)
