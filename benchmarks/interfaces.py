"""Every model through every interface, on small and large data, beside the fastest peer that has it."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import best_time, installed, isolated, iteration_time, print_table, timed, times
from benchmarks.rivals import PEERS, SETTINGS, fitted_by_default, make_rows, rival, to_convergence

SIZES = [(3_500, 7, 4), (160_000, 9, 6)]
METHODS = ["predict", "score", "sample"]
ROOT = Path(__file__).parents[1]


def _methods(library, model, n_rows, n_features, n_components):
    """Seconds for an iteration and for each method."""
    X, contestant = make_rows(model, n_rows, n_features, n_components), rival(library, model, n_components, n_features)
    extra = 50 if n_rows < 10_000 else 20 if library == "daskem" else 3
    seconds = [iteration_time(lambda n: contestant.fit(X, n), extra)]
    for name in METHODS:
        # hmmlearn samples row by row in Python, so fewer rows tell its rate.
        size = min(n_rows, 5000) if name == "sample" and library.startswith("hmmlearn") else n_rows
        method, argument = getattr(contestant, name), size if name == "sample" else X
        method(10 if name == "sample" else X[:10])  # compiles
        seconds.append(best_time(lambda m=method, a=argument: m(a), 7, 0.3) * n_rows / size)
    return seconds


def _selected(library, model, X, sizes):
    if library != "daskem":
        return [fitted_by_default(library, model, X, size).score(X) for size in sizes]
    import daskem

    return daskem.select(daskem.ESTIMATORS[model](random_state=0, **SETTINGS.get(model, {})), X, n_components=sizes)


def _command(library, model, X, n_components):
    """Seconds from a file to a saved model, in a new process. A peer gets a script."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(rows := Path(folder, "rows.npy"), X)
        saved = Path(folder, "model")
        if library == "daskem":
            words = "daskem", "fit", rows, "--model", model, "-k", n_components, "--seed", 0, "-o", saved, "--overwrite"
            words += tuple(f"--set={name}={value}" for name, value in SETTINGS.get(model, {}).items())
        else:
            words = __spec__.name, library, model, rows, n_components, saved
        command = [sys.executable, "-m", *map(str, words)]
        return best_time(lambda: subprocess.run(command, check=True, capture_output=True, cwd=ROOT), 2, 3)


def _whole_jobs(library, model, n_rows, n_features, n_components):
    """The mean log-likelihood of a default fit, and seconds for it, a converged one, a selection and a command."""
    X, sizes = make_rows(model, n_rows, n_features, n_components), range(n_components - 1, n_components + 2)
    fitted_by_default(library, model, X[:1000], 2)
    first, fitted = timed(lambda: fitted_by_default(library, model, X, n_components))
    default = best_time(lambda: fitted_by_default(library, model, X, n_components)) if first < 1 else first
    strict = to_convergence(library, model, n_rows)
    return (
        float(fitted.score(X)) / (n_rows if model.endswith("hmm") else 1),
        default,
        best_time(lambda: fitted_by_default(library, model, X, n_components, **strict)) if strict else default,
        best_time(lambda: _selected(library, model, X, sizes)),
        _command(library, model, X, n_components),
    )


def _cases():
    for model, peers in PEERS.items():
        for size in SIZES:
            yield model, [peer for peer in peers if installed(peer.split()[0])], size


def _compared(ours, *theirs):
    milliseconds = f"{ours * 1e3:,.0f}" if ours >= 0.1 else f"{ours * 1e3:.2g}" if ours < 0.01 else f"{ours * 1e3:.0f}"
    return f"{milliseconds} ({times(min(theirs) / ours)})" if theirs else milliseconds


def _rows():
    for model, peers, size in _cases():
        methods = [isolated(_methods, library, model, *size) for library in ("daskem", *peers)]
        # StepMix's default fits take minutes, and so do hmmlearn's of mixtures on the large input.
        first = [] if model == "gmm-hmm" and size != SIZES[0] else [peer for peer in peers[:1] if peer != "stepmix"]
        levels, *jobs = zip(*(isolated(_whole_jobs, each, model, *size) for each in ("daskem", *first)), strict=True)
        cells = (_compared(*seconds) for seconds in (*zip(*methods, strict=True), *jobs))
        peer, gain = (first[0].split()[0], f"{levels[0] - levels[1]:+.3f}") if first else (None, None)
        yield model, size[0], peer, *cells, gain


def main():
    jobs = "default fit", "converged fit", "select", "command"
    header = ["model", "rows", "peer", "iteration", *METHODS, *jobs, "gain a row"]
    print_table("Every interface: milliseconds, and speed beside the fastest peer", header, _rows())


if __name__ == "__main__":  # the script that a peer's user would write
    library, model, rows, n_components, saved = sys.argv[1:]
    Path(saved).write_bytes(pickle.dumps(fitted_by_default(library, model, np.load(rows), int(n_components))))
