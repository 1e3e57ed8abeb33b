"""Progress bars, which show only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import daskem


@contextmanager
def task_bars() -> Iterator[None]:
    """A bar for each read by a local scheduler. A cluster has its dashboard."""
    from tqdm.dask import TqdmCallback

    with TqdmCallback(desc="reading", leave=False, unit=" tasks") if sys.stderr.isatty() else nullcontext():
        yield


@contextmanager
def fit_bars() -> Iterator[Callable[[daskem.Progress], None]]:
    """Gives the callback for a fit."""
    from tqdm import tqdm

    with tqdm(desc="fitting", unit=" iterations", leave=False, disable=None) as bar, task_bars():

        def update(progress: daskem.Progress) -> None:
            bar.set_postfix_str(f"objective {progress.objective:.7g}, about {progress.remaining:.1g} to gain", False)
            bar.update()

        yield update
