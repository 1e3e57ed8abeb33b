"""Columns of several kinds: the product of a family for each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import ClassVar, Self

import numpy as np

from daskem.blocks import Block, Survey, name_columns
from daskem.families.bernoulli import Bernoulli
from daskem.families.categorical import Categorical
from daskem.families.discrete import floor_for
from daskem.families.family import Family
from daskem.families.gaussian.family import Gaussian
from daskem.families.poisson import Poisson
from daskem.protocols import Footprint, Missing, OutsideSupport
from daskem.records import Array, Tree

KINDS = "gaussian", "categorical", "poisson", "bernoulli"


@dataclass(frozen=True)
class Mixed(Family[dict[str, Tree], dict[str, Tree]]):
    """Real columns that are jointly Gaussian, and independent others. Its parameters are a dict by kind.

    Parameters
    ----------
    families : dict, optional
        As in `MixedMixture`.
    """

    takes_text: ClassVar = True
    families: Mapping[str, Sequence[str | int]] | None = None
    gaussian: Gaussian = Gaussian()
    categorical: Categorical = Categorical(floor=floor_for("auto"))
    poisson: Poisson = Poisson(floor=floor_for("auto"))
    bernoulli: Bernoulli = Bernoulli(floor=floor_for("auto"))
    columns: dict[str, Array] = field(default_factory=dict)
    """The positions of the features of each kind that occurs, once the data has told."""

    @property
    def missing(self) -> Missing:
        return self.gaussian.missing

    @property
    def monotone(self) -> bool:
        return self.gaussian.monotone

    def _parts(self) -> Iterator[tuple[str, Family, Array]]:
        return ((kind, getattr(self, kind), columns) for kind, columns in self.columns.items())

    def footprint(self, n_components: int, n_features: int) -> Footprint:
        if not self.columns:
            return self.gaussian.footprint(n_components, n_features)._replace(lists_codes=True)
        each = [family.footprint(n_components, len(columns)) for _, family, columns in self._parts()]
        operations, n_sums = sum(one.operations + 60 * n_components for one in each), sum(one.n_sums for one in each)
        return Footprint(operations, n_sums, n_components, max(one.sample_rows for one in each))

    def prepared(self, survey: Callable[[], Survey], n_components: int) -> Self:
        if self.columns:
            return self
        known = survey()
        kinds = self._kinds(known)
        columns = {kind: np.flatnonzero(kinds == kind) for kind in KINDS if kind in kinds}
        parts = {
            kind: getattr(self, kind).prepared(partial(known.of_features, own), n_components)
            for kind, own in columns.items()
        }
        return replace(self, columns=columns, **parts)

    def _kinds(self, known: Survey) -> Array:
        names, asked = known.feature_names or (), dict[int, str]()
        positions = {key: j for j in range(len(known.low)) for key in (j, *names[j : j + 1])}
        for kind, columns in (self.families or {}).items():
            if kind not in KINDS:
                raise ValueError(f"The keys of families must be among {KINDS}, not {kind!r}.")
            for column in [columns] if isinstance(columns, str | int) else columns:
                if column not in positions or asked.setdefault(j := positions[column], kind) != kind:
                    raise ValueError(f"families has {column!r} twice, or it is none of the features {list(names)}.")
                if kind != "categorical" and known.labels.get(j, (False, True)) != (False, True):
                    raise ValueError(f"The data in {name_columns(j, names)} holds categories, so it cannot be {kind}.")
        usual = ["categorical" if j in known.labels else "gaussian" for j in range(len(known.low))]
        return np.array([asked.get(j, kind) for j, kind in enumerate(usual)])

    def log_density(self, params: dict[str, Tree], block: Block) -> Array:
        parts = self._of_parts(block, lambda kind, family, own: family.log_density(params[kind], own))
        result: Array = reduce(np.add, parts.values())
        return result

    def statistics(self, params: dict[str, Tree] | None, block: Block, responsibilities: Array) -> dict[str, Tree]:
        return self._of_parts(
            block, lambda kind, family, own: family.statistics(params and params[kind], own, responsibilities)
        )

    def _of_parts(self, block: Block, function: Callable[[str, Family, Block], Tree]) -> dict[str, Tree]:
        results = {}
        for kind, family, columns in self._parts():
            try:
                results[kind] = function(kind, family, block.of_features(columns))
            except OutsideSupport as error:
                raise OutsideSupport(int(columns[error.column]), error.problem) from None
        return results

    def maximize(self, params: dict[str, Tree] | None, statistics: dict[str, Tree], counts: Array) -> dict[str, Tree]:
        return {
            kind: family.maximize(params and params[kind], statistics[kind], counts)
            for kind, family, _ in self._parts()
        }

    def natural_parameters(self, params: dict[str, Tree], like: dict[str, Tree]) -> tuple[Array, dict[str, Tree]]:
        each: dict[str, Tree] = {
            kind: family.natural_parameters(params[kind], like[kind]) for kind, family, _ in self._parts()
        }
        constants = np.sum([own for own, _ in each.values()], axis=0)
        return constants, {kind: factors for kind, (_, factors) in each.items()}

    def n_parameters(self, params: dict[str, Tree]) -> int:
        return sum(family.n_parameters(params[kind]) for kind, family, _ in self._parts())

    def log_prior(self, params: dict[str, Tree]) -> float:
        return sum(family.log_prior(params[kind]) for kind, family, _ in self._parts())

    def optimism(self, params: dict[str, Tree], counts: Array) -> Array:
        return np.asarray(sum(family.optimism(params[kind], counts) for kind, family, _ in self._parts()))

    def collapsed(self, params: dict[str, Tree], n_components: int) -> Array:
        each = [family.collapsed(params[kind], n_components) for kind, family, _ in self._parts()]
        return np.asarray(np.any(each, axis=0))

    def moments(self, params: dict[str, Tree]) -> tuple[Array, Array]:
        order = np.argsort(np.concatenate(list(self.columns.values())))
        each: list[Tree] = [family.moments(params[kind]) for kind, family, _ in self._parts()]
        means, variances = np.concatenate(each, axis=2)[:, :, order]
        return means, variances

    def coordinates(self, block: Block) -> Array:
        return np.hstack(list(self._of_parts(block, lambda _, family, own: family.coordinates(own)).values()))

    def sample(self, params: dict[str, Tree], labels: Array, rng: np.random.Generator) -> Array:
        rows = np.empty((len(labels), sum(map(len, self.columns.values()))))
        for kind, family, columns in self._parts():
            rows[:, columns] = family.sample(params[kind], labels, rng)
        return rows
