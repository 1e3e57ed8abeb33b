"""A mixture with a uniform background, as its last component."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from daskem.blocks import Block, Survey, name_columns
from daskem.families.family import Family
from daskem.models.known import labels_of
from daskem.models.mixture import Mixture
from daskem.models.parameters import MixtureParameters
from daskem.models.starts.moves import settled
from daskem.models.starts.seeding import standardised
from daskem.protocols import Footprint, Missing, Refine
from daskem.records import Array, Tree

_FIRST_SHARES = 0.1, 0.8, 0.5, 0.02
"""Of the rows that starts take for noise: those whose neighbours are farthest."""
_NEIGHBOURS, _REFERENCE_ROWS = 8, 1024


@dataclass(frozen=True)
class WithNoise(Family):
    """The components of a family, and after them one that is uniform over the data's range."""

    signal: Family
    low: Array | None = None
    high: Array | None = None

    @property
    def missing(self) -> Missing:
        return self.signal.missing

    @property
    def monotone(self) -> bool:
        return self.signal.monotone

    def footprint(self, n_components: int, n_features: int) -> Footprint:
        return self.signal.footprint(n_components - 1, n_features)

    def prepared(self, survey: Callable[[], Survey], n_components: int) -> Self:
        if (constant := np.flatnonzero((known := survey()).low == known.high)).size:
            columns = name_columns(constant, known.feature_names)
            raise ValueError(f"The data in {columns} never changes, so there is no range for noise. Leave it out.")
        return replace(self, signal=self.signal.prepared(survey, n_components - 1), low=known.low, high=known.high)

    def log_density(self, params: Tree, block: Block) -> Array:
        """Beyond the range the noise keeps its density, so that a far row is noise there too."""
        assert self.low is not None and self.high is not None
        logs = -np.log(self.high - self.low)
        noise = ~np.isnan(block.stored) @ logs if block.has_missing else np.full(len(block), logs.sum())
        return np.column_stack([self.signal.log_density(params, block), noise])

    def statistics(self, params: Tree | None, block: Block, responsibilities: Array) -> Tree:
        return self.signal.statistics(params, block, responsibilities[:, :-1])

    def maximize(self, params: Tree | None, statistics: Tree, counts: Array) -> Tree:
        return self.signal.maximize(params, statistics, counts[:-1])

    def natural_parameters(self, params: Tree, like: Tree) -> tuple[Array, Tree] | None:
        natural = self.signal.natural_parameters(params, like)
        return natural and (np.append(natural[0], 0), natural[1])

    def log_prior(self, params: Tree) -> float:
        return self.signal.log_prior(params)

    def n_parameters(self, params: Tree) -> int:
        """The volume counts as one, as in mclust."""
        return self.signal.n_parameters(params) + 1

    def optimism(self, params: Tree, counts: Array) -> Array:
        return np.append(self.signal.optimism(params, counts[:-1]), 0)

    def collapsed(self, params: Tree, n_components: int) -> Array:
        return np.append(self.signal.collapsed(params, n_components - 1), False)

    def sample(self, params: Tree, labels: Array, rng: np.random.Generator) -> Array:
        assert self.low is not None and self.high is not None
        rows, is_signal = rng.uniform(self.low, self.high, (len(labels), len(self.low))), labels < len(params.means)
        rows[is_signal] = self.signal.sample(params, labels[is_signal], rng)
        return rows


@dataclass(frozen=True)
class NoisyMixture(Mixture):
    """`n_components` counts the noise. Starts and moves are the plain mixture's, on the rows that are not noise."""

    family: WithNoise

    @property
    def plain(self) -> Mixture:
        return Mixture(self.family.signal, self.n_components - 1, self.seeding)

    def with_noise(self, params: MixtureParameters, share: float = _FIRST_SHARES[0]) -> MixtureParameters:
        return MixtureParameters.of(np.append((1 - share) * params.weights, share), params.components)

    def _without_known_noise(self, sample: Block) -> Block:
        labels = labels_of(sample, self.n_components)
        return sample if labels is None else sample[labels < self.n_components - 1]

    def initialize(self, sample: Block, rng: np.random.Generator) -> MixtureParameters:
        return next(self.starts(sample, rng, None))

    def starts(self, sample: Block, rng: np.random.Generator, refine: Refine | None) -> Iterator[MixtureParameters]:
        points = standardised((sample := self._without_known_noise(sample)).values)
        others = points[rng.permutation(len(points))[:_REFERENCE_ROWS]]
        by_density = np.argsort(KDTree(others).query(points, [min(_NEIGHBOURS, len(others))])[0][:, 0], kind="stable")

        def start(share: float) -> MixtureParameters:
            dense = sample[np.sort(by_density[: max(round((1 - share) * len(sample)), 8 * self.n_components)])]
            return self.with_noise(self.plain.initialize(dense, rng), share)

        return map(start, itertools.cycle(_FIRST_SHARES))

    def moves(
        self, params: MixtureParameters, sample: Block, rng: np.random.Generator, refine: Refine
    ) -> Iterator[MixtureParameters]:
        sample, share = self._without_known_noise(sample), float(params.weights[-1])
        is_signal = 1 - self.score(params, sample, ["probabilities"])["probabilities"][:, -1]
        rows = sample.replace(stored_weights=sample.weights * is_signal)[is_signal > 0.01]
        plain = MixtureParameters.of(params.weights[:-1] / params.weights[:-1].sum(), params.components)
        moved = self.plain.moves(
            plain, rows, rng, lambda params, n_iterations, model=None: settled(self.plain, params, rows)
        )
        return (self.with_noise(each, share) for each in moved)

    def fine_moves(
        self, params: MixtureParameters, sample: Block, rng: np.random.Generator
    ) -> Iterator[MixtureParameters]:
        return iter(())
