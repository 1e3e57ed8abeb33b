"""Every kind of table gives the same rows, in bounded parts, and takes its results back."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import daskem
from daskem import open as open_table
from daskem.data import tables
from daskem.data.output.table_writer import write_table
from daskem.data.rows import Output
from daskem.data.tables import parquet, text
from daskem.data.tables.table import TextOptions
from tests.data.reading import read_all

N = 600
OUTPUTS = {"first": Output(np.float64), "copy": Output(np.float64, "feature", ["a", "b"])}


def is_table(source, storage_options=None):
    return tables.open_table(source, storage_options, TextOptions()) is not None


def echo(block, number, region):
    return {"first": block.values[:, 0], "copy": block.values}


def read(rows, field="values"):
    return getattr(read_all(rows), field)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(text, "PART_BYTES", 4000)
    monkeypatch.setattr(parquet, "PART_BYTES", 1600)
    monkeypatch.setattr(parquet, "_LARGEST_WHOLE_GROUP", 3200)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {
        "a": rng.normal(size=N),
        "site": rng.choice(["north", "south, far"], N),
        "b": pd.array([None, *rng.integers(9, size=N - 1)], "Int64"),
        "w": rng.random(N),
        "ok": rng.random(N) < 0.8,
    }
    return pd.DataFrame(columns, index=np.arange(N) * 3)


@pytest.fixture
def values(frame):
    return frame[["a", "b"]].to_numpy(float, na_value=np.nan)


KINDS = ["pandas", "dask", "t.csv", "t.tsv", "t.csv.gz", "groups.parquet", "one.parquet", "folder", "glob"]


@pytest.fixture(params=KINDS)
def source(request, frame, tmp_path):
    path = tmp_path / request.param
    match request.param:
        case "pandas":
            return frame
        case "dask":
            return dd.from_pandas(frame, npartitions=3)
        case "folder":
            dd.from_pandas(frame, npartitions=12).to_parquet(path, write_metadata_file=True)
        case "glob":
            frame[:100].to_csv(tmp_path / "part2.csv")
            frame[:0].to_csv(tmp_path / "part3.csv")
            frame[100:][frame.columns[::-1]].to_csv(tmp_path / "part10.csv")
            return str(tmp_path / "part*.csv")
        case "groups.parquet" | "one.parquet":
            frame.to_parquet(path, row_group_size=25 if request.param == "groups.parquet" else N)
        case _:
            frame.to_csv(path, sep="\t" if path.suffix == ".tsv" else ",")
    return path


def test_columns_play_their_roles(source, frame, values):
    assert is_table(source)
    rows = open_table(source, weights="w", mask="ok").attach("groups", "site").attach("weights", np.arange(N))
    assert rows.feature_names == ("a", "b")
    assert rows.in_memory or len(rows.parts) > 1
    assert_array_equal(read(rows), values)
    assert_array_equal(read(rows, "weights"), frame.w * np.arange(N))
    assert_array_equal(read(rows, "mask"), frame.ok)
    assert_array_equal(read(rows, "groups"), frame.site)


def test_features_are_picked_by_name(source, values):
    rows = open_table(source, nodata=3)
    assert_array_equal(read(rows.with_features(["b", "a"])), np.where(values == 3, np.nan, values)[:, ::-1])
    with pytest.raises(ValueError, match=r"'site' holds text.*variables="):
        read(rows)
    with pytest.raises(ValueError, match=r"lacks the columns \['z'\]"):
        rows.with_features(["a", "z"])
    with pytest.raises(ValueError, match=rf"{N}.*\(7,\)|\(7,\).*{N}"):
        read(rows.with_features(["a"]).attach("weights", np.ones(7)))


def test_results_are_written_in_order(source, frame, values, tmp_path):
    rows = open_table(source, variables=["a", "b"])
    results = rows.map(echo, OUTPUTS)
    assert isinstance(results["copy"], np.ndarray if rows.in_memory else da.Array)
    assert_array_equal(np.asarray(results["copy"]), values)
    write_table(rows, results, OUTPUTS, tmp_path / "out", "parquet")
    written = pd.read_parquet(tmp_path / "out")
    assert_array_equal(written[["copy_a", "copy_b"]], values)
    assert_array_equal(written.get("index", []), [] if rows.paths else frame.index)


@pytest.mark.parametrize("source", ["t.csv.gz", "one.parquet"], indirect=True)
def test_streams_are_read_in_any_order_and_again(source):
    rows = open_table(source, variables="a")
    expected = [part.read().values for part in rows.parts]
    for number in [2, 0, 1, 1, len(expected) - 1, 0]:
        assert_array_equal(rows.parts[number].read().values, expected[number])


def test_parts_are_read_by_other_processes(frame, values, tmp_path, monkeypatch):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(int).result() == 0  # started before the directory changes
        monkeypatch.chdir(tmp_path)
        for name, save in [("t.csv", frame.to_csv), ("t.csv.gz", frame.to_csv), ("t.pq", frame.to_parquet)]:
            save(name)
            rows = open_table(name, variables=["a", "b"])
            assert rows.paths == ((tmp_path / name).as_posix(),)
            assert max(len(pickle.dumps(part)) for part in rows.parts) < 3000
            assert_array_equal(np.concatenate([pool.submit(p.read).result().values for p in rows.parts]), values)


@pytest.mark.parametrize("source", ["t.csv", "t.csv.gz", "groups.parquet", "one.parquet"], indirect=True)
def test_a_file_that_changes_is_named(source):
    part = open_table(source, variables="a").parts[1]
    source.write_bytes(source.read_bytes()[:100])
    with pytest.raises(ValueError, match=f"{source.name} changed"):
        part.read()
    source.unlink()
    with pytest.raises(FileNotFoundError, match=f"{source.name} was deleted"):
        part.read()


def test_line_breaks_in_cells_never_split_a_row(frame, values, tmp_path):
    frame.assign(site="one\n1,2,3,4,5,6\nthree").to_csv(tmp_path / "t.csv")
    assert_array_equal(read(open_table(tmp_path / "t.csv", variables=["a", "b"])), values)
    (tmp_path / "t.csv").write_text("a,b\n" + "1,x\n" * 20_000 + '2,"' + "3,y\n" * 2000 + '"\n')
    with pytest.raises(ValueError, match="quoted cell with a line break"):
        read(open_table(tmp_path / "t.csv", variables="a"))


def test_float32_stays_float32_and_default_labels_are_not_names(tmp_path):
    frame = pd.DataFrame(np.ones((4, 2), np.float32), index=[5, 3, 9, 1])
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (frame, dd.from_pandas(frame), tmp_path / "t.parquet"):
        rows = open_table(source)
        assert (rows.feature_names, rows.n_features, read(rows).dtype) == (None, 2, np.float32)
    assert np.shares_memory(open_table(frame).whole().stored, frame.to_numpy())


def test_a_later_file_keeps_its_precision(tmp_path):
    pd.DataFrame({"a": np.float32([1])}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"a": [0.1]}).to_parquet(tmp_path / "2.parquet")
    assert read(open_table(tmp_path)).tolist() == [[1], [0.1]]


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_a_table_of_no_rows_is_written_with_its_columns(name, frame, tmp_path):
    (frame[:0].to_csv if "csv" in name else frame[:0].to_parquet)(tmp_path / name)
    rows = open_table(tmp_path / name, variables=["a", "b"])
    write_table(rows, rows.map(echo, OUTPUTS), OUTPUTS, tmp_path / "out", "csv")
    assert (tmp_path / "out").read_text() == '"first","copy_a","copy_b"\n'


@pytest.mark.parametrize("source", ["t.csv", "t.csv.gz", "one.parquet"], indirect=True)
def test_object_stores(source, values, s3_server, bucket):
    s3_options = s3_server.s3_options
    s3 = fsspec.filesystem("s3", **s3_options)
    folder = f"{bucket}/table"
    s3.put(str(source), f"{folder}/{source.name}")
    assert is_table(folder, s3_options)
    rows = open_table(folder, variables=["a", "b"], storage_options=s3_options)
    assert rows.paths == (folder, f"{folder}/{source.name}")
    assert_array_equal(read(rows), values)
    s3.pipe(rows.paths[1], source.read_bytes()[::-1])
    with pytest.raises(ValueError, match="changed after it was opened"):
        rows.parts[0].read()


def test_what_is_not_a_table(tmp_path):
    for name in ("zarr.json", "notes.csv"):
        (tmp_path / name).write_text("{}")
    assert not any(map(is_table, [tmp_path, tmp_path / "absent", "x.npy", np.ones(3), da.ones(3)]))
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        open_table(tmp_path / "absent.csv")
    (tmp_path / "t.parquet").write_text("a,b\n1,2\n3,4\n")
    with pytest.raises(ValueError, match="not Parquet"):
        open_table(tmp_path / "t.parquet")


def test_importing_loads_no_reader():
    code = "import sys, daskem.data.tables; print({'pandas', 'pyarrow', 'dask'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_files_are_read_and_written_without_pandas(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n1,5;2\n3;\n4;7\n5;1\n")
    (tmp_path / "pandas.py").write_text("raise ModuleNotFoundError('pandas', name='pandas')")
    code = """
