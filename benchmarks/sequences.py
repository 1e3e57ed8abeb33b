"""The newer HMMs beside their peers, a live step, and the command's memory on many sequences and on a large raster."""

import resource
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import best_time, installed, isolated, iteration_time, print_table, timed, times
from benchmarks.memory import chain_rows
from benchmarks.rivals import make_rows, rival


def _iteration(library, model, n_rows, n_features, n_states):
    X, contestant = make_rows(model, n_rows, n_features, n_states), rival(library, model, n_states, n_features)
    return iteration_time(lambda n: contestant.fit(X, n), 20 if library == "daskem" else 3) / n_rows * 1e9


def _dynamax(n_rows, n_features, n_states):
    """Its own E-step and M-step, compiled once, in its default float32."""
    import jax
    from dynamax.hidden_markov_model import LinearAutoregressiveHMM

    X = jax.numpy.array(make_rows("autoregressive-hmm", n_rows, n_features, n_states))
    model = LinearAutoregressiveHMM(n_states, n_features)
    (params, properties), inputs = model.initialize(jax.random.key(0)), model.compute_inputs(X)
    state = model.initialize_m_step_state(params, properties)

    @jax.jit
    def step(params, X, inputs):
        sums, _ = jax.vmap(partial(model.e_step, params))(X[None], inputs[None])
        return model.m_step(params, properties, sums, state)[0]

    jax.block_until_ready(step(params, X, inputs))
    return best_time(lambda: jax.block_until_ready(step(params, X, inputs))) / n_rows * 1e9


def _iterations():
    for shape in (200_000, 4, 4), (100_000, 12, 8):
        ours, theirs = (isolated(_iteration, each, "gmm-hmm", *shape) for each in ("daskem", "hmmlearn scaling"))
        yield "GMMHMM, 3 Gaussians a state", *shape[1:], ours, "hmmlearn", theirs, times(theirs / ours)
        ours = isolated(_iteration, "daskem", "autoregressive-hmm", *shape)
        theirs = installed("dynamax") and isolated(_dynamax, *shape)
        yield "AutoregressiveHMM", *shape[1:], ours, "dynamax", theirs or None, times(theirs / ours) if theirs else None


def _live_step():
    import daskem

    model = daskem.GaussianHMM(4, random_state=0).fit(X := chain_rows(5000, 0).astype(float))
    last = model.filter(X)[-1]
    return [min(timeit.repeat(lambda: model.filter(X[:1], start=last), number=1000, repeat=5)) * 1e3]


def _write_cube(folder):
    import zarr

    cube = zarr.create_array(
        folder / "cube.zarr",
        shape=(200, 1000, 1000),
        chunks=(1, 1000, 1000),
        dtype="f4",
        dimension_names=["time", "y", "x"],
    )
    rng, states = np.random.default_rng(0), np.zeros((1000, 1000), bool)
    for date in range(200):
        states ^= rng.random(states.shape, np.float32) < 0.05
        cube[date] = 3 * states + rng.standard_normal(states.shape, np.float32)


def _write_table(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    X = chain_rows(20_000_000, 0)
    pq.write_table(pa.table({"subject": np.arange(len(X)) // 20, "a": X[:, 0], "b": X[:, 1]}), folder / "table.parquet")


def _write_raster(folder):
    import rasterio

    rng, side = np.random.default_rng(0), 22_528
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0), "width": side, "height": side}
    band = (2000 + 300 * rng.integers(4, size=(512, side)) + 80 * rng.standard_normal((4, 512, side))).astype("u2")
    with rasterio.open(folder / "scene.tif", "w", count=4, dtype="uint16", tiled=True, bigtiff="yes", **grid) as file:
        for top in range(0, side, 512):
            file.write(np.roll(band, top, axis=2), window=((top, top + 512), (0, side)))


def _commands(folder, data, options, output):
    """The largest child's memory, so this runs in a process of its own."""
    model, command = folder / "model.npz", [sys.executable, "-m", "daskem"]
    jobs = (
        ["fit", folder / data, *options.split(), "--seed", "0", "-o", model],
        ["predict", model, folder / data, "--labels-only", "-o", folder / output],
    )
    seconds = [
        timed(lambda job=job: subprocess.run([*command, *job], check=True, stdout=subprocess.DEVNULL))[0]
        for job in jobs
    ]
    return *seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6


def _raster_pass(path):
    """Nanoseconds a pixel for rasterio's read on two threads, the kernel, and a pass."""
    from concurrent.futures import ThreadPoolExecutor

    import rasterio

    import daskem

    def read(top):
        with rasterio.open(path) as file:
            return file.read(window=((top, top + 256), (0, file.width)))

    model, X = daskem.load(path.with_name("model.npz")), read(0).reshape(4, -1).T
    with ThreadPoolExecutor(2) as pool:
        bare = timed(lambda: sum(map(len, pool.map(read, range(0, 22_528, 256)))))[0] / 22_528**2 * 1e9
    kernel = best_time(lambda: model.statistics(X)) / len(X) * 1e9
    whole = timed(lambda: model.statistics(path))[0] / 22_528**2 * 1e9
    return bare, kernel, whole, times(whole / (bare + kernel))


def _jobs(folder):
    jobs = {
        "a million pixels by 200 dates, one date a chunk": (
            _write_cube,
            "cube.zarr",
            "--model gaussian-hmm -k 2 --steps time",
            "a.zarr",
        ),
        "Parquet, a million sequences of 20 steps": (
            _write_table,
            "table.parquet",
            "--model gaussian-hmm -k 4 --sequence subject",
            "b.parquet",
        ),
        "a GeoTIFF of 4 GB": (_write_raster, "scene.tif", "-k 4", "map.tif"),
    }
    for name, (write, *job) in jobs.items():
        isolated(write, folder)
        yield name, *isolated(_commands, folder, *job)


def main():
    print_table("An iteration, in ns a row", ["model", "D", "K", "daskem", "peer", "its time", "speed"], _iterations())
    print_table("Filtering one step", ["µs"], [isolated(_live_step)])
    with tempfile.TemporaryDirectory() as folder:
        print_table("From the command line", ["data", "fit, s", "labels, s", "peak MB"], _jobs(Path(folder)))
        header = ["bare read", "kernel", "pass", "to their sum"]
        print_table("The GeoTIFF, in ns a pixel", header, [isolated(_raster_pass, Path(folder, "scene.tif"))])
