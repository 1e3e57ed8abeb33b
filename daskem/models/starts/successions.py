"""Starts for an HMM from what follows what, which show states that alternate or cycle."""

import itertools

import numpy as np
from scipy.linalg import eig

from daskem.models.starts.kmeans import k_means, nearest_centre, spread_centres
from daskem.models.starts.seeding import standardised, with_every_group
from daskem.records import Array

_LEAST_CELLS, _ROWS_A_CELL = 32, 16
_FORBIDDEN = 1e-9
"""What a transition that cannot happen counts as, since a start's labels are partly wrong."""


def count_pairs(labels: Array, n_labels: int) -> Array:
    """How often each label follows each."""
    return np.bincount(labels[:-1] * n_labels + labels[1:], minlength=n_labels**2).reshape(n_labels, n_labels)


def by_neighbours(points: Array, n_states: int, rng: np.random.Generator) -> Array:
    """Cut the rows into small cells, and group the cells that have alike ones before and after them.

    The table of pairs of cells has the chain's eigenvalues, negative ones too, and their vectors place the cells.
    """
    points, ones = standardised(points), np.ones(len(points))
    n_cells = max(min(max(_LEAST_CELLS, 4 * n_states), len(points) // _ROWS_A_CELL), n_states)
    cells = nearest_centre(points, spread_centres(points, ones, n_cells, rng))
    roots = np.sqrt(np.maximum(sizes := np.bincount(cells, minlength=n_cells), 1))
    table = count_pairs(cells, n_cells) / np.outer(roots, roots) - np.outer(roots, roots) / len(cells)
    values, *sides = eig(table, left=True)
    leading = np.argsort(-abs(values))[: n_states - 1]
    vectors = np.hstack([side[:, leading] * abs(values[leading]) for side in sides]) / roots[:, None]
    places = np.hstack([vectors.real, vectors.imag])
    tries = (k_means(places, sizes + 1e-9, spread_centres(places, sizes + 1e-9, n_states, rng), 25) for _ in range(3))
    states = nearest_centre(places, max(tries, key=lambda each: each.closeness).centres)
    return with_every_group(states[cells], n_states, rng)


def best_numbers(pairs: Array, firsts: Array, startprob: Array | None, transmat: Array | None) -> Array:
    """The state for each label under which a given chain is likeliest, as far as exchanges of two find it."""
    numbers = np.arange(len(firsts))
    log_starts = np.zeros(len(firsts)) if startprob is None else np.log(startprob + _FORBIDDEN)
    log_steps = np.zeros(pairs.shape) if transmat is None else np.log(transmat + _FORBIDDEN)

    def merit(numbers: Array) -> float:
        return float(firsts @ log_starts[numbers] + (pairs * log_steps[numbers][:, numbers]).sum())

    best, before = merit(numbers), -np.inf
    while best > before:
        before = best
        for a, b in itertools.combinations(range(len(numbers)), 2):
            trial = numbers.copy()
            trial[[a, b]] = numbers[[b, a]]
            if (value := merit(trial)) > best + 1e-9:
                best, numbers = value, trial
    return numbers
