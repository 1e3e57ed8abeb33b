"""What every kind of input becomes: rows that can be read part by part, and results in the input's shape."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from daskem.blocks import Block
from daskem.records import Array, Record

if TYPE_CHECKING:
    from daskem.data.finding import Opening

type Data = object
"""Anything that `daskem.open` takes."""
type Graph = Mapping[Hashable, object]
type Box = tuple[slice, ...]
type RowResult = Any
"""A NumPy, Dask or xarray array, after the input's kind."""


ZARR_MARKERS = "zarr.json", ".zarray", ".zgroup"
SPARSE = "Sparse data is not supported. Make it dense, for instance with X.toarray(), or block by block in Dask."


KEPT = "daskem kept "
"""Begins the names of side columns that go into results."""
SEQUENCE, STEP = "daskem sequence", "daskem step"
"""The side columns of a table's sequence ids and dates."""


class NoStore(FileNotFoundError):
    """There is no zarr store there, though there may be tables."""


@dataclass(frozen=True)
class Part:
    """Rows that are read at once, into one `Block`. Its arrays may be the user's own, so nothing writes to them."""

    read: Callable[..., Block]
    """Takes the values of `dependencies`. It pickles small, and can be called again after an error."""
    dependencies: tuple[Hashable, ...] = ()
    """Keys of `Rows.graph`."""
    region: Box | None = None
    """The box within `Rows.shape` that the rows fill in C order, where that is known before reading."""
    remote_bytes: int = 0
    """About how much memory it takes, if reading waits for a network and may overlap with that of other parts."""
    is_costly: bool = False
    """Whether a local copy would be much quicker to read again."""


@dataclass(frozen=True)
class Output:
    """One result for each row: a number, or a vector along a new axis."""

    dtype: DTypeLike
    axis: str | None = None
    labels: Sequence[str | int] = field(default=())
    """The coordinates of the new axis, or without one the values that a label can have."""
    fill: object = nan
    """What a row that is left out gets."""


type RowWork[Result] = Callable[[Block, int, Box | None], Result]
"""Takes a block with its part's number and region."""
type RowFunction = RowWork[Mapping[str, Array]]
"""Gives an array with a leading row axis for each output."""


type Label = str | int | float


class Reading(Record):
    """How data was read. A model keeps it, and reads other data alike."""

    n_features: int
    nodata: float | None = None
    variables: tuple[str, ...] | None = None
    are_all: bool = False
    """Whether the variables are merely all columns of a table without names."""
    feature_dims: tuple[Hashable, ...] = ()
    """By name where they have names."""
    feature_axes: tuple[int, ...] = ()
    n_axes: int = 0
    """Both only for a single array."""
    categories: dict[str, tuple[Label, ...]] | None = None
    """For the columns of a table that are read as codes, what each code stands for."""
    sequence: str | None = None
    steps: Hashable | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Rows(ABC):
    """Data to fit or to score, as `daskem.open` returns it."""

    reading: Reading | None = None
    opening: Opening | None = None
    """What it was opened from, and how."""

    n_reads: int = 0
    """Those that opening it took."""
    kept: Mapping[str, Output] = field(default_factory=dict)
    """The side columns that go into written results."""
    n_features: int = field(init=False)
    feature_names: tuple[str, ...] | None = field(init=False)
    shape: tuple[int, ...] | None = field(init=False)
    """The axes that number the rows, or None where only reading would tell."""
    in_memory: bool = field(init=False)
    """Whether the values are arrays of this process. Then results are computed at once, on threads."""
    paths: tuple[str, ...] = field(init=False, default=())
    """The absolute paths, globs or URLs of what is read, so that no output touches them."""
    dtype: np.dtype = field(init=False)
    """The type of the values where no cell is missing."""
    masks: tuple[str, ...] = field(init=False, default=())
    """What leaves out cells or rows besides NaN, in words."""
    dims: tuple[Hashable, ...] | None = field(init=False, default=None)
    """The names of the axes in `shape`, where they have names."""
    attrs: Mapping[Hashable, object] = field(init=False, default_factory=dict)
    """The attributes that place the rows on the Earth, which written results keep."""
    keeps_order: bool = field(init=False, default=True)
    """Whether a part's rows come in the same order at every read."""
    result_axes: tuple[int, ...] | None = field(init=False, default=None)
    """For a cube, whose steps are the last axis of `shape`: the order in which the input has those axes."""

    @property
    @abstractmethod
    def parts(self) -> Sequence[Part]:
        """The task plan, in C order. It depends on the data alone, and a part may have no rows."""

    @property
    def raw(self) -> Rows:
        """Before any transformation."""
        return self

    def offered_names(self) -> Sequence[str]:
        """Those that `with_features` could pick."""
        return self.feature_names or ()

    @property
    def may_be_cached(self) -> bool:
        return self.opening is None or self.opening.cache

    @property
    def graph(self) -> Graph:
        """The Dask tasks that parts depend on."""
        return {}

    @property
    def files(self) -> Sequence[str]:
        """For a table, the file that each part comes from."""
        return ()

    def labels_along(self, dim: Hashable) -> Array | None:
        """The coordinate of one of `dims`."""
        return None

    def step_labels(self) -> Array | None:
        """The coordinate along the last axis of the rows, or a dataframe's index of dates."""
        return self.labels_along(self.dims[-1]) if self.dims else None

    def by_sequence(self, values: Array, new_dims: Sequence[str]) -> RowResult:
        """Values for each sequence of a cube, with its other axes."""
        raise NotImplementedError

    def whole(self) -> Block:
        """All rows at once, without a copy where possible. Only for data that is `in_memory`."""
        raise NotImplementedError

    @abstractmethod
    def attach(self, name: str, column: Data) -> Rows:
        """The same rows, read together with a side column that broadcasts to `shape`. None changes nothing."""

    @abstractmethod
    def with_features(self, names: Sequence[str]) -> Rows:
        """The features of these names, in this order. Only for data that `answers_to` them."""

    def with_categories(self) -> Rows:
        """With a table's text, boolean and category columns as codes. Listing their values costs a read."""
        return self

    @property
    def labels_by_feature(self) -> dict[int, tuple[Label, ...]]:
        """For the features that are codes, by position, what each code stands for."""
        return {}

    def answers_to(self, names: Sequence[str]) -> bool:
        """Whether the features are to be picked by these names, and not taken by position."""
        return self.feature_names is not None

    @abstractmethod
    def map(self, function: RowFunction, outputs: Mapping[str, Output]) -> dict[str, RowResult]:
        """Results of the input's kind and shape. Computed together, they cost one read."""


def other_features(rows: Rows, difference: str) -> ValueError:
    """The error for data whose features are not the model's."""
    if rows.shape is not None and len(rows.shape) > 1:
        difference += " If they lie along another axis, name it with `feature_dims` (--feature-dims)."
    return ValueError(difference)


def matched(rows: Rows, n_features: int, reader: str) -> Rows:
    if rows.n_features != n_features:
        raise other_features(
            rows, f"X has {rows.n_features} features, but {reader} is expecting {n_features} features as input."
        )
    return rows
