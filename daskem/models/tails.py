"""How likely a mixture is to make a row as odd as a given one, in the cells that it has."""

from functools import cached_property

import numpy as np

from daskem.blocks import Block
from daskem.kernels.draws import running_shares
from daskem.models.mixture import Mixture
from daskem.models.parameters import MixtureParameters
from daskem.records import Array

_DRAWS, _FEWEST_DRAWS, _VALUES = 2**16, 2**14, 2**24
_KEPT_PATTERNS = 128
_FAR = 256
"""Beyond the lowest so many draws, the tail is continued as an exponential one."""


def tail_probabilities(draws: Draws, block: Block) -> Array:
    """The share of the model's own draws that score no higher, for each pattern of missing cells."""
    scores, tails = draws.model.score_rows(draws.params, block), np.empty(len(block))
    holes = np.isnan(block.values) if block.has_missing else np.zeros((len(block), 0), bool)
    if block.has_missing:
        _, firsts, kinds = np.unique(np.packbits(holes, axis=1), axis=0, return_index=True, return_inverse=True)
    else:
        firsts, kinds = np.zeros(min(len(block), 1), int), np.zeros(len(block), int)
    by_kind = np.split(np.argsort(kinds.ravel(), kind="stable"), np.cumsum(np.bincount(kinds.ravel()))[:-1])
    for first, rows in zip(firsts, by_kind, strict=False):
        drawn = draws.scores_without(tuple(np.flatnonzero(holes[first]).tolist()))
        ranks = np.searchsorted(drawn, scores[rows] + 1e-9, "right")  # equal discrete rows must tie
        beyond = np.minimum(scores[rows] - drawn[_FAR], 0) / ((drawn[_FAR] - drawn[:_FAR]).mean() or 1.0)
        tails[rows] = np.where(ranks > _FAR, ranks, _FAR * np.exp(beyond)) / len(drawn)
    return tails


class Draws:
    """Fixed ones, which all parts of a call share within a process."""

    def __init__(self, model: Mixture, params: MixtureParameters) -> None:
        self.model, self.params, self._scores = model, params, dict[tuple[int, ...], Array]()

    @cached_property
    def _values(self) -> Array:
        family, params, rng = self.model.family, self.params, np.random.default_rng(0)
        n_features = family.sample(params.components, np.zeros(1, np.intp), rng).size
        n_draws = int(np.clip(_VALUES // n_features, _FEWEST_DRAWS, _DRAWS))
        labels = np.searchsorted(running_shares(params.weights), (np.arange(n_draws) + 0.5) / n_draws)
        return family.sample(params.components, labels, rng).reshape(n_draws, -1).astype(float)

    def scores_without(self, features: tuple[int, ...]) -> Array:
        """Sorted."""
        if (scores := self._scores.get(features)) is None:
            values = self._values.copy()
            values[:, list(features)] = np.nan
            scores = np.sort(self.model.score_rows(self.params, Block(values, None, bool(features))))
            self._scores |= {features: scores} if len(self._scores) < _KEPT_PATTERNS else {}
        return scores