import daskem
model = daskem.GaussianMixture(covariance_type="diag").fit("t.csv")
for name in "out.csv", "out.parquet":
    model.write("t.csv", name)
print(model.means_[0, 0], daskem.open("out.parquet").shape)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path).strip() == "3.375 (4,)"


def test_writing_reads_each_partition_once(frame, tmp_path):
    reads = []

    def load(number):
        reads.append(number)
        return frame[number * 20 : (number + 1) * 20 if number else 0].set_index("site")

    source = dd.from_map(load, range(30), meta=frame[:0].set_index("site"))
    rows = open_table(source, variables=["a", "b"])
    with dask.config.set(scheduler="sync"):
        write_table(rows, rows.map(echo, OUTPUTS), OUTPUTS, tmp_path / "out.csv", "csv")
    assert sorted(reads) == list(range(30))
    assert_array_equal(pd.read_csv(tmp_path / "out.csv").site, frame.site[20:])


@pytest.mark.parametrize("chunks", [None, (1, 4, 2), (2, 3, 2)])
@pytest.mark.parametrize("labelled", [False, True])
def test_cubes_get_index_or_coordinate_columns(chunks, labelled, tmp_path):
    cube = np.arange(24.0).reshape(3, 4, 2)
    copy = cube if chunks is None else da.from_array(cube, chunks)
    place = {"index_0": np.repeat(range(3), 4), "index_1": np.tile(range(4), 3)}
    if labelled:
        coords = {"y": [10, 20, 30], "lon": (("x", "y"), cube[..., 1].T), "crs": 0}
        copy = xr.DataArray(copy, dims=("y", "x", "feature"), coords=coords)
        place = {"y": np.repeat([10, 20, 30], 4), "x": place["index_1"], "lon": cube[..., 1].ravel()}
    write_table(daskem.open(cube), {"first": copy[..., 0], "copy": copy}, OUTPUTS, tmp_path / "out", "parquet")
    a, b = cube.reshape(12, 2).T
    expected = pd.DataFrame({**place, "first": a, "copy_a": a, "copy_b": b})
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out"), expected)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    index = pd.Index(["=1+1", "-x", "plain"], name="@name")
    rows = open_table(pd.DataFrame({"a": [-1.0, 2, 3], "b": 0.0}, index=index))
    write_table(rows, rows.map(echo, OUTPUTS), OUTPUTS, tmp_path / "out.csv", "csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written["'@name"]) == ["'=1+1", "'-x", "plain"]
    assert list(written["first"]) == [-1, 2, 3]
