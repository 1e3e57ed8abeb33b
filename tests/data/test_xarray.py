"""xarray objects and the stores that xarray writes keep their values and their labels."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from daskem import data
from tests.data.reading import OUTPUTS, read_all, summarize

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 10.0, "_FillValue": -32768}


@pytest.fixture
def ocean():
    rng = np.random.default_rng(0)
    temp = rng.normal(10, 3, (2, 3, 4, 5)).round(2)
    temp[:, :, :2] = np.nan
    return xr.Dataset(
        {
            "temp": (("time", "depth", "y", "x"), temp, {"grid_mapping": "crs", "units": "K"}),
            "wind": (("x", "y"), rng.normal(size=(5, 4)), {"grid_mapping": "crs"}),
            "area": ("y", [1.0, 2, 3, 4]),
            "crs": ((), 0, {"crs_wkt": "WGS 84"}),
        },
        {
            "time": np.array(["2020-01-01", "2020-02-01"], "datetime64[ns]"),
            "depth": [0, 10, 20],
            "y": np.arange(4.0),
            "lon": (("y", "x"), rng.normal(size=(4, 5))),
        },
    )


def save(dataset, path, zarr_format=3):
    encoding = {"temp": {**PACKED, "chunks": (1, 1, 2, 5)}, "wind": {"_FillValue": -999.0}}
    dataset.to_zarr(path, zarr_format=zarr_format, encoding=encoding)
    return path


FORMS = {
    "memory": lambda dataset, path: dataset,
    "dask": lambda dataset, path: dataset.chunk(2),
    "format 2": lambda dataset, path: save(dataset, path, 2),
    "format 3": save,
    "not loaded": lambda dataset, path: xr.open_zarr(save(dataset, path), chunks=None),
}


@pytest.mark.parametrize("form", FORMS)
def test_features_from_variables_and_dimensions(form, ocean, tmp_path):
    ocean["wind"][0, 0] = np.nan
    rows = data.open(FORMS[form](ocean, tmp_path / "in.zarr"), feature_dims="depth", weights="area")
    assert rows.feature_names == ("temp[depth=0]", "temp[depth=10]", "temp[depth=20]", "wind")
    assert rows.in_memory == (form == "memory")
    chunk = read_all(rows)
    assert_allclose(chunk.values[..., :3], ocean.temp.transpose(..., "depth"))
    assert_allclose(chunk.values[1, ..., 3], ocean.wind.T)
    assert_array_equal(chunk.weights[1, :, 2], ocean.area)

    results = rows.map(summarize, OUTPUTS)
    expected = (ocean.temp.sum("depth", skipna=False) + ocean.wind).assign_coords(crs=ocean.crs)
    xr.testing.assert_allclose(results["total"], expected)
    assert results["total"].attrs == {"grid_mapping": "crs"}

    data.write(rows, results, OUTPUTS, tmp_path / "out.zarr")
    xr.testing.assert_identical(
        xr.open_zarr(tmp_path / "out.zarr"), xr.Dataset(results, attrs={"daskem_output": "results"})
    )

    data.convert(rows, tmp_path / "copy.zarr")
    copy = data.open(tmp_path / "copy.zarr")
    assert copy.feature_names == rows.feature_names
    assert_array_equal(read_all(copy).weights, chunk.weights)
    xr.testing.assert_identical(copy.map(summarize, OUTPUTS)["total"], results["total"])
    if form not in ("memory", "dask"):
        with pytest.raises(ValueError, match="lies inside the input"):
            data.check_destination(rows, tmp_path / "in.zarr/labels", overwrite=True)


def test_a_packed_array_is_decoded_and_its_absent_chunks_are_not_the_offset(ocean, tmp_path):
    path = save(ocean, tmp_path / "in.zarr")
    assert_allclose(read_all(data.open(path / "temp")).values, ocean.temp)
    (path / "temp/c/0/0/1/0").unlink()
    with pytest.raises(ValueError, match=r"lacks 1 of its 12 chunks.*fill value 10.0"):
        data.open(path, variables="temp")


def test_features_are_matched_by_name():
    array = xr.DataArray(np.arange(6).reshape(2, 3), {"band": ["r", "g", "b"]}, ("pixel", "band"))
    rows = data.open(array).with_features(["b", "g", "r"]).with_features(["r", "b"])
    assert rows.whole().values.tolist() == [[0, 2], [3, 5]]
    with pytest.raises(ValueError, match=r"lacks the features \['g'\]"):
        rows.with_features(["g"])


def test_labels_that_disagree(ocean):
    with pytest.raises(ValueError, match="different 'y' coordinates"):
        data.open(ocean, variables="temp", weights=ocean.area[::-1])
    with pytest.raises(ValueError, match="do not share their rows"):
        data.open(ocean.assign(bounds=(("time", "side"), np.ones((2, 2)))))
