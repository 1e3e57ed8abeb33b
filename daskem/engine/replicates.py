"""Refits under Poisson weights that follow from each row's position. All replicates share every read."""

import math
from functools import partial

import numpy as np

from daskem.blocks import Block
from daskem.engine.fitting import Fit
from daskem.engine.limits import refuse_if_too_large
from daskem.engine.loop import Run, Stopping, advance_all
from daskem.engine.passes.dataset import Dataset, sample_capacity
from daskem.engine.passes.evaluation import Request
from daskem.engine.passes.screening import Place
from daskem.engine.rules.accelerated import Accelerated
from daskem.engine.rules.corrected import Corrected
from daskem.engine.starts.starting import Starter
from daskem.kernels.scans import poissons, uniforms
from daskem.protocols import Model
from daskem.records import Array, Tree

_PRECISION = 2e-3
"""What a replicate may have left to gain, as a share of all that it is expected to."""
_MOST_ITERATIONS = 200


def _reweighed(seed: int, are_counts: bool, block: Block, place: Place) -> Array:
    """A row that stands for many is drawn as many rows would be."""
    draws = uniforms(place.row_numbers(), seed)
    if are_counts and block.stored_weights is not None:
        return poissons(draws, block.stored_weights)
    counts = poissons(draws, None)
    return counts if block.stored_weights is None else counts * block.stored_weights


def replicate(model: Model, params: Tree, data: Dataset, n_replicates: int, seed: int) -> list[Fit]:
    n_features, data.reader.reads_again = data.rows.n_features, True
    footprint, rng = model.footprint(n_features), np.random.default_rng(seed)
    refuse_if_too_large([footprint] * n_replicates, n_features, None)
    data.begin(seed, sample_capacity(footprint, n_features))
    sample = data.sample()
    are_counts = math.isclose(sample.amount, sample.weight) and not math.isclose(sample.amount, sample.n_rows)
    if not (are_counts or math.isclose(sample.amount, sample.n_rows)):
        raise ValueError("Rows with both counts and relative weights cannot be resampled. Give one of the two.")
    stopping = Stopping(_PRECISION * model.n_parameters(params) / 2 / sample.amount, max_iter=_MOST_ITERATIONS)
    large = Starter(model, sample).large
    rule = Accelerated(model, stopping) if large is None else Corrected(model, stopping, large, sample.n_rows)
    reweighings = [partial(_reweighed, each, are_counts) for each in rng.integers(2**63, size=n_replicates).tolist()]
    runs = [Run(params)] * n_replicates
    while requests := [
        Request(model, run.candidate, None, reweigh)
        for run, reweigh in zip(runs, reweighings, strict=True)
        if run.stop_reason is None
    ]:
        advance_all([rule] * n_replicates, runs, data.evaluate(requests))
    return [Fit.of(model, run, data.n_reads, sample.n_masked) for run in runs]
