"""Write a zarr store block by block, fit it, and write its labels.

    python examples/larger_than_memory.py 2000000000

takes a number of rows, at 16 bytes each on disk. Memory does not grow with it.
"""

import sys
from tempfile import TemporaryDirectory

import dask.array as da

import daskem


def main(n_rows=20_000_000):
    rng = da.random.default_rng(0)
    centres = 5 * rng.integers(3, size=(n_rows, 1), chunks=(1_000_000, 1))
    X = (centres + rng.standard_normal((n_rows, 4), chunks=(1_000_000, 4))).astype("float32")
    with TemporaryDirectory(dir=".") as folder:  # the system's temporary folder may itself be in memory
        X.to_zarr(f"{folder}/rows.zarr")
        model = daskem.GaussianMixture(3, random_state=0).fit(f"{folder}/rows.zarr")
        model.write(f"{folder}/rows.zarr", f"{folder}/labels.zarr", labels_only=True)
        print(model)
        print("rows by label:", da.bincount(da.from_zarr(f"{folder}/labels.zarr"), minlength=3).compute())
    return model


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
