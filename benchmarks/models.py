"""Scoring, the other families and HMMs, beside their peers."""

import numpy as np

from benchmarks.harness import best_time, installed, isolated, iteration_time, print_table, times
from benchmarks.rivals import HMMLEARN, PEERS, make_rows, rival


def _iteration(library, model):
    n_rows, n_features, n_components = 300_000, 12, 10
    X, contestant = make_rows(model, n_rows, n_features, n_components), rival(library, model, n_components, n_features)
    return iteration_time(lambda n: contestant.fit(X, n), 20 if library == "daskem" else 3) / n_rows * 1e9


def families():
    def row(model):
        ours = isolated(_iteration, "daskem", model)
        theirs = {peer: isolated(_iteration, peer, model) for peer in PEERS[model] if installed(peer)}
        listed = ", ".join(f"{peer} {each:,.0f}" for peer, each in theirs.items())
        return model, ours, listed, times(min(theirs.values()) / ours) if theirs else None

    rows = map(row, ("student-t", "bernoulli", "categorical", "poisson"))
    print_table("An iteration at D=12, K=10, in ns a row", ["family", "daskem", "peers", "speed"], rows)


def _mixture_times(library, model):
    X, contestant = make_rows(model, 400_000, 16, 16), rival(library, model, 16, 16)
    iteration = iteration_time(lambda n: contestant.fit(X, n), 10 if library == "daskem" else 2)
    methods = "predict", "predict_proba", "score_samples", "score"
    return [iteration, *(best_time(lambda name=name: getattr(contestant, name)(X), 5, 0.5) for name in methods)]


def scoring():
    def row(model):
        ours, theirs = (isolated(_mixture_times, library, model) for library in ("daskem", "sklearn"))
        return model, *(f"{a / 400_000 * 1e9:.0f} ({times(b / a)})" for a, b in zip(ours, theirs, strict=True))

    header = ["model", "iteration", "predict", "predict_proba", "score_samples", "score"]
    print_table(
        "D=16, K=16, in ns a row, and speed beside scikit-learn", header, map(row, ("gaussian", "bayesian-gaussian"))
    )


def _chain_times(library, n_rows, n_features, n_states, covariance_type, n_sequences):
    X, lengths = make_rows("gaussian-hmm", n_rows, n_features, n_states), [n_rows // n_sequences] * n_sequences
    model = (
        rival(library, "gaussian-hmm", n_states, n_features, covariance_type=covariance_type).fit(X[:20_000], 2).model
    )
    model.init_params = ""

    def fit(n_iterations):
        model.n_iter = n_iterations
        if library != "daskem":
            model.monitor_.n_iter = n_iterations
        model.fit(X, lengths)

    iteration = iteration_time(fit, 8 if library == "daskem" else 2)
    return np.array([iteration, best_time(lambda: model.predict(X, lengths), 5, 0.5)]) / n_rows * 1e9


CHAINS = [
    (1_000_000, 4, 8, "diag", 1),
    (1_000_000, 4, 8, "full", 1),
    (200_000, 16, 16, "full", 1),
    (500_000, 4, 8, "diag", 10_000),
    (200_000, 4, 32, "diag", 1),
    (200_000, 4, 64, "diag", 1),
]


def chains():
    def row(case):
        ours = isolated(_chain_times, "daskem", *case)
        # Its recursions in logs are the slower ones by far, and take minutes at many states.
        theirs = np.min([isolated(_chain_times, each, *case) for each in HMMLEARN[: 1 + (case[2] < 16)]], axis=0)
        return *case[1:], *(cell for a, b in zip(ours, theirs, strict=True) for cell in (a, b, times(b / a)))

    header = ["D", "K", "covariance", "sequences", "iteration", "hmmlearn", "speed", "Viterbi", "hmmlearn", "speed"]
    print_table("Gaussian HMMs, in ns a row", header, map(row, CHAINS))


def main():
    scoring()
    families()
    chains()
