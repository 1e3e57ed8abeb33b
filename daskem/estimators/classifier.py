"""A classifier with one mixture for each class."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils import Tags

from daskem import archive, data
from daskem.blocks import Block
from daskem.data.opening import with_columns
from daskem.data.rows import Data, Label, Output, RowResult, Rows, matched
from daskem.data.transformed import Transformed
from daskem.engine.groups import fit_groups, sample_groups
from daskem.engine.passes.grouping import GROUPS
from daskem.engine.passes.sampling import Sample
from daskem.engine.passes.screening import Place, Screen
from daskem.estimators import display
from daskem.estimators.mixtures.base import MixtureEstimator, score_part
from daskem.estimators.mixtures.gaussian import GaussianMixture
from daskem.estimators.results.labelling import Labelling, map_screened
from daskem.estimators.settings import checked_probabilities
from daskem.estimators.warning import warn
from daskem.families.family import Family
from daskem.models.mixture import Mixture
from daskem.models.parameters import MixtureParameters
from daskem.records import Array, Tree
from daskem.remote.paths import PathLike, StorageOptions


@dataclass(frozen=True)
class _Classes(Family[Sequence[MixtureParameters], None]):
    """The classes as the components of a mixture, which only predicts."""

    models: Sequence[Mixture]

    def log_density(self, params: Sequence[MixtureParameters], block: Block) -> Array:
        return np.column_stack([model.score_rows(own, block) for model, own in zip(self.models, params, strict=True)])

    def statistics(self, params: object, block: Block, responsibilities: Array) -> None:
        raise NotImplementedError

    def maximize(self, params: object, statistics: None, counts: Array) -> Sequence[MixtureParameters]:
        raise NotImplementedError


class MixtureClassifier(Labelling, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier that fits one mixture to each class, all in shared reads, and applies Bayes' rule.

    Parameters
    ----------
    estimator : mixture, optional
        The settings of every class's mixture. By default `GaussianMixture(1)`, which gives quadratic discriminant
        analysis: remote sensing's maximum-likelihood classifier.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    class_prior_ : ndarray of shape (n_classes,)
        The classes' shares of the labelled rows. Set it to weigh them otherwise.
    estimators_ : list of mixtures
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _classified = "label", "confidence", "log_density"

    def __init__(self, estimator: MixtureEstimator | None = None) -> None:
        self.estimator = estimator

    def _template(self) -> MixtureEstimator:
        return GaussianMixture(random_state=0) if self.estimator is None else self.estimator

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the labelled rows.

        Parameters
        ----------
        X : data
        y : array, path, or name of a column or variable
            Each row's class. Null marks a row without one, and so does -1, unless the classes are just -1 and 1.
        sample_weight : array, optional
        """
        template = clone(self._template())
        if not isinstance(template, MixtureEstimator) or template.algorithm == "online" or template.checkpoint:
            raise ValueError("estimator must be one of daskem's mixtures, without algorithm='online' or a checkpoint.")
        rows = template._open_to_fit(with_columns(data.open(X), (GROUPS, _checked_targets(y))), sample_weight)
        with template._dataset(rows) as dataset:
            problem, seed = template._aligned(rows.feature_names)._problem(dataset), template._seed()
            fits = fit_groups(problem, dataset, _of_classes(sample_groups(problem, dataset, seed)), seed)
        self.classes_, self.estimators_ = np.array(list(fits)), [clone(template) for _ in fits]
        weights = np.array(
            [fit.evaluation.as_given().weight if fit.sample is None else fit.sample.weight for fit in fits.values()]
        )
        self.class_prior_ = weights / weights.sum()
        for estimator, fit in zip(self.estimators_, fits.values(), strict=True):
            estimator._adopt(fit.concluded(), rows)
        return self._with_features()

    def _with_features(self) -> Self:
        self.__dict__.pop("feature_names_in_", None)
        shared = "n_features_in_", "feature_names_in_", "reading_"
        self.__dict__.update({name: value for name, value in vars(self.estimators_[0]).items() if name in shared})
        return self

    def _require_fit(self) -> None:
        if not hasattr(self, "estimators_"):
            raise NotFittedError("This MixtureClassifier is not fitted yet. Call `fit` first.")

    def _open(self, X: Data, sample_weight: Data = None) -> Rows:
        self._require_fit()
        rows = data.open(X, like=self)
        first: MixtureEstimator = self.estimators_[0]
        return first._open(
            rows if isinstance(rows, Transformed) else matched(rows, self.n_features_in_, type(self).__name__)
        )

    def _n_components(self) -> int:
        return len(self.classes_)

    def _outputs(self, proba: bool, labels_only: bool = False, tails: bool = False) -> dict[str, Output]:
        """A file's labels are the classes if those are whole numbers, and else their positions in `classes_`."""
        outputs = super()._outputs(proba, labels_only, tails)
        if self.classes_.dtype.kind == "i":
            dtype = np.int64 if abs(self.classes_).max() >= 2**31 else np.int32
            outputs["label"] = replace(outputs["label"], dtype=dtype, labels=self.classes_.tolist())
        return outputs | ({"probability": self._probabilities()} if proba else {})

    def _probabilities(self) -> Output:
        return Output(np.float64, "class", self.classes_.tolist())

    def _results(
        self, rows: Rows, outputs: Mapping[str, Output], names: Array | None = None, **unused: Any
    ) -> dict[str, RowResult]:
        model = Mixture(_Classes([each._fitted_model() for each in self.estimators_]), len(self.classes_))
        prior = checked_probabilities(self.class_prior_, "class_prior_", self.classes_.shape)
        params = MixtureParameters.of(prior, [each._parameters() for each in self.estimators_])
        if names is None:
            names = self.classes_ if self.classes_.dtype.kind == "i" else np.arange(len(self.classes_))
        function = partial(_named, names, partial(score_part, model, params, tuple(outputs)))
        return map_screened(rows, Screen(self._template().missing, rows.feature_names), function, outputs)

    def predict(self, X: Data) -> RowResult:
        """Each row's likeliest class. A masked row gets -1, or an empty text. Lazy for stored data."""
        rows = self._open(X)
        output = Output(self.classes_.dtype, fill={"U": "", "b": False}.get(self.classes_.dtype.kind, -1))
        return self._results(rows, {"label": output}, self.classes_)["label"]

    def predict_proba(self, X: Data) -> RowResult:
        """Each row's probability of each class, along a new last axis."""
        return self._results(self._open(X), {"probability": self._probabilities()})["probability"]

    def save(self, path: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None) -> None:
        """Write the classifier to one file that `daskem.load` reads, as a mixture's `save` does."""
        self._require_fit()
        state = {"classes_": self.classes_, "class_prior_": np.asarray(self.class_prior_)}
        content = {
            "class": type(self).__name__,
            "state": state,
            "estimators": [each._content() for each in self.estimators_],
        }
        archive.write_model(content, path, overwrite, storage_options)

    def to_dict(self) -> dict[str, Tree]:
        """The classes, their shares and their mixtures, as lists and numbers for JSON."""
        self._require_fit()
        listed = {"classes": self.classes_.tolist(), "class_prior": np.asarray(self.class_prior_).tolist()}
        return {"model": type(self).__name__, **listed, "estimators": [each.to_dict() for each in self.estimators_]}

    def __str__(self) -> str:
        if not hasattr(self, "estimators_"):
            return repr(self)
        n_rows = np.array([each.n_samples_ for each in self.estimators_])
        headline = f"MixtureClassifier: {n_rows.sum():,} labelled rows, {display.passes(self.estimators_[0].n_passes_)}"
        return display.as_text(headline, {"class": self.classes_, "rows": n_rows, "prior": self.class_prior_})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._template().missing != "raise"
        return tags


