"""The Gaussian mixture."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from daskem.blocks import Block
from daskem.data.labels import in_feature_order
from daskem.data.rows import Data, RowResult
from daskem.engine.fitting import Fit, Problem, Start
from daskem.engine.passes.dataset import Dataset
from daskem.estimators.mixtures.elliptical import EllipticalMixture, checked_covariances
from daskem.estimators.mixtures.shortlisting import ShortlistingMixture
from daskem.estimators.results.labelling import map_to_values
from daskem.estimators.settings import (
    BOOLEAN,
    NONE,
    POSITIVE,
    Allowed,
    checked_array,
    checked_probabilities,
    instance,
    one_of,
    setting,
)
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians
from daskem.families.gaussian.priors import Prior
from daskem.families.gaussian.staircase import Staircase, stepped
from daskem.models.conditioning import conditioned, imputed
from daskem.models.mixture import Mixture
from daskem.models.noise import NoisyMixture, WithNoise
from daskem.models.parameters import MixtureParameters
from daskem.models.starts.kmeans import nearest_centre
from daskem.models.starts.seeding import without_holes
from daskem.records import Array, Tree

_PARTS = {"weights": "weights_init", "means": "means_init", "covariances": "precisions_init"}
_SOME_PARTS = Allowed(
    lambda value: isinstance(value, Collection) and _as_set(value) <= _PARTS.keys(),
    "any of 'weights', 'means' and 'covariances'",
)


def _as_set(names: Collection[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianMixture(EllipticalMixture, ShortlistingMixture):
    """A mixture of Gaussians, with scikit-learn's parameters, attributes and methods.

    Parameters
    ----------
    weights_init, means_init, precisions_init : array, optional
        The start. Given only means, the rest comes from the rows nearest to each.
    prior : Prior or "weak", optional
        Fit by maximum a posteriori. "weak" is a prior scaled to the data that keeps components from collapsing.
    frozen : collection of {"weights", "means", "covariances"}, default ()
        What to hold at its start.
    noise : bool, default False
        Add a background that is uniform over the data's range. Its label is `n_components`.

    Attributes
    ----------
    noise_weight_ : float
        The background's weight, or 0. With `weights_` it sums to 1.

    Examples
    --------
    >>> gm = GaussianMixture(8, random_state=0).fit("scene.zarr")  # doctest: +SKIP
    >>> labels = gm.predict("scene.zarr")  # doctest: +SKIP
    """

    weights_init: ArrayLike | None = None
    means_init: ArrayLike | None = None
    precisions_init: ArrayLike | None = None
    prior: Prior | str | None = setting(None, instance("a daskem.Prior", Prior) | one_of("weak") | NONE)
    frozen: Collection[str] = setting((), _SOME_PARTS)
    noise: bool = setting(False, BOOLEAN)

    def _by_feature(self) -> dict[str, int]:
        return {"means_init": 1, "precisions_init": self._structure.n_feature_axes}

    def _aligned(self, names: Sequence[str] | None) -> Self:
        twin = super()._aligned(names)
        if isinstance(prior := self.prior, Prior):
            mean = in_feature_order(prior.mean, "The prior's mean", names)
            covariance = in_feature_order(
                prior.covariance, "The prior's covariance", names, self._structure.n_feature_axes
            )
            twin.prior = prior.replace(mean=mean, covariance=covariance)
        return twin

    def _prior(self, n_features: int) -> Prior | None:
        prior = Prior() if self.prior == "weak" else self.prior
        return prior.checked(self._structure, self.n_components, n_features) if isinstance(prior, Prior) else None

    def _family(self, n_features: int) -> Gaussian:
        return replace(self._gaussian(), frozen=_as_set(self.frozen), prior=self._prior(n_features))

    def _model(self, n_features: int) -> Mixture:
        family = self._family(n_features)
        prior_counts = family.prior.weight_concentration - 1 if family.prior else 0.0
        if not self.noise:
            return Mixture(family, self.n_components, self.init_params, prior_counts, "weights" in family.frozen)
        prior_counts = np.append(np.broadcast_to(prior_counts, self.n_components), 0)
        return NoisyMixture(
            WithNoise(family), self.n_components + 1, self.init_params, prior_counts, "weights" in family.frozen
        )

    def _n_components(self) -> int:
        return len(self.weights_) + bool(self.noise)

    def _parameters(self) -> MixtureParameters:
        if not self.noise:
            return super()._parameters()
        return MixtureParameters.of(np.append(self.weights_, self.noise_weight_), self._components())

    def _publish(self, fit: Fit) -> None:
        super()._publish(fit)
        self.noise_weight_ = float(fit.params.weights[-1]) if self.noise else 0.0
        for name in "weights_", "collapsed_", "unobserved_":
            setattr(self, name, getattr(self, name)[: self.n_components])

    def _headline(self) -> str:
        has_noise = self.noise and hasattr(self, "noise_weight_")
        return super()._headline() + (f"; noise weight {self.noise_weight_:.4g}" if has_noise else "")

    def _refuse_noise(self, what: str) -> None:
        if self.noise:
            raise ValueError(f"{what} needs a mixture of Gaussians alone, without noise=True.")

    def _problem(self, dataset: Dataset) -> Problem:
        if isinstance(self.n_candidates, Integral):
            self._refuse_noise("n_candidates")
        problem, n_features = super()._problem(dataset), dataset.rows.n_features
        if self.algorithm != "auto" or self.noise or problem.model.footprint(n_features).is_crowded:
            return problem
        return replace(problem, model=replace(self._model(n_features), family=stepped(self._family(n_features))))

    def _shortlists_may_pay(self) -> bool:
        """A tied covariance is applied once for all components, and a prior may have a mean for each."""
        return self._structure.name != "tied" and not isinstance(self.prior, Prior) and not self.noise

    def _publish_components(self, components: Gaussians, family: Tree) -> None:
        family = family.signal if self.noise else family
        self._publish_gaussians(components, family.floors)
        self.prior_ = family.prior

    def _components(self) -> Gaussians:
        return self._gaussians()

    def _start(self, n_features: int) -> Start | None:
        for part in _as_set(self.frozen):
            if getattr(self, _PARTS[part]) is None:
                raise ValueError(f"To freeze the {part}, give {_PARTS[part]}, or use warm_start on a fitted model.")
        sizes, weights, means, covariances = (self.n_components, n_features), None, None, None
        if self.weights_init is not None:
            weights = checked_probabilities(self.weights_init, "weights_init", sizes[:1])
        if self.means_init is not None:
            means = checked_array(self.means_init, "means_init", sizes)
        if self.precisions_init is not None:
            precisions = checked_covariances(self.precisions_init, "precisions_init", self._structure, *sizes)
            covariances = self._structure.precisions(self._structure.factors(precisions))
        if weights is None and means is None and covariances is None:
            return None
        return partial(complete_start, weights, means, covariances)

    def adapt(self, X: Data, relevance: float = 16.0, update: Collection[str] = ("means",), max_iter: int = 1) -> Self:
        """A new mixture that moves from this one towards the data, as in speaker recognition.

        Parameters
        ----------
        X : data
        relevance : float, default 16
            How many rows each component's present parameters are worth.
        update : collection of {"weights", "means", "covariances"}, default ("means",)
        max_iter : int, default 1
            One iteration is the usual recipe. More lead to the maximum a posteriori.
        """
        self._refuse_noise("adapt")
        rows = self._open(X)
        for name, value, allowed in ("relevance", relevance, POSITIVE), ("update", update, _SOME_PARTS):
            if not allowed.accepts(value):
                raise ValueError(f"{name} must be {allowed.wording}, not {value!r}.")
        concentration = 1 + relevance * len(self.weights_) * self.weights_
        adapted: Self = clone(self).set_params(
            prior=Prior(concentration, self.means_, relevance, self.covariances_, relevance),
            frozen=tuple(sorted(_PARTS.keys() - _as_set(update))),
            weights_init=self.weights_,
            means_init=self.means_,
            precisions_init=self.precisions_,
            reg_covar=0.0,
            algorithm="em",
            max_iter=max_iter,
            checkpoint=None,
        )
        with adapted._dataset(rows) as dataset:
            adapted._fit_on(dataset, quietly=True)
        return adapted

    def impute(self, X: Data) -> RowResult:
        """The data with each missing cell replaced by its expected value.

        Masked rows stay NaN, and so do cells whose likely components never observed the feature.
        """
        self._refuse_noise("impute")
        rows = self._open(X)
        known = ~getattr(self, "unobserved_", np.zeros(np.shape(self.means_), bool))
        return map_to_values(rows, partial(imputed, self._family(rows.n_features), self._parameters(), known))

    def condition(self, given: Mapping[str | int, float]) -> GaussianMixture:
        """The mixture of the other features, given the values of some, by name or by position."""
        self._refuse_noise("condition")
        n_features, names = self._n_features(), self._names
        positions = {key: j for j in range(n_features) for key in ([j, names[j]] if names else [j])}
        if unknown := [key for key in given if key not in positions]:
            raise ValueError(f"There are no features {unknown}. The model has {list(names or range(n_features))}.")
        known = [positions[key] for key in given]
        if len(set(known)) < len(known) or len(known) == n_features:
            raise ValueError("Give each feature at most once, and leave at least one free.")
        values = checked_array(list(given.values()), "The given values", (len(known),))
        params = conditioned(self._parameters(), self._structure, known, values)
        result = GaussianMixture(
            len(params.weights), covariance_type=self._structure.name, random_state=self.random_state
        )
        result.weights_, result.n_features_in_ = params.weights, n_features - len(known)
        result._publish_gaussians(params.components, None)
        if names:
            result.feature_names_in_ = np.delete(np.array(names, object), known)
        return result


def complete_start(
    weights: Array | None,
    means: Array | None,
    covariances: Array | None,
    model: Mixture,
    sample: Callable[[], Block],
    rng: np.random.Generator,
) -> MixtureParameters:
    """What the user gave, and the rest from a sample."""
    if isinstance(model, NoisyMixture):
        return model.with_noise(complete_start(weights, means, covariances, model.plain, sample, rng))
    family = model.family.gaussian if isinstance(model.family, Staircase) else model.family
    assert isinstance(family, Gaussian)
    if weights is None or means is None or covariances is None:
        rows = sample()
        if means is None:
            guess = model.initialize(rows, rng)
        else:
            labels = nearest_centre(without_holes(rows.values), means)
            # Two rows' worth of all the data gives a mean that has no rows near it something to start from.
            shares = np.eye(len(means))[labels] + 2 / len(rows) * (np.bincount(labels, minlength=len(means)) < 2)
            guess = model.from_responsibilities(rows, shares)
        weights = guess.weights if weights is None else weights
        means = guess.components.means if means is None else means
        covariances = guess.components.covariances if covariances is None else covariances
    return MixtureParameters.of(weights, family.given(means, covariances))
