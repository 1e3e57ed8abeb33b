"""The plan for a store of 10 TB, and how busy a real scheduler keeps hundreds of threads."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from operator import add
from pathlib import Path

import dask
import numpy as np
import zarr
from dask.callbacks import Callback
from distributed import Client, LocalCluster

import daskem
from benchmarks.harness import isolated, peak_megabytes, print_table, timed
from daskem.data.planning import EvenLengths, GridParts
from daskem.data.rows import Part
from daskem.data.tasks import count_tasks, reduce_parts


class _Begun(Exception):
    pass


def huge_store(path):
    """Only its metadata is written."""
    zarr.create_array(path, shape=(10**13 // 128, 16), chunks=(2**17, 16), dtype="f8", fill_value=np.nan)
    return path


def first_graph(job):
    """Its tasks. The job is stopped as the first of them is about to run."""
    sizes = []

    def stop(key, graph, state):
        sizes.append(len(graph))
        raise _Begun

    with suppress(_Begun), Callback(pretask=stop), dask.config.set(scheduler="threads"):
        job()
    return sizes[0]


def _planned(name, path):
    model = daskem.GaussianMixture().fit(np.eye(20, 16))
    job = {
        "fit": partial(daskem.GaussianMixture(8).fit, path),
        "write labels": partial(model.write, path, path.with_name("labels.zarr"), labels_only=True),
    }[name]
    seconds, n_tasks = timed(lambda: first_graph(job))
    return name, n_tasks, seconds, peak_megabytes()


def _plans():
    with tempfile.TemporaryDirectory() as folder:
        path = huge_store(Path(folder, "huge.zarr"))
        yield from (isolated(_planned, name, path) for name in ("fit", "write labels"))
        inspect = partial(subprocess.run, [sys.executable, "-m", "daskem", "inspect", path], capture_output=True)
        yield "`daskem inspect`", None, timed(partial(inspect, check=True))[0], None


def _sleep(seconds):
    began = time.perf_counter()
    time.sleep(seconds)
    return time.perf_counter() - began


def _sleeping_part(seconds, box):
    return Part(partial(_sleep, seconds))


def _time_slept(slept, number, region):
    return slept


def busy_share(client, part_seconds, pass_seconds=30):
    n_threads = sum(client.nthreads().values())
    n_parts = int(pass_seconds * n_threads / part_seconds)
    parts = GridParts((EvenLengths(n_parts, 1),), partial(_sleeping_part, part_seconds))
    cpu_before = client.run_on_scheduler(time.process_time)
    seconds, slept = timed(lambda: reduce_parts("sleep", parts, {}, _time_slept, add, client.get))
    n_tasks, cpu = count_tasks(parts), client.run_on_scheduler(time.process_time) - cpu_before
    return n_threads, part_seconds, n_parts, n_tasks, seconds, f"{slept / seconds / n_threads:.0%}", 1e3 * cpu / n_tasks


def main():
    print_table("Up to the first task on a store of 10 TB", ["job", "tasks", "seconds", "peak MB"], _plans())
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": None}
    with LocalCluster(n_workers=8, threads_per_worker=32, **options) as local, Client(local) as client:
        busy_share(client, 0.05, 1)  # imports
        header = ["threads", "seconds a part", "parts", "tasks", "seconds", "busy", "scheduler's ms a task"]
        print_table("A pass over parts that sleep", header, (busy_share(client, each) for each in (0.05, 0.5)))
