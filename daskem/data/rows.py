"""What every kind of input becomes: rows that can be read part by part, and results in the input's shape."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from daskem.blocks import Block
from daskem.records import Array

Data: TypeAlias = object
"""Anything that `daskem.open` takes."""
Graph: TypeAlias = Mapping[Hashable, object]
StorageOptions: TypeAlias = Mapping[str, object] | None
Box: TypeAlias = tuple[slice, ...]
RowResult: TypeAlias = Any
"""A NumPy, Dask or xarray array, after the input's kind."""


@dataclass(frozen=True)
class Part:
    """Rows that are read at once, into one `Block`. Its arrays may be the user's own, so nothing writes to them."""

    read: Callable[..., Block]
    """Takes the values of `dependencies`. It pickles small, and can be called again after an error."""
    dependencies: tuple[Hashable, ...] = ()
    """Keys of `Rows.graph`."""
    region: Box | None = None
    """The box within `Rows.shape` that the rows fill in C order, where that is known before reading."""


@dataclass(frozen=True)
class Output:
    """One result for each row: a number, or a vector along a new axis."""

    dtype: DTypeLike
    axis: str | None = None
    labels: Sequence[str | int] = field(default=())
    """The coordinates of the new axis."""


RowFunction = Callable[[Block, int, Box | None], Mapping[str, Array]]
"""Takes a block with its part's number and region, and gives an array with a leading row axis for each output."""


class Rows(ABC):
    """Data to fit or to score, as `daskem.open` returns it."""

    n_features: int
    feature_names: tuple[str, ...] | None
    shape: tuple[int, ...] | None
    """The axes that number the rows, or None where only reading would tell."""
    in_memory: bool
    """Whether the values are arrays of this process. Then results are computed at once, on threads."""
    paths: tuple[str, ...] = ()
    """Absolute paths or URLs of what is read, so that no output replaces them."""
    dtype: np.dtype = np.dtype(np.float64)
    """The type of the values where no cell is missing."""
    masks: tuple[str, ...] = ()
    """What leaves out cells or rows besides NaN, in words."""
    dims: tuple[Hashable, ...] | None = None
    """The names of the axes in `shape`, where they have names."""
    attrs: Mapping[Hashable, object] = MappingProxyType({})
    """The attributes that place the rows on the Earth, which written results keep."""

    @property
    @abstractmethod
    def parts(self) -> Sequence[Part]:
        """The task plan, in C order. It depends on the data alone, and a part may have no rows."""

    @property
    def graph(self) -> Graph:
        """The Dask tasks that parts depend on."""
        return {}

    def whole(self) -> Block:
        """All rows at once, without a copy where possible. Only for data that is `in_memory`."""
        raise NotImplementedError

    @abstractmethod
    def attach(self, name: str, column: Data) -> "Rows":
        """The same rows, read together with a side column that broadcasts to `shape`. None changes nothing."""

    @abstractmethod
    def with_features(self, names: Sequence[str]) -> "Rows":
        """The features of these names, in this order. Only for data that has `feature_names`."""

    @abstractmethod
    def map(self, function: RowFunction, outputs: Mapping[str, Output]) -> dict[str, RowResult]:
        """Results of the input's kind and shape. Computed together, they cost one read."""


def other_features(rows: Rows, difference: str) -> ValueError:
    """The error for data whose features are not the model's."""
    if rows.shape is not None and len(rows.shape) > 1:
        difference += " If the fit had `feature_dims` (--feature-dims), give the same here."
    return ValueError(difference)
