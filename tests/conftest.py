import os
from pathlib import Path
from uuid import uuid4

import dask
import fsspec
import pytest
from distributed import Client, LocalCluster

from benchmarks.servers import server


@pytest.fixture(scope="session")
def reference_data():
    folder = Path(os.environ.get("DASKEM_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the reference data is not here; set DASKEM_DATA to its folder")
    return folder


@pytest.fixture(scope="module")
def local_cluster():
    """Two worker processes on loopback."""
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster


@pytest.fixture(params=["threads", "processes", "distributed"])
def scheduler(request):
    """Runs a test on each scheduler, chosen as users choose it."""
    if request.param == "distributed":
        with Client(request.getfixturevalue("local_cluster")):
            yield request.param
    else:
        with dask.config.set(scheduler=request.param, num_workers=2):
            yield request.param


@pytest.fixture(scope="session")
def s3_server():
    with server() as running:
        yield running


@pytest.fixture
def bucket(s3_server):
    """The URL of a new one."""
    fsspec.filesystem("s3", **s3_server.s3_options).mkdir(name := uuid4().hex)
    return f"s3://{name}"
