"""Where data has labels, they decide: features go by their names, and a series by its index."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from daskem.data.rows import Data
from daskem.records import Tree

_NUMBER = re.compile(r"(?:^|(?<==))[-+]?\d+\.?\d*(?:e[-+]?\d+)?(?=[,\]]|$)")
_VARIABLE, _DIMENSION = re.compile(r"^.*\[(.*)\]$"), re.compile(r"^[^=,\[]*=([^=]*)$")


def is_instance(source: object, module: str, *names: str) -> bool:
    """Imports nothing: an object of a class exists only once its module is loaded."""
    return any(isinstance(source, getattr(sys.modules.get(module), name, ())) for name in names)


def are_positions(names: Sequence[str]) -> bool:
    """Whether these are pandas' default column labels, as files store them."""
    return all(name == str(position) for position, name in enumerate(names))


def _plain_number(match: re.Match[str]) -> str:
    """10 and 10.0 are one depth, and so are 0.1 in single and in double precision."""
    if match[0].lstrip("+-").isdecimal():
        return str(int(match[0]))
    number = float(match[0])
    return str(int(number)) if number.is_integer() else f"{np.float32(number):.7g}"


def _spellings(*sides: Sequence[str]) -> Iterator[Sequence[Sequence[str]]]:
    """As they are, with plain numbers, and then without what only one side names: temp[depth=10], depth=10, 10."""
    yield sides
    plain = [[_NUMBER.sub(_plain_number, name) for name in side] for side in sides]
    yield plain
    for pattern in _VARIABLE, _DIMENSION:
        if not all(any(map(pattern.match, side)) for side in plain):
            plain = [[pattern.sub(r"\1", name) for name in side] for side in plain]
            yield plain


def find_names(wanted: Sequence[str], own: Sequence[str]) -> list[int] | None:
    """The position of each wanted name, if every one is there, and only once."""
    if tuple(wanted) == tuple(own):
        return list(range(len(own)))
    for keys, own_keys in _spellings(wanted, own):
        counts, positions = Counter(own_keys), {key: position for position, key in enumerate(own_keys)}
        if len(set(keys)) == len(keys) and all(counts[key] == 1 for key in keys):
            return [positions[key] for key in keys]
    return None


def lacking(wanted: Sequence[str], own: Sequence[str]) -> str:
    """For a message."""
    keys, own_keys = ([_NUMBER.sub(_plain_number, name) for name in side] for side in (wanted, own))
    counts = Counter(own_keys)
    absent = [name for name, key in zip(wanted, keys, strict=True) if counts[key] != 1]
    return f"{_some(absent or wanted)}, or has them twice. It has {_some(own)}"


def _some(names: Sequence[str]) -> str:
    return f"{list(names[:30])}" + f" and {len(names) - 30} more" * (len(names) > 30)


def in_feature_order(given: Tree, title: str, names: Sequence[str] | None, n_feature_axes: int = 1) -> Tree:
    """Parameters that carry labels along their last axes, as a plain array in the order of the features."""
    if is_instance(given, "pandas", "DataFrame", "Series"):
        axes = [[str(label) for label in axis] for axis in given.axes]
    elif is_instance(given, "xarray", "DataArray"):
        axes = [[str(label) for label in given[dim].values] for dim in given.dims]
    elif n_feature_axes == 2 and isinstance(given, list | tuple):  # a matrix for each component
        return [in_feature_order(each, title, names, 2) for each in given] if np.ndim(given) == 3 else given
    elif isinstance(given, list | tuple) and any(is_instance(each, "pandas", "Series") for each in given):
        return [in_feature_order(each, title, names) for each in given]
    else:
        return given
    values = np.asarray(given)
    for axis in range(max(values.ndim - n_feature_axes, 0), values.ndim if names else 0):
        if (positions := find_names(names or (), axes[axis])) is not None:
            values = values.take(positions, axis)
        elif not are_positions(axes[axis]):
            raise ValueError(f"{title} lacks the features {lacking(names or (), axes[axis])}.")
    return values


def as_series(column: Data) -> Tree | None:
    """The column as a pandas Series, if it labels its rows."""
    given: Tree = column
    if is_instance(given, "dask.dataframe", "Series"):
        return given.compute()
    if is_instance(given, "xarray", "DataArray") and given.ndim == 1 and given.dims[0] in given.indexes:
        return given.to_series()
    return given if is_instance(given, "pandas", "Series") else None


def in_row_order(series: Tree, title: str, index: Tree) -> Tree:
    """A pandas Series, in the order of the rows that have this index."""
    if series.index.equals(index):
        return series
    positions = series.index.get_indexer(index) if series.index.is_unique else None
    if positions is None or (positions < 0).any():
        raise ValueError(
            f"The {title} and the data have different indexes. Align them first, for instance with reindex, or give "
            "a plain array to go by position."
        )
    return series.iloc[positions]
