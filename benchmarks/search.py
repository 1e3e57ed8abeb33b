"""The judge of the default fit: its shortfall from the best known sound fit, its held-out likelihood, and its time.

`python -m benchmarks.search` switches off each heuristic in turn, on the problems that are not kept aside.
"""

import json
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import xarray as xr
from sklearn import mixture

import daskem
from benchmarks.harness import REFERENCE_DATA, print_table, timed
from benchmarks.problems import KEPT_ASIDE, PROBLEMS, ocean

BEST_KNOWN = json.loads(Path(__file__).with_name("best_known.json").read_text())
"""The highest mean log-likelihood of any fit that was sound."""
CLOSE = 0.01
HEURISTICS = {
    "moves": {"engine.starts.search.Search.improved": lambda self, best, patience: best},
    "further starts": {"engine.starts.search._MOST_STARTS": 1},
    "fresh rounds": {"engine.starts.search._FRESH_ROUNDS": 0},
    "more effort where rugged": {"engine.starts.search._WORTH_LUCK": np.inf},
    "the handicap for agreeing starts": {"engine.starts.search._MOST_CHANCE": 0},
    "judging on unseen rows": {"engine.starts.starting.Starter.unseen": None},
    "optimism": {"models.mixture.Mixture.optimism": lambda *_: 0},
    "moves for clumps": {"engine.starts.starting.Starter._finely_moved": lambda self, params, handicap: params},
    "moves by neighbourhoods": {"models.starts.moves._KINDS": ("halves", "cores", "halves")},
    "moves by cores": {"models.starts.moves._KINDS": ("halves", "neighbourhoods", "halves")},
    "moves by halves": {"models.starts.moves._KINDS": ("neighbourhoods", "cores")},
    "relocating k-means' centres": {"models.starts.seeding.relocated": lambda points, weights, best, rng: best},
    "whitened starts": {"models.starts.seeding._whitened": lambda points: points},
    "starts by neighbours": {"models.hmm._WINDOWS": (1, 9, 1, 3, 1, 33)},
    "starts by running means": {"models.hmm._WINDOWS": (1, 0)},
    "stickiness": {"models.hmm._STICKINESS": 0},
}


class Outcome(NamedTuple):
    fitted: float
    held_out: float
    seconds: float
    is_sound: bool


def outcomes(problem, seeds, kind=None, **settings):
    rows, unseen = problem.split()
    for seed in seeds:
        model = (kind or daskem.ESTIMATORS[problem.model])(random_state=seed, **problem.settings, **settings)
        seconds, _ = timed(lambda model=model: model.fit(rows))
        scores = [model.score(X) / (len(X) if problem.model.endswith("hmm") else 1) for X in (rows, unseen)]
        # A covariance matrix of hardly more rows than features describes their accidents.
        has_matrices = getattr(model, "covariance_type", None) == "full" and problem.model != "bayesian-gaussian"
        least = np.min(getattr(model, "weights_", 1)) * len(rows) / (rows.shape[1] + 2 if has_matrices else 3)
        is_sound = not np.any(getattr(model, "collapsed_", False)) and (
            least > 2 or not hasattr(model, "reg_covar") or not has_matrices
        )
        yield Outcome(*scores, seconds, bool(is_sound))


def _shortfalls(problem, found):
    return np.maximum(BEST_KNOWN[problem.name] - np.array([each.fitted for each in found]), 0)


def _peer(problem):
    kinds = {"gaussian": mixture.GaussianMixture, "bayesian-gaussian": mixture.BayesianGaussianMixture}
    if problem.model in kinds and "holes" not in problem.name:
        return float(np.mean([each.held_out for each in outcomes(problem, range(10), kinds[problem.model])]))
    return None


def _ocean_rows():
    for n_components in 8, 16:
        X = ocean()
        found = [timed(partial(daskem.GaussianMixture(n_components, random_state=seed).fit, X)) for seed in range(10)]
        seconds, spread = np.mean([each[0] for each in found]), np.ptp([each[1].lower_bound_ for each in found])
        yield (
            "4 depths, complete profiles, 10 seeds",
            n_components,
            spread,
            max(each[1].n_iter_ for each in found),
            seconds,
        )
    rows = daskem.open(xr.load_dataset(REFERENCE_DATA / "levitus.nc"), feature_dims="depth")
    seconds, model = timed(lambda: daskem.GaussianMixture(8, random_state=0).fit(rows))
    yield f"20 depths with missing cells, stopped by {model.stop_reason_}", 8, None, model.n_iter_, seconds


def main():
    warnings.simplefilter("ignore")
    summary = {False: [], True: []}

    def row(problem):
        found = list(outcomes(problem, [0, *range(10)]))[1:]  # the first may compile
        shortfalls = _shortfalls(problem, found)
        (_, held_out, seconds, _) = np.mean(found, axis=0)
        theirs = _peer(problem)
        lead, n_close = None if theirs is None else held_out - theirs, int((shortfalls < CLOSE).sum())
        summary[problem.name in KEPT_ASIDE].append(
            (n_close / 10, shortfalls.mean(), np.nan if lead is None else lead, seconds)
        )
        return problem.name, n_close, shortfalls.max(), f"{held_out:.4f}", lead, seconds

    header = ["problem", "seeds within 0.01", "worst shortfall", "held out", "above scikit-learn", "seconds"]
    print_table("Default fits over 10 seeds, in nats a row", header, map(row, PROBLEMS))
    rows = [
        ("kept aside" if aside else "tuned on", len(each), *np.nanmean(each, axis=0)) for aside, each in summary.items()
    ]
    print_table(
        "Means", ["problems", "number", "within 0.01", "shortfall", "held out, above scikit-learn", "seconds"], rows
    )
    if REFERENCE_DATA.exists():
        print_table("Levitus's ocean", ["rows", "K", "worst below best", "iterations", "seconds"], _ocean_rows())


def _without(name, replacements):
    problems = [problem for problem in PROBLEMS if problem.name not in KEPT_ASIDE]
    with ExitStack() as stack:
        for target, replacement in replacements.items():
            stack.enter_context(patch(f"daskem.{target}", replacement))
        found = [list(outcomes(problem, range(3))) for problem in problems]
    shortfalls = np.array([_shortfalls(*pair) for pair in zip(problems, found, strict=True)])
    _, held_out, seconds, _ = np.mean(found, axis=(0, 1))
    return name, float((shortfalls < CLOSE).mean()), float(shortfalls.mean()), f"{held_out:.4f}", seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = (_without(name, replacements) for name, replacements in {"nothing": {}, **HEURISTICS}.items())
    print_table(
        "Without each heuristic, over 3 seeds", ["without", "within 0.01", "shortfall", "held out", "seconds"], rows
    )
