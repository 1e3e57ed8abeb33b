"""Outputs appear only when they are complete, and never in place of the input."""

import glob
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from daskem import archive
from daskem.data.opening import open
from daskem.data.output.origins import is_traced, paths_of
from daskem.data.rows import ZARR_MARKERS, Data, Rows
from daskem.drafts import PathLike, drafted, local_path, require_folder_of

MARK = "daskem_output"
"""An attribute of the stores and Parquet files that daskem writes. It says whether they are "results" or a "copy"."""

_CSV_HEADER = re.compile(rb'("label"|("[^"]*",)*"label","confidence"(,"log_density")?)(,"probability_\d+")*\n')


def check_destination(X: Data, path: PathLike, overwrite: bool = False, *, is_model: bool = False) -> Path:
    """The absolute path, if results of this data, which may be None, may be written there.

    With `is_model` the output is a model file, which replaces an earlier one even without `overwrite`.
    """
    target = local_path(path)
    if is_model and not overwrite:
        archive.refuse_to_replace_other_files(path, "model")
    for source in () if X is None else sorted(paths_of(open(X))):
        if relation := _relation(target, source):
            raise ValueError(f"The output {path} {relation} the input {source}. Choose another path.")
    require_folder_of(target)
    if target.exists() and not (overwrite or is_model):
        raise ValueError(f"{path} exists. Choose another path, or pass overwrite=True (--overwrite).")
    if target.is_dir() and any(target.iterdir()) and not any((target / n).exists() for n in ZARR_MARKERS):
        raise ValueError(f"{path} is a folder but not a zarr store, so it is kept. Choose another path.")
    return target


def _relation(target: Path, source: str) -> str | None:
    if "://" in source:
        return None
    real = Path(source).resolve()
    if real == target:
        return "is"
    if glob.has_magic(source) and not real.exists():
        from fsspec.utils import glob_translate

        return "would be read with" if re.match(glob_translate(real.as_posix()), target.as_posix()) else None
    return "holds" if real.is_relative_to(target) else "lies inside" if target.is_relative_to(real) else None


def check_output(rows: Rows, path: PathLike, overwrite: bool, kind: str) -> Path:
    """Data whose origin is unknown may have come from the very path, unless daskem wrote the same kind there."""
    target = check_destination(rows, path, overwrite)
    is_empty = not target.exists() or (not any(target.iterdir()) if target.is_dir() else not target.stat().st_size)
    if not (is_empty or is_traced(rows) or _kind_of(target) == kind):
        raise ValueError(
            f"{path} is not marked as daskem's {kind}, and the input may have been read from it. "
            "Choose another path, or delete it first."
        )
    return target


def _kind_of(target: Path) -> str | None:
    with suppress(OSError, ValueError, KeyError):
        if target.is_dir():
            return str(json.loads((target / "zarr.json").read_bytes())["attributes"][MARK])
        with target.open("rb") as file:
            if _CSV_HEADER.fullmatch(file.readline(2**20)):
                return "results"
        import pyarrow.parquet

        return bytes((pyarrow.parquet.read_schema(target).metadata or {})[MARK.encode()]).decode()
    return None


@contextmanager
def staged(rows: Rows, path: PathLike, overwrite: bool, kind: str) -> Iterator[Path]:
    """A path in a temporary folder. What is written there moves to `path` if no error is raised."""
    with drafted(check_output(rows, path, overwrite, kind)) as draft:
        yield draft
        check_output(rows, path, overwrite, kind)  # Something may have appeared there meanwhile.
