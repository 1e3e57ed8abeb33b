"""Arrays of any number of axes, wherever they lie, before it is settled which axes hold the features."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from daskem.data.arrays.conventions import Decoding, Gaps
from daskem.data.rows import Box
from daskem.records import Array, Tree

if TYPE_CHECKING:
    import dask.array

type Load = Callable[[], Array]
type Units = tuple[int | tuple[int, ...], ...]
"""For each axis, the length of the pieces that are read whole, or all their lengths."""

COPY_ATTRIBUTE = "daskem"
"""Marks a group that `convert` wrote, and says what its arrays are."""


class Source:
    """An array that can be read box by box."""

    shape: tuple[int, ...]
    dtype: np.dtype
    in_memory = False
    masked = False
    """Whether it gives NumPy masked arrays."""
    paths: tuple[str, ...] = ()
    chunks: Units | None = None
    """None where any box costs only its own bytes."""
    shards: tuple[int, ...] | None = None
    is_remote = False
    pickles_small = False

    def loader(self, box: Box) -> Load:
        """A function that reads the box. It pickles without the rest of the array."""
        raise NotImplementedError


class MemorySource(Source):
    in_memory = True

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.masked = type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray)
        if isinstance(array, np.memmap) and array.filename:
            self.paths = (str(array.filename),)
        if not self.masked:
            self.array = np.asarray(array)  # Subclasses such as np.matrix reshape in their own ways.

    def loader(self, box: Box) -> Load:
        return partial(np.asanyarray, self.array[box])


class DaskSource(Source):
    """Has no loader, since the blocks of all Dask arrays of a part come from one graph."""

    def __init__(self, array: dask.array.Array, paths: tuple[str, ...] = (), is_remote: bool = False) -> None:
        from dask.array.utils import meta_from_array

        self.array, self.shape, self.dtype, self.chunks = array, array.shape, array.dtype, array.chunks
        self.masked, self.paths = isinstance(meta_from_array(array), np.ma.MaskedArray), paths
        self.is_remote = is_remote


def no_labels(dim: Hashable) -> None:
    return None


@dataclass(frozen=True)
class Variable:
    """A source and what is known of its axes."""

    source: Source
    dims: tuple[Hashable, ...] | None = None
    attrs: Mapping[Hashable, Tree] = field(default_factory=dict)
    coords: Any = None
    """xarray's coordinates, where results are to be xarray objects."""
    decoding: Decoding | None = None
    labels: Callable[[Hashable], Array | None] = field(default=no_labels)
    """The coordinate along a dimension, if there is one."""
    name: str | None = None


@dataclass(frozen=True)
class Group:
    """Variables by name: an xarray Dataset, a zarr group or an HDF5 file."""

    title: str
    get: Callable[[str, Gaps], Variable | None]
    list_names: Callable[[], Sequence[str]]
    is_dataset: bool = False
    """Whether the variables share dimensions, so that each is a feature unless the user says otherwise."""
    attrs: Mapping[Hashable, Tree] = field(default_factory=dict)

    def variable(self, name: str, gaps: Gaps) -> Variable:
        if (found := self.get(name, gaps)) is None:
            raise ValueError(f"{self.title} has no array {name!r}. It has: {self.listing()}.")
        return found

    def listing(self) -> str:
        names = sorted(self.list_names())
        return ", ".join(names[:30] + ["..."] * (len(names) > 30)) or "no arrays"
