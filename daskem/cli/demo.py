"""A fit of generated data whose truth is known."""

import tempfile
import time
from pathlib import Path

import click
import numpy as np
import zarr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import daskem
from daskem.cli.progress import fit_bars

_WEIGHTS = np.array([0.5, 0.3, 0.15, 0.05])
_MEANS = np.array([[0.0, 0, 0], [3, 1, -1], [-1, 3, 2], [4, 4, 4]])
_DEVIATIONS = np.array([[1.0, 1, 1], [0.5, 1.5, 1], [1.2, 0.6, 0.8], [0.4, 0.4, 2]])
_CHUNK_ROWS = 250_000


def _generate(path: Path, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    store = zarr.create_array(path, shape=(n_rows, 3), chunks=(_CHUNK_ROWS, 3), dtype="float32")
    for start in range(0, n_rows, _CHUNK_ROWS):
        labels = rng.choice(len(_WEIGHTS), min(_CHUNK_ROWS, n_rows - start), p=_WEIGHTS)
        store[start : start + _CHUNK_ROWS] = rng.normal(_MEANS[labels], _DEVIATIONS[labels])


def run_demo(n_rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder, fit_bars() as callback:
        path = Path(folder, "demo.zarr")
        click.echo(f"Writing {n_rows:,} rows from {len(_WEIGHTS)} overlapping Gaussians to a zarr store")
        _generate(path, n_rows)
        began = time.perf_counter()
        model = daskem.GaussianMixture(len(_WEIGHTS), random_state=0, callback=callback).fit(path)
    click.echo(f"Fitted in {time.perf_counter() - began:.1f} s and {model.n_passes_} passes\n")
    deviations = np.sqrt(model.covariances_.diagonal(axis1=1, axis2=2))
    click.echo(f"{'':7}{'weight':>8}{'means':>24}{'deviations':>24}")
    for true, fitted in zip(*linear_sum_assignment(cdist(_MEANS, model.means_)), strict=True):
        truth = _WEIGHTS[true], *_MEANS[true], *_DEVIATIONS[true]
        fit = model.weights_[fitted], *model.means_[fitted], *deviations[fitted]
        for title, numbers in ("truth", truth), ("fit", fit):
            click.echo(f"{title:7}" + "".join(f"{number:8.3f}" for number in numbers))
