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
from daskem.drafts import drafted, drafted_folder, require_folder_of
from daskem.remote.paths import (
    Location,
    PathLike,
    StorageOptions,
    are_in_one_bucket,
    is_url,
    locate,
    suffix_of,
    without_secrets,
)

MARK = "daskem_output"
"""An attribute of the stores and Parquet files that daskem writes. It says whether they are "results" or a "copy"."""

_CSV_HEADER = re.compile(
    rb'("label"|("[^"]*",)*"label","confidence"(,"log_density")?(,"tail_probability")?)(,"probability_[^"]*")*'
)


def locate_output(X: Data, path: PathLike, storage_options: StorageOptions = None) -> Location:
    """In the data's own bucket, the data's options are the default. They go nowhere else."""
    if storage_options is None and isinstance(X, Rows) and X.opening and are_in_one_bucket(X.opening.source, path):
        storage_options = X.opening.storage_options
    return locate(path, storage_options)


def check_destination(X: Data, path: PathLike, overwrite: bool = False, *, is_model: bool = False) -> Location:
    """The absolute path or URL, if results of this data, which may be None, may be written there.

    With `is_model` the output is a model file, which replaces an earlier one even without `overwrite`.
    """
    target, path = locate_output(X, path), without_secrets(path)
    if is_model and not overwrite:
        archive.refuse_to_replace_other_files(target, "model")
    for source in () if X is None else sorted(paths_of(open(X))):
        if relation := _relation(target, source):
            raise ValueError(f"The output {path} {relation} the input {source}. Choose another path.")
    require_folder_of(target)
    if target.exists() and not (overwrite or is_model):
        raise ValueError(f"{path} exists. Choose another path, or pass overwrite=True (--overwrite).")
    if target.is_dir() and any(target.iterdir()) and not any((target / n).exists() for n in ZARR_MARKERS):
        raise ValueError(f"{path} is a folder but not a zarr store, so it is kept. Choose another path.")
    return target


def _relation(target: Location, source: str) -> str | None:
    real = source if is_url(source) else Path(source).resolve().as_posix()
    if real == (output := target.as_posix()):
        return "is"
    if glob.has_magic(source) and not Path(real).exists():
        from fsspec.utils import glob_translate

        return "would be read with" if re.match(glob_translate(real), output) else None
    return (
        "holds" if Path(real).is_relative_to(output) else "lies inside" if Path(output).is_relative_to(real) else None
    )


def check_output(rows: Rows, path: PathLike, overwrite: bool, kind: str) -> Location:
    """Data whose origin is unknown may have come from the very path, unless daskem wrote the same kind there."""
    target = check_destination(rows, path, overwrite)
    is_empty = not target.exists() or (not any(target.iterdir()) if target.is_dir() else not target.stat().st_size)
    if not (is_empty or is_traced(rows) or _kind_of(target) == kind):
        raise ValueError(
            f"{target} is not marked as daskem's {kind}, and the input may have been read from it. "
            "Choose another path, or delete it first."
        )
    return target


def _kind_of(target: Location) -> str | None:
    with suppress(OSError, ValueError, KeyError):
        if target.is_dir():
            return str(json.loads((target / "zarr.json").read_bytes())["attributes"][MARK])
        with target.open("rb") as file:
            if suffix_of(target) in (".tif", ".tiff", ".nc", ".nc4"):  # whose attributes lie near one end
                head = file.read(2**20)
                file.seek(max(target.stat().st_size - 2**20, 0))
                return "results" if MARK.encode() in head + file.read() else None
            if _CSV_HEADER.fullmatch(file.read(2**20).partition(b"\n")[0]):
                return "results"
            import pyarrow.parquet

            return bytes((pyarrow.parquet.read_schema(file).metadata or {})[MARK.encode()]).decode()
    return None


@contextmanager
def staged(rows: Rows, path: PathLike, overwrite: bool, kind: str, *, is_store: bool) -> Iterator[Location]:
    """A path in a temporary folder. What is written there moves to `path` if no error is raised."""
    target = check_output(rows, path, overwrite, kind)
    with drafted_folder(target, ZARR_MARKERS) if is_store else drafted(target) as draft:
        yield draft
        check_output(rows, target, overwrite, kind)  # Something may have appeared there meanwhile.
