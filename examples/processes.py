"""Fit on Dask's multiprocess scheduler. Each process reads its own rows, and returns only sums."""

from tempfile import TemporaryDirectory

import dask
import numpy as np
import zarr

import daskem


def main(n_rows=2_000_000):
    rng = np.random.default_rng(0)
    X = 5 * rng.integers(3, size=(n_rows, 1)) + rng.normal(size=(n_rows, 4))
    with TemporaryDirectory() as folder, dask.config.set(scheduler="processes", num_workers=2):
        zarr.create_array(f"{folder}/rows.zarr", data=X, chunks=(n_rows // 8, 4))
        model = daskem.GaussianMixture(3, random_state=0).fit(f"{folder}/rows.zarr")
    print(model)
    return model


if __name__ == "__main__":  # without this guard, every new process would run the fit again
    main()
