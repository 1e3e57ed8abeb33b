"""A mixture of any family: each row comes from one of K components."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import ClassVar, Self

import numpy as np
from scipy.special import xlogy

from daskem.blocks import Block, Survey
from daskem.families.compiled import CompiledFamily
from daskem.families.family import Family
from daskem.models.known import known_sums, labels_of, renumbered
from daskem.models.parameters import MixtureParameters, MixtureStatistics
from daskem.models.starts.crowds import crowd_start, with_starved_moved
from daskem.models.starts.kmeans import nearest_centre
from daskem.models.starts.moves import for_clumps, rearrangements
from daskem.models.starts.seeding import partitions, standardised, with_every_group
from daskem.protocols import CROWD, Footprint, InvalidParameters, Missing, Model, Refine
from daskem.records import Array
from daskem.statistics import Centred, add


@dataclass(frozen=True)
class Mixture(Model[MixtureParameters, MixtureStatistics]):
    """The mixture of `n_components` members of a family."""

    family: Family
    n_components: int
    seeding: str = "auto"
    prior_counts: Array | float = 0.0
    """A Dirichlet prior on the weights: its concentration less one."""
    frozen_weights: bool = False
    given_missing: Missing | None = None
    """In place of the family's."""
    keeps_spares: ClassVar = False
    """Whether components are meant to fall empty."""

    @property
    def missing(self) -> Missing:
        return self.given_missing or self.family.missing

    @property
    def monotone(self) -> bool:
        return self.family.monotone

    def footprint(self, n_features: int) -> Footprint:
        footprint = self.family.footprint(self.n_components, n_features)
        return footprint._replace(is_crowded=True) if self._is_crowded else footprint

    @property
    def _is_crowded(self) -> bool:
        """The start for crowds must know that the statistics are arrays by component, which a user's need not be."""
        return self.n_components >= CROWD and isinstance(self.family, CompiledFamily)

    def prepared(self, survey: Callable[[], Survey]) -> Self:
        return replace(self, family=self.family.prepared(survey, self.n_components))

    def e_step(self, params: MixtureParameters, block: Block) -> tuple[MixtureStatistics, float]:
        if (labels := labels_of(block, len(params.weights))) is None:
            return self._expect(params, block)
        sums = [*known_sums(self.family, params, block[labels >= 0], labels[labels >= 0])]
        result: tuple[MixtureStatistics, float] = reduce(
            add, sums + [self._expect(params, block[labels < 0])] * bool(labels.min() < 0)
        )
        return result

    def _expect(self, params: MixtureParameters, block: Block) -> tuple[MixtureStatistics, float]:
        components, counts, log_likelihood = self.family.expect(params.components, params.log_weights, block)
        return MixtureStatistics(counts, components), log_likelihood

    def m_step(self, params: MixtureParameters | None, statistics: MixtureStatistics) -> MixtureParameters:
        if not statistics.counts.min() >= 0:
            raise InvalidParameters("A component has a negative count")
        previous = None if params is None else params.components
        components = self.family.maximize(previous, statistics.components, statistics.counts)
        if params is not None and self.frozen_weights:
            return params.replace(components=components)
        counts = statistics.counts + self.prior_counts
        return MixtureParameters.of(counts / counts.sum(), components)

    def log_prior(self, params: MixtureParameters) -> float:
        on_weights = (
            float(xlogy(self.prior_counts, params.weights).sum()) if np.count_nonzero(self.prior_counts) else 0.0
        )
        return on_weights + self.family.log_prior(params.components)

    def natural_parameters(self, params: MixtureParameters, like: MixtureStatistics) -> MixtureStatistics | None:
        natural = self.family.natural_parameters(params.components, like.components)
        return natural and MixtureStatistics(natural[0] + np.maximum(params.log_weights, -700), natural[1])

    def score(self, params: MixtureParameters, block: Block, wanted: Collection[str]) -> dict[str, Array]:
        return self.family.score(params.components, params.log_weights, block, wanted)

    def score_rows(self, params: MixtureParameters, block: Block) -> Array:
        return self.score(params, block, ["scores"])["scores"]

    def n_parameters(self, params: MixtureParameters) -> int:
        return self.family.n_parameters(params.components) + (len(params.weights) - 1) * (not self.frozen_weights)

    def from_responsibilities(self, block: Block, responsibilities: Array) -> MixtureParameters:
        """The M-step for (rows, components) responsibilities that do not include the rows' weights."""
        if block.stored_weights is not None:
            responsibilities = responsibilities * block.stored_weights[:, None]
        components = self.family.statistics(None, block, responsibilities)
        return self.m_step(None, MixtureStatistics(np.ones(len(block)) @ responsibilities, components))

    def from_labels(self, block: Block, labels: Array) -> MixtureParameters:
        if (known := labels_of(block, self.n_components)) is not None:
            labels = with_every_group(
                renumbered(labels, known, self.n_components), self.n_components, np.random.default_rng(0)
            )
        responsibilities = np.zeros((len(labels), self.n_components))
        responsibilities[np.arange(len(labels)), labels] = 1
        return self.from_responsibilities(block, responsibilities)

    def _require_rows(self, values: Array) -> None:
        if len(np.unique(values[: 64 * self.n_components, 0])) < self.n_components:
            n_distinct = len(np.unique(np.nan_to_num(values, nan=np.inf), axis=0))
            if n_distinct < self.n_components:
                raise ValueError(
                    f"Found only {n_distinct} distinct rows for n_components={self.n_components}. Use fewer components."
                )

    def labellings(self, sample: Block, rng: np.random.Generator) -> Iterator[Array]:
        self._require_rows(sample.stored)
        k_means_operations = self.n_components * (4 * sample.n_features + 40)
        n_tries = int(np.clip(self.footprint(sample.n_features).operations / k_means_operations / 2.5, 1, 8))
        points = self.family.coordinates(sample)
        return partitions(points, sample.weights, self.n_components, self.seeding, rng, n_tries)

    def initialize(self, sample: Block, rng: np.random.Generator) -> MixtureParameters:
        if not self._is_crowded:
            return self.from_labels(sample, next(self.labellings(sample, rng)))
        self._require_rows(sample.stored)
        return self.m_step(None, crowd_start(self.family, sample, self.n_components, rng))

    def revived(
        self, params: MixtureParameters, statistics: MixtureStatistics, rng: np.random.Generator
    ) -> MixtureStatistics:
        is_free = isinstance(statistics.components, Centred) and not (self.frozen_weights or self.keeps_spares)
        return with_starved_moved(self.family, params, statistics, rng) if is_free else statistics

    def starts(self, sample: Block, rng: np.random.Generator, refine: Refine) -> Iterator[MixtureParameters]:
        labellings = self.labellings(sample, rng)
        if (known := labels_of(sample, self.n_components)) is not None:
            labellings = itertools.chain(self._spread(sample, known), labellings)
        # Unlike a generator, `map` goes on after a start has raised.
        return map(lambda labels: self.from_labels(sample, labels), labellings)  # noqa: C417

    def _spread(self, sample: Block, known: Array) -> Iterator[Array]:
        """If every component has labelled rows, each other row goes to the one whose mean is nearest."""
        if len(np.unique(known[known >= 0])) == self.n_components:
            points = standardised(self.family.coordinates(sample))
            yield nearest_centre(points, np.array([points[known == k].mean(axis=0) for k in range(self.n_components)]))

    def moves(
        self, params: MixtureParameters, sample: Block, rng: np.random.Generator, refine: Refine
    ) -> Iterator[MixtureParameters]:
        if not self._has_room_to_move(sample):
            return iter(())
        if labels_of(sample, self.n_components) is None:
            return rearrangements(self, params, sample, rng, refine)
        # Moves go by the rows alone, and number their components anyhow.
        moved = rearrangements(self, params, sample, rng, lambda params, n_iterations, model=None: params)
        return (self.from_labels(sample, self.score(each, sample, ["labels"])["labels"]) for each in moved)

    def _has_room_to_move(self, sample: Block) -> bool:
        return self.family.is_exchangeable and self.n_components > 1 and len(sample) >= 4 * self.n_components

    def fine_moves(
        self, params: MixtureParameters, sample: Block, rng: np.random.Generator
    ) -> Iterator[MixtureParameters]:
        may_move = self._has_room_to_move(sample) and labels_of(sample, self.n_components) is None
        return for_clumps(self, params, sample, rng) if may_move else iter(())

    def concluded(self, params: MixtureParameters, statistics: MixtureStatistics) -> tuple[Self, MixtureStatistics]:
        family, components = self.family.concluded(params.components, statistics.components)
        return replace(self, family=family), statistics.replace(components=components)

    def collapsed(self, params: MixtureParameters) -> Array:
        return self.family.collapsed(params.components, len(params.weights))

    def sizes(self, statistics: MixtureStatistics) -> Array:
        return statistics.counts

    def optimism(self, params: MixtureParameters, statistics: MixtureStatistics) -> float:
        return float(self.family.optimism(params.components, statistics.counts).sum())
