"""Independent counts."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy.special import gammaln, xlogy

from daskem.blocks import Block
from daskem.families.discrete import LinearFamily, Totals
from daskem.records import Array


@dataclass(frozen=True)
class Poisson(LinearFamily):
    """Independent counts. A prior adds `prior_total` to each feature's total, and `prior_rows` to its rows."""

    prior_total: Array | float = field(default=0.0, kw_only=True)
    prior_rows: Array | float = field(default=0.0, kw_only=True)
    highest: ClassVar = 2.0**51
    log_factorials: ClassVar = gammaln(np.arange(4096) + 1.0)

    def describe_support(self, highest: float) -> str:
        return "counts: whole numbers that are not negative"

    def line(self, means: Array) -> tuple[Array, Array]:
        return -means, np.log(np.maximum(means, 1e-100))

    def coordinates(self, block: Block) -> Array:
        """The square root gives counts about the same spread whatever their rate."""
        result: Array = np.sqrt(np.abs(block.values))
        return result

    @property
    def is_exchangeable(self) -> bool:
        return np.ndim(self.prior_total) < 2 and np.ndim(self.prior_rows) < 2

    def maximize(self, params: Array | None, statistics: Totals, counts: Array) -> Array:
        return super().maximize(
            params, Totals(statistics.values + self.prior_total, statistics.observed + self.prior_rows), counts
        )

    def log_prior(self, params: Array) -> float:
        if not (np.any(self.prior_total) or np.any(self.prior_rows)):
            return 0.0
        return float((xlogy(self.prior_total, params) - self.prior_rows * params).sum())

    def moments(self, params: Array) -> tuple[Array, Array]:
        return params, params

    def sample(self, params: Array, labels: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.poisson(params[labels]))
