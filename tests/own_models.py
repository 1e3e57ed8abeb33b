"""A model and a family as a user writes them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

import daskem


class Lines(daskem.Record):
    weights: np.ndarray
    slopes: np.ndarray


@dataclass(frozen=True)
class Regressions(daskem.Model):
    """Lines through the origin, with unit noise."""

    n_lines: int = 2

    def initialize(self, sample, rng):
        x, y = sample.values[rng.choice(len(sample), self.n_lines)].T
        return Lines(np.full(self.n_lines, 1 / self.n_lines), y / x)

    def e_step(self, params, block):
        x, y = block.values.T
        joint = np.log(params.weights) - (y[:, None] - x[:, None] * params.slopes) ** 2 / 2 - np.log(2 * np.pi) / 2
        scores = logsumexp(joint, axis=1)
        shares = np.exp(joint - scores[:, None]) * block.weights[:, None]
        return {"n": shares.sum(axis=0), "xx": x**2 @ shares, "xy": (x * y) @ shares}, block.weights @ scores

    def m_step(self, params, statistics):
        return Lines(statistics["n"] / statistics["n"].sum(), statistics["xy"] / statistics["xx"])


def points_on_lines(n_rows=2000):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, n_rows)
    return np.c_[x, x * rng.choice([-1, 2], n_rows, p=[0.3, 0.7]) + rng.standard_normal(n_rows)]


class Exponential(daskem.Family):
    def log_density(self, params, block):
        return -block.values @ (1 / params).T - np.log(params).sum(axis=1)

    def statistics(self, params, block, responsibilities):
        return responsibilities.T @ block.values

    def maximize(self, params, statistics, counts):
        return statistics / counts[:, None]

    def sample(self, params, labels, rng):
        return rng.exponential(params[labels])
