"""Timing, isolation and tables."""

import multiprocessing
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

REFERENCE_DATA = Path(os.environ.get("DASKEM_DATA", Path(__file__).parents[2] / "shared" / "data"))


def _quietly(function, args, kwargs):
    warnings.simplefilter("ignore")
    return function(*args, **kwargs)


def isolated(function, *args, **kwargs):
    """The result from a fresh process, so that no library inherits another's threads or memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_quietly, function, args, kwargs).result()


def installed(package):
    return find_spec(package) is not None


def timed(function):
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def best_time(function, repeats=3, patience=1.0):
    """The least of a few timings. One that takes longer than `patience` seconds is not repeated."""
    times = [timed(function)[0]]
    while len(times) < repeats and min(times) < patience:
        times.append(timed(function)[0])
    return min(times)


def iteration_time(fit, extra=4):
    """`fit(n)` runs n iterations. The difference of two fits leaves out what a fit costs only once."""
    once = best_time(lambda: fit(1), 4) if timed(lambda: fit(1))[0] < 1 else timed(lambda: fit(1))[0]
    # Where the iterations are a small part of a fit, the difference would be mostly noise.
    while (added := best_time(partial(fit, 1 + extra)) - once) < once / 4:
        if (extra := 4 * extra) > 10_000:
            raise RuntimeError("The fit's time does not grow with its iterations")
    return added / extra


def peak_megabytes():
    """Of this process. `ru_maxrss` would start from its parent's."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "–" if value is None else f"{value:,}" if type(value) is int else str(value)


def print_table(title, header, rows):
    """In Markdown, each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def times(ratio):
    return f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:.2g}×" if ratio >= 2 else f"{ratio:.2f}×"
