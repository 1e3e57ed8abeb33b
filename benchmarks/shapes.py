"""Shapes, types and layouts far from the headline ones, to show any cliff."""

import numpy as np

from benchmarks.harness import isolated, print_table, times
from benchmarks.iteration import multiply_adds, nanoseconds

SHAPES = [
    (1, 1, "full"), (1, 5, "full"), (2, 1024, "full"), (5, 3, "full"), (9, 7, "full"), (17, 13, "full"),
    (33, 50, "full"), (100, 1, "full"), (130, 9, "full"), (384, 5, "full"), (768, 4, "full"),
    (16, 16, "tied"), (64, 32, "tied"), (300, 10, "tied"), (16, 16, "spherical"), (64, 32, "spherical"),
    (7, 1024, "diag"), (768, 33, "diag"),
]  # fmt: skip


def in_f_order(X):
    return np.asfortranarray(X), {}


def as_int16(X):
    return X.round().astype(np.int16), {}


def as_float32(X):
    return X.astype(np.float32), {}


def with_weights(X):
    return X, {"sample_weight": np.random.default_rng(0).random(len(X))}


def with_a_tenth_missing(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X), {}


def _enough_rows(n_features, n_components, covariance_type):
    operations = multiply_adds(n_features, n_components, covariance_type) + 100 * n_components
    return int(np.clip(1e9 / operations, 12_000, 2_000_000))


def _shape_rows():
    for model in SHAPES:
        ours = isolated(nanoseconds, "daskem", _enough_rows(*model), *model)
        theirs = isolated(nanoseconds, "sklearn", max(_enough_rows(*model) // 16, 3_000), *model)
        yield *model, ours, 2 * multiply_adds(*model) / ours, theirs, times(theirs / ours)


def _variant_row(model, changes):
    plain, *changed = (nanoseconds("daskem", _enough_rows(*model), *model, change=each) for each in (None, *changes))
    return *model, plain, *(times(each / plain) for each in changed)


def _variant_rows(changes):
    models = (3, 8, "full"), (16, 16, "full"), (64, 32, "full"), (256, 4, "full"), (40, 256, "diag"), (32, 16, "tied")
    return (isolated(_variant_row, model, list(changes)) for model in models)


def main():
    header = ["D", "K", "covariance", "ns a row"]
    print_table("Other shapes", [*header, "GFLOP/s", "sklearn", "to sklearn"], _shape_rows())
    changes = {
        "float32": as_float32,
        "int16": as_int16,
        "F order": in_f_order,
        "weighted": with_weights,
        "10% missing": with_a_tenth_missing,
    }
    print_table(
        "Other inputs, as multiples of the time for float64", [*header, *changes], _variant_rows(changes.values())
    )
