"""A client, a scheduler and two workers as separate hosts, with nothing in common but a bucket.

The test runs this file in a network namespace of its own, which has no way out. Each host gets another, and an empty
temporary directory that hides the others'.
"""

import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import fsspec
import numpy as np
import pytest
from distributed import Client

import daskem
from benchmarks.servers import server
from daskem.models.mixture import Mixture
from tests.cases import ROOT, assert_same_bits, blobs, plain_em, wait_until, write_store

OWN_ADDRESS = "10.77.0.1"


def ip(command, *prefix):
    subprocess.run([*prefix, "ip", *command.split()], check=True)


def start_host(stack, number, *arguments):
    script = f'mount -t tmpfs none {tempfile.gettempdir()} && echo && read go && exec "$@"'
    local = "--host", f"10.77.0.{number}", "--no-dashboard", "--dashboard-address", f"10.77.0.{number}:0"
    command = "unshare", "--net", "--mount", "sh", "-c", script, "sh", sys.executable, "-m", "dask", *arguments, *local
    process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/"))
    stack.callback(process.kill)
    process.stdout.readline()
    ip(f"link add name host{number} master switch up type veth peer name eth0 netns {process.pid}")
    for each in f"address add 10.77.0.{number}/24 dev eth0", "link set eth0 up", "link set lo up":
        ip(each, "nsenter", "--net", "--target", str(process.pid))
    process.stdin.write(b"\n")
    process.stdin.close()
    return process


def main(stack):
    for each in "link set lo up", "link add name switch up type bridge", f"address add {OWN_ADDRESS}/24 dev switch":
        ip(each)
    rows = blobs(800_000)
    local = write_store(Path(stack.enter_context(tempfile.TemporaryDirectory()), "rows.zarr"), rows, 25_000)
    expected = plain_em(5).fit(local)
    s3 = stack.enter_context(server(host=OWN_ADDRESS))
    filesystem = fsspec.filesystem("s3", **s3.s3_options)
    filesystem.mkdir("bucket")
    filesystem.put(str(local), "bucket/rows.zarr", recursive=True)

    start_host(stack, 2, "scheduler")
    workers = [start_host(stack, n, "worker", "tcp://10.77.0.2:8786", "--no-nanny", "--nthreads", "1") for n in (3, 4)]
    client = stack.enter_context(Client("tcp://10.77.0.2:8786", timeout=120))
    client.wait_for_workers(2, timeout=120)

    def kill_in_mid_pass():
        wait_until(lambda: any(keys for address, keys in client.processing().items() if "10.77.0.3" in address))
        workers[0].kill()

    def stall():  # so that it cannot finish its share
        Mixture.e_step = lambda *unused: time.sleep(1000)

    def after_pass(progress):
        fetched.append(sum("/c/" in each for each in s3.requests()))
        if progress.iteration == 1:
            victim = next(address for address in client.nthreads() if "10.77.0.3" in address)
            client.run(stall, workers=[victim])
            threading.Thread(target=kill_in_mid_pass).start()

    data, fetched = daskem.open("s3://bucket/rows.zarr", storage_options=s3.s3_options), []
    s3.requests()
    model = plain_em(5, checkpoint="s3://bucket/checkpoint", callback=after_pass).fit(data)
    assert_same_bits(model, expected)
    assert workers[0].poll() is not None
    assert 0 < fetched[2] < 32 and fetched[3:] == [0, 0, 0], fetched
    assert filesystem.exists("bucket/checkpoint")
    model.write(data, "s3://bucket/labels.zarr", labels_only=True)
    labels = daskem.as_array(daskem.open("s3://bucket/labels.zarr", storage_options=s3.s3_options))
    np.testing.assert_array_equal(labels[:, 0], expected.predict(rows))


@pytest.mark.slow
def test_a_worker_is_lost_among_separate_hosts():
    isolated = ["unshare", "--user", "--map-root-user", "--net", "--mount"]
    try:
        ip("link add name one type veth peer name other", *isolated)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"network namespaces cannot be made here: {error}")
    if Path(sys.executable).is_relative_to(tempfile.gettempdir()) or ROOT.is_relative_to(tempfile.gettempdir()):
        pytest.skip("the hosts would not see an installation in the temporary directory")
    subprocess.run([*isolated, sys.executable, "-m", "tests.test_hosts"], check=True, cwd=ROOT, timeout=400)


if __name__ == "__main__":
    with ExitStack() as resources:
        main(resources)
