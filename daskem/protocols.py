"""What a model is. The engine knows models by this interface alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol, Self

import numpy as np

from daskem.blocks import Block, Survey
from daskem.records import Array, Tree, leaves

type Missing = Literal["marginalize", "drop", "raise"]


class InvalidParameters(ValueError):
    """Raised by an M-step whose statistics describe no valid model. Acceleration then takes a shorter step."""


class OutsideSupport(ValueError):
    """Raised by a model for a value that it cannot have made. The engine adds the column's name."""

    def __init__(self, column: int, problem: str) -> None:
        super().__init__(column, problem)
        self.column, self.problem = column, problem

    def __str__(self) -> str:
        return f"The data in column {self.column} {self.problem}"


CROWD = 257
"""From so many components on, a mixture is crowded."""


class Footprint(NamedTuple):
    """Rough sizes, from which the engine plans threads, samples and the search for a start."""

    operations: float = 1000.0
    """Multiply-adds a row in an E-step."""
    n_sums: int = 1000
    """Numbers in one set of statistics."""
    n_components: int = 1
    sample_rows: int = 8192
    """How many rows it takes to tell a good start from a bad one."""
    lists_codes: bool = False
    """Whether the survey is to list the values that occur."""
    is_crowded: bool = False
    """Whether there are too many components to search for a start and to accelerate."""


class Refine(Protocol):
    def __call__(self, params: Tree, n_iterations: int, model: Model | None = None) -> Tree:
        """Run EM on the sample for at most so many iterations."""


class Fittable[Params = Tree]:
    """What a model and a family may both say of themselves."""

    def log_prior(self, params: Params) -> float:
        """What the M-step maximises besides the expected log-likelihood."""
        return 0.0

    def n_parameters(self, params: Params) -> int:
        """The free parameters, for information criteria."""
        return sum(np.size(leaf) for leaf in leaves(params))

    @property
    def missing(self) -> Missing:
        """What becomes of rows with some cells missing. With "marginalize" the model gets them as NaN."""
        return "raise"

    @property
    def monotone(self) -> bool:
        """Whether every plain iteration raises the objective, so that a fall is a fault."""
        return True


class Model[Params = Tree, Sums = Tree](Fittable[Params], ABC):
    """A latent-variable model: frozen configuration with pure methods.

    Write `initialize`, `e_step` and `m_step`; the rest is optional. Parameters and statistics are arrays
    and numbers, or `Record`s, tuples and dicts of them. The statistics of two blocks must add up, field by
    field, to those of both together.
    """

    @abstractmethod
    def initialize(self, sample: Block, rng: np.random.Generator) -> Params:
        """Parameters to start from, given a weighted sample of all rows."""

    @abstractmethod
    def e_step(self, params: Params, block: Block) -> tuple[Sums, float]:
        """The block's expected sufficient statistics and its log-likelihood, both as weighted sums."""

    @abstractmethod
    def m_step(self, params: Params, statistics: Sums) -> Params:
        """The parameters that follow `params`, given the statistics of all rows."""

    def natural_parameters(self, params: Params, like: Sums) -> Sums | None:
        """The factor of each statistic in the expected complete-data log-likelihood, shaped as `like`.

        With them, acceleration knows the objective's gradient, and needs fewer passes.
        """
        return None

    def score_rows(self, params: Params, block: Block) -> Array | None:
        """Each row's log-likelihood. With it, the worst-fitted rows of the data join the sample."""
        return None

    def footprint(self, n_features: int) -> Footprint:
        return Footprint()

    def prepared(self, survey: Callable[[], Survey]) -> Self:
        """The model with those settings filled in that depend on the data. Calling `survey` costs a pass.

        Return a copy. The fit keeps it, and saves the attributes in which it differs.
        """
        return self

    def starts(self, sample: Block, rng: np.random.Generator, refine: Refine) -> Iterator[Params]:
        """Ever more starts for the search to choose from."""
        while True:
            yield self.initialize(sample, rng)

    def moves(self, params: Params, sample: Block, rng: np.random.Generator, refine: Refine) -> Iterator[Params]:
        """Rearrangements of converged parameters, which may lead to a higher maximum."""
        return iter(())

    def fine_moves(self, params: Params, sample: Block, rng: np.random.Generator) -> Iterator[Params]:
        """Rearrangements for the sake of groups that only a large sample shows."""
        return iter(())

    def revived(self, params: Params, statistics: Sums, rng: np.random.Generator) -> Sums:
        """In a crowded model, the statistics with the components that have too few rows moved to where many are."""
        return statistics

    def tuned(self, params: Params, sample: Block, loss: float) -> Params:
        """In a crowded model, the parameters with the quickest E-step that loses at most this share of its gain."""
        return params

    def concluded(self, params: Params, statistics: Sums) -> tuple[Model, Tree]:
        """The model that a fit keeps and its statistics, where `prepared` gave one that only serves the fit."""
        return self, statistics

    @property
    def starts_are_judged_by_prior(self) -> bool:
        return True

    def collapsed(self, params: Params) -> Array:
        """Which components have shrunk onto single values."""
        return np.zeros(0, bool)

    def sizes(self, statistics: Sums) -> Array:
        """The components' total responsibilities. With them, no sample is trusted to empty a component."""
        return np.zeros(0)

    def optimism(self, params: Params, statistics: Sums) -> float:
        """How much of a sample's log-likelihood is owed to fitting its accidents, such as by collapse."""
        return 0.0


class SequenceModel[Params = Tree, Sums = Tree](Model[Params, Sums]):
    """A model whose rows depend on their neighbours. Its blocks keep their order, gaps and breaks."""

    @abstractmethod
    def summarize(self, params: Params, block: Block) -> Tree:
        """All that other blocks need to know of this one."""

    @abstractmethod
    def connect(self, params: Params, summaries: Sequence[Tree]) -> Sequence[Tree]:
        """For each block, its context: all that it needs to know of the others."""

    @abstractmethod
    def e_step(self, params: Params, block: Block, context: Tree = None) -> tuple[Sums, float]:
        """Without a context, no sequence runs across the block's ends."""
