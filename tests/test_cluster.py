"""Fits on a real scheduler and worker processes, on loopback."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import dask.array
import numpy as np
import psutil
import pytest
import zarr
from distributed import Client, LocalCluster, get_task_stream, wait
from threadpoolctl import threadpool_info, threadpool_limits

import daskem
from benchmarks import cluster as trials
from daskem import archive
from tests.cases import assert_same_bits, blobs, plain_em, run_python, start_python, wait_until, write_store

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS, CHUNK_ROWS = blobs(400_000), 50_000


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("data") / "rows.zarr", ROWS, CHUNK_ROWS)


@pytest.fixture(scope="module")
def undisturbed(store):
    with dask.config.set(scheduler="threads"):
        return plain_em().fit(store)


@pytest.fixture
def client(local_cluster):
    with Client(local_cluster) as client:
        yield client


class Workers:
    """Started as `dask worker` processes, without a nanny that would restart them or limit BLAS."""

    def __init__(self, client, stack):
        self.client, self.stack, self.processes = client, stack, []

    def start(self, *options):
        local = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"
        command = "-m", "dask", "worker", self.client.scheduler.address, "--no-nanny", "--nthreads", 1
        process = start_python(*command, *local, *options, stdout=None, stderr=None)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        self.processes.append(process)


@pytest.fixture
def workers():
    cluster = LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client, ExitStack() as stack:
        yield Workers(client, stack)


def read_with(action, store, *arguments):
    """The store as a Dask array, with `action(chunk's number, *arguments)` before each read."""
    chunks = (CHUNK_ROWS,) * (len(ROWS) // CHUNK_ROWS), (3,)

    def read(block_id):
        action(block_id[0], *arguments)
        return zarr.open_array(store, mode="r").blocks[block_id]

    return dask.array.map_blocks(read, chunks=chunks, meta=ROWS[:0])


def wait_at_gate(number, gate):
    if number == 5 and gate.exists():
        gate.with_name(f"waiting-{os.getpid()}").touch()
        wait_until(lambda: not gate.exists())


def test_workers_that_come_and_go_leave_the_same_bits(store, undisturbed, workers, tmp_path):
    gate, passes = tmp_path / "gate", threading.Semaphore(0)

    def close_gate(progress):
        gate.touch()
        passes.release()

    def held_in_mid_pass():
        assert passes.acquire(timeout=120)
        wait_until(lambda: any(tmp_path.glob("waiting-*")))
        (sign,) = tmp_path.glob("waiting-*")
        sign.unlink()
        return next(process for process in workers.processes if sign.name == f"waiting-{process.pid}")

    def kill(processes):
        for process in processes:
            process.kill()
            process.wait()

    workers.start()
    with ThreadPoolExecutor(1) as thread:
        fit = thread.submit(plain_em(callback=close_gate).fit, read_with(wait_at_gate, store, gate))
        try:
            held_in_mid_pass()
            workers.start()
            workers.client.wait_for_workers(2, timeout=120)
            gate.unlink()

            victim = held_in_mid_pass()
            victim.send_signal(signal.SIGSTOP)
            gate.unlink()
            kill([victim])

            held_in_mid_pass()
            kill(workers.processes)
            gate.unlink()
            workers.start()
            model = fit.result(120)
        except BaseException:
            workers.client.close()  # or the fit would wait for ever
            raise
    assert_same_bits(model, undisturbed)


def test_a_default_fit_has_the_same_bits_on_a_cluster_and_readable_tasks(store, client):
    with get_task_stream(client) as stream:
        model = daskem.GaussianMixture(3, random_state=0).fit(store)
    names = {dask.utils.key_split(task["key"]) for task in stream.data}
    assert {"daskem-sample", "daskem-e-step", "daskem-merge"} <= names
    assert all(name.startswith("daskem-") for name in names)
    with dask.config.set(scheduler="threads"):
        assert_same_bits(model, daskem.GaussianMixture(3, random_state=0).fit(store))


def test_two_fits_at_once(store, undisturbed, client):
    default = daskem.GaussianMixture(2, random_state=0)
    with ThreadPoolExecutor(2) as threads:
        fits = [threads.submit(model.fit, store) for model in (plain_em(), default)]
    assert_same_bits(fits[0].result(), undisturbed)
    assert_same_bits(fits[1].result(), daskem.GaussianMixture(2, random_state=0).fit(store))


def test_fits_inside_tasks_that_take_every_worker(store, undisturbed, workers, monkeypatch):
    monkeypatch.setenv("DASK_SCHEDULER", "dask.distributed")  # as workers have it that `scale` adds later
    client = workers.client
    workers.start()
    with get_task_stream(client) as stream:
        for future in [client.submit(plain_em().fit, store, pure=False) for _ in range(2)]:
            assert_same_bits(future.result(120), undisturbed)
    assert any("e-step" in str(task["key"]) for task in stream.data)


def test_a_persisted_array_is_used_where_it_lies(store, undisturbed, client):
    array = dask.array.from_zarr(store).persist()
    wait(array)
    with get_task_stream(client) as stream:
        assert_same_bits(plain_em().fit(array), undisturbed)
    assert not any(array.name in str(task["key"]) for task in stream.data if "daskem" not in str(task["key"]))
    moved = client.run(lambda dask_worker: [key for each in dask_worker.transfer_incoming_log for key in each["keys"]])
    # Dask may hand a block to an idle worker. Gathering them on one would move half.
    assert len({key for keys in moved.values() for key in keys if key[0] == array.name}) < array.npartitions / 2
    np.testing.assert_array_equal(array.compute(), ROWS)


def corrupt(path):
    chunk = path / "c" / "3" / "0"
    chunk.write_bytes(chunk.read_bytes()[:1000])


DAMAGES = {
    "corrupt chunk": corrupt,
    "has gone": lambda path: (path / "c" / "3" / "0").unlink(),
    "deleted": shutil.rmtree,
    "resized": lambda path: zarr.open_array(path).resize((300_000, 3)),
}


@pytest.mark.parametrize(
    ("scheduler", "cause"),
    [*((each, cause) for each in ("threads", "distributed") for cause in DAMAGES), ("processes", "deleted")],
    indirect=["scheduler"],
)
def test_a_store_that_changes_during_the_fit(store, tmp_path, scheduler, cause):
    path = shutil.copytree(store, tmp_path / "copy.zarr")
    model = plain_em(callback=lambda progress: DAMAGES[cause](path) and False)
    with pytest.raises((ValueError, FileNotFoundError), match=cause) as raised:
        model.fit(path)
    assert "Traceback" not in str(raised.value)
    assert not hasattr(model, "means_")


def test_a_path_that_workers_cannot_see(store, client, monkeypatch):
    monkeypatch.chdir(store.parent)
    # Like a local disk, this path leads somewhere else in each process.
    with pytest.raises(FileNotFoundError, match="cannot see the path"):
        plain_em().fit(zarr.open_array(f"/proc/self/cwd/{store.name}", mode="r"))
    assert plain_em(1).fit(store.name).n_samples_ == len(ROWS)


def test_a_worker_without_daskem_or_with_another_version(store, workers):
    workers.start("--preload", "import sys\nsys.modules['daskem'] = None")
    workers.client.wait_for_workers(1, timeout=120)
    with pytest.raises(ModuleNotFoundError, match=r"not installed on tcp://127\.0\.0\.1"):
        plain_em().fit(store)
    workers.client.run(exec, "import sys; del sys.modules['daskem']; import daskem; daskem.__version__ = '0.0'", {})
    with pytest.raises(ImportError, match=r"0\.0 on tcp://127\.0\.0\.1"):
        plain_em().fit(store)


def test_a_script_without_a_main_guard(store, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import dask, tests.cases\n"
        "dask.config.set(scheduler='processes', num_workers=1)\n"
        f"tests.cases.plain_em().fit({str(store)!r})"
    )
    errors = run_python(script).stderr
    assert "RuntimeError: A worker process died" in errors
    assert '`if __name__ == "__main__":` guard' in errors


def fail(number, log, n_failures, error):
    if number == 2:
        with log.open("a") as file:
            file.write(".")
        if log.stat().st_size <= n_failures:
            raise error


def test_a_passing_read_error_is_retried(store, undisturbed, tmp_path, scheduler):
    log = tmp_path / "log"
    assert_same_bits(plain_em().fit(read_with(fail, store, log, 2, ConnectionResetError())), undisturbed)
    assert log.stat().st_size == 2 + undisturbed.n_passes_


def test_a_response_that_was_cut_short_is_retried(store, undisturbed, tmp_path):
    error = pytest.importorskip("aiohttp").ClientPayloadError()
    assert_same_bits(plain_em().fit(read_with(fail, store, tmp_path / "log", 1, error)), undisturbed)


@pytest.mark.parametrize(
    ("error", "n_tries"), [(TimeoutError("why"), 4), (PermissionError("why"), 1), (KeyError("why"), 1)]
)
def test_retries_are_bounded(store, tmp_path, client, error, n_tries):
    with pytest.raises(type(error), match="why"):
        plain_em().fit(read_with(fail, store, tmp_path / "log", 100, error))
    assert (tmp_path / "log").stat().st_size == n_tries


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def require_one_blas_thread(number):
    assert blas_threads() == {1}


@pytest.mark.parametrize("where", ["threads", "processes", "workers"])
def test_blas_gets_no_threads_of_its_own(store, undisturbed, request, monkeypatch, where):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    with ExitStack() as stack:
        if where == "workers":
            request.getfixturevalue("workers").start()
        else:
            stack.enter_context(dask.config.set(scheduler=where, num_workers=1))
        stack.enter_context(threadpool_limits(2, "blas"))
        assert_same_bits(plain_em().fit(read_with(require_one_blas_thread, store)), undisturbed)
        assert blas_threads() == {2}


def test_overlapping_fits_keep_and_then_lift_the_blas_limit():
    second_began, first_ended, seen = threading.Event(), threading.Event(), []

    def outlast_first(progress):
        second_began.set()
        first_ended.wait(120)
        seen.append(blas_threads())

    def start_second(progress):
        thread.submit(plain_em(0, callback=outlast_first).fit, ROWS[:100])
        second_began.wait(120)

    with threadpool_limits(2, "blas"):
        with ThreadPoolExecutor(1) as thread:
            plain_em(0, callback=start_second).fit(ROWS[:100])
            first_ended.set()
        assert (seen, blas_threads()) == ([{1}], {2})


INTERRUPTED = """
import signal, sys
from pathlib import Path
import dask, distributed
from tests.cases import plain_em
from tests.test_cluster import read_with, wait_at_gate

