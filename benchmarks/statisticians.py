"""Beside the packages that statisticians use. mclust is timed too where `Rscript` has it, and StepMix if installed."""

import itertools
import shutil
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

import daskem
from benchmarks.datasets import clusters, write_store
from benchmarks.harness import REFERENCE_DATA, installed, print_table, timed, times

_MCLUST = """suppressMessages(library(mclust)); X <- read.csv(commandArgs(TRUE)[1]); X$class <- NULL
cat(system.time(m <- Mclust(X, G=1:9, verbose=FALSE))[3], -m$bic)"""


def _mclust(path):
    """Its seconds and its BIC."""
    if not shutil.which("Rscript"):
        return None, None
    printed = subprocess.run(["Rscript", "-e", _MCLUST, path], capture_output=True, text=True, check=True).stdout
    return tuple(map(float, printed.split()))


def _selected(X):
    template = daskem.GaussianMixture(random_state=0)
    seconds, found = timed(lambda: daskem.select(template, X, n_components=range(1, 10), covariance_type="all"))
    best = found.best_
    return (
        f"{best.covariance_type}, {best.n_components}",
        found.table_["bic"][found.best_index_],
        best.collapsed_.any(),
        seconds,
    )


def _selections():
    published, totals = pd.read_csv(REFERENCE_DATA / "mclust/fits.csv").groupby("data").bic.min(), np.zeros(2)
    _selected(clusters(200, 3, 2)[0])  # compiles
    for name, theirs in published.items():
        model, bic, collapsed, seconds = _selected(
            pd.read_csv(path := REFERENCE_DATA / f"mclust/{name}.csv").drop(columns="class")
        )
        peer = None if name == "wdbc" else _mclust(path)[0]  # it runs for over 8 minutes there
        totals += [seconds, peer] if peer else 0
        yield name, model, f"{bic - theirs:+.1f}", collapsed, seconds, peer
    yield "those that mclust finishes", None, None, None, *totals.tolist()


def _large_selection(folder):
    X = clusters(100_000, 5, 4, 4.0)[0]
    pd.DataFrame(X).to_csv(path := folder / "rows.csv", index=False)
    (model, bic, collapsed, seconds), (peer, theirs) = _selected(X), _mclust(path)
    yield "100,000 generated rows", model, peer and f"{bic - theirs:+.1f}", collapsed, seconds, peer


def _mixed(n_rows):
    from stepmix import StepMix

    X = clusters(n_rows, 10, 4, 3.0)[0]
    X[:, 4:] = np.digitize(X[:, 4:], [-1, 0, 1])
    descriptor = {"real": {"model": "gaussian_full", "n_columns": 4}, "coded": {"model": "categorical", "n_columns": 6}}
    ours = daskem.MixedMixture(4, families={"categorical": list(range(4, 10))}, random_state=0)
    theirs = StepMix(4, measurement=descriptor, random_state=0, verbose=0, progress_bar=0)
    seconds = [timed(lambda each=each: each.fit(X))[0] for each in (ours, ours, theirs)][1:]
    return n_rows, *seconds, times(seconds[1] / seconds[0]), f"{ours.score(X) - theirs.score(X):+.5f}"


def _bootstrap(folder):
    """Components that nearly coincide need many reads, so they get few replicates."""
    for spread, n_replicates in (10.0, 200), (3.0, 6):
        path, means = folder / f"{spread}.zarr", clusters(1, 3, 3, spread)[1]
        write_store(path, 10_000_000, lambda size, seed, s=spread: clusters(size, 3, 3, s, seed)[0], 250_000)
        model = daskem.GaussianMixture(3, random_state=0).fit(path)
        seconds, found = timed(partial(daskem.bootstrap, model, path, n_replicates, random_state=0))
        yield float(pdist(means).min()), model.n_passes_, n_replicates, found.n_passes_, seconds


def main():
    warnings.simplefilter("ignore")
    header = ["data", "chosen", "BIC, to mclust's", "collapsed", "seconds", "mclust"]
    with tempfile.TemporaryDirectory() as folder:
        rows = itertools.chain(_selections() if REFERENCE_DATA.exists() else (), _large_selection(Path(folder)))
        print_table("All 14 covariance models, K from 1 to 9", header, rows)
        if installed("stepmix"):
            header = ["rows", "seconds", "StepMix", "speed", "gain a row"]
            print_table("Default fits of 4 real and 6 categorical columns", header, map(_mixed, (3500, 100_000)))
        header = ["closest means, in deviations", "the fit's reads", "replicates", "reads", "seconds"]
        print_table("The bootstrap on a store of 10 million rows", header, _bootstrap(Path(folder)))
