"""Files and folders that appear only once they are complete."""

import glob
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from daskem.remote.paths import WEB, Location, PathLike, RemotePath, locate

_TOKEN_LENGTH = 12
UNSEEN = "Workers could not write to {}. Choose a URL, or a path on a file system that they share with this process."


def require_folder_of(target: Location) -> None:
    if isinstance(target, Path) and not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")


def _draft_name(target: Location) -> str:
    return f".{target.name}.{uuid.uuid4().hex[:_TOKEN_LENGTH]}.partial"


@contextmanager
def drafted(path: PathLike) -> Iterator[Path]:
    """A local path in a folder for scratch. What is written there replaces `path`, unless an error is raised."""
    require_folder_of(target := locate(path))
    if isinstance(target, RemotePath):
        with TemporaryDirectory() as scratch:
            yield (new := Path(scratch, f"new{target.suffix}"))
            _upload(new, target)
        return
    folder = target.with_name(_draft_name(target))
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


def _upload(file: Path, target: RemotePath) -> None:
    filesystem = target.filesystem
    if filesystem.async_impl:  # an object store shows an upload only once it is complete
        filesystem.put_file(str(file), target.path)
    else:
        filesystem.put_file(str(file), draft := (target.parent / _draft_name(target)).path)
        filesystem.mv(draft, target.path)


@contextmanager
def drafted_folder(target: Location, markers: Sequence[str]) -> Iterator[Location]:
    """The same for a folder that workers fill. Readers know it by files named `markers`, so those come last."""
    if isinstance(target, Path):
        with drafted(target) as local:
            local.mkdir()
            yield local
        return
    if str(target).startswith(WEB):
        raise ValueError(f"A store cannot be written to {target}. Give the bucket's own URL, such as s3://bucket/name.")
    filesystem, folder = target.filesystem, target.parent / _draft_name(target)

    def in_stages(root: RemotePath) -> list[list[str]]:
        filesystem.invalidate_cache()
        names = [name[len(root.path) + 1 :] for name in filesystem.find(root.path)]
        stages = [2 if name in markers else int(name.rpartition("/")[2] in markers) for name in names]
        return [[name for name, its in zip(names, stages, strict=True) if its == stage] for stage in sorted({*stages})]

    try:
        yield (new := folder / "new")
        for names in in_stages(target)[::-1]:
            filesystem.rm([(target / name).path for name in names])
        if target.exists():  # its empty folders
            filesystem.rm(target.path, recursive=True)
        for names in in_stages(new):
            _make_folders(target, names)
            filesystem.copy([(new / name).path for name in names], [(target / name).path for name in names])
    finally:
        with suppress(FileNotFoundError):
            filesystem.rm(folder.path, recursive=True)


def _make_folders(root: RemotePath, names: Iterable[str]) -> None:
    if not root.filesystem.async_impl:  # an object store has none
        for folder in {(root / name).parent.path for name in names}:
            root.filesystem.makedirs(folder, exist_ok=True)


def add_files(folder: Location, contents: Mapping[str, bytes]) -> None:
    """To a draft. A task that outlives a failed write must not make a discarded local one anew."""
    if isinstance(folder, RemotePath):
        _make_folders(folder, contents)
        folder.filesystem.pipe({(folder / name).path: bytes(content) for name, content in contents.items()})
        return
    if not folder.is_dir():
        raise FileNotFoundError(UNSEEN.format(folder))
    for name, content in contents.items():
        for step in Path(name).parents[-2::-1]:
            (folder / step).mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def remove_drafts(target: Location) -> None:
    """Those that killed writers left beside a local file. Only for a file that nobody else is writing."""
    if isinstance(target, Path):
        for draft in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * _TOKEN_LENGTH}.partial"):
            shutil.rmtree(draft, ignore_errors=True)
