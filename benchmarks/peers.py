"""Each library's seconds for one EM iteration of a Gaussian mixture, from unit Gaussians at `means`."""

import os

import numpy as np

from benchmarks.datasets import start
from benchmarks.harness import best_time, iteration_time, timed


def daskem(X, means, covariance_type, **fit_options):
    from daskem import GaussianMixture

    settings = start(means, covariance_type)
    return iteration_time(lambda n: GaussianMixture(max_iter=n, algorithm="em", **settings).fit(X, **fit_options), 12)


def sklearn(X, means, covariance_type):
    from sklearn.mixture import GaussianMixture

    settings, extra = start(means, covariance_type), 20 if covariance_type in ("diag", "spherical") else 4
    return iteration_time(
        lambda n: GaussianMixture(max_iter=n, init_params="random_from_data", **settings).fit(X), extra
    )


def daal4py(X, means, covariance_type):
    """Intel's oneDAL."""
    from daal4py import em_gmm

    k, d = means.shape
    unit, storage = (np.eye(d), "full") if covariance_type == "full" else (np.ones((1, d)), "diagonal")

    def fit(n_iterations):
        algorithm = em_gmm(k, maxIterations=n_iterations, accuracyThreshold=0, covarianceStorage=storage)
        result = algorithm.compute(X, np.full((1, k), 1 / k), means.copy(), [unit.copy() for _ in means])
        assert result.nIterations.item() == n_iterations

    return iteration_time(fit, 4)


def mlpack(X, means, covariance_type):
    """Its binding takes no parameters to start from, but its cost does not depend on them."""
    from mlpack import gmm_train

    options = {"diagonal_covariance": covariance_type == "diag", "kmeans_max_iterations": 1, "tolerance": 1e-300}
    return iteration_time(lambda n: gmm_train(len(means), X.copy(), max_iterations=n + 1, seed=1, **options), 2)


def pomegranate(X, means, covariance_type):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    rows, unit = torch.from_numpy(X), np.eye(X.shape[1]) if covariance_type == "full" else np.ones(X.shape[1])

    def fit(n_iterations):
        components = [Normal(torch.tensor(mean), torch.tensor(unit), covariance_type) for mean in means]
        model = GeneralMixtureModel(components, check_data=False).double()
        for _ in range(n_iterations):
            for batch in rows.split(8192):
                model.summarize(batch)
            model.from_summaries()

    return iteration_time(fit, 2)


def pyspark(X, means, covariance_type):
    """Spark ML has full covariances only, and makes its own start."""
    from pyspark.ml.clustering import GaussianMixture
    from pyspark.ml.linalg import Vectors
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.driver.host": "127.0.0.1"}
    builder = SparkSession.builder.master(f"local[{os.cpu_count()}]")
    with builder.config(map=settings | {"spark.driver.memory": "4g", "spark.log.level": "OFF"}).getOrCreate() as spark:
        frame = spark.createDataFrame([(Vectors.dense(row),) for row in X], ["features"]).cache()

        def fit(n_iterations):
            seconds, model = timed(
                lambda: GaussianMixture(k=len(means), maxIter=n_iterations, tol=0, seed=0).fit(frame)
            )
            return seconds, model.summary.numIter

        fit(3)  # for the JIT
        (short, n_short), (long, n_long) = fit(1), fit(9)
        return (long - short) / (n_long - n_short)


def gemm_rate():
    """Multiply-adds a second in float64, on all cores."""
    matrix = np.random.default_rng(0).random((3000, 3000))
    return 3000**3 / best_time(lambda: matrix @ matrix, 5)
