"""Memory and overheads on a scheduler with two worker processes on loopback. It needs 10 GB of disk."""

import tempfile
import time
import warnings
from collections import Counter
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import dask.array
import numpy as np
import psutil
from distributed import Client, LocalCluster, SchedulerPlugin

import daskem
from benchmarks.datasets import clusters, start, write_store
from benchmarks.harness import best_time, isolated, peak_megabytes, print_table, timed, times

WORKER_BYTES = 500e6


@contextmanager
def cluster(memory_limit=None):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(memory_limit=memory_limit, **options) as local, Client(local) as client:
        yield client


def plain_em(means, n_iterations, **settings):
    return daskem.GaussianMixture(algorithm="em", max_iter=n_iterations, **start(means), **settings)


def _resident_megabytes():
    return psutil.Process().memory_info().rss / 1e6


def large_store(n_bytes=20 * WORKER_BYTES):
    """A default fit by workers with little memory: the passes, seconds, peak MB, spills, pauses and restarts."""
    chunk_rows = 2**17
    rows, means, _ = clusters(2**19, 16, 4, spread=6)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.zarr")
        # The same rows again and again, since drawing them would take longer than the fit.
        write_store(path, int(n_bytes) // 128, lambda size, seed: rows[:size], chunk_rows, compressors=None)
        daskem.GaussianMixture(4, random_state=0).fit(rows[:20_000])  # compiles, outside the workers
        with cluster(WORKER_BYTES) as client:
            workers = set(client.nthreads())
            seconds, model = timed(lambda: daskem.GaussianMixture(len(means), random_state=0).fit(path))
            spills = client.run(lambda dask_worker: dask_worker.data.cumulative_metrics.get(("disk-write", "count"), 0))
            events = (event for worker in workers for _, event in client.get_events(worker))
            n_pauses = sum(event.get("status") == "paused" for event in events)
            peak = max(client.run(peak_megabytes).values())
            return model.n_passes_, seconds, peak, int(sum(spills.values())), n_pauses, len(workers - spills.keys())


def memory_by_pass(client, marks):
    """At each of these passes: the MB of the scheduler's process and of the largest worker, and the tasks it knows."""
    rows, means, _ = clusters(400_000, 4, 4)
    found = []

    def measure(progress):
        if progress.n_passes in marks:
            n_tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
            largest = max(client.run(_resident_megabytes).values())
            found.append((progress.n_passes, client.run_on_scheduler(_resident_megabytes), largest, n_tasks))

    with tempfile.TemporaryDirectory() as folder:
        write_store(Path(folder, "rows.zarr"), len(rows), lambda size, seed: rows[:size], 100_000)
        plain_em(means, max(marks) - 1, callback=measure).fit(Path(folder, "rows.zarr"))
    return found


def virtual_array(block, n_chunks, batched):
    """Chunks of unknown length cannot be batched, so that each is a part."""
    name = f"virtual-{n_chunks}-{batched}-{block.shape}"
    lengths = (len(block) if batched else np.nan,) * n_chunks
    tasks = {(name, number, 0): (partial(np.copy, block),) for number in range(n_chunks)}
    return dask.array.Array(tasks, name, (lengths, block.shape[1:]), meta=block[:0])


def overhead(scheduler, n_chunks, batched):
    block, means, _ = clusters(16, 2, 2)
    model = plain_em(means, 1).fit(block)
    array = virtual_array(block, n_chunks, batched)
    rows = daskem.open(array)
    n_tasks = len(rows.parts)
    e_step = partial(model._fitted_model().e_step, model._parameters(), daskem.Block(block))
    kernel = best_time(lambda: [e_step() for _ in range(1000)]) / 1000 * n_tasks
    ours = best_time(lambda: model.statistics(rows), 2, 1)
    bare = best_time(array.sum().compute, 2, 1)
    # Threads hold the GIL for nearly all of so small an E-step; two processes work side by side.
    outside = ours - kernel / (1 if scheduler == "threads" else 2)
    return scheduler, n_chunks, n_tasks, ours, outside, 1e3 * outside / n_chunks, bare, times(outside / bare)


def _overheads():
    for n_chunks, batched in (1000, False), (10_000, False), (100_000, False), (100_000, True):
        yield overhead("threads", n_chunks, batched)
    with cluster():
        for n_chunks in 500, 4000:
            yield overhead("cluster", n_chunks, False)


class HeldSums(SchedulerPlugin):
    name = "held-sums"

    def __init__(self):
        self.held, self.most = set(), 0

    def transition(self, key, start, finish, *args, **kwargs):
        if isinstance(key, tuple) and key[0].startswith("daskem-"):
            (self.held.add if finish == "memory" else self.held.discard)(key)
            self.most = max(self.most, len(self.held))


def _parameters_received(dask_worker):
    keys = (key for transfer in dask_worker.transfer_incoming_log for key in transfer["keys"])
    return Counter(key for key in keys if str(key).startswith("daskem-parameters"))


def traffic(client, n_components, n_features, n_tasks):
    """Seconds a pass, the most copies of a pass's parameters that a worker fetched, and the most sums held."""
    block, means, _ = clusters(2 * n_components, n_features, n_components)
    client.register_plugin(HeldSums())
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())  # of earlier fits
    ends = []
    model = plain_em(means, 1, callback=lambda progress: ends.append(time.perf_counter()))
    model.set_params(reg_covar=1.0).fit(virtual_array(block, n_tasks, batched=False))
    copies = max(count for counts in client.run(_parameters_received).values() for count in [0, *counts.values()])
    most = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.plugins[HeldSums.name].most)
    client.unregister_scheduler_plugin(HeldSums.name)
    return min(after - before for before, after in pairwise(ends)), copies, most


