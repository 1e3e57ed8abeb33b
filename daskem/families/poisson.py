"""Independent counts."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import gammaln

from daskem.blocks import Block
from daskem.families.discrete import LinearFamily
from daskem.records import Array


@dataclass(frozen=True)
class Poisson(LinearFamily):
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

    def sample(self, params: Array, labels: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.poisson(params[labels]))
