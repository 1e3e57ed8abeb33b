"""Where to cut the row axes, so that each task reads a useful amount. Only the layout decides."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise, product, repeat
from math import nan, prod

from daskem.data.arrays.sources import Units
from daskem.data.rows import Box, Part
from daskem.records import Tree

MIB = 2**20
PART_BYTES = 16 * MIB
SMALLEST_PART_BYTES = MIB
IN_MEMORY_PART_BYTES = 2 * MIB
FEWEST_PARTS = 16
_CUT_PART_FACTOR = 6
"""Parts that cut chunks are larger, so that each chunk is read less often."""
SMALLEST_ROW_BYTES = 16
"""Narrower rows count as this wide, because results and work grow with the rows, not with their bytes."""

type Grid = tuple[Sequence[int], ...]
"""For each row axis the lengths of the parts along it, like the chunks of a Dask array."""


@dataclass(frozen=True)
class EvenLengths(Sequence[int]):
    """Equal but for the last. However many there are, they take no memory."""

    size: int
    step: int

    def __len__(self) -> int:
        return -(-self.size // self.step)

    def __getitem__(self, number: Tree) -> Tree:
        start = range(0, self.size, self.step)[number]
        if isinstance(start, range):
            return tuple(min(self.step, self.size - each) for each in start)
        return min(self.step, self.size - start)

    def __iter__(self) -> Iterator[int]:
        n_full, rest = divmod(self.size, self.step)
        return chain(repeat(self.step, n_full), [rest] if rest else [])


@dataclass(frozen=True)
class GridParts(Sequence[Part]):
    """Parts that are made when they are wanted, also by a worker. It pickles small."""

    grid: tuple[EvenLengths, ...]
    part_in: Callable[[Box], Part]

    def __len__(self) -> int:
        return prod(map(len, self.grid))

    def __getitem__(self, number: Tree) -> Tree:
        if isinstance(rest := range(len(self))[number], range):
            return [self[each] for each in rest]
        box: list[slice] = []
        for axis in reversed(self.grid):
            rest, index = divmod(rest, len(axis))
            box.insert(0, slice(index * axis.step, min((index + 1) * axis.step, axis.size)))
        return self.part_in(tuple(box))


def rows_per_part(n_rows: int, row_bytes: int, *, in_memory: bool = False) -> int:
    if in_memory:
        least = max(1, IN_MEMORY_PART_BYTES // max(row_bytes, SMALLEST_ROW_BYTES))
        return min(max(least, n_rows // 8), 4 * least)  # Each part costs some Python, which holds the GIL.
    most = PART_BYTES // max(row_bytes, SMALLEST_ROW_BYTES)
    return max(1, min(most, max(n_rows // FEWEST_PARTS, SMALLEST_PART_BYTES // row_bytes)))


def _extents(shape: Sequence[int], units: Units) -> list[int]:
    """Of the largest unit."""
    return [min(unit, size) if isinstance(unit, int) else max(unit) for size, unit in zip(shape, units, strict=True)]


def plan_grid(shape: Sequence[int], units: Units, n_rows: int) -> Grid:
    """Batch whole units into parts of up to `n_rows` rows. The last axis fills first, to keep C order."""
    extents = _extents(shape, units)
    grid: list[Sequence[int]] = []
    for axis in reversed(range(len(shape))):
        room = n_rows // prod(extents[:axis] + extents[axis + 1 :])
        unit = units[axis]
        lengths = _batch_even(shape[axis], unit, room) if isinstance(unit, int) else _batch_uneven(unit, room)
        extents[axis] = lengths[0] if isinstance(unit, int) else max(lengths)
        grid.insert(0, lengths)
    return tuple(grid)


def plan_sequences(shape: Sequence[int], units: Units, n_rows: int) -> Grid:
    """Parts with the whole last axis. Where that takes too many whole chunks, they are cut, and so read repeatedly."""
    *others, n_steps = shape
    extents = _extents(others, units[:-1])
    room, cut = max(n_rows // n_steps, 1), list(units[:-1])
    if prod(extents) > room:
        room *= _CUT_PART_FACTOR
        for axis in range(len(others)):
            if prod(extents[axis:]) > room:
                cut[axis] = 1
    return *plan_grid(others, tuple(cut), room), EvenLengths(n_steps, n_steps)


def boxes(grid: Grid) -> Iterator[Box]:
    """The box of each part, in C order."""
    return product(*([slice(*ends) for ends in pairwise(accumulate(axis, initial=0))] for axis in grid))


def lengths_of(parts: Sequence[Part]) -> Sequence[int]:
    """Of parts with one axis of rows. As in Dask, NaN stands for a length that only reading would tell."""
    if isinstance(parts, GridParts):
        return parts.grid[0]
    return tuple(part.region[0].stop - part.region[0].start if part.region else nan for part in parts)  # type: ignore[misc]


def one_after_another(parts: Sequence[Part], lengths: Sequence[int] | None) -> list[Part]:
    regions = [None] * len(parts) if lengths is None else boxes((tuple(lengths),))
    return [replace(part, region=region) for part, region in zip(parts, regions, strict=True)]


def _batch_even(size: int, unit: int, room: int) -> EvenLengths:
    if size <= room:
        return EvenLengths(size, size)
    n_units = -(-size // unit)
    n_batches = -(-n_units // max(1, room // unit))
    step = -(-n_units // n_batches) * unit  # Equal shares, so that no sliver is left at the end.
    return EvenLengths(size, step)


def _batch_uneven(units: Sequence[int], room: int) -> tuple[int, ...]:
    lengths = [0]
    for unit in units:
        if unit and lengths[-1] and lengths[-1] + unit > room:
            lengths.append(0)
        lengths[-1] += unit
    return tuple(lengths)
