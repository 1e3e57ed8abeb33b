"""Data, results, models and checkpoints behind real servers on loopback."""

import errno
import os
import pickle
import shutil
import traceback
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import dask
import dask.array
import fsspec
import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import Client, get_task_stream
from numpy.testing import assert_array_equal

import daskem
from benchmarks.servers import SIGNATURE, server
from daskem.data.tables import parquet, text
from daskem.runtime import retries
from daskem.runtime.threads import AHEAD_BYTES, map_ahead
from tests.cases import assert_same_bits, blobs, plain_em, run_python, wait_until, write_store

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS = blobs(300_000)
FRAME = pd.DataFrame(ROWS[:20_000].round(4), columns=list("abc"))
LAYOUTS = {
    "plain.zarr": {},
    "two.zarr": {"zarr_format": 2},
    "filtered.zarr": {"zarr_format": 2, "filters": numcodecs.Shuffle()},
    "small-shards.zarr": {"shards": (20_000, 3)},
    "large-shards.zarr": {"shards": (200_000, 3)},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name, options in LAYOUTS.items():
        zarr.create_array(folder / name, data=ROWS, chunks=(5000, 3), **options)
    FRAME.to_parquet(folder / "t.parquet", row_group_size=700)
    for name in "t.csv", "t.csv.gz":
        FRAME.to_csv(folder / name, index=False)
    return folder


@pytest.fixture(scope="module")
def web(folder):
    with server(folder) as running:
        yield running


@pytest.fixture
def scratch(tmp_path):
    with dask.config.set(temporary_directory=str(tmp_path / "scratch")):
        yield tmp_path / "scratch"


def read(source, **options):
    return np.asarray(daskem.as_array(daskem.open(source, **options)))


def link(web, manner, name):
    return f"{web.url}/{manner}/{name}" + f"?{SIGNATURE}" * (manner == "signed")


def chunk_requests(web):
    return Counter(each for each in web.requests() if "/c/" in each)


@pytest.mark.parametrize("manner", ["plain", "whole", "chunked", "signed"])
def test_stores_and_tables_as_they_are_served(web, manner, monkeypatch):
    for name in LAYOUTS:
        assert_array_equal(read(link(web, manner, name)), ROWS)
    for module in parquet, text:
        monkeypatch.setattr(module, "PART_BYTES", 100_000)
    for name in "t.parquet", "t.csv", "t.csv.gz":
        assert len(daskem.open(link(web, manner, name)).parts) > 3
        assert_array_equal(read(link(web, manner, name), variables=["c", "a"]), FRAME[["c", "a"]])


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_dataset_without_a_listing(web, folder, zarr_format):
    cube = xr.DataArray(
        ROWS[:600].reshape(20, 30, 3), {"y": np.arange(20) / 2, "band": list("rgb")}, ("y", "x", "band")
    )
    dataset = cube.to_dataset("band").chunk(y=5)
    dataset.to_zarr(folder / f"d{zarr_format}.zarr", zarr_format=zarr_format, consolidated=True)
    values = daskem.as_array(daskem.open(link(web, "signed", f"d{zarr_format}.zarr"), variables=list("rgb")))
    assert_array_equal(values, cube)
    assert_array_equal(values.y, cube.y)
    dataset.to_zarr(folder / f"e{zarr_format}.zarr", zarr_format=zarr_format, consolidated=False)
    with pytest.raises(ValueError, match="Consolidate its metadata"):
        daskem.open(link(web, "plain", f"e{zarr_format}.zarr"), variables="r")


@pytest.mark.parametrize("shards", [None, (20, 3)])
def test_absent_and_damaged_chunks(web, folder, shards):
    name, values = f"gaps-{bool(shards)}.zarr", ROWS[:40].copy()
    values[5:10] = values[20:] = 0
    zarr.create_array(folder / name, data=values, chunks=(5, 3), shards=shards)
    with pytest.raises(ValueError, match="within its shards" if shards else "lacks the chunk c/1/0"):
        read(link(web, "plain", name))
    rows = daskem.open(link(web, "plain", name), absent_chunks="fill")
    assert_array_equal(read(rows), values)
    (folder / name / "c/0/0").write_bytes(bytes(500))
    with pytest.raises(ValueError, match="corrupt chunk"):
        read(rows)
    shutil.rmtree(folder / name)
    with pytest.raises(FileNotFoundError, match="deleted after it was opened"):
        read(rows)


def test_a_fit_fetches_each_chunk_once_and_leaves_nothing(web, folder, scratch, scheduler):
    rows, modes = daskem.open(link(web, "plain", "plain.zarr")), []
    web.requests()
    model = plain_em(callback=lambda _: modes.extend(each.stat().st_mode for each in scratch.glob("*"))).fit(rows)
    requests = web.requests()
    assert len(requests) == len(set(requests)) == 60 + 1  # and the metadata
    assert_same_bits(model, plain_em().fit(folder / "plain.zarr"))
    if scheduler == "distributed":
        left = Client.current().run(lambda dask_worker: [*Path(dask_worker.local_directory).glob("daskem*")])
        assert not any(left.values())
    else:
        assert [mode & 0o777 for mode in modes] == [0o700] * 4
        assert not any(scratch.iterdir())


def test_runs_go_back_to_the_workers_that_hold_them(web, local_cluster):
    with Client(local_cluster) as client, get_task_stream(client) as stream:
        plain_em(6).fit(link(web, "plain", "plain.zarr"))
    workers = {(task["key"][1], task["worker"]) for task in stream.data if "e-step" in task["key"][0]}
    assert len(workers) == len(dict(workers)) > 1


def test_without_the_cache_each_pass_fetches(web, scratch):
    web.requests()
    plain_em().fit(daskem.open(link(web, "plain", "plain.zarr"), cache=False))
    assert set(chunk_requests(web).values()) == {4}
    assert not scratch.exists()


@pytest.mark.parametrize("trouble", ["budget", "full", "lost"])
def test_trouble_with_the_cache_only_costs_fetches(web, folder, scratch, monkeypatch, trouble):
    def usage(path):
        return SimpleNamespace(free=6e6 - sum(file.stat().st_size for file in scratch.glob("*/[0-9]*")))

    def dump(block, file, protocol):
        raise OSError(errno.ENOSPC, "No space left on device")

    if trouble != "lost":
        monkeypatch.setattr(*((shutil, "disk_usage", usage) if trouble == "budget" else (pickle, "dump", dump)))
    web.requests()
    model = plain_em(callback=lambda _: trouble == "lost" and [*map(os.remove, scratch.glob("*/0"))] and False)
    assert_same_bits(model.fit(link(web, "plain", "plain.zarr")), plain_em().fit(folder / "plain.zarr"))
    assert set(chunk_requests(web).values()) == ({4} if trouble == "full" else {1, 4})


def test_the_cache_goes_when_a_fit_fails_or_was_killed(folder, scratch):
    killed = "from tests.cases import *; plain_em(callback=lambda _: os._exit(1)).fit(sys.argv[1])"
    run_python("-c", killed, folder / "t.csv", environment={"DASK_TEMPORARY_DIRECTORY": str(scratch)})
    assert any(scratch.glob("*/0"))
    with pytest.raises(ZeroDivisionError):
        plain_em(callback=lambda _: 1 / 0).fit(folder / "t.csv")
    assert not any(scratch.iterdir())


def test_text_is_parsed_once(folder, monkeypatch):
    parses, parse = [], text._parse
    monkeypatch.setattr(text, "_parse", lambda *arguments: parses.append(1) or parse(*arguments))
    assert plain_em().fit(folder / "t.csv").n_passes_ == 4
    assert len(parses) == 1


def test_reading_ahead_is_bounded_by_bytes():
    begun = []
    results = map_ahead(begun.append, range(100), [AHEAD_BYTES // 10] * 100)
    for n_taken, _ in enumerate(results):
        wait_until(lambda n=n_taken: len(begun) >= min(n + 10, 100))
        assert len(begun) <= n_taken + 10


def test_only_failed_requests_are_made_again(web, monkeypatch, caplog):
    monkeypatch.setattr(retries, "_DELAYS", (0,))
    web.requests()
    assert_array_equal(read(f"{web.url}/flaky/plain.zarr?{SIGNATURE}"), ROWS)
    assert set(chunk_requests(web).values()) == {2}
    assert "503" in caplog.text and "SECRET" not in caplog.text


def test_secrets_stay_out_of_errors_and_files(web, folder, tmp_path):
    secret = web.url.replace("//", "//me:SECRET@")
    for name in "plain/none.zarr", "signed/plain.zarr", "plain/none.csv", "signed/t.parquet", "plain/*.csv":
        with pytest.raises(OSError) as raised:
            read(f"{secret}/{name}?token=SECRET")
        assert "SECRET" not in "".join(traceback.format_exception(raised.value, limit=0))
    model = plain_em(checkpoint=tmp_path / "checkpoint").fit(f"{secret}/signed/plain.zarr?{SIGNATURE}")
    model.save(tmp_path / "model")
    assert not any(b"SECRET" in (tmp_path / name).read_bytes() for name in ("checkpoint", "model"))
    model.save(f"{secret}/plain/model.npz?token=SECRET")
    assert_same_bits(daskem.load(link(web, "signed", "model.npz")), model)


def test_a_rewritten_parquet_file_is_noticed(web, folder):
    FRAME.to_parquet(folder / "u.parquet", compression=None)
    rows = daskem.open(link(web, "plain", "u.parquet"))
    (2 * FRAME).to_parquet(folder / "u.parquet", compression=None)
    with pytest.raises(ValueError, match="changed after it was opened"):
        read(rows)


def test_a_lazy_array_of_a_remote_store_is_fetched_once(web):
    array = dask.array.from_zarr(link(web, "plain", "plain.zarr"))
    web.requests()
    plain_em().fit(array)
    assert set(chunk_requests(web).values()) == {1}


@pytest.mark.parametrize("protocol", ["s3", "memory"])
def test_everything_lives_in_the_bucket(s3_server, bucket, protocol, tmp_path):
    root, options = bucket.replace("s3", protocol, 1), s3_server.s3_options if protocol == "s3" else {}
    filesystem, local = fsspec.filesystem(protocol, **options), write_store(tmp_path / "x.zarr", ROWS, 50_000)
    filesystem.put(str(local), f"{root}/x.zarr", recursive=True)
    rows = daskem.open(f"{root}/x.zarr", storage_options=options)
    plain_em(checkpoint=f"{root}/checkpoint", callback=lambda progress: progress.iteration == 1).fit(rows)
    iterations = []
    model = plain_em(checkpoint=f"{root}/checkpoint", callback=lambda now: iterations.append(now.iteration)).fit(rows)
    assert iterations == [2, 3]
    model.save(f"{root}/model.npz", storage_options=options)
    assert_same_bits(daskem.load(f"{root}/model.npz", storage_options=options), plain_em().fit(local))

    model.write(rows, f"{root}/out.zarr")
    model.write(rows, f"{root}/out.zarr", labels_only=True, overwrite=True)
    model.write(rows, f"{root}/out.parquet")
    daskem.convert(daskem.open(f"{root}/out.parquet", storage_options=options), f"{root}/copy.zarr")
    for name in "out.zarr", "copy.zarr":
        assert_array_equal(read(f"{root}/{name}", storage_options=options)[:, 0], model.predict(ROWS))
    for name, refusal in ("x.zarr", "is the input"), ("x.zarr/c/y", "lies inside"), ("out.zarr", "exists"):
        with pytest.raises(ValueError, match=refusal):
            model.write(rows, f"{root}/{name}")
    with pytest.raises(FileExistsError):
        model.save(f"{root}/out.parquet", storage_options=options)
    filesystem.invalidate_cache()
    names = {name.rpartition("/")[2] for name in filesystem.ls(root, detail=False)}
    assert names == {"x.zarr", "checkpoint", "model.npz", "out.zarr", "out.parquet", "copy.zarr"}
    assert not filesystem.exists(f"{root}/out.zarr/label")


def test_a_reader_never_sees_half_a_store(s3_server, bucket):
    def fail(block, block_id):
        return block if block_id[0] < 3 else 1 / 0

    model, options = plain_em().fit(ROWS), {"storage_options": s3_server.s3_options}
    s3_server.requests()
    model.write(ROWS, f"{bucket}/out.zarr", **options)
    published = [each for each in s3_server.requests() if "/out.zarr/" in each]
    assert published[-1].endswith("out.zarr/zarr.json")
    assert max(n for n, each in enumerate(published) if "/c/" in each) < published.index(
        next(each for each in published if each.endswith("zarr.json"))
    )
    broken = dask.array.from_array(-ROWS, (50_000, 3)).map_blocks(fail, meta=ROWS[:0])
    with pytest.raises(ZeroDivisionError):
        model.write(broken, f"{bucket}/out.zarr", overwrite=True, **options)
    assert_array_equal(read(f"{bucket}/out.zarr/label", **options)[:, 0], model.predict(ROWS))


def test_a_folder_is_listed_anew(s3_server, bucket):
    for number in 1, 2:
        FRAME.to_parquet(f"{bucket}/table/{number}.parquet", storage_options=s3_server.s3_options | {"anon": False})
        assert daskem.open(f"{bucket}/table", storage_options=s3_server.s3_options).shape == (number * len(FRAME),)


def test_the_command_with_credentials_in_the_environment_alone(s3_server, bucket):
    FRAME.to_csv(f"{bucket}/table/1.csv", index=False, storage_options=s3_server.s3_options)
    environment = {"AWS_ENDPOINT_URL": s3_server.url, "AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    for arguments in (
        ["fit", f"{bucket}/table", "-k", 2, "-o", f"{bucket}/m.npz", "--checkpoint", f"{bucket}/c"],
        ["predict", f"{bucket}/m.npz", f"{bucket}/table", "-o", f"{bucket}/out.zarr"],
    ):
        ended = run_python("-m", "daskem", *arguments, environment=environment)
        assert (ended.returncode, "Unclosed" in ended.stderr) == (0, False), ended.stderr
    assert set(read(f"{bucket}/out.zarr/label", storage_options=s3_server.s3_options).flat) == {0, 1}
