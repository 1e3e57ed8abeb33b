"""Mixtures of independent binary, count and categorical features."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from daskem.blocks import MOST_CATEGORIES
from daskem.engine.fitting import Problem
from daskem.engine.passes.dataset import Dataset
from daskem.estimators import display
from daskem.estimators.mixtures.base import MixtureEstimator
from daskem.estimators.settings import checked_array, checked_probabilities
from daskem.families.bernoulli import Bernoulli
from daskem.families.categorical import Categorical
from daskem.families.discrete import floor_for
from daskem.families.family import Family
from daskem.families.poisson import Poisson
from daskem.records import Array


class _MixtureOfMeans(MixtureEstimator):
    def _publish_components(self, components: Array, family: Family) -> None:
        self.means_ = components

    def _components(self) -> Array:
        return np.asarray(self.means_, float)

    def _check_state(self) -> None:
        super()._check_state()
        checked_array(self.means_, "means_", (self.n_components, self.n_features_in_))

    def _table(self) -> dict[str, Array]:
        return super()._table() | display.by_feature("mean", self.means_, self._names)


class BernoulliMixture(_MixtureOfMeans):
    """A mixture of independent features that are 0 or 1.

    Attributes
    ----------
    means_ : ndarray of shape (n_components, n_features)
        The probability of a 1.
    """

    def _family(self, n_features: int) -> Bernoulli:
        return Bernoulli(self.missing, floor=floor_for(self.algorithm))


class PoissonMixture(_MixtureOfMeans):
    """A mixture of independent counts.

    Attributes
    ----------
    means_ : ndarray of shape (n_components, n_features)
        The rates.
    """

    def _family(self, n_features: int) -> Poisson:
        return Poisson(self.missing, floor=floor_for(self.algorithm))


def checked_categories(value: object, name: str, n_features: int) -> tuple[int, ...] | None:
    if value is None:
        return None
    sizes = np.asarray(value)
    if (
        sizes.dtype.kind not in "iu"
        or sizes.shape not in ((), (n_features,))
        or not 1 <= sizes.min() <= sizes.max() <= MOST_CATEGORIES
    ):
        raise ValueError(
            f"{name} must be an integer from 1 to {MOST_CATEGORIES:,}, or one for each feature, not {value!r}."
        )
    return tuple(np.broadcast_to(sizes, n_features).tolist())


@dataclass(eq=False, repr=False, kw_only=True)
class CategoricalMixture(MixtureEstimator):
    """Latent classes: a mixture of independent categorical features: text, booleans, categories or whole numbers.

    Parameters
    ----------
    n_categories : int or sequence of int, optional
        Of each feature, whose codes are then 0, 1, 2 and so on. By default the categories are those that occur, and
        for a stream those up to the first batch's largest code.

    Attributes
    ----------
    categories_ : list of ndarray
        The categories of each feature, in the order of `probabilities_`.
    probabilities_ : list of ndarray
        For each feature, an array of shape (n_components, n_categories).
    """

    n_categories: ArrayLike | None = None

    @property
    def _takes_text(self) -> bool:
        return self.n_categories is None

    def _family(self, n_features: int) -> Categorical:
        sizes = checked_categories(self.n_categories, "n_categories", n_features)
        return Categorical(self.missing, sizes, floor=floor_for(self.algorithm))

    def _problem(self, dataset: Dataset) -> Problem:
        problem = super()._problem(dataset)
        return replace(problem, model=self._fitted_model()) if self._is_warm() else problem

    def _publish_components(self, components: Array, family: Categorical) -> None:
        self.probabilities_ = family.by_feature(components)
        self.categories_ = family.listed()

    def _components(self) -> Array:
        return np.hstack(self.probabilities_, dtype=float)

    def _check_state(self) -> None:
        super()._check_state()
        for _, table in zip(range(self.n_features_in_), self.probabilities_, strict=True):
            checked_probabilities(table, "probabilities_", (self.n_components, table.shape[-1]))

    def _table(self) -> dict[str, Array]:
        return super()._table() | display.by_answer(self.categories_, self.probabilities_, self._names)