_CENTRES = np.array([[0, 0], [3, 0], [0, 3], [3, 3]], np.float32)
_GENERATED_ROWS = 10**6


def _generate(block_id):
    rows = np.random.default_rng(block_id).standard_normal((4, _GENERATED_ROWS // 4, 2), np.float32)
    rows += _CENTRES[:, None]
    return rows.reshape(-1, 2)


def generated_rows(n_rows):
    chunks = (_GENERATED_ROWS,) * (n_rows // _GENERATED_ROWS), (2,)
    array = dask.array.map_blocks(_generate, chunks=chunks, meta=_CENTRES[:0])
    seconds, model = timed(lambda: daskem.GaussianMixture(4, random_state=0).fit(array))
    error = np.abs(model.means_[:, None] - _CENTRES).max(axis=2).min(axis=0).max()
    return model.n_samples_, model.n_passes_, seconds, peak_megabytes(), float(error)


def main():
    warnings.simplefilter("ignore")
    print_table(
        "A 10 GB store on two workers of 500 MB",
        ["passes", "seconds", "peak MB of a worker", "spills", "pauses", "restarts"],
        [large_store()],
    )
    with cluster() as client:
        print_table(
            "Memory over 200 passes",
            ["pass", "MB of scheduler and client", "MB of the larger worker", "tasks known"],
            memory_by_pass(client, (10, 50, 100, 200)),
        )
        print_table(
            "K=256, D=128, full, 32 parts",
            ["seconds a pass", "fetches of the parameters by a worker in a pass", "most partial sums held"],
            [traffic(client, 256, 128, 32)],
        )
    print_table(
        "A pass over chunks of 16 rows, against Dask's sum of the same array",
        ["scheduler", "chunks", "parts", "seconds", "outside the E-step", "ms a chunk", "sum, seconds", "ratio"],
        _overheads(),
    )
    print_table(
        "Generated rows on threads, D=2, K=4, defaults",
        ["rows", "passes", "seconds", "peak MB", "largest error of a mean"],
        (isolated(generated_rows, n_rows) for n_rows in (10**7, 10**9)),
    )
