"""Estimators of models whose rows are independent, which can therefore also be fitted to streams."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, Self, cast

import numpy as np

from daskem import data
from daskem.blocks import KNOWN_LABELS
from daskem.data import Rows
from daskem.data.assembly import SAMPLE_WEIGHT
from daskem.data.opening import with_columns
from daskem.data.rows import Data, matched
from daskem.data.transformed import Transformed
from daskem.engine.fitting import Fit, Fitting, Problem, Start, given_start
from daskem.engine.loop import Run, Scored, no_rows_message
from daskem.engine.passes.dataset import Dataset, fit_resources, sample_capacity
from daskem.engine.passes.evaluation import Evaluation, Request, e_step_job
from daskem.engine.passes.evidence import Evidence, amount
from daskem.engine.passes.grouping import GROUPS, ByGroup
from daskem.engine.passes.stream import Stream, evaluate_batch
from daskem.engine.rules.stepwise import Stepwise
from daskem.estimators.base import Estimator, information
from daskem.estimators.settings import BOOLEAN, check_settings, integer, number, setting
from daskem.protocols import Model
from daskem.records import Record, Tree


def _is_empty(batch: Data) -> bool:
    shape = getattr(batch, "shape", None)
    return shape is not None and len(shape) > 0 and isinstance(shape[0], int) and shape[0] == 0


class Statistics(Record):
    """What some rows say of a fitted model: one E-step."""

    sums: Tree
    """The model's sufficient statistics. A mixture's have `counts` and `components`."""
    log_likelihood: float
    n_samples: int
    total_weight: float
    evidence: Evidence | None = None

    @staticmethod
    def of(evaluation: Evaluation) -> Statistics:
        given = evaluation.as_given()
        return Statistics(given.statistics, given.log_likelihood, given.n_rows, given.weight, given.evidence)


@dataclass(eq=False, repr=False, kw_only=True)
class IndependentRowsEstimator[ModelKind: Model = Model](Estimator[ModelKind]):
    """Adds streams and scores to `Estimator`.

    Parameters
    ----------
    max_iter : int, default 1000
        The most iterations on all rows.
    warm_start : bool, default False
        Start from the fitted parameters, if there are any.
    learning_decay : float, default 1
        For streams. At 1 every row counts the same; down to 0.5, old batches are forgotten ever faster.
    verbose_interval : int, default 10
        Iterations between the lines that `verbose` prints.
    """

    max_iter: int = setting(1000, integer(0))
    warm_start: bool = setting(False, BOOLEAN)
    learning_decay: float = setting(1.0, number(0.5, 1))
    verbose_interval: int = setting(10, integer(1))

    def _start(self, n_features: int) -> Start | None:
        """The start that the settings give, if any."""
        return None

    def _is_warm(self) -> bool:
        return self.warm_start and hasattr(self, "converged_")

    def _attributes_to_start_from(self) -> Tree | None:
        return self._parameters() if self._is_warm() else None

    def _problem(self, dataset: Dataset) -> Problem:
        n_features = dataset.rows.n_features
        start = partial(given_start, self._parameters()) if self._is_warm() else self._start(n_features)
        return self._posed(n_features, start, self.max_iter, self.learning_decay)

    def _open_to_fit(self, X: Data, sample_weight: Data = None, labels: Data = None, goes_on: bool = False) -> Rows:
        check_settings(self)
        columns = (SAMPLE_WEIGHT, sample_weight), (KNOWN_LABELS, labels)
        if not (goes_on or self._is_warm()):
            return self._preprocessed(
                data.open_with_categories(X, *columns) if self._takes_text else with_columns(data.open(X), *columns)
            )
        try:
            self._check_state()
        except ValueError as error:
            raise ValueError(f"warm_start and partial_fit need the settings of the last fit: {error}") from None
        return self._open(with_columns(data.open(X, like=self), *columns))

    def _training_data(
        self, X: Data, sample_weight: Data = None, labels: Data = None
    ) -> AbstractContextManager[Dataset]:
        return self._dataset(self._open_to_fit(X, sample_weight, labels))

    def _adopt(self, fit: Fit, rows: Rows, quietly: bool = False) -> None:
        self.lower_bounds_ = fit.history[1:].tolist()
        self.statistics_ = Statistics.of(fit.evaluation)
        self._stream: tuple[Stepwise, Run] | None = None
        super()._adopt(fit, rows, quietly)

    def fit(self, X: Data, y: object = None, sample_weight: Data = None, labels: Data = None) -> Self:
        """Fit the model by EM.

        Parameters
        ----------
        X : data
            Anything that `daskem.open` takes. With `algorithm="online"`, also an iterator of such batches.
        y : ignored
        sample_weight : array, optional
            Whole numbers say how often each row occurred. With any fraction among them, all are relative weights.
        labels : array, path, or name of a column or variable, optional
            For a mixture, the number of each row's component where it is known, and else -1 or null.
        """
        if isinstance(X, Iterator):
            if labels is not None:
                raise ValueError("Give batches with labels to partial_fit, one by one.")
            return self._fit_batches(X, sample_weight)
        rows = self._open_to_fit(X, sample_weight, labels)
        if self.algorithm == "online":
            with fit_resources() as resources:
                self._fit_on(Stream(rows, self._screen(rows), resources))
        else:
            with self._dataset(rows) as dataset:
                self._fit_on(dataset)
        return self

    def _fit_batches(self, batches: Iterator[Data], sample_weight: Data) -> Self:
        if self.algorithm != "online":
            raise ValueError("An iterator can be read only once, so it needs algorithm='online'.")
        if sample_weight is not None:
            raise ValueError("Give each batch its own weights, as daskem.open(batch, weights=...).")
        batches = (batch for batch in batches if not _is_empty(batch))
        if (first := next(batches, None)) is None:
            raise ValueError(no_rows_message(0))
        rows = self._open_to_fit(first)
        raw = rows.raw
        first_batch = SimpleNamespace(reading_=raw.reading, feature_names_in_=raw.feature_names)
        later = (matched(data.open(batch, like=first_batch), raw.n_features, "the stream") for batch in batches)
        later = (Transformed(each, rows.change) if isinstance(rows, Transformed) else each for each in later)
        with fit_resources() as resources:
            self._fit_on(Stream(rows, self._screen(rows), resources, later))
        return self

    def partial_fit(self, X: Data, y: object = None, sample_weight: Data = None, labels: Data = None) -> Self:
        """Update the model with one batch, by stepwise EM. It goes on from any earlier fit."""
        rows = self._open_to_fit(X, sample_weight, labels, goes_on=hasattr(self, "converged_"))
        with self._dataset(rows) as dataset:
            rule, run = getattr(self, "_stream", None) or self._begin_stream(dataset)
            rule.decay = self.learning_decay
            request, totals = rule.request(run), run.best and run.best.evaluation
            capacity = sample_capacity(request.model.footprint(rows.n_features), rows.n_features)
            seed = run.memory.samples[0].seed if run.memory else dataset.seed
            offset = totals.n_rows + totals.n_masked if totals else 0
            run = rule.step(run, evaluate_batch(dataset.reads, [request], seed, capacity, offset)[0])
        names, reading = self._input_names, getattr(self, "reading_", rows.reading)
        self._adopt(Fit.of(rule.model, run, 1, run.accepted.evaluation.n_masked), rows, quietly=run.stop_reason is None)
        if names is not None:  # a batch without names does not take them away
            self.feature_names_in_ = np.array(names, object)
        self.reading_ = reading
        self._stream = rule, run.replace(stop_reason=None)
        return self

    def _begin_stream(self, dataset: Dataset) -> tuple[Stepwise, Run]:
        if not hasattr(self, "converged_"):
            problem = replace(self._aligned(dataset.rows.feature_names)._problem(dataset), algorithm="online")
            fitting = Fitting([problem], dataset, self._seed(), None)
            return cast(Stepwise, fitting.rules[0]), fitting.runs[0]
        params, earlier = self._parameters(), self.statistics_
        totals = Evaluation(earlier.sums, earlier.log_likelihood, earlier.total_weight, self.n_samples_, self.n_masked_)
        totals = totals.replace(evidence=earlier.evidence).counted()
        run = Run(params, Scored(params, self.lower_bound_, totals), tuple(self.history_))
        return Stepwise(self._fitted_model(), self.learning_decay, searches=False), run

    def statistics(self, X: Data, groups: Data = None, sample_weight: Data = None) -> Any:
        """The sufficient statistics of the rows under the fitted parameters, from one pass.

        Parameters
        ----------
        X : data
        groups : array or name of a column, optional
            A label for each row.
        sample_weight : array, optional

        Returns
        -------
        Statistics, or with `groups` a dict of them by label, in sorted order.
        """
        rows = self._open(with_columns(data.open(X, like=self), (GROUPS, groups)), sample_weight)
        request = Request(self._fitted_model(), self._parameters())
        with self._dataset(rows) as dataset:
            if groups is not None:
                job = e_step_job(dataset.reads, [request])
                by_group = dataset.reads.run(ByGroup(job, footprint=job.footprint))
                return {label: Statistics.of(by_group[label][0]) for label in sorted(by_group)}
            (evaluation,) = dataset.evaluate([request])
        if evaluation.statistics is None:
            raise ValueError(no_rows_message(evaluation.n_masked))
        return Statistics.of(evaluation)

    def _total_score(self, X: Data, sample_weight: Data = None) -> tuple[float, float]:
        """The log-likelihood of all rows, and how many rows they are worth."""
        statistics = self.statistics(X, sample_weight=sample_weight)
        worth = amount(statistics.evidence, statistics.total_weight)
        return statistics.log_likelihood * worth / statistics.total_weight, worth

    def score(self, X: Data, y: object = None, sample_weight: Data = None) -> float:
        """The mean log-likelihood of the rows that are not masked."""
        log_likelihood, weight = self._total_score(X, sample_weight)
        return log_likelihood / weight

    def aic(self, X: Data, sample_weight: Data = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return information("aic", *self._total_score(X, sample_weight), self._n_parameters())

    def bic(self, X: Data, sample_weight: Data = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        return information("bic", *self._total_score(X, sample_weight), self._n_parameters())
