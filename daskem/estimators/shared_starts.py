"""Starts that candidates share, where they differ only in their covariance model."""

import itertools
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from daskem.blocks import Block
from daskem.models.mixture import Mixture
from daskem.models.parameters import MixtureParameters
from daskem.protocols import InvalidParameters
from daskem.records import Array
from daskem.statistics import scale

_FRESH, _INHERITED = 4, 4
_STEPS = 4


class SharedStarts:
    """A few partitions of the sample, and those that earlier candidates have led to. Each candidate takes its best."""

    def __init__(self) -> None:
        self.fresh: list[Array] = []
        self.inherited: list[Array] = []

    def __call__(self, model: Mixture, sample: Callable[[], Block], rng: np.random.Generator) -> MixtureParameters:
        rows, trials = sample(), []
        if not self.fresh:
            self.fresh = list(itertools.islice(model.labellings(rows, rng), _FRESH if model.n_components > 1 else 1))
        for labels in {each.tobytes(): each for each in self.fresh + self.inherited[-_INHERITED:]}.values():
            with suppress(InvalidParameters):
                params = model.from_labels(rows, labels)
                statistics, log_likelihood = model.e_step(params, rows)
                in_rows = scale(statistics, per_weight := len(rows) / rows.weights.sum())
                trials.append((log_likelihood * per_weight - model.optimism(params, in_rows), params, statistics))
        if not trials:
            return model.initialize(rows, rng)
        _, params, statistics = max(trials, key=lambda trial: trial[0])
        with suppress(InvalidParameters):
            for _ in range(_STEPS):
                statistics = model.e_step(params := model.m_step(params, statistics), rows)[0]
        labels = model.score(params, rows, ["labels"])["labels"]
        if len(np.unique(labels)) == model.n_components:
            self.inherited.append(labels)
        return params
