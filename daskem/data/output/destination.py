"""Outputs appear only when they are complete, and never in place of the input."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from daskem import archive
from daskem.data.opening import open
from daskem.data.rows import Data, Rows
from daskem.drafts import PathLike, drafted, local_path, require_folder_of

_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


def check_destination(X: Data, path: PathLike, overwrite: bool = False, *, is_model: bool = False) -> Path:
    """The absolute path, if results of this data, which may be None, may be written there.

    With `is_model` the output is a model file, which replaces an earlier one even without `overwrite`.
    """
    target = local_path(path)
    if is_model and not overwrite:
        archive.refuse_to_replace_other_files(path, "model")
    sources = () if X is None else open(X).paths
    for source in (Path(source).resolve() for source in sources if "://" not in source):
        if target.is_relative_to(source) or source.is_relative_to(target):
            relation = "is" if source == target else "holds" if target in source.parents else "lies inside"
            raise ValueError(f"The output {path} {relation} the input {source}. Choose another path.")
    require_folder_of(target)
    if target.exists() and not (overwrite or is_model):
        raise ValueError(f"{path} exists. Choose another path, or pass overwrite=True (--overwrite).")
    if target.is_dir() and any(target.iterdir()) and not any((target / n).exists() for n in _ZARR_MARKERS):
        raise ValueError(f"{path} is a folder but not a zarr store, so it is kept. Choose another path.")
    return target


@contextmanager
def staged(rows: Rows, path: PathLike, overwrite: bool) -> Iterator[Path]:
    """A path in a temporary folder. What is written there moves to `path` if no error is raised."""
    with drafted(check_destination(rows, path, overwrite)) as draft:
        yield draft
        check_destination(rows, path, overwrite)  # Something may have appeared there meanwhile.
