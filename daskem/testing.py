"""Checks for your own model."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
from sklearn.base import clone

from daskem import data
from daskem.blocks import Block, Survey
from daskem.data import Rows
from daskem.data.rows import Data
from daskem.engine.passes.dataset import survey_of
from daskem.estimators.base import Estimator
from daskem.estimators.custom import FamilyMixture, ModelEstimator, describe_definition
from daskem.estimators.loading import load
from daskem.families.family import Family
from daskem.protocols import Model, SequenceModel
from daskem.records import Tree, leaves
from daskem.statistics import add, flatten, scale, unflatten


def check_model(model: Model | Family | Estimator, X: Data, *, n_iterations: int = 10, random_state: int = 0) -> None:
    """Raise AssertionError, naming the cause, unless a model keeps the promises that daskem relies on.

    The statistics must not depend on how rows are split, and must count a row of weight 2 twice. The
    objective must never fall. The model, its parameters and its statistics must pickle. No method may
    change its arguments or the model. Natural parameters, if given, must be the objective's gradient.
    A fit, its score and its reloaded copy must agree.

    Parameters
    ----------
    model : Model, Family or estimator
        A family is checked in a mixture of two.
    X : data
        A few thousand rows are enough.
    """
    rows = data.open(X)
    if isinstance(model, Family):
        estimator: Estimator = FamilyMixture(2, family=model, missing=model.missing)
    else:
        estimator = ModelEstimator(model) if isinstance(model, Model) else clone(model)
    with estimator._training_data(rows) as dataset:
        dataset.begin(random_state, 8192)
        survey = replace(survey_of(dataset.sample(), dataset.rows.feature_names), labels=dataset.rows.labels_by_feature)
    _check_steps(estimator._model(dataset.rows.n_features), survey, n_iterations, random_state)
    _check_fit(estimator, rows, n_iterations, random_state)


def _check_fit(estimator: Estimator, rows: Rows, n_iterations: int, random_state: int) -> None:
    limit = "max_iter" if hasattr(estimator, "max_iter") else "n_iter"
    estimator.set_params(algorithm="em", random_state=random_state, checkpoint=None, **{limit: n_iterations})
    with estimator._training_data(rows) as dataset:
        fitted = estimator._fit_on(dataset, quietly=True).log_likelihood
    with TemporaryDirectory() as folder:
        try:
            estimator.save(path := Path(folder, "model.npz"))
        except ValueError as error:
            raise AssertionError(f"The parameters, or what `prepared` sets, cannot be saved: {error}") from error
        reloaded = load(path, getattr(estimator, "model", getattr(estimator, "family", None)))
    for title, each in ("fitted", estimator), ("saved and loaded", reloaded):
        score = each._total_score(rows, None)[0]
        _require(
            np.isclose(score, fitted, rtol=1e-6),
            f"The fit reached {fitted}, but the {title} model scores {score} on the same rows. "
            "`prepared` must return a copy that holds all that it took from the data.",
        )


def _check_steps(model: Model, survey: Survey, n_iterations: int, random_state: int) -> None:
    before = _copied(model)
    prepared, block = model.prepared(lambda: survey), survey.sample
    _require(describe_definition(model) == describe_definition(before), "`prepared` changed the model: return a copy")
    model = prepared
    params = _called_purely(model, "initialize", block, rng=np.random.default_rng(random_state))
    objective = -np.inf
    for iteration in range(n_iterations):
        statistics, log_likelihood = _called_purely(model, "e_step", params, block)
        if iteration in (0, n_iterations - 1):
            _check_sums(model, params, block, (statistics, log_likelihood))
        if iteration == 1:
            _check_natural_parameters(model, params, block, statistics)
        previous, objective = objective, log_likelihood + model.log_prior(params)
        _require(np.isfinite(objective), f"The objective is {objective} at iteration {iteration}")
        has_risen = objective >= previous - 1e-9 * abs(objective) or not model.monotone
        _require(has_risen, f"The objective fell from {previous} to {objective} at iteration {iteration}")
        params = _called_purely(model, "m_step", params, statistics)


def _require(holds: object, complaint: str) -> None:
    if not holds:  # and not `assert`, which -O removes
        raise AssertionError(complaint)


def _copied(value: Tree) -> Tree:
    try:
        return pickle.loads(cloudpickle.dumps(value))  # as Dask does, so that local classes pass
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise AssertionError(f"A {type(value).__name__} does not pickle, so workers cannot have it: {error}") from error


def _same(a: Tree, b: Tree) -> bool:
    return all(
        np.shape(x) == np.shape(y) and np.all((x == y) | (x != x) & (y != y))
        for x, y in zip(leaves(a), leaves(b), strict=True)
    )


def _called_purely(model: Model, method: str, *arguments: Tree, **options: object) -> Tree:
    twin, (untouched, twin_options) = _copied(model), _copied((arguments, options))
    result = getattr(model, method)(*arguments, **options)
    _require(_same(arguments, untouched), f"`{method}` changed its arguments")
    for again, given in (twin, _copied(twin_options)), (model, twin_options):
        repeated = getattr(again, method)(*untouched, **given)
        _require(_same(_copied(result), repeated), f"`{method}` gave another result when called again")
    return result


def _require_close(actual: Tree, expected: Tree, complaint: str) -> None:
    a, b = flatten(actual, expected), flatten(expected, expected)
    _require(np.allclose(a, b, rtol=1e-7, atol=1e-10 * np.abs(b).max()), complaint)


def _summed(model: Model, params: Tree, pieces: Sequence[Block]) -> Tree:
    if not isinstance(model, SequenceModel):
        return reduce(add, (model.e_step(params, piece) for piece in pieces))
    contexts = model.connect(params, [model.summarize(params, piece) for piece in pieces])
    return reduce(add, (model.e_step(params, *each) for each in zip(pieces, contexts, strict=True)))


def _check_sums(model: Model, params: Tree, block: Block, whole: Tree) -> None:
    middle = max(len(block) // 3, 2)
    split = _summed(model, params, [block[:1], block[1:middle], block[middle:]])
    _require_close(split, whole, "The E-step depends on how the rows are split: it must give sums over rows")
    doubled = model.e_step(params, block.replace(stored_weights=2 * block.weights))
    _require_close(doubled, scale(whole, 2), "The E-step does not count rows by `block.weights`")
    if not isinstance(model, SequenceModel):  # whose weights are alike along a sequence
        uneven = block.replace(stored_weights=block.weights * np.where(np.arange(len(block)) < middle, 2, 1))
        repeated = _summed(model, params, [block, block[:middle]])
        _require_close(model.e_step(params, uneven), repeated, "The E-step does not use each row's `block.weights`")


def _check_natural_parameters(model: Model, params: Tree, block: Block, statistics: Tree) -> None:
    """Along any short step, the log-likelihood changes as the natural parameters times the statistics do."""
    if model.natural_parameters(params, statistics) is None:
        return
    here = model.m_step(params, statistics)
    start, end = flatten(statistics, statistics), flatten(model.e_step(here, block)[0], statistics)
    there = model.m_step(params, unflatten(start + 1e-3 * (end - start), statistics))
    before, after = (flatten(model.natural_parameters(each, statistics), statistics) for each in (here, there))
    levels = [model.e_step(each, block)[1] for each in (here, there)]
    gain, predicted = levels[1] - levels[0], (after - before) @ end
    is_close = abs(gain - predicted) <= 0.05 * abs(gain) + 1e-11 * abs(levels[0])
    _require(is_close, f"The natural parameters predict a gain of {predicted}, but it is {gain}")
