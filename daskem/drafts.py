"""Files and folders that appear only once they are complete."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_TOKEN_LENGTH = 12


def local_path(path: PathLike) -> Path:
    if "://" in os.fspath(path):
        raise ValueError(f"{path} is a URL, but daskem writes local files. Give a path.")
    return Path(path).expanduser().resolve()


def require_folder_of(target: Path) -> None:
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")


@contextmanager
def drafted(path: PathLike) -> Iterator[Path]:
    """A path in a folder for scratch. What is written there replaces `path`, unless an error is raised."""
    require_folder_of(target := local_path(path))
    folder = target.with_name(f".{target.name}.{uuid.uuid4().hex[:_TOKEN_LENGTH]}.partial")
    folder.mkdir(0o700)
    new, old = folder / f"new{target.suffix}", folder / "old"
    try:
        yield new
        if target.is_file() and new.is_file():
            shutil.copymode(target, new)
        elif target.exists():
            target.rename(old)  # Only a file can replace a file in one step.
        new.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        # Renamed first, so that tasks that are still running cannot add to it meanwhile.
        shutil.rmtree(folder.rename(folder.with_suffix(".discarded")), ignore_errors=True)


def remove_drafts(target: Path) -> None:
    """Those that killed writers left beside the file. Only for a file that nobody else is writing."""
    for draft in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * _TOKEN_LENGTH}.partial"):
        shutil.rmtree(draft, ignore_errors=True)
