"""Rows whose features are changed as they are read."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from daskem.blocks import Block, name_columns
from daskem.data.planning import GridParts
from daskem.data.rows import Box, Data, Graph, Output, Part, RowFunction, RowResult, Rows
from daskem.records import Array, Record


class Change(Record):
    names: tuple[str, ...] | None
    """Of the new features."""

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @abstractmethod
    def __call__(self, read: Block) -> Block: ...


class Widening(Change):
    """Features that the data lacks become missing cells."""

    positions: Array

    @property
    def n_features(self) -> int:
        return len(self.names or ())

    def __call__(self, read: Block) -> Block:
        values = np.full((len(read), self.n_features), np.nan)
        values[:, self.positions] = read.stored
        return read.replace(stored=values)


class Projection(Record):
    features: Array
    axes: Array
    """(features, principal axes)"""
    explained_variance_ratio: Array


class Transform(Change):
    """What `Preprocess` came to for some data."""

    input_names: tuple[str, ...] | None
    arcsinh: float | None
    log: bool
    mean: Array
    scale: Array
    projections: tuple[Projection, ...] = ()

    @property
    def n_features(self) -> int:
        return sum(each.axes.shape[1] for each in self.projections) or len(self.mean)

    def __call__(self, read: Block) -> Block:
        values = np.array(read.stored, float)
        if read.observed is not None:
            values[~read.observed] = np.nan
        self._refuse(np.isinf(values), "contains infinity. Replace it with NaN")
        if self.arcsinh is not None:
            np.arcsinh(values / self.arcsinh, out=values)
        if self.log:
            self._refuse(values <= 0, "has values that are not positive, and so have no log. Use arcsinh, or nodata=")
            np.log(values, out=values)
        values -= self.mean
        values /= self.scale
        if self.projections:
            values = np.hstack([values.take(each.features, axis=1) @ each.axes for each in self.projections])
        return read.replace(stored=values.astype(np.float32) if read.stored.dtype == np.float32 else values)

    def _refuse(self, cells: Array, fault: str) -> None:
        if cells.any():
            raise ValueError(
                f"The data in {name_columns(np.flatnonzero(cells.any(axis=0)), self.input_names)} {fault}."
            )


class Transformed(Rows):
    def __init__(self, inner: Rows, change: Change, n_reads: int = 0) -> None:
        super().__init__(reading=inner.reading, opening=inner.opening, n_reads=inner.n_reads + n_reads)
        for name in "shape", "in_memory", "paths", "masks", "dims", "attrs", "keeps_order", "result_axes":
            setattr(self, name, getattr(inner, name))
        self.inner, self.change = inner, change
        self.n_features, self.feature_names = change.n_features, change.names
        self.dtype = np.dtype(np.float32 if inner.dtype == np.float32 else np.float64)

    @property
    def raw(self) -> Rows:
        return self.inner.raw

    @cached_property
    def parts(self) -> Sequence[Part]:
        if isinstance(parts := self.inner.parts, GridParts):
            return GridParts(parts.grid, partial(_part_in, self.change, parts.part_in))
        return [_changed(self.change, part) for part in parts]

    @property
    def graph(self) -> Graph:
        return self.inner.graph

    @property
    def may_be_cached(self) -> bool:
        return self.inner.may_be_cached

    @property
    def files(self) -> Sequence[str]:
        return self.inner.files

    def labels_along(self, dim: Hashable) -> Array | None:
        return self.inner.labels_along(dim)

    def step_labels(self) -> Array | None:
        return self.inner.step_labels()

    def by_sequence(self, values: Array, new_dims: Sequence[str]) -> RowResult:
        return self.inner.by_sequence(values, new_dims)

    def whole(self) -> Block:
        return self.change(self.inner.whole())

    def attach(self, name: str, column: Data) -> Rows:
        return Transformed(self.inner.attach(name, column), self.change)

    def answers_to(self, names: Sequence[str]) -> bool:
        """Its features were picked before the change."""
        return False

    def with_features(self, names: Sequence[str]) -> Rows:
        return self

    def map(self, function: RowFunction, outputs: Mapping[str, Output]) -> dict[str, RowResult]:
        return self.inner.map(partial(_apply, self.change, function), outputs)


def _changed(change: Change, part: Part) -> Part:
    return replace(part, read=partial(_read, change, part.read))


def _part_in(change: Change, part_in: Callable[[Box], Part], box: Box) -> Part:
    return _changed(change, part_in(box))


def _read(change: Change, read: Callable[..., Block], *dependencies: object) -> Block:
    return change(read(*dependencies))


def _apply(change: Change, function: RowFunction, read: Block, number: int, region: Box | None) -> Mapping[str, Array]:
    return function(change(read), number, region)
