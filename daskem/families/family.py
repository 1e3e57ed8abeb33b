"""What a family is, and everything that follows from its three methods in plain NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from typing import ClassVar, Self

import numpy as np

from daskem.blocks import Block, Survey
from daskem.kernels import sweeps
from daskem.protocols import Fittable, Footprint
from daskem.records import Array, Tree
from daskem.statistics import add

_ROWS_AT_ONCE = 8192


class Family[Params = Tree, Sums = Tree](Fittable[Params], ABC):
    """K distributions of one kind. Write the three abstract methods, and it has a mixture and an HMM.

    `params` is None where a start is made from responsibilities alone.
    """

    @abstractmethod
    def log_density(self, params: Params, block: Block) -> Array:
        """(rows, components)"""

    @abstractmethod
    def statistics(self, params: Params | None, block: Block, responsibilities: Array) -> Sums:
        """Sums over the rows. The (rows, components) responsibilities include the rows' weights."""

    @abstractmethod
    def maximize(self, params: Params | None, statistics: Sums, counts: Array) -> Params:
        """The M-step. `counts` holds each component's total responsibility."""

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        """A random row from each label's component."""
        raise NotImplementedError(f"{type(self).__name__} has no `sample` method")

    def moments(self, params: Params) -> tuple[Array, Array] | None:
        """Each component's means and variances, as (components, features) arrays, for forecasts."""
        return None

    @property
    def is_exchangeable(self) -> bool:
        """Whether it can have any number of components in any order, as moves need."""
        return True

    def natural_parameters(self, params: Params, like: Sums) -> tuple[Array, Sums] | None:
        """The factors of the counts, and those of the statistics. See `Model.natural_parameters`."""
        return None

    def optimism(self, params: Params, counts: Array) -> Array:
        """For each component. See `Model.optimism`."""
        return np.zeros(len(counts))

    def collapsed(self, params: Params, n_components: int) -> Array:
        """Which components have shrunk onto single values."""
        return np.zeros(n_components, bool)

    takes_text: ClassVar = False
    """Whether a table's text, boolean and category columns are to come as codes."""

    def coordinates(self, block: Block) -> Array:
        """The rows as points, for starts that group near ones."""
        return block.values

    def prepared(self, survey: Callable[[], Survey], n_components: int) -> Self:
        return self

    def concluded(self, params: Params, statistics: Sums) -> tuple[Family, Tree]:
        """See `Model.concluded`."""
        return self, statistics

    def footprint(self, n_components: int, n_features: int) -> Footprint:
        size = n_components * (n_features + 1)
        return Footprint(200.0 * size, size, n_components, max(8192, 128 * n_components))

    def expect(self, params: Params, log_weights: Array, block: Block) -> tuple[Sums, Array, float]:
        """A mixture's E-step: the statistics, the counts and the log-likelihood."""
        result = None
        for rows in _slices(block):
            scored = self.score(params, log_weights, rows, ["probabilities", "scores"])
            shares = scored["probabilities"]
            shares = shares if rows.stored_weights is None else shares * rows.stored_weights[:, None]
            each = (
                self.statistics(params, rows, shares),
                np.ones(len(rows)) @ shares,
                float(rows.weights @ scored["scores"]),
            )
            result = each if result is None else add(result, each)
        assert result is not None
        return result

    def score(self, params: Params, log_weights: Array, block: Block, wanted: Collection[str]) -> dict[str, Array]:
        """A mixture's "probabilities", "scores", "labels" or "confidences" of each row."""
        out = sweeps.RowResults.allocate(len(block), len(log_weights), wanted)
        plan = sweeps.GivenPlan(log_weights + 0.0)
        for start in range(0, len(block), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            densities = np.asarray(self.log_density(params, block[rows]))
            if densities.shape != (shape := (len(block.stored[rows]), len(log_weights))):
                raise ValueError(f"log_density must give an array of the shape {shape}, not {densities.shape}.")
            sweeps.score(plan, densities, sweeps.RowResults(*(each[rows] for each in out)))
        return {name: getattr(out, name) for name in wanted}


def _slices(block: Block) -> Iterator[Block]:
    for start in range(0, max(len(block), 1), _ROWS_AT_ONCE):
        yield block[start : start + _ROWS_AT_ONCE]
