"""Small jobs: first use, a short script, an iteration on 1,000 rows, and one row's prediction."""

import os
import subprocess
import sys
import tempfile

from benchmarks.datasets import SEPARATED, clusters, start
from benchmarks.harness import best_time, isolated, iteration_time, print_table, timed, times

SCRIPT = """
import numpy as np
from {} import GaussianMixture
rng = np.random.default_rng(0)
X = rng.normal(size=(1000, 4)) + 4 * rng.integers(3, size=(1000, 1))
GaussianMixture(3, random_state=0).fit(X).predict(X)
"""
MODULES = "daskem", "sklearn.mixture"


def _python(*arguments, **environment):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=os.environ | environment)


def _small_jobs(module):
    kind = __import__(module, fromlist=["GaussianMixture"]).GaussianMixture
    X, means, _ = clusters(1000, 4, 3)
    options = start(means) | ({"algorithm": "em"} if module == "daskem" else {"init_params": "random_from_data"})
    iteration = iteration_time(lambda n: kind(max_iter=n, **options).fit(X), 200)
    model = kind(3).fit(clusters(1000, 4, 3, SEPARATED)[0])
    return iteration * 1e6, best_time(lambda: [model.predict(X[:1]) for _ in range(1000)], 7) * 1e3


def main():
    with tempfile.TemporaryDirectory() as cache:
        first, _ = timed(lambda: _python("-c", SCRIPT.format("daskem"), NUMBA_CACHE_DIR=cache))
    scripts = [best_time(lambda module=module: _python("-c", SCRIPT.format(module)), 7) for module in MODULES]
    iterations, predictions = zip(*(isolated(_small_jobs, module) for module in MODULES), strict=True)
    compared = {
        "a script that imports, fits and predicts, s": scripts,
        "an iteration on 1,000 rows, µs": iterations,
        "predicting one row, µs": predictions,
    }
    rows = [
        ("that script with nothing compiled yet, s", first, None, None),
        ("`daskem --help`, s", best_time(lambda: _python("-m", "daskem", "--help")), None, None),
    ]
    rows[:0] = ((name, ours, theirs, times(ours / theirs)) for name, (ours, theirs) in compared.items())
    print_table("Small jobs", ["job", "daskem", "scikit-learn", "time, to scikit-learn's"], rows)
