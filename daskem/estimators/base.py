"""What all estimators share: settings, fitting, the record of a fit, and saving."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from daskem import archive, data
from daskem.data import Rows
from daskem.data.assembly import SAMPLE_WEIGHT
from daskem.data.labels import in_feature_order
from daskem.data.opening import with_columns
from daskem.data.rows import Data, matched
from daskem.data.transformed import Transform, Transformed
from daskem.engine.checkpoint import Checkpoint
from daskem.engine.fitting import Algorithm, Fit, Fitting, Problem, Progress, Start
from daskem.engine.loop import Stopping
from daskem.engine.passes.dataset import Dataset, fit_resources
from daskem.engine.passes.screening import Screen
from daskem.estimators import display
from daskem.estimators.docstrings import with_inherited_entries
from daskem.estimators.preprocessing import preprocessed
from daskem.estimators.settings import (
    BOOLEAN,
    FUNCTION,
    NONE,
    PATH,
    SEED,
    generator,
    integer,
    number,
    one_of,
    setting,
)
from daskem.estimators.warning import DegenerateFitWarning, warn
from daskem.learned import knowing, learned_by
from daskem.protocols import Model
from daskem.records import Array, Record, Seed, Tree
from daskem.remote.paths import PathLike, StorageOptions

_NOT_CONVERGED = {
    "max_iter": "it reached the limit on iterations. Raise that, or raise tol",
    "objective_fell": "an iteration lowered the objective, which EM cannot do. The parameters before it were kept",
    "not_finite": "an iteration made the objective NaN or infinite. The parameters before it were kept",
}


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator[ModelKind: Model = Model](BaseEstimator, ABC):  # type: ignore[misc]
    """The parameters, attributes and methods of every estimator.

    Parameters
    ----------
    algorithm : {"auto", "em", "online"}, default "auto"
        "auto" searches for a start on a sample, and reaches a fixed point of EM in few passes. "em" is
        textbook EM. "online" is stepwise EM in a single pass.
    tol : float, default 1e-6
        Stop once the estimated gain still to come, in mean log-likelihood, is below this.
    param_tol : float, optional
        Stop once no array of parameters changes by more than this share of its largest entry.
    n_init : int, default 1
        The number of independent starts, or with "auto" of searches. They share their reads.
    random_state : int, Generator or RandomState, optional
        Seeds the sample and the starts.
    checkpoint : path or URL, optional
        Where to keep the state of the fit after every pass. The same call then resumes from it.
    callback : callable, optional
        Gets a `Progress` after each pass, and stops the fit by returning true.
    verbose : int, default 0
        Print the objective as the fit goes.

    Attributes
    ----------
    converged_ : bool
        Whether the fit stopped on `tol` or `param_tol`.
    stop_reason_ : str
        "tol", "param_tol", "max_iter", "callback", "end_of_data", "outranked", "objective_fell" or "not_finite".
    lower_bound_ : float
        The objective of the returned parameters: their mean log-likelihood, with the log prior if any.
    history_ : ndarray of shape (n_iter_ + 1,)
        The accepted objective at the start and after each iteration on all rows.
    n_iter_, n_passes_ : int
        Iterations on all rows, and full reads of the data.
    n_samples_, n_masked_ : int
        Rows used, and rows left out.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    algorithm: Algorithm = setting("auto", one_of("auto", "em", "online"))
    tol: float = setting(1e-6, number(0))
    param_tol: float | None = setting(None, number(0) | NONE)
    n_init: int = setting(1, integer(1))
    random_state: Seed = setting(None, SEED)
    checkpoint: PathLike | None = setting(None, PATH | NONE)
    callback: Callable[[Progress], object] | None = setting(None, FUNCTION | NONE)
    verbose: int = setting(0, integer(0) | BOOLEAN)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__doc__ = with_inherited_entries(cls.__doc__, [base.__doc__ for base in cls.__bases__])

    @property
    def _takes_text(self) -> bool:
        return False

    _not_saved: ClassVar = ("checkpoint", "callback")
    """Settings that belong to one run on one machine."""

    @abstractmethod
    def _training_data(self, X: Data, sample_weight: Data = None) -> AbstractContextManager[Dataset]: ...

    @abstractmethod
    def _problem(self, dataset: Dataset) -> Problem:
        """The model, its start and its limits, from the settings."""

    @abstractmethod
    def _model(self, n_features: int) -> ModelKind: ...

    @abstractmethod
    def _publish(self, fit: Fit) -> None:
        """Set the attributes that hold the parameters."""

    @abstractmethod
    def _parameters(self) -> Tree:
        """The parameters, from those attributes."""

    def _parameter_names(self) -> Iterable[str]:
        """The attributes that make a model, whether a fit or the user has set them."""
        return ["n_features_in_"]

    def _fitted_model(self) -> ModelKind:
        """The model with the settings that it took from the data. One that was set by hand took none."""
        model = self._model(self._n_features())
        return knowing(model, self.learned_) if hasattr(self, "learned_") else model

    def _n_parameters(self) -> int:
        return int(self._fitted_model().n_parameters(self._parameters()))

    def _degeneracies(self, fit: Fit) -> Iterator[str]:
        return iter(())

    def _table(self) -> dict[str, Array]:
        """Columns that describe the components, for display."""
        return {}

    def _posed(self, n_features: int, start: Start | None, max_iter: int, learning_decay: float = 1.0) -> Problem:
        stopping = Stopping(self.tol, self.param_tol, max_iter)
        return Problem(self._model(n_features), self.algorithm, stopping, self.n_init, start, learning_decay)

    def _screen(self, rows: Rows) -> Screen:
        return Screen(self._model(rows.n_features).missing, rows.feature_names)

    def _aligned(self, names: Sequence[str] | None) -> Self:
        """A copy in which what was given with labels is in the order of these features."""
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        for name, n_axes in self._by_feature().items():
            if name in vars(self):
                setattr(twin, name, in_feature_order(getattr(self, name), name, names, n_axes))
        return twin

    def _by_feature(self) -> dict[str, int]:
        """The settings and attributes whose last axes run over the features, and how many of them do."""
        return {}

    def _seed(self) -> int:
        return int(generator(self.random_state).integers(2**63))

    def _settings(self) -> dict[str, Tree]:
        """The settings as plain values."""
        settings = {name: value for name, value in self.get_params(deep=False).items() if name not in self._not_saved}
        return {name: _plain(value) for name, value in settings.items()}

    def _identity(self) -> dict[str, Tree]:
        """What decides the course of a fit, besides the data."""
        free = "verbose", "verbose_interval", "max_iter", "n_iter", "warm_start"
        settings = {name: value for name, value in self._settings().items() if name not in free}
        return {"the estimator": type(self).__name__, "the start": self._attributes_to_start_from()} | settings

    @abstractmethod
    def _attributes_to_start_from(self) -> Tree | None: ...

    def _checkpoint(self, **more: Tree) -> Checkpoint | None:
        return None if self.checkpoint is None else Checkpoint(self.checkpoint, self._identity() | more)

    def _report(self, progress: Progress) -> object:
        if self.verbose and progress.iteration % getattr(self, "verbose_interval", 1) == 0:
            passes = display.passes(progress.n_passes)
            print(f"Iteration {progress.iteration}: objective {progress.objective:.9g}, {passes}")
        return self.callback and self.callback(progress)

    def _fit_on(self, dataset: Dataset, quietly: bool = False) -> Fit:
        aligned = self._aligned(dataset.rows.feature_names)
        (fit,) = Fitting([aligned._problem(dataset)], dataset, self._seed(), aligned._checkpoint()).run(self._report)
        self._adopt(fit.concluded(), dataset.rows, quietly)
        return fit

    def _adopt(self, fit: Fit, rows: Rows, quietly: bool = False) -> None:
        n_modelled = rows.n_features
        self.__dict__.pop("preprocess_", None)
        if isinstance(rows, Transformed) and isinstance(rows.change, Transform) and getattr(self, "preprocess", None):
            self.preprocess_, rows = rows.change, rows.inner
        self.n_features_in_, self.reading_ = rows.n_features, rows.reading
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.pop("_draws", None)  # the same fit gives the same samples
        if rows.feature_names is not None:
            self.feature_names_in_ = np.array(rows.feature_names, object)
        self.converged_, self.stop_reason_ = fit.converged, fit.stop_reason
        self.lower_bound_, self.history_ = fit.objective, fit.history
        self.n_iter_, self.n_passes_ = fit.n_iter, fit.n_passes
        self.n_samples_, self.n_masked_ = fit.n_samples, fit.n_masked
        self.learned_ = learned_by(fit.model, self._model(n_modelled))
        self._publish(fit)
        if not quietly:
            self._warn_about(fit)

    def _warn_about(self, fit: Fit) -> None:
        if fit.stop_reason in _NOT_CONVERGED and fit.n_iter:
            warn(f"The fit did not converge: {_NOT_CONVERGED[fit.stop_reason]}.", ConvergenceWarning)
        for message in self._degeneracies(fit):
            warn(message, DegenerateFitWarning)

    @property
    def _names(self) -> tuple[str, ...] | None:
        """Of the features that the parameters describe."""
        return self.preprocess_.names if hasattr(self, "preprocess_") else self._input_names

    @property
    def _input_names(self) -> tuple[str, ...] | None:
        return tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None

    def _require_fit(self) -> None:
        if not all(hasattr(self, name) for name in self._parameter_names()):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")

    def _n_features(self) -> int:
        """Of the fitted model."""
        self._require_fit()
        return self.preprocess_.n_features if hasattr(self, "preprocess_") else self.n_features_in_

    def _sampler(self, n_samples: int, random_state: Seed) -> np.random.Generator:
        """Successive draws go on with the model's own random numbers, unless they are given others."""
        self._require_fit()
        if not integer(1).accepts(n_samples):
            raise ValueError(f"n_samples must be an integer of at least 1, not {n_samples!r}.")
        if random_state is not None:
            return generator(random_state)
        if not hasattr(self, "_draws"):
            self._draws = generator(self.random_state)
        return self._draws

    def _open(self, X: Data, sample_weight: Data = None) -> Rows:
        """Data for the fitted model, read as its own was, with features matched by name where both have names."""
        self._require_fit()
        rows = with_columns(data.open(X, like=self), (SAMPLE_WEIGHT, sample_weight))
        transform = getattr(self, "preprocess_", None)
        if transform is None or (isinstance(rows, Transformed) and rows.change is transform):
            return matched(rows, self._n_features(), type(self).__name__)
        return Transformed(matched(rows, self.n_features_in_, type(self).__name__), transform)

    def _preprocessed(self, rows: Rows) -> Rows:
        """For a new fit."""
        settings = getattr(self, "preprocess", None)
        return rows if settings is None else preprocessed(rows, settings)

    @contextmanager
    def _dataset(self, rows: Rows, screen: Screen | None = None) -> Iterator[Dataset]:
        with fit_resources() as resources:
            yield Dataset(rows, screen or self._screen(rows), resources)

    def _state(self) -> dict[str, Tree]:
        """What a model file holds besides the settings."""
        state = {name: value for name, value in vars(self).items() if name.endswith("_") and name[0] != "_"}
        return state | ({"feature_names_in_": self._input_names} if self._input_names else {})

    def _restore(self, state: dict[str, Tree]) -> Self:
        self.__dict__.update(state)
        if "feature_names_in_" in state:
            self.feature_names_in_ = np.array(state["feature_names_in_"], object)
        self._check_state()
        self._fitted_model()
        return self

    def _check_state(self) -> None:
        """Raise ValueError unless the attributes make up a valid model."""

    def save(self, path: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None) -> None:
        """Write the fitted model to one file that `daskem.load` reads.

        An earlier model there is replaced atomically. Any other file is replaced only with `overwrite`.
        `storage_options` go to fsspec for a URL.
        """
        self._require_fit()
        archive.write_model(self._content(), path, overwrite, storage_options)

    def _content(self) -> dict[str, Tree]:
        return {
            "class": type(self).__name__,
            "settings": self._aligned(self._names)._settings(),
            "state": self._state(),
        }

    def to_dict(self) -> dict[str, Tree]:
        """The fitted attributes as lists and numbers for JSON, named without their underscore."""
        self._require_fit()
        state = {
            name[:-1]: value
            for name, value in self._state().items()
            if not (isinstance(value, Record) or name in ("reading_", "learned_"))
        }
        return {"model": type(self).__name__} | {name: _listed(value) for name, value in state.items()}

    def summary(self) -> str:
        """The fitted model as a table of text."""
        return display.as_text(self._headline(), self._table())

    def _headline(self) -> str:
        if not hasattr(self, "lower_bound_"):
            return repr(self)
        outcome = "converged" if self.converged_ else f"stopped ({self.stop_reason_})"
        return (
            f"{type(self).__name__}: {self.n_samples_:,} rows, {self.n_masked_:,} left out; {outcome} after "
            f"{display.passes(self.n_passes_)}; objective {self.lower_bound_:.7g} a row"
        )

    def __str__(self) -> str:
        return self.summary() if hasattr(self, "lower_bound_") else repr(self)

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        if not hasattr(self, "lower_bound_"):
            return dict(super()._repr_mimebundle_(**options))
        return {"text/plain": self.summary(), "text/html": display.as_html(self._headline(), self._table())}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = getattr(self, "missing", "raise") != "raise"
        return tags


def information(criterion: str, log_likelihood: float, weight: float, n_parameters: int) -> float:
    """AIC or BIC, from totals over the rows."""
    return float((math.log(weight) if criterion == "bic" else 2) * n_parameters - 2 * log_likelihood)


def _listed(value: object) -> Tree:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _listed(each) for key, each in value.items()}
    return [_listed(each) for each in value] if isinstance(value, tuple | list) else value


def _plain(value: object) -> Tree:
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(value, set | frozenset):
        return sorted(value)
    return np.asarray(value) if hasattr(value, "__array__") and not isinstance(value, np.generic) else value
