"""Several inputs, one after the other."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from daskem.data.output.results import lazy_results
from daskem.data.planning import lengths_of, one_after_another
from daskem.data.rows import Data, Graph, Output, Part, RowFunction, RowResult, Rows


def alike(members: Sequence[Rows]) -> list[Rows]:
    """With the features of the first that has names, in its order."""
    names = next(filter(None, (each.feature_names for each in members)), None)
    members = [each.with_features(names) if names and each.answers_to(names) else each for each in members]
    if len(widths := {member.n_features for member in members}) > 1:
        raise ValueError(f"The items of the list must have the same features, but they have {sorted(widths)} of them.")
    return members


class Concatenated(Rows):
    """Rows with one axis each and the same features. Results are lazy, and joined likewise."""

    def __init__(self, members: Sequence[Rows]) -> None:
        super().__init__(reading=members[0].reading)
        self.members, self.in_memory = alike(members), False
        first, names = self.members[0], next(filter(None, (each.feature_names for each in self.members)), None)
        self.keeps_order = all(member.keeps_order for member in members)
        self.n_features, self.feature_names = first.n_features, names
        self.dtype = np.result_type(*(member.dtype for member in members))
        self.paths = tuple(path for member in members for path in member.paths)
        known = all(member.shape is not None for member in members)
        self.shape = (sum(member.shape[0] for member in members if member.shape),) if known else None

    @cached_property
    def parts(self) -> Sequence[Part]:
        parts = [part for member in self.members for part in member.parts]
        return one_after_another(parts, None if self.shape is None else lengths_of(parts))

    @cached_property
    def graph(self) -> Graph:
        return {key: task for member in self.members for key, task in member.graph.items()}

    @property
    def may_be_cached(self) -> bool:
        return all(member.may_be_cached for member in self.members)

    def attach(self, name: str, column: Data) -> Rows:
        if column is not None:
            raise ValueError(f"The {name} cannot be attached to a list of inputs.")
        return self

    def with_features(self, names: Sequence[str]) -> Rows:
        return Concatenated([each.with_features(names) if each.answers_to(names) else each for each in self.members])

    def map(self, function: RowFunction, outputs: Mapping[str, Output]) -> dict[str, RowResult]:
        return lazy_results(self.parts, self.graph, (lengths_of(self.parts),), function, outputs)
