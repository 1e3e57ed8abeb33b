"""What a family is, and everything that follows from its three methods in plain NumPy."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from typing import Self

import numpy as np

from daskem.blocks import Block, Survey
from daskem.protocols import Fittable, Footprint
from daskem.records import Array, Tree
from daskem.statistics import add

_ROWS_AT_ONCE = 8192


class Family(Fittable):
    """K distributions of one kind. Write the three abstract methods, and it has a mixture and an HMM.

    `params` is None where a start is made from responsibilities alone.
    """

    @abstractmethod
    def log_density(self, params: Tree, block: Block) -> Array:
        """(rows, components)"""

    @abstractmethod
    def statistics(self, params: Tree | None, block: Block, responsibilities: Array) -> Tree:
        """Sums over the rows. The (rows, components) responsibilities include the rows' weights."""

    @abstractmethod
    def maximize(self, params: Tree | None, statistics: Tree, counts: Array) -> Tree:
        """The M-step. `counts` holds each component's total responsibility."""

    def sample(self, params: Tree, labels: Array, rng: np.random.Generator) -> Array:
        """A random row from each label's component."""
        raise NotImplementedError(f"{type(self).__name__} has no `sample` method")

    def natural_parameters(self, params: Tree, like: Tree) -> tuple[Array, Tree] | None:
        """The factors of the counts, and those of the statistics. See `Model.natural_parameters`."""
        return None

    def optimism(self, params: Tree, counts: Array) -> Array:
        """For each component. See `Model.optimism`."""
        return np.zeros(len(counts))

    def collapsed(self, params: Tree, n_components: int) -> Array:
        """Which components have shrunk onto single values."""
        return np.zeros(n_components, bool)

    def coordinates(self, block: Block) -> Array:
        """The rows as points, for starts that group near ones."""
        return block.values

    def prepared(self, survey: Callable[[], Survey], n_components: int) -> Self:
        return self

    def footprint(self, n_components: int, n_features: int) -> Footprint:
        size = n_components * (n_features + 1)
        return Footprint(200.0 * size, size, n_components, max(8192, 128 * n_components))

    def expect(self, params: Tree, log_weights: Array, block: Block) -> tuple[Tree, Array, float]:
        """A mixture's E-step: the statistics, the counts and the log-likelihood."""
        result = None
        for rows in _pieces(block):
            scored = self.score(params, log_weights, rows, ["probabilities", "scores"])
            shares = scored["probabilities"] * rows.weights[:, None]
            piece = self.statistics(params, rows, shares), shares.sum(axis=0), float(rows.weights @ scored["scores"])
            result = piece if result is None else add(result, piece)
        assert result is not None
        return result

    def score(self, params: Tree, log_weights: Array, block: Block, wanted: Collection[str]) -> dict[str, Array]:
        """A mixture's "probabilities", "scores", "labels" or "confidences" of each row."""
        pieces = []
        for rows in _pieces(block):
            joint = self.log_density(params, rows) + log_weights
            peak = joint.max(axis=1, keepdims=True)
            shares = np.exp(joint - peak)
            mass = shares.sum(axis=1, keepdims=True)
            results = {
                "probabilities": shares / mass,
                "scores": (peak + np.log(mass))[:, 0],
                "labels": joint.argmax(axis=1),
                "confidences": 1 / mass[:, 0],
            }
            pieces.append({name: results[name] for name in wanted})
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in wanted}


def _pieces(block: Block) -> Iterator[Block]:
    for start in range(0, max(len(block), 1), _ROWS_AT_ONCE):
        yield block[start : start + _ROWS_AT_ONCE]