def _checked_targets(y: Tree) -> Data:
    if y is None:
        raise ValueError("MixtureClassifier requires y to be passed, but the target y is None.")
    if not (isinstance(y, str | os.PathLike) or hasattr(y, "ndim")):
        y = np.asarray(y)
    if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
        warn("A column-vector y was passed when a 1d array was expected. It is taken as one.", DataConversionWarning)
        return y[:, 0]
    return y


def _of_classes(samples: dict[Label, Sample]) -> dict[Label, Sample]:
    """In sorted order, without the unlabelled rows. Nulls turn whole numbers into reals, which are turned back."""
    if fractions := [label for label in samples if isinstance(label, float) and not label.is_integer()]:
        raise ValueError(f"Unknown label type: y is continuous, with values such as {fractions[0]}. Give classes.")
    labels = sorted(label for label in samples if label != -1 or samples.keys() == {-1, 1})
    if not labels:
        raise ValueError("No row has a class, a value and a weight above zero, so there is nothing to fit.")
    return {int(label) if isinstance(label, float) else label: samples[label] for label in labels}


def _named(
    names: Array, score: Callable[[Block, Place], dict[str, Array]], block: Block, place: Place
) -> dict[str, Array]:
    return {name: names[values] if name == "label" else values for name, values in score(block, place).items()}
