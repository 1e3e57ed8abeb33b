"""Independent features that are 0 or 1."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from daskem.families.discrete import LinearFamily, Totals
from daskem.records import Array

_NEVER = 1e-15
"""The probability of what a component has never seen. At zero a single cell could make a row impossible."""


@dataclass(frozen=True)
class Bernoulli(LinearFamily):
    """Independent features that are 0 or 1."""

    highest: ClassVar = 1.0

    def describe_support(self, highest: float) -> str:
        return "0 and 1"

    def line(self, means: Array) -> tuple[Array, Array]:
        intercepts = np.log(np.maximum(1 - means, _NEVER))
        return intercepts, np.log(np.maximum(means, _NEVER)) - intercepts

    def maximize(self, params: Array | None, statistics: Totals, counts: Array) -> Array:
        means = super().maximize(params, statistics, counts)
        if params is None:
            return np.minimum(means, 1)
        # What `proportions` does near zero, done near one.
        result: Array = np.minimum(
            np.where(means > 1 + 1e-12, 0.9 + params / 10, means), params.clip(1 - self.floor, 1)
        )
        return result

    def moments(self, params: Array) -> tuple[Array, Array]:
        return params, params * (1 - params)

    def sample(self, params: Array, labels: Array, rng: np.random.Generator) -> Array:
        result: Array = (rng.random((len(labels), params.shape[1])) < params.take(labels, axis=0)).astype(np.int64)
        return result
