"""Independent features that each take one of several categories, coded by whole numbers.

Parameters and statistics are (components, categories) arrays, with the features' categories side by side.
"""

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from daskem.blocks import MOST_CATEGORIES, Block, Survey, name_columns, refuse_ids
from daskem.families.discrete import SOFTENING, DiscreteFamily, proportions, support_of
from daskem.kernels.draws import outcomes, running_shares
from daskem.kernels.scans import recode
from daskem.kernels.stages.discrete import CategoricalPlan, CategoricalSums
from daskem.kernels.tiles import DOUBLE_LANES, aligned_zeros, round_up, tile_for
from daskem.protocols import Footprint
from daskem.records import Array, Tree

_MAX_COORDINATES = 256


@dataclass(frozen=True)
class Categorical(DiscreteFamily[CategoricalPlan, CategoricalSums, Array]):
    """Independent features that each take one of several categories: whole numbers, or a table's text."""

    takes_text: ClassVar = True
    n_categories: tuple[int, ...] | None = None
    """Of each feature. None until the data has told."""
    categories: tuple[Array, ...] | None = None
    """The codes of each feature, where they are those that occur. Any other then counts as missing."""
    lists_codes: bool = True
    prior_counts: Array | float = field(default=0.0, kw_only=True)
    """A Dirichlet prior: its concentrations less one."""
    names: tuple[str, ...] | None = None
    """Of the features, for messages."""
    labels: tuple[tuple[Tree, ...] | None, ...] | None = None
    """For each feature that was read from text, what its codes stand for."""

    def _positions(self, block: Block) -> Block:
        """The rows with each code's position in place of the code."""
        if self.categories is None:
            return block
        firsts, positions = np.cumsum([0, *map(len, self.categories)]), np.empty(block.stored.shape)
        values = np.require(block.stored, block.stored.dtype if block.stored.dtype == np.int64 else float, ["C"])
        if (unseen := recode(values, np.concatenate(self.categories, dtype=float), firsts, positions)) >= 0:
            column = name_columns(unseen, self.names)
            warnings.warn(
                f"The data in {column} has categories that the fit did not see. They count as missing.", stacklevel=2
            )
        return Block(positions, block.stored_weights, block.has_missing or unseen >= 0)

    def expect(self, params: Array, log_weights: Array, block: Block) -> tuple[Array, Array, float]:
        return super().expect(params, log_weights, self._positions(block))

    def score(self, params: Array, log_weights: Array, block: Block, wanted: Collection[str]) -> dict[str, Array]:
        return super().score(params, log_weights, self._positions(block), wanted)

    def statistics(self, params: Array | None, block: Block, responsibilities: Array) -> Array:
        return super().statistics(params, self._positions(block), responsibilities)

    def _layout(self, table: Array | None = None) -> tuple[Array, Array]:
        """Each feature's size and first column. A lone feature has those of its table, which may be set by hand."""
        given = self.n_categories or ()
        sizes = np.array(given if table is None or len(given) > 1 else table.shape[1:])
        return sizes, sizes.cumsum() - sizes

    def by_feature(self, params: Array) -> list[Array]:
        return np.split(params, self._layout(params)[1][1:], axis=1)

    def listed(self) -> list[Array]:
        """Each feature's categories, as the data has them."""
        codes = self.categories or list(map(np.arange, self.n_categories or ()))
        labels = self.labels or [None] * len(codes)
        return [own if names is None else _as_array(names)[own] for own, names in zip(codes, labels, strict=True)]

    def describe_support(self, highest: float) -> str:
        return "whole numbers that are not negative" if self.categories else f"the codes 0 to {highest:.0f} there"

    def footprint(self, n_components: int, n_features: int) -> Footprint:
        n_sums = n_components * (sum(self.n_categories) if self.n_categories else 4 * n_features)
        footprint = super().footprint(2 * n_components, n_features)
        return footprint._replace(
            n_sums=n_sums, n_components=n_components, lists_codes=self.lists_codes and not self.n_categories
        )

    def prepared(self, survey: Callable[[], Survey], n_components: int) -> Self:
        if self.n_categories is not None:
            return self
        known = survey()
        self = replace(self, names=known.feature_names, labels=tuple(map(known.labels.get, range(len(known.low)))))
        codes = [np.arange(len(labels)) if labels else None for labels in self.labels or ()]
        if self.lists_codes and len(found := [each for each in known.codes or codes if each is not None]) == len(codes):
            sizes = tuple(map(len, found))
            refuse_ids(name_columns(np.argmax(sizes), known.feature_names), max(sizes), known.n_rows)
            return replace(self, n_categories=sizes, categories=tuple(found))
        if known.high.max() >= MOST_CATEGORIES:
            raise ValueError(
                f"The data in {name_columns(known.high.argmax(), known.feature_names)} goes up to "
                f"{known.high.max():.10g}. Categories must be coded 0, 1, 2 and so on, below {MOST_CATEGORIES:,}."
            )
        return replace(self, n_categories=tuple(int(high) + 1 for high in np.maximum(known.high, 0)))

    def constants(self, params: Array, dtype: np.dtype) -> Array:
        return np.zeros(len(params))

    def plan(self, params: Array, constants: Array, block: Block) -> CategoricalPlan:
        width, n_rows = round_up(len(params), DOUBLE_LANES), tile_for(block.n_features, len(params), float).capacity
        sizes, firsts = self._layout(params)
        if (len(sizes), sizes.sum()) != (block.n_features, params.shape[1]):
            raise ValueError("The probabilities do not have the data's categories. Give n_categories.")
        table = aligned_zeros((params.shape[1] + 1, width), float)
        table[:-1, : len(params)] = _logs(params).T
        codes, by_row = np.zeros((block.n_features, n_rows + 8), np.intp), aligned_zeros((n_rows, width), float)
        return CategoricalPlan(constants, table, firsts, support_of(sizes - 1), codes, by_row)

    def zero_sums(self, plan: CategoricalPlan) -> CategoricalSums:
        return CategoricalSums(np.zeros(len(plan.constants)), aligned_zeros(plan.table.shape, float))

    def collect(self, params: Array, plan: CategoricalPlan, sums: CategoricalSums) -> Array:
        return sums.table[:-1, : len(params)].T.copy()

    def provisional(self, block: Block, responsibilities: Array) -> Array:
        return np.ones((responsibilities.shape[1], self._layout()[0].sum()))

    def _normalised(self, table: Array, previous: Array | None) -> Array:
        sizes, firsts = self._layout(table)
        sums = np.add.reduceat(table, firsts, axis=1).repeat(sizes, axis=1)
        return proportions(table, sums, previous, self.floor)

    def maximize(self, params: Array | None, statistics: Array, counts: Array) -> Array:
        probabilities = self._normalised(statistics + self.prior_counts, params)
        if params is None:
            # One more than was seen, since the sample may lack a rare category.
            probabilities += SOFTENING * self._normalised(statistics.sum(axis=0, keepdims=True) + 1, None)
        return self._normalised(probabilities, None)

    @property
    def is_exchangeable(self) -> bool:
        return np.ndim(self.prior_counts) < 2

    def log_prior(self, params: Array) -> float:
        return float((self.prior_counts * _logs(params)).sum()) if np.count_nonzero(self.prior_counts) else 0.0

    def moments(self, params: Array) -> tuple[Array, Array]:
        """Of the codes."""
        tables = self.by_feature(params)
        coded = list(zip(tables, self.categories or [np.arange(each.shape[1]) for each in tables], strict=True))
        means, squares = (np.column_stack([table @ codes**power for table, codes in coded]) for power in (1.0, 2.0))
        return means, squares - means**2

    def natural_parameters(self, params: Array, like: Array) -> tuple[Array, Array]:
        return np.zeros(len(params)), _logs(params)

    def n_parameters(self, params: Array) -> int:
        return params.size - len(params) * len(self._layout(params)[0])

    def coordinates(self, block: Block) -> Array:
        """Indicators of the categories, folded together where there are very many."""
        block = self._positions(block)
        (sizes, firsts), (rows, columns) = self._layout(), np.nonzero(~np.isnan(block.values))
        codes = firsts[columns] + np.clip(block.values[rows, columns], 0, sizes[columns] - 1).astype(int)
        points = np.zeros((len(block), min(sizes.sum(), _MAX_COORDINATES)))
        points[rows, codes % _MAX_COORDINATES] = 1
        return points

    def sample(self, params: Array, labels: Array, rng: np.random.Generator) -> Array:
        sizes, firsts = self._layout(params)
        positions = outcomes(np.hstack([*map(running_shares, self.by_feature(params))]), sizes, labels, rng)
        return positions if self.categories is None else np.concatenate(self.categories).take(positions + firsts)


def _logs(probabilities: Array) -> Array:
    """Never −inf, so that a category that no component has seen leaves a row's other cells their say."""
    result: Array = np.log(np.maximum(probabilities, 1e-100))
    return result


def _as_array(labels: tuple[Tree, ...]) -> Array:
    return np.array(labels, None if len(set(map(type, labels))) == 1 else object)
