"""Choosing among candidate models, which share every read of the data."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from daskem.blocks import Block
from daskem.data.rows import Data
from daskem.engine.checkpoint import Checkpoint
from daskem.engine.fitting import Fit, Fitting, Problem, given_start
from daskem.engine.passes.dataset import Dataset
from daskem.engine.passes.evaluation import Request
from daskem.engine.passes.jobs import Listing
from daskem.engine.passes.screening import Holdout, Place
from daskem.estimators import display
from daskem.estimators.base import Estimator, information
from daskem.estimators.settings import check_settings
from daskem.estimators.shared_starts import SharedStarts
from daskem.estimators.warning import DegenerateFitWarning, warn
from daskem.families.gaussian.covariance import MCLUST_NAMES, PLAIN_NAMES
from daskem.models.mixture import Mixture
from daskem.records import Array, Tree

CRITERIA = ("bic", "aic", "icl", "heldout")
_VISIBLE = 2e-4
"""A change of this share of the range between the best and the worst candidate does not show in their curve."""
_MANY = 32
_LEADERS = 1
"""Of the candidates that shared their starts, so many get a search of their own as well."""
_LEAST_MASS = 20
"""The rows that make a single value a cluster, and no accident."""


@dataclass(frozen=True, repr=False)
class Selection:
    """What `select` found.

    Attributes
    ----------
    best_ : estimator
        The candidate with the lowest criterion, once values that a component has collapsed onto count only for
        their probability. A component that has collapsed onto a few rows rules its candidate out.
    models_ : list of estimators
        All candidates, in the table's order. Losers whose rows had all but settled were stopped as "outranked".
    table_ : dict of arrays
        A row for each candidate, with its total log-likelihood. `pandas.DataFrame` takes it as it is.
    criterion : str
        The table's column that decided.
    """

    models_: list[Any]
    table_: dict[str, Array]
    best_index_: int
    criterion: str

    @property
    def best_(self) -> Any:
        return self.models_[self.best_index_]

    def _shown(self) -> tuple[str, dict[str, Array]]:
        marks = np.where(np.arange(len(self.models_)) == self.best_index_, "*", "")
        headline = f"Lowest {self.criterion} (*) after {display.passes(self.best_.n_passes_)}"
        sizes = self.table_.get("n_components")
        if sizes is not None and sizes.min() < sizes.max() == sizes[self.best_index_]:
            headline += ". It has the most components that were tried, so more may do better."
        if len(marks) <= display.MAX_ROWS:
            return headline, {"": marks} | self.table_
        order = np.argsort(np.where(marks == "*", -np.inf, self.table_[self.criterion]), kind="stable")
        return headline, {name: column[order] for name, column in ({"": marks} | self.table_).items()}

    def __repr__(self) -> str:
        return display.as_text(*self._shown())

    def _repr_html_(self) -> str:
        return display.as_html(*self._shown())


def select(
    estimator: Estimator,
    X: Data,
    *,
    criterion: str = "bic",
    sample_weight: Data = None,
    lengths: ArrayLike | None = None,
    labels: Data = None,
    **choices: Tree,
) -> Selection:
    """Fit a candidate for every combination of settings, in shared passes, and pick the best.

    Parameters
    ----------
    estimator : estimator
        Gives all other settings, its checkpoint and callback included.
    X : data
    criterion : {"bic", "aic", "icl", "heldout"}, default "bic"
        "icl" adds the entropy of the labels to BIC, and so prefers mixtures of distinct clusters. "heldout"
        is the negative mean log-likelihood of a random fifth of the rows, which the candidates do not see;
        the best one is then fitted to all rows.
    sample_weight : array, optional
    lengths : array of int, optional
        For HMMs.
    labels : array or name, optional
        For mixtures, as in `fit`.
    **choices
        The values to try, such as `n_components=range(2, 13)` or `covariance_type=["full", "diag"]`.
        `covariance_type="all"` tries mclust's 14 models.
    """
    if not isinstance(estimator, Estimator):
        raise ValueError(f"estimator must be a daskem estimator, such as GaussianMixture(), not {estimator!r}.")
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {CRITERIA}, not {criterion!r}.")
    if (
        fixed := {"missing", "n_lags", "preprocess", "algorithm", "random_state", "checkpoint", "callback"}
        & choices.keys()
    ):
        raise ValueError(f"All candidates share {sorted(fixed)}. Set that on the estimator.")
    if estimator.algorithm == "online" or isinstance(X, Iterator):
        raise ValueError("Selection compares exact likelihoods, which algorithm='online' and iterators do not give.")
    if isinstance(choices.get("covariance_type"), str) and choices["covariance_type"] == "all":
        choices["covariance_type"] = MCLUST_NAMES
    grid = {name: list(values) if _is_several(values) else [values] for name, values in choices.items()}
    combinations = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    if not combinations:
        raise ValueError("There are no candidates, because one of the choices is empty.")
    candidates = [_candidate(estimator, settings) for settings in combinations]
    options = {name: value for name, value in (("lengths", lengths), ("labels", labels)) if value is not None}
    with candidates[0]._training_data(X, sample_weight, **options) as dataset:
        return _Contest(estimator, candidates, combinations, criterion, dataset).decide()


def _is_several(values: object) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str)


def _candidate(estimator: Estimator, settings: dict[str, object]) -> Estimator:
    # `clone` would deep-copy the callback, and with it whatever object that belongs to.
    candidate = type(estimator)(**estimator.get_params(deep=False)).set_params(**settings, checkpoint=None)
    check_settings(candidate)
    return candidate  # type: ignore[no-any-return]


@dataclass
class _Contest:
    template: Estimator
    candidates: Sequence[Estimator]
    combinations: Sequence[dict[str, object]]
    criterion: str
    dataset: Dataset

    def decide(self) -> Selection:
        training = self.dataset.restricted(Holdout(False)) if self.criterion == "heldout" else self.dataset
        aligned = [candidate._aligned(training.rows.feature_names) for candidate in self.candidates]
        problems = [candidate._problem(training) for candidate in aligned]
        if self.criterion == "icl" and not isinstance(problems[0].model, Mixture):
            raise ValueError("criterion='icl' is for mixtures. Use 'bic', 'aic' or 'heldout'.")
        identity = {
            "the candidates": [candidate._identity() for candidate in aligned],
            "criterion": self.criterion,
        }
        seed = self.template._seed()
        checkpoint = self.template._aligned(training.rows.feature_names)._checkpoint(**identity)
        sharing = self._with_shared_starts(problems)
        fits = Fitting(sharing, training, seed, checkpoint).run(self.template._report, self._referee)
        if sharing is not problems:
            fits = self._with_leaders_searched(fits, problems, training, checkpoint)
        table = self._table(fits)
        handicaps = np.array([_handicap(fit) for fit in fits])
        in_units = handicaps / (2 * fits[0].total_weight) if self.criterion == "heldout" else handicaps
        best = int(np.lexsort([table[self.criterion], table[self.criterion] + in_units])[0])
        if np.isinf(handicaps[best]):
            warn("Every candidate has a collapsed component.", DegenerateFitWarning)
        if self.criterion == "heldout" or fits[best].stop_reason == "outranked":
            problem = replace(problems[best], start=partial(given_start, fits[best].params))
            sequel = checkpoint and checkpoint.sequel("best", {"the best": best})
            (fits[best],) = Fitting([problem], self.dataset, training.seed, sequel).run(self.template._report)
        n_passes = self.dataset.n_reads + (
            training.n_reads - training.rows.n_reads + 1 if self.criterion == "heldout" else 0
        )
        for number, (candidate, fit) in enumerate(zip(self.candidates, fits, strict=True)):
            candidate._adopt(replace(fit.concluded(), n_passes=n_passes), self.dataset.rows, quietly=number != best)
        table["stop_reason"] = np.array([fit.stop_reason for fit in fits])
        return Selection(list(self.candidates), table, best, self.criterion)

    def _with_shared_starts(self, problems: list[Problem]) -> list[Problem]:
        """A search for each of many covariance models would find the same few partitions again and again."""
        n_models = len({str(settings.get("covariance_type")) for settings in self.combinations})
        is_plain = all(type(each.model) is Mixture and each.start is None and each.n_init == 1 for each in problems)
        if n_models <= len(PLAIN_NAMES) or not is_plain or self.template.algorithm != "auto":
            return problems
        starts = defaultdict[str, SharedStarts](SharedStarts)
        kinds = (repr(settings | {"covariance_type": None}) for settings in self.combinations)
        return [replace(problem, start=starts[kind]) for problem, kind in zip(problems, kinds, strict=True)]

    def _with_leaders_searched(
        self, fits: list[Fit], problems: Sequence[Problem], training: Dataset, checkpoint: Checkpoint | None
    ) -> list[Fit]:
        def value(fit: Fit) -> float:
            return self._penalised(fit, self.criterion) + _handicap(fit)

        # One that leads by a collapse may have a sound maximum, which a search would prefer.
        front = int(np.argmin([self._penalised(fit, self.criterion) for fit in fits]))
        leaders = sorted({front, *np.argsort(list(map(value, fits)), kind="stable")[:_LEADERS].tolist()})
        sequel = checkpoint and checkpoint.sequel("leaders", {"the leaders": leaders})
        searched = Fitting([problems[number] for number in leaders], training, training.seed, sequel)
        better = dict(zip(leaders, searched.run(self.template._report), strict=True))
        return [min(fit, better.get(number, fit), key=value) for number, fit in enumerate(fits)]

    def _penalised(self, fit: Fit, criterion: str) -> float:
        """ICL is close to BIC, and the held-out score to AIC."""
        like = "bic" if criterion in ("bic", "icl") else "aic"
        return information(like, fit.log_likelihood, fit.total_weight, fit.model.n_parameters(fit.params))

    def _referee(self, fitting: Fitting) -> None:
        """A candidate with too many components creeps on for ever, so stop losers whose rows have all but settled."""
        if len(fitting.problems) > _MANY and max(len(run.history) for run in fitting.runs) % 4:
            return  # judging so many takes as long as several of their iterations
        fits = [fitting.outcome(number) for number in range(len(self.candidates))]
        values = [self._penalised(fit, self.criterion) for fit in fits]
        leader = min(value + _handicap(fit) for value, fit in zip(values, fits, strict=True))
        for number, (fit, value) in enumerate(zip(fits, values, strict=True)):
            if fit.n_iter >= 2 and fit.stop_reason == "end_of_data":
                # A fit that has been slow so far may be on a plateau, so the later half of its gains is the measure.
                reach = 2 * (fit.history[-1] - fit.history[min(fit.n_iter // 2, fit.n_iter - 2)]) * fit.total_weight
                # One that rests there may yet put an idle component to use.
                n_components = fit.model.footprint(self.dataset.rows.n_features).n_components
                leeway = 2 / 3 * (value + 2 * fit.log_likelihood) / n_components
                if value - reach - leeway > leader and reach < _VISIBLE * (max(values) - leader):
                    fitting.stop(number, "outranked")

    def _table(self, fits: Sequence[Fit]) -> dict[str, Array]:
        table = {name: _column([settings[name] for settings in self.combinations]) for name in self.combinations[0]}
        table["log_likelihood"] = np.array([fit.log_likelihood for fit in fits])
        table["n_parameters"] = np.array([fit.model.n_parameters(fit.params) for fit in fits])
        table |= {name: np.array([self._penalised(fit, name) for fit in fits]) for name in ("aic", "bic")}
        if self.criterion == "icl":
            pairs = [(fit.model, fit.params) for fit in fits]
            *entropies, weight = np.sum(self.dataset.passes.run(Listing(partial(_entropies, pairs))), axis=0)
            table["icl"] = table["bic"] + 2 * np.array(entropies) * (fits[0].total_weight / weight)
        if self.criterion == "heldout":
            unseen = self.dataset.restricted(Holdout(True)).evaluate([Request(fit.model, fit.params) for fit in fits])
            if unseen[0].n_rows == 0:
                raise ValueError("There are too few rows to hold some out. Use criterion='bic'.")
            table["heldout"] = np.array([-each.log_likelihood / each.weight for each in unseen])
        return table | {"collapsed": np.array([_has_collapsed(fit) for fit in fits])}


def _column(values: list[object]) -> Array:
    """`np.array` would turn numbers among strings into strings, and arrays into further axes."""
    if all(isinstance(value, Real) for value in values) or all(isinstance(value, str) for value in values):
        return np.array(values)
    return np.fromiter(values, object)


def _has_collapsed(fit: Fit) -> bool:
    return bool(fit.model.collapsed(fit.params).any())


def _handicap(fit: Fit) -> float:
    """What collapse has taken off a criterion."""
    if not (collapsed := fit.model.collapsed(fit.params)).any():
        return 0.0
    sizes = fit.model.sizes(fit.evaluation.statistics)
    if len(sizes) != len(collapsed) or sizes[collapsed].min() < _LEAST_MASS:
        return math.inf
    return 2 * float(fit.model.optimism(fit.params, fit.evaluation.statistics))


def _entropies(mixtures: Sequence[tuple[Mixture, Tree]], block: Block, place: Place) -> Array:
    """For each mixture, and then the rows' weight."""
    totals = np.append(np.zeros(len(mixtures)), block.total(block.stored_weights))
    for start in range(0, len(block), 8192):
        rows = block[start : start + 8192]
        for number, (model, params) in enumerate(mixtures):
            totals[number] += (rows.weights @ entr(model.score(params, rows, ["probabilities"])["probabilities"])).sum()
    return totals