signal.signal(signal.SIGINT, signal.default_int_handler)
scheduler, store, gate = sys.argv[1], sys.argv[2], Path(sys.argv[3])
with distributed.Client(scheduler) if "://" in scheduler else dask.config.set(scheduler=scheduler, num_workers=2):
    model = plain_em(checkpoint=gate.with_name("c"), callback=lambda progress: gate.touch())
    try:
        model.fit(read_with(wait_at_gate, store, gate))
    except KeyboardInterrupt:
        print("interrupted", flush=True)
        input()
"""


def test_ctrl_c_stops_in_mid_task_and_keeps_the_checkpoint(store, undisturbed, tmp_path, scheduler):
    gate, client = tmp_path / "gate", Client.current() if scheduler == "distributed" else None
    where = client.scheduler.address if client else scheduler
    with start_python("-c", INTERRUPTED, where, store, gate, stdin=-1, start_new_session=True) as process:
        try:
            wait_until(lambda: any(tmp_path.glob("waiting-*")) or process.poll() is not None)
            children = psutil.Process(process.pid).children()
            pool = [child for child in children if "resource_tracker" not in " ".join(child.cmdline())]
            assert bool(pool) == (scheduler == "processes")
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            assert process.stdout.readline() == "interrupted\n"
            assert not any(child.is_running() for child in pool)
            if client:
                wait_until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)), 30)
        finally:
            gate.unlink(missing_ok=True)
            process.kill()
    assert len(archive.read(tmp_path / "c", "checkpoint")["runs"][0].history) == 1
    with dask.config.set(scheduler="threads"):
        assert_same_bits(plain_em(checkpoint=tmp_path / "c").fit(store), undisturbed)


def test_a_model_too_large_for_memory_is_refused_before_any_read():
    def unreadable():
        raise AssertionError

    array = dask.array.map_blocks(unreadable, chunks=((10**6,), (50_000,)), meta=ROWS[:0])
    with pytest.raises(ValueError, match=r"too large: with 50,000 features and 1,000 components .* take [\d,.]+ GB"):
        daskem.GaussianMixture(1000).fit(array)


def test_parameters_travel_once_and_sums_do_not_pile_up(client):
    client.amm.stop()  # on its timer it may drop an idle worker's copy, which a stolen task would then fetch again
    try:
        _, n_copies, most_held = trials.traffic(client, 4, 4, 400)
    finally:
        client.amm.start()
    assert n_copies == 1
    assert 1 < most_held < 100


def test_memory_stays_flat_from_pass_to_pass(client):
    first, last = trials.memory_by_pass(client, (10, 40))
    assert last[1] - first[1] < 20 and last[2] - first[2] < 20
    assert last[3] < 20


@pytest.mark.parametrize("n_bytes", [2e8, pytest.param(1e10, marks=pytest.mark.slow)])
def test_workers_of_500_mb_neither_spill_nor_pause_nor_restart(n_bytes):
    assert trials.large_store(n_bytes)[3:] == (0, 0, 0)


def test_an_array_that_the_cluster_shuffles(client):
    array = dask.array.from_array(ROWS, chunks=(200_000, 1)).rechunk((CHUNK_ROWS, 3), method="p2p")
    np.testing.assert_allclose(plain_em().fit(array).means_, plain_em().fit(ROWS).means_, rtol=1e-10)
