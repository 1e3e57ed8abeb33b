"""Sequences as they are stored: by ids, by files, and as the pixels of a cube."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import daskem
from daskem import GaussianHMM
from daskem.data import planning
from tests.cases import run_python
from tests.chains import sticky_steps

X, LENGTHS = sticky_steps(600)[0], [250, 50, 300]
IDS = ["900000000000000001", "=b", "900000000000000002"]
FRAME = pd.DataFrame({"who": np.repeat(IDS, LENGTHS), "day": pd.date_range("2020-01-01", periods=600), "x": X[:, 0]})


@pytest.mark.parametrize("kind", [GaussianHMM, daskem.AutoregressiveHMM])
@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_a_column_of_ids_cuts_the_sequences(form, kind, tmp_path):
    for number, rows in enumerate([slice(100), slice(100, 300), slice(300, None)]):
        getattr(FRAME[rows], "to_csv" if form == "csv" else "to_parquet")(tmp_path / f"{number}.{form}", index=False)
    table, expected = FRAME if form == "frame" else tmp_path, kind(2, random_state=0).fit(X, LENGTHS)
    model = kind(2, random_state=0).fit(daskem.open(table, sequence="who", steps="day"))
    assert_allclose(model.transmat_, expected.transmat_, atol=1e-6)
    assert_allclose(model.score_sequences(table), expected.score_sequences(X, LENGTHS), rtol=1e-5)
    runs, plain = pd.DataFrame(model.segments(table)), pd.DataFrame(expected.segments(X, LENGTHS))
    assert runs.sequence.tolist() == [IDS[number] for number in plain.sequence]
    assert (pd.to_datetime(runs["last"]) - pd.to_datetime(runs["first"])).dt.days.tolist() == (
        plain.end - plain.start - 1
    ).tolist()


def test_an_id_that_comes_back_or_is_null():
    with pytest.raises(ValueError, match="Sort the rows by 'who'"):
        GaussianHMM().fit(daskem.open(FRAME.sample(frac=1, random_state=0), variables="x", sequence="who"))
    with pytest.raises(ValueError, match="no value in 'who'"):
        GaussianHMM().fit(daskem.open(FRAME.assign(who=None), variables="x", sequence="who"))


def test_several_files_must_say_what_they_are(tmp_path):
    for number, rows in enumerate(np.split(X, np.cumsum(LENGTHS)[:-1])):
        pd.DataFrame({"x": rows[:, 0]}).to_parquet(tmp_path / f"{number}.parquet")
    with pytest.raises(ValueError, match="sequence='file'"):
        GaussianHMM().fit(tmp_path)
    model = GaussianHMM(2, random_state=0).fit(daskem.open(tmp_path, sequence="file"))
    assert model.score(tmp_path) == pytest.approx(model.score(X, LENGTHS))
    assert model.score(daskem.open(tmp_path, sequence="all")) == pytest.approx(model.score(X))


def cube():
    coords = {"time": pd.date_range("2020-01-01", periods=30), "y": [4.0, 3, 2, 1], "x": np.arange(5)}
    return xr.DataArray(X.reshape(4, 5, 30).transpose(2, 0, 1), coords, name="green")


@pytest.mark.parametrize("kind", [GaussianHMM, daskem.AutoregressiveHMM])
@pytest.mark.parametrize("chunks", [None, (1, 4, 5), (30, 1, 2), (7, 3, 3)])
def test_each_pixel_of_a_cube_is_a_sequence(chunks, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "PART_BYTES", 256)
    if chunks:
        cube().to_zarr(tmp_path / "cube.zarr", encoding={"green": {"chunks": chunks}}, consolidated=False)
    stored, expected = tmp_path / "cube.zarr" if chunks else cube(), kind(2, random_state=0).fit(X, [30] * 20)
    model = kind(2, random_state=0).fit(daskem.open(stored, steps="time"))
    assert model.lower_bound_ == pytest.approx(expected.lower_bound_, abs=1e-5)
    labels = cube().copy(data=model.predict(X, [30] * 20).reshape(4, 5, 30).transpose(2, 0, 1))
    xr.testing.assert_equal(model.predict(stored).compute(), labels)
    assert_allclose(model.score_sequences(stored).sel(y=3), model.score_sequences(X, [30] * 20)[5:10])
    model.write(stored, tmp_path / "out.zarr", proba=True, filter=True)
    written = xr.open_zarr(tmp_path / "out.zarr").probability
    assert_allclose(written.sel(y=3, x=0), model.filter(X[150:180]), atol=1e-12)
    assert model.forecast(stored, 2)["means"].dims == ("y", "x", "ahead", "feature")
    last = model.segments(stored)[-1]
    assert (last["y"], last["x"], last["last"]) == (1, 4, np.datetime64("2020-01-30"))


def test_the_command_on_a_plain_cube(tmp_path):
    zarr.create_array(path := tmp_path / "cube.zarr", data=cube().values[..., None], chunks=(1, 4, 5, 1))
    for words in (
        ["fit", path, "--model", "gaussian-hmm", "-k", 2, "--steps", 0, "-o", tmp_path / "m.npz"],
        ["predict", tmp_path / "m.npz", path, "--filter", "-o", tmp_path / "out.zarr"],
    ):
        assert (done := run_python("-m", "daskem", *words)).returncode == 0, done.stderr
    expected = daskem.load(tmp_path / "m.npz").filter(X[:30])
    assert_allclose(zarr.open_group(tmp_path / "out.zarr")["probability"][:, 0, 0], expected)


def test_nested_lists_are_sequences():
    model = GaussianHMM(2, random_state=0).fit(X)
    assert_array_equal(model.score_sequences([X[:5].tolist(), X[5:8].tolist()]), model.score_sequences(X[:8], [5, 3]))
