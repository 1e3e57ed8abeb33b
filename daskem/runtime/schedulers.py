"""Runs graphs on the scheduler that the user gave Dask."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import dask.base
import dask.config
import dask.multiprocessing
import dask.threaded

from daskem.runtime.threads import thread_count

logger = logging.getLogger("daskem")

type Compute = Callable[..., Any]
"""Takes a graph and its wanted keys."""


def _chosen() -> Compute:
    """An active `distributed.Client`, else Dask's configured scheduler, else threads."""
    chosen = dask.config.get("scheduler", None)
    if chosen == "dask.distributed":
        from distributed import get_client

        # A worker that was started after its client inherits this setting, but has no client until it asks.
        with suppress(ValueError):
            get_client()
    # Asking Dask would import distributed, though there can be no client until somebody has.
    is_local = chosen in (None, "threads") and "distributed" not in sys.modules
    return dask.threaded.get if is_local else dask.base.get_scheduler() or dask.threaded.get


def client_of(compute: Compute) -> Any:
    """None for a local scheduler."""
    return client if hasattr(client := getattr(compute, "__self__", None), "run_on_scheduler") else None


class Capacity(NamedTuple):
    n_threads: int
    is_one_process: bool


def capacity(compute: Compute | None = None) -> Capacity:
    """Of this scheduler, or else of the one in force."""
    compute = compute or _chosen()
    if (client := client_of(compute)) is not None:
        return Capacity(max(sum(client.nthreads().values()), 1), False)
    return Capacity(thread_count(), getattr(compute, "func", compute) is not dask.multiprocessing.get)


@contextmanager
def scheduler() -> Iterator[Compute]:
    """The one in force, with its pool."""
    get = _chosen()
    if get is dask.multiprocessing.get:
        with _process_pool() as pool:
            # Dask would otherwise hand six tasks at a time to one process.
            yield partial(get, pool=pool, chunksize=1, optimize_graph=False)
        return
    if get is dask.threaded.get and dask.config.get("pool", None) is None:
        # Dask's own pool would have no threads in a forked child.
        threads = ThreadPoolExecutor(thread_count(), thread_name_prefix="daskem-tasks")
        try:
            yield partial(get, pool=threads)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        return
    if (client := client_of(get)) is not None:
        _require_daskem_on_workers(client)
    yield get


@contextmanager
def one_pool() -> Iterator[None]:
    """For Dask's own `compute` calls, each of which would start processes, or wait for threads that a fork has lost."""
    with scheduler() as get:
        pool = getattr(get, "keywords", {}).get("pool")
        with dask.config.set({"pool": pool, "chunksize": 1} if pool else {}):
            yield


def _require_daskem_on_workers(client: Any) -> None:
    def version() -> str | None:  # nested, so that it travels by value to a worker that cannot import it
        try:
            return getattr(__import__("daskem"), "__version__", None)  # any folder of that name imports
        except ImportError:
            return None

    versions = client.run(version, on_error="ignore")  # a worker may die meanwhile
    if not versions:
        logger.warning("The cluster has no workers yet. Waiting for one.")
    versions["the scheduler"] = client.run_on_scheduler(version)
    if lacking := [place for place, found in versions.items() if found is None]:
        raise ModuleNotFoundError(
            f"daskem is not installed on {', '.join(lacking)}. Install it wherever the cluster runs.", name="daskem"
        )
    if others := [f"{found} on {place}" for place, found in versions.items() if found != version()]:
        raise ImportError(f"daskem is {version()} here, but {', '.join(others)}. Install one version everywhere.")


@contextmanager
def _process_pool() -> Iterator[Executor]:
    """One pool for a whole fit, where Dask would start one for each pass."""
    if (given := dask.config.get("pool", None)) is not None:
        yield given
        return
    pool = ProcessPoolExecutor(thread_count(), multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield pool
    except BrokenProcessPool as error:
        raise RuntimeError(
            "A worker process died. Either it ran out of memory, or your script starts the fit outside an "
            '`if __name__ == "__main__":` guard, which the "processes" scheduler needs.'
        ) from error
    except BaseException:
        _kill_workers(pool)
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _kill_workers(pool: Any) -> None:
    """Shutting down would wait for tasks whose results nobody wants. After `kill_workers` it would reap nobody."""
    for process in list(pool._processes.values()):
        process.kill()
    pool._result_queue._writer.close()  # or the pool would wait for the rest of a result that was cut off


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"  # for libraries yet to be loaded
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
