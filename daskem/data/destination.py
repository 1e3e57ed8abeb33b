"""Outputs appear only when they are complete, and never in place of the input."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from daskem.data.opening import open
from daskem.data.rows import Rows

_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


def check_destination(X: Any, path: str | os.PathLike[str], overwrite: bool = False) -> Path:
    """The absolute path, if results of this data, which may be None, may be written there."""
    if "://" in os.fspath(path):
        raise ValueError(f"{path} is a URL, where an output cannot appear in one step. Give a path.")
    target = Path(path).expanduser().resolve()
    sources = () if X is None else open(X).sources
    for source in (Path(source).resolve() for source in sources if "://" not in source):
        if target.is_relative_to(source) or source.is_relative_to(target):
            relation = "is" if source == target else "holds" if target in source.parents else "lies inside"
            raise ValueError(f"The output {path} {relation} the input {source}. Choose another path.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    if target.exists() and not overwrite:
        raise ValueError(f"{path} exists. Choose another path, or pass overwrite=True (--overwrite).")
    if target.is_dir() and any(target.iterdir()) and not any((target / n).exists() for n in _ZARR_MARKERS):
        raise ValueError(f"{path} is a folder but not a zarr store, so it is kept. Choose another path.")
    return target


@contextmanager
def staged(rows: Rows, path: str | os.PathLike[str], overwrite: bool) -> Iterator[Path]:
    """A path in a temporary folder. What is written there moves to `path` if no error is raised."""
    target = check_destination(rows, path, overwrite)
    folder = Path(mkdtemp(".partial", f".{target.name}.", target.parent))
    new, old = folder / "new", folder / "old"
    try:
        yield new
        check_destination(rows, target, overwrite)  # Something may have appeared there meanwhile.
        if target.is_dir() or (target.exists() and new.is_dir()):
            target.rename(old)  # Only a file can replace a file in one step.
        new.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        # Renamed first, so that tasks that are still running cannot add to it meanwhile.
        shutil.rmtree(folder.rename(folder.with_suffix(".discarded")), ignore_errors=True)
