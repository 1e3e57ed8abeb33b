"""Every model through every interface, on small and large data, beside the fastest peer that has it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import best_time, installed, isolated, iteration_time, print_table, timed, times
from benchmarks.rivals import make_rows, rival

HMMLEARN = ["hmmlearn scaling", "hmmlearn log"]
PEERS = {
    "gaussian": ["sklearn"],
    "bayesian-gaussian": ["sklearn"],
    "student-t": ["numpy"],
    "bernoulli": ["pomegranate", "stepmix"],
    "categorical": ["pomegranate", "stepmix"],
    "poisson": ["pomegranate"],
    "gaussian-hmm": HMMLEARN[:1],
    "poisson-hmm": HMMLEARN[:1],
    "categorical-hmm": HMMLEARN[:1],
    "bernoulli-hmm": [],
}
SIZES = [(2_000, 5, 3), (300_000, 12, 10)]
METHODS = ["predict", "score", "sample"]


def _interfaces(library, model, n_rows, n_features, n_components):
    """Seconds for an iteration and for each method. None where the library lacks it."""
    X, contestant = make_rows(model, n_rows, n_features, n_components), rival(library, model, n_components, n_features)
    extra = 50 if n_rows < 10_000 else 20 if library == "daskem" else 3
    seconds = [iteration_time(lambda n: contestant.fit(X, n), extra)]
    for name in METHODS:
        # hmmlearn samples row by row in Python, so fewer rows tell its rate.
        size = min(n_rows, 5000) if name == "sample" and library.startswith("hmmlearn") else n_rows
        method, argument = getattr(contestant, name, None), size if name == "sample" else X
        seconds.append(method and best_time(lambda m=method, a=argument: m(a), 5, 0.5) * n_rows / size)
    return seconds


def _whole_jobs(model, n_rows, n_features, n_components):
    """Seconds, with default settings, for a fit, a selection among five sizes, and the command line's fit."""
    import daskem

    X, kind = make_rows(model, n_rows, n_features, n_components), daskem.ESTIMATORS[model]
    kind(2, random_state=0).fit(X[:20_000])
    fitting, _ = timed(lambda: kind(n_components, random_state=0).fit(X))
    sizes = range(n_components - 2, n_components + 3)
    selecting, _ = timed(lambda: daskem.select(kind(random_state=0), X, n_components=sizes))
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "rows.npy"), X)
        command = [
            sys.executable,
            "-m",
            "daskem",
            "fit",
            path,
            "--model",
            model,
            "-k",
            str(n_components),
            "--seed",
            "0",
        ]
        by_command, _ = timed(lambda: subprocess.run(command, check=True, capture_output=True, cwd=folder))
    return fitting, selecting, by_command


def _compared(ours, theirs):
    theirs = [each for each in theirs if each]
    return f"{ours * 1e3:.3g}" + (f" ({times(min(theirs) / ours)})" if theirs else "")


def _interface_rows():
    for model, peers in PEERS.items():
        peers = [peer for peer in peers if installed(peer.split()[0])]
        for size in SIZES:
            ours, *theirs = (isolated(_interfaces, library, model, *size) for library in ("daskem", *peers))
            cells = (_compared(own, others) for own, *others in zip(ours, *theirs, strict=True))
            yield (
                model,
                size[0],
                ", ".join(peer.split()[0] for peer in peers) or None,
                *cells,
                *isolated(_whole_jobs, model, *size),
            )


def interfaces():
    header = ["model", "rows", "peers", "iteration", *METHODS, "default fit, s", "select, s", "command line, s"]
    print_table("Milliseconds, and speed beside the fastest peer", header, _interface_rows())


def _iteration(library, model):
    n_rows, n_features, n_components = SIZES[-1]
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
    interfaces()
