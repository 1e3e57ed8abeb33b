"""From the sample to a start: a search on a small part of it, judged on another, and polished on all of it."""

from collections.abc import Iterable
from functools import cached_property, partial

import numpy as np

from daskem.blocks import Block
from daskem.engine.loop import Run, Stopping, finish
from daskem.engine.passes.evaluation import WorstRows, evaluate
from daskem.engine.passes.jobs import BlockPasses
from daskem.engine.passes.sampling import Sample
from daskem.engine.rules.accelerated import Accelerated
from daskem.engine.starts.search import Search
from daskem.protocols import Model
from daskem.records import Tree

_WORTHWHILE = 1e-4
"""The least gain a row for which the worst-fitted rows get a second search."""
_FINE_ROWS = 2**17
"""Among so many rows, a tight group of a thousandth stands out."""


class Starter:
    def __init__(self, model: Model, sample: Sample) -> None:
        self.model, self.sample = model, sample
        self.footprint = model.footprint(sample.rows.n_features)

    @cached_property
    def small(self) -> Block:
        return self.sample.thinned(self.footprint.sample_rows).block()

    @cached_property
    def unseen(self) -> Block | None:
        """Rows that the small sample lacks, if there are enough."""
        size = self.footprint.sample_rows
        if len(self.sample.rows) < 1.5 * size:
            return None
        more = self.sample.thinned(3 * size)
        return more.beyond(more.thinned(size)).block()

    @cached_property
    def large(self) -> Block | None:
        """Still far smaller than the data. None where the small sample already holds every row."""
        if self.sample.is_whole and len(self.sample.rows) <= self.footprint.sample_rows:
            return None
        return self.sample.thinned(max(self.sample.n_rows // 8, self.footprint.sample_rows)).block()

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.sample.seed, *purpose])

    def _polished(self, params: Tree, rows: Block, max_iter: int = 100) -> Run:
        """Only as far as the sample's own error warrants."""
        rule = Accelerated(self.model, Stopping(self.footprint.n_sums / len(rows) / 10, max_iter=max_iter))
        return finish(rule, Run(params), partial(evaluate, BlockPasses(rows)))

    def search(self, turns: Iterable[int]) -> Tree:
        searches = (Search(self.model, self.small, self.sample.n_rows, self._rng(n), self.unseen) for n in turns)
        best = max((search.find() for search in searches), key=lambda trial: trial.merit)
        params = best.params
        if self.large is not None and len(self.large) >= 1.5 * len(self.small):
            params = self._polished(params, self.large).accepted.params
        return self._finely_moved(params, best.handicap)

    def _finely_moved(self, params: Tree, handicap: float) -> Tree:
        rows, rng = self.sample.thinned(_FINE_ROWS).block(), self._rng(0, 2)
        search = Search(self.model, rows, self.sample.n_rows, rng)
        chance = self.footprint.n_sums / self.footprint.n_components / len(rows)  # what any new component gains
        while (moved := next(self.model.fine_moves(params, rows, rng), None)) is not None:
            before, after = (search.attempt(each, 20, chance / 10) for each in (params, moved))
            if not after.merit > before.merit + max(3 * chance, handicap):
                break
            params = after.params
        return params

    def reconsider(self, params: Tree, worst: WorstRows) -> Tree | None:
        """Better parameters, if the worst-fitted rows hold a group that was too rare for the sample."""
        scores = self.model.score_rows(params, self.small)
        assert scores is not None and self.large is not None
        tail, middle = np.quantile(scores, [0.01, 0.5])
        shortfalls = np.maximum(tail - 3 * (middle - tail) - worst.scores, 0)  # beyond any ordinary tail
        if (shortfall := worst.rows.weights @ shortfalls / self.sample.amount) < _WORTHWHILE:
            return None
        small, large = (worst.joined_to(rows, self.model, params) for rows in (self.small, self.large))
        unseen = self.unseen and worst.joined_to(self.unseen, self.model, params)
        search = Search(self.model, small, self.sample.n_rows, self._rng(0, 1), unseen)
        current = search.attempt(params, 10)
        # Outliers this wild wreck what components share, such as a tied covariance, beyond repair by moves.
        rivals = [current, search.best_start()] if shortfall > 1 else [current]
        if (moved := search.improved(max(rivals, key=lambda trial: trial.merit), 3)) is current:
            return None
        before, after = (self._polished(params, large, 3).accepted, self._polished(moved.params, large).accepted)
        return after.params if after.objective > before.objective + _WORTHWHILE else None
