"""Several inputs, one after the other."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import nan
from typing import Any

import numpy as np

from daskem.data.results import lazy_results
from daskem.data.rows import Output, Part, RowFunction, Rows


class Concatenated(Rows):
    """Rows with one axis each and the same features. Results are lazy, and joined likewise."""

    in_memory = False

    def __init__(self, members: Sequence[Rows]) -> None:
        first = members[0]
        names = first.feature_names
        self.members = [each.with_features(names) if names and each.feature_names else each for each in members]
        if len(widths := {member.n_features for member in self.members}) > 1:
            raise ValueError(f"The sequences must have the same features, but they have {sorted(widths)} of them.")
        self.n_features, self.feature_names = first.n_features, names
        self.dtype = np.result_type(*(member.dtype for member in members))
        self.sources = tuple(path for member in members for path in member.sources)
        known = all(member.shape is not None for member in members)
        self.shape = (sum(member.shape[0] for member in members if member.shape),) if known else None

    @cached_property
    def parts(self) -> Sequence[Part]:
        parts, start = [], 0
        for part in (part for member in self.members for part in member.parts):
            if self.shape is None or part.region is None:
                parts.append(replace(part, region=None))
            else:
                stop = start + part.region[0].stop - part.region[0].start
                parts.append(replace(part, region=(slice(start, stop),)))
                start = stop
        return parts

    @cached_property
    def graph(self) -> Mapping[Hashable, Any]:
        return {key: task for member in self.members for key, task in member.graph.items()}

    def attach(self, *, weights: Any = None, groups: Any = None) -> Rows:
        if weights is not None or groups is not None:
            raise ValueError("Weights and groups cannot be attached to a list of inputs.")
        return self

    def with_features(self, names: Sequence[str]) -> Rows:
        return Concatenated([each.with_features(names) if each.feature_names else each for each in self.members])

    def map(self, function: RowFunction, outputs: Mapping[str, Output]) -> dict[str, Any]:
        lengths: Any = tuple(part.region[0].stop - part.region[0].start if part.region else nan for part in self.parts)
        return lazy_results(self.parts, self.graph, (lengths,), function, outputs)
