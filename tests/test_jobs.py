"""Whole jobs without glue code: rasters, netCDF files, cells, surveys and embeddings."""

import anndata
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rasterio
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import Affine
from sklearn.metrics import adjusted_rand_score

import daskem
from daskem import GaussianMixture
from daskem.cli.commands import daskem_command
from daskem.data import planning

GRID = {"crs": "EPSG:32633", "transform": Affine(30.1, 0, 399_960.3, 0, -30.1, 5_300_040.7)}
COVER = np.add.outer(np.arange(70) // 25, np.arange(90) // 45) % 3
SCENE = (2000 + 900 * COVER + 50 * np.random.default_rng(0).normal(size=(3, 70, 90))).astype("u2")
SCENE[:, :6] = 0


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(planning, "PART_BYTES", 2**14)


def command(line):
    return CliRunner().invoke(daskem_command, line.split(), catch_exceptions=False).output


def raster(name, bands, **options):
    layout = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with rasterio.open(name, "w", dtype=bands.dtype, **layout, **GRID | options) as file:
        file.write(bands)
    return name


def test_a_scene_of_one_file_a_band_becomes_a_georeferenced_map():
    for scene in "LC08_2023", "LC09_2024":
        for number, band in zip((2, 4, 10), SCENE, strict=True):
            raster(f"{scene}_B{number}.TIF", band[None], nodata=0, tiled=True, blockxsize=32, blockysize=32)
    command("fit LC08*.TIF -k 3 --seed 0 -o model.npz")
    command("predict model.npz LC09*.TIF -o map.tif")
    assert daskem.load("model.npz").feature_names_in_.tolist() == ["B2", "B4", "B10"]
    with rasterio.open("map.tif") as file:
        assert (file.crs, file.transform, file.dtypes, file.nodata) == (GRID["crs"], GRID["transform"], ("uint8",), 255)
        assert file.profile["tiled"]
        assert file.colormap(1)[0] == (0, 114, 178, 255)
        labels = file.read(1, masked=True)
    assert_array_equal(labels.mask, SCENE[0] == 0)
    assert adjusted_rand_score(labels.compressed(), COVER[6:].ravel()) == 1
    command("predict model.npz LC09*.TIF -o map.zarr")
    assert rasterio.CRS.from_wkt(xr.open_zarr("map.zarr").label.attrs["_CRS"]["wkt"]) == GRID["crs"]


def test_gdal_places_a_zarr_result():
    GaussianMixture().fit(raster("scene.tif", SCENE)).write("scene.tif", "map.zarr")
    with rasterio.open('ZARR:"map.zarr":/label') as file:
        assert file.crs == GRID["crs"]
        assert file.transform.almost_equals(GRID["transform"], 1e-6)


@pytest.mark.parametrize("form", ["nodata", "mask", "alpha", "scaled", "jp2", "bucket"])
def test_what_a_raster_says_of_its_cells_counts(form, request):
    expected, options = np.where(SCENE == 0, np.nan, SCENE).transpose(1, 2, 0), {}
    bands = np.concatenate([SCENE, np.where(SCENE[:1] > 0, 65535, 0).astype("u2")]) if form == "alpha" else SCENE
    if form == "jp2":
        path, options = raster("scene.jp2", bands, driver="JP2OpenJPEG", reversible=True, quality=100), {"nodata": 0}
    else:
        declared = {"alpha": {"photometric": "RGB", "alpha": "yes"}, "mask": {}}.get(form, {"nodata": 0})
        with rasterio.open(path := raster("scene.tif", bands, **declared), "r+") as file:
            if form == "mask":
                file.write_mask(SCENE[0] > 0)
            if form == "scaled":
                file.scales, expected = (1, 0.5, 2), expected * [1, 0.5, 2]
    if form == "bucket":
        options = {"storage_options": request.getfixturevalue("s3_server").s3_options}
        fsspec.filesystem("s3", **options["storage_options"]).put_file(
            path, path := f"{request.getfixturevalue('bucket')}/scene.tif"
        )
    assert_array_equal(daskem.as_array(daskem.open(path, **options)), expected)


def test_a_band_on_another_grid_is_refused_by_name():
    paths = [
        raster("s_B2.tif", SCENE[:1]),
        raster("s_B8.tif", SCENE[:1], transform=GRID["transform"] @ Affine.translation(1, 0)),
    ]
    with pytest.raises(ValueError, match=r"s_B8\.tif is not on the grid of s_B2\.tif"):
        daskem.open(paths)
    model = GaussianMixture().fit(daskem.open(paths, variables="B2"))
    with pytest.raises(ValueError, match="is the input"):
        model.write(paths, "s_B8.tif", overwrite=True)


def ocean():
    rng, depth = np.random.default_rng(0), np.array([0.0, 50, 200, 600, 1000])
    warm = np.arange(12)[:, None, None] >= 5
    fields = {"TEMP": 4 + 20 * warm * np.exp(-depth / 300), "SALT": 34 + warm * np.exp(-depth / 500)}
    coords = {
        "time": pd.date_range("2020-01-01", periods=12, freq="MS"),
        "lat": np.arange(12.0),
        "lon": np.arange(8.0),
        "depth": depth,
    }
    noisy = {name: (list(coords), each + 0.1 * rng.normal(size=(12, 12, 8, 5))) for name, each in fields.items()}
    dataset = xr.Dataset(noisy, coords)
    return dataset.where(dataset.lon > 0)


def monthly_files():
    """Each with a packing of its own, and named so that their order is not that of time."""
    for month in range(12):
        packing = {"dtype": "i2", "scale_factor": 1e-3 + month * 1e-5, "add_offset": 20.0 + month, "_FillValue": -32767}
        ocean().isel(time=[month]).to_netcdf(f"m{7 * month % 12}.nc", encoding={"TEMP": packing, "SALT": packing})


def test_monthly_files_become_profile_classes_and_their_picture():
    monthly_files()
    command("fit m*.nc --feature-dims depth --standardize --pca 2 --per-variable -k 2 --seed 0 -o model.npz")
    command("predict model.npz m*.nc -o classes.nc --proba --tail-probability")
    command("plot model.npz m*.nc --kind profiles -o profiles.png")
    classes, model = xr.load_dataset("classes.nc"), daskem.load("model.npz")
    xr.testing.assert_equal(classes.label, model.predict(ocean()).where(ocean().lon > 0))
    assert classes.probability.dims == ("time", "lat", "lon", "component")
    described, warm = model.profiles("m*.nc"), int(classes.label[0, -1, -1])
    assert described["size"][warm] == 12 * 7 * 7
    rows = ocean().TEMP.isel(lat=slice(5, None))
    for name, expected in ("mean", rows.mean), ("std", rows.std), ("50%", rows.median):
        assert_allclose(described.TEMP.sel(component=warm, statistic=name), expected(["time", "lat", "lon"]), atol=0.01)
    temperature, salinity = daskem.plot.profiles(model, ocean())
    assert (temperature.get_xlabel(), salinity.get_xlabel(), temperature.get_ylim()) == ("TEMP", "SALT", (1000, 0))
    without_salt = daskem.open(ocean()[["TEMP"]], absent_features="missing")
    xr.testing.assert_equal(model.predict(without_salt), model.predict(ocean()))
    with pytest.raises(ValueError, match="lacks the features"):
        model.predict(ocean()[["TEMP"]])


def test_monthly_files_are_a_cube_of_sequences():
    monthly_files()
    rows = daskem.open("m*.nc", feature_dims="depth", steps="time")
    model = daskem.GaussianHMM(2, preprocess=daskem.Preprocess(pca=2), random_state=0).fit(rows)
    assert_allclose(model.transmat_.diagonal(), 1, atol=1e-3)
    assert daskem.plot.label_map(model, rows, [3]).get_title() == "time = 2020-04-01"


def test_files_of_casts_without_a_coordinate_keep_their_order():
    casts = xr.Dataset({"TEMP": (("cast", "depth"), np.arange(20.0).reshape(10, 2))}, {"depth": [0, 10]})
    casts.isel(cast=slice(3)).to_netcdf("a.nc"), casts.isel(cast=slice(3, None)).to_netcdf("b.nc")
    assert_array_equal(daskem.as_array(daskem.open(["a.nc", "b.nc"], feature_dims="depth")), casts.TEMP)


def test_a_survey_becomes_latent_classes_with_errors():
    rng = np.random.default_rng(0)
    agrees = rng.random((500, 4)) < np.where(np.arange(500) % 2, 0.85, 0.15)[:, None]
    pd.DataFrame(np.where(agrees, "agree", "disagree"), columns=list("abcd")).to_csv("survey.csv", index=False)
    printed = command("fit survey.csv --model categorical -k 2 --bootstrap 20 --seed 0")
    assert "probabilities[1, d = disagree]" in printed
    assert "standard error" in printed


def embeddings():
    kinds = np.arange(400) % 2
    return (np.random.default_rng(0).normal(size=(400, 12)) + 3 * kinds[:, None]).astype("f4"), kinds


@pytest.mark.parametrize("list_type", [pa.list_(pa.float32()), pa.list_(pa.float32(), 12)], ids=str)
def test_embeddings_in_a_bucket_become_labels(list_type, bucket, s3_server):
    (vectors, kinds), ids = embeddings(), [None, *range(2**60, 2**60 + 399)]
    table = pa.table({"id": ids, "vector": pa.array([*vectors[:-1], vectors[-1] * np.nan], list_type)})
    pq.write_table(
        table,
        f"{bucket[5:]}/e.parquet",
        row_group_size=150,
        filesystem=(s3 := fsspec.filesystem("s3", **s3_server.s3_options)),
    )
    rows = daskem.open(f"{bucket}/e.parquet", variables="vector", storage_options=s3_server.s3_options)
    daskem.FactorMixture(2, 1, random_state=0).fit(rows).write(rows, f"{bucket}/labels.parquet", keep="id")
    written = pq.read_table(f"{bucket[5:]}/labels.parquet", filesystem=s3).to_pydict()
    assert (written["id"], written["label"][-1]) == (ids, -1)
    assert adjusted_rand_score(written["label"][:-1], kinds[:-1]) == 1


def test_lists_of_other_lengths_are_refused():
    with pytest.raises(ValueError, match="lists of 2 and of 3"):
        GaussianMixture().fit(pa.table({"v": [[1.0, 2], None, [1, 2, 3]]}))


@pytest.mark.parametrize("output", ["out.csv", "out.zarr", "out.nc"])
def test_kept_columns_stay_as_they_were_written(output):
    frame = pd.DataFrame({"id": ["007", "010", "1e3"], "x": [1.0, np.nan, 3]})
    frame.to_csv("in.csv", index=False)
    command("fit in.csv --variables x -k 1")
    command(f"predict model.npz in.csv --keep id,x -o {output}")
    written = pd.read_csv(output, dtype={"id": str}) if output == "out.csv" else xr.open_dataset(output)
    assert list(written["id"].values) == ["007", "010", "1e3"]
    assert_array_equal(written["x"], frame.x)


@pytest.mark.parametrize("stored", [False, True])
def test_cells(stored):
    vectors, kinds = embeddings()
    annotations = pd.DataFrame(
        {"sample": pd.Categorical(np.array(["a", "b"])[kinds])}, pd.Index([f"cell{n}" for n in range(400)], object)
    )
    cells = anndata.AnnData(obs=annotations, obsm={"X_pca": vectors})
    if stored:
        cells.write_h5ad("cells.h5ad")
    rows = daskem.open("cells.h5ad" if stored else cells, variables="obsm/X_pca")
    GaussianMixture(2, random_state=0).fit(rows).write(
        "cells.h5ad" if stored else cells, "out.csv", keep=["obs_names", "sample"]
    )
    written = pd.read_csv("out.csv")
    assert (written.obs_names[399], adjusted_rand_score(written["sample"], written.label)) == ("cell399", 1)


def test_training_pixels_become_a_classified_map():
    raster("scene.tif", SCENE, nodata=0)
    raster("training.tif", np.where(np.arange(90) % 5, 0, 10 + 10 * COVER).astype("u1")[None], nodata=0)
    command("fit scene.tif --classes training.tif -k 1")
    command("predict model.npz scene.tif -o map.tif")
    with rasterio.open("map.tif") as file:
        assert_array_equal(file.read(1)[6:], 10 + 10 * COVER[6:])


def test_north_is_up_on_a_curvilinear_grid():
    latitudes = np.add.outer(np.arange(70.0), np.arange(90) / 9)
    grid = xr.DataArray(SCENE, dims=("band", "j", "i"), coords={"nav_lat": (("j", "i"), latitudes)})
    model = GaussianMixture(2, random_state=0).fit(grid)
    assert not daskem.plot.label_map(model, grid).yaxis_inverted()
    assert daskem.plot.label_map(model, grid[:, ::-1]).yaxis_inverted()
