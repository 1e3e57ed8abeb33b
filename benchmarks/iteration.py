"""Time for an iteration of the Gaussian mixture, beside every installed peer."""

from benchmarks import peers
from benchmarks.datasets import OVERLAPPING, SEPARATED, clusters
from benchmarks.harness import installed, isolated, print_table, times

SHAPES = [
    (2_000_000, 3, 8, "full"),
    (400_000, 16, 16, "full"),
    (60_000, 64, 32, "full"),
    (20_000, 256, 16, "full"),
    (100_000, 40, 256, "diag"),
    (60_000, 768, 33, "diag"),
]
PEERS = ["sklearn", "daal4py", "mlpack", "pomegranate", "pyspark"]
SPARK_FEATURES = 16
"""At 64 and 256 features, its time did not follow `maxIter`, so there is no rate to report."""


def nanoseconds(library, n_rows, n_features, n_components, covariance_type, spread=OVERLAPPING, change=None):
    X, means, _ = clusters(n_rows, n_features, n_components, spread)
    X, options = change(X) if change else (X, {})
    return getattr(peers, library)(X, means, covariance_type, **options) / n_rows * 1e9


def multiply_adds(n_features, n_components, covariance_type):
    """The least that a row's densities and sums take."""
    n_matrices = {"full": n_components, "tied": 1}.get(covariance_type, 0)
    return n_matrices * n_features * (n_features + 1) + (2 if n_matrices else 4) * n_components * n_features


def _rows(gemm_rate):
    for shape in SHAPES:
        n_rows, *model = shape
        ours, separated = isolated(nanoseconds, "daskem", *shape), isolated(nanoseconds, "daskem", *shape, SEPARATED)
        # The peers get fewer rows, to keep the run short.
        theirs = {
            peer: isolated(nanoseconds, peer, n_rows // (8 if peer == "pyspark" else 2), *model)
            for peer in PEERS
            if installed(peer) and (peer != "pyspark" or model[0] <= SPARK_FEATURES)
        }
        ratios = times(theirs["sklearn"] / ours), times(min(theirs.values()) / ours)
        of_gemm = f"{multiply_adds(*model) / ours * 1e9 / gemm_rate:.0%}"
        yield *model, ours, separated, *map(theirs.get, PEERS), *ratios, of_gemm


def main():
    gemm_rate = isolated(peers.gemm_rate)
    print_table(
        f"An iteration, in ns a row (GEMM reaches {2 * gemm_rate / 1e9:.0f} GFLOP/s)",
        ["D", "K", "covariance", "daskem", "separated", *PEERS, "to sklearn", "to fastest", "of GEMM"],
        _rows(gemm_rate),
    )
