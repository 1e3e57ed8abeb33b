"""Fit on a distributed cluster. For a real one, use Client("tcp://host:8786") and a path that all workers see."""

from tempfile import TemporaryDirectory

import dask.array as da
from distributed import Client

import daskem


def main(n_rows=2_000_000):
    rng = da.random.default_rng(0)
    X = 5 * rng.integers(3, size=(n_rows, 1), chunks=(250_000, 1)) + rng.normal(size=(n_rows, 4), chunks=(250_000, 4))
    with (
        TemporaryDirectory() as folder,
        Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None),
    ):
        X.to_zarr(f"{folder}/rows.zarr")
        model = daskem.GaussianMixture(3, random_state=0).fit(f"{folder}/rows.zarr")  # uses the active client
        print(model)
        print("rows by label:", da.bincount(model.predict(f"{folder}/rows.zarr"), minlength=3).compute())
    return model


if __name__ == "__main__":
    main()
