"""Dask owns the threads, so BLAS gets none of its own while a fit or one of its tasks runs."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController

_lock = threading.Lock()
_n_holders = 0
_counts_before: dict[LibController, int] = {}


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):  # another thread may hold it just then
    os.register_at_fork(after_in_child=_renew_lock)


@cache
def _libraries(has_scipy: bool) -> list[LibController]:
    """Finding them takes milliseconds, so it is done again only once SciPy has brought its own."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(library: LibController, count: int) -> None:
    library.set_num_threads(count)
    if hasattr(library, "clear_controlling_thread"):  # or threadpoolctl would ignore all other threads from now on
        library.clear_controlling_thread()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the last of several overlapping holders lifts it."""
    global _n_holders
    with _lock:
        _n_holders += 1
        if _n_holders == 1:
            for library in _libraries("scipy.linalg" in sys.modules or "scipy.special" in sys.modules):
                if (count := library.get_num_threads()) != 1:
                    _counts_before[library] = count
                    _set_threads(library, 1)
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            while _n_holders == 0 and _counts_before:
                _set_threads(*_counts_before.popitem())
