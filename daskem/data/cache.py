"""What a fit has fetched or parsed, kept for its later passes in Dask's temporary directory.

The operating system holds the files in memory while there is room. Whatever goes wrong with them only costs a fetch.
"""

import asyncio
import glob
import math
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from socket import gethostname
from typing import Any, cast
from uuid import uuid4

import dask.config
import psutil

from daskem.blocks import Block

_reserves: dict[str, float] = {}
"""For each cache, the bytes that must stay free: half of those that were at first, and all once it has ended."""


@dataclass(frozen=True)
class Cache:
    name: str
    parent: Path
    is_on_workers: bool = False
    """Then it lies in each worker's own folder, which goes with the worker."""

    def here(self) -> Cache:
        """For the task that calls this, and for its threads."""
        if not self.is_on_workers:
            return self
        from distributed import get_worker

        return replace(self, parent=Path(get_worker().local_directory))

    def _file(self, number: int) -> Path | None:
        """Dask may hand a task to another worker of the same machine."""
        if (own := self.parent / self.name / str(number)).exists():
            return own
        return next(self.parent.parent.glob(f"*/{self.name}/{number}"), None) if self.is_on_workers else None

    def holds(self, number: int) -> bool:
        return self._file(number) is not None

    def block(self, number: int, fetch: Callable[[], Block]) -> Block:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            if path := self._file(number):
                with path.open("rb") as file:
                    return cast(Block, pickle.load(file))
        block = fetch()
        with suppress(OSError):
            self._keep(number, block)
        return block

    def _keep(self, number: int, block: Block) -> None:
        folder = self.parent / self.name
        free = shutil.disk_usage(folder.parent).free
        if free - block.stored.nbytes < _reserves.setdefault(self.name, free / 2):
            return
        if self.is_on_workers:
            folder.mkdir(0o700, exist_ok=True)
        draft = folder / f"draft-{uuid4().hex}"
        try:
            with draft.open("wb") as file:
                pickle.dump(block, file, protocol=5)
            draft.replace(folder / str(number))
        finally:
            draft.unlink(missing_ok=True)

    def holders(self, client: Any) -> dict[int, str]:
        """The worker that holds each part."""
        held = client.run(_held, self.name, on_error="ignore")
        return {number: worker for worker, numbers in held.items() for number in numbers}


def _held(name: str, dask_worker: Any) -> list[int]:
    return [int(file.name) for file in Path(dask_worker.local_directory, name).glob("*") if file.name.isdecimal()]


def _end(folder: Path) -> None:
    _reserves[folder.name] = math.inf
    with suppress(OSError):  # renamed first, so that tasks that are still running cannot add to it meanwhile
        shutil.rmtree(folder.rename(f"{folder}-discarded"))


async def _end_on_worker(name: str, dask_worker: Any) -> None:
    await asyncio.to_thread(_end, Path(dask_worker.local_directory, name))


@contextmanager
def cache_for(client: Any) -> Iterator[Cache]:
    """On the workers of a client, or with None on this machine."""
    prefix = f"daskem-cache-{gethostname()}"
    name = f"{prefix}-{os.getpid()}-{uuid4().hex}"
    if client is not None:
        try:
            yield Cache(name, Path(), is_on_workers=True)
        finally:
            with suppress(OSError, RuntimeError):  # the cluster may be gone
                client.run(_end_on_worker, name, on_error="ignore")
        return
    parent = Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir()).absolute()
    with suppress(OSError):
        for folder in parent.glob(f"{glob.escape(prefix)}-*"):  # of fits that were killed
            if (owner := folder.name[len(prefix) + 1 :].partition("-")[0]).isdecimal() and not psutil.pid_exists(
                int(owner)
            ):
                shutil.rmtree(folder, ignore_errors=True)
        (parent / name).mkdir(0o700, parents=True)
    try:
        yield Cache(name, parent)
    finally:
        _end(parent / name)
