"""Which files data comes from, also where another library opened them."""

import gc
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePath

from daskem.data.concatenated import Concatenated
from daskem.data.labels import is_instance
from daskem.data.locating import is_zarr, names_several_files
from daskem.data.rows import ZARR_MARKERS, Data, Rows
from daskem.records import Tree
from daskem.remote.paths import without_secrets

_LAZY_LIBRARIES = "dask.", "xarray.", "zarr.", "fsspec.core"
_CONTAINERS = dict, list, tuple, set, frozenset, partial


def _sources(rows: Rows) -> list[Data]:
    if isinstance(rows := rows.raw, Concatenated):
        return [source for member in rows.members for source in _sources(member)]
    return [rows.opening.source if rows.opening else None]


def is_traced(rows: Rows) -> bool:
    """Whether `paths_of` is sure to be complete. An array or a graph may have come from anywhere."""
    return all(
        isinstance(each, str | os.PathLike)
        or names_several_files(each)
        or is_zarr(each)
        or is_instance(each, "h5py", "Dataset", "Group")
        for each in _sources(rows)
    )


def paths_of(rows: Rows) -> set[str]:
    columns = [column for _, column in rows.opening.columns] if rows.opening else []
    lazy = [each for each in (*_sources(rows), *columns) if type(each).__module__.startswith(("dask.", "xarray."))]
    return {*rows.paths, *map(without_secrets, _mentioned_in(lazy))}


def _mentioned_in(collections: list[Tree]) -> Iterator[str]:
    """The files and stores that graphs name. No library tells, so their objects are searched."""
    pending, seen = collections, set()
    while pending:
        if id(node := pending.pop()) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, PurePath) or (isinstance(node, str) and os.path.isabs(node)):  # noqa: PTH117
            if os.path.isfile(node) or any(os.path.isfile(f"{node}/{name}") for name in ZARR_MARKERS):  # noqa: PTH113
                yield str(Path(node).absolute())
        elif is_instance(node, "h5py", "Dataset") and node:
            yield str(Path(node.file.filename).absolute())
        elif isinstance(node, _CONTAINERS) or type(node).__module__.startswith(_LAZY_LIBRARIES):
            if type(node).__name__.startswith("ReadParquet"):
                given = node.path if isinstance(node.path, list | tuple) else [node.path]
                yield from (each if "://" in each else str(Path(each).absolute()) for each in map(str, given))
            pending += gc.get_referents(node)
