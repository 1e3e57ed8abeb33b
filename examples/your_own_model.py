"""A mixture of linear regressions in plain NumPy. The last column is the response."""

import numpy as np
from scipy.special import logsumexp

import daskem


class Regressions(daskem.Model):
    def __init__(self, n_lines):
        self.n_lines = n_lines

    def initialize(self, sample, rng):
        few_rows = [sample.values[rng.integers(len(sample), size=2 * sample.n_features)] for _ in range(self.n_lines)]
        lines = np.array([np.linalg.lstsq(np.insert(rows[:, :-1], 0, 1, 1), rows[:, -1])[0] for rows in few_rows])
        ones = np.ones(self.n_lines)
        return {"weights": ones / self.n_lines, "lines": lines, "variances": ones * sample.values[:, -1].var()}

    def e_step(self, params, block):
        z = np.insert(block.values, 0, 1, axis=1)  # (1, x, y)
        errors, variances = z[:, -1:] - z[:, :-1] @ params["lines"].T, params["variances"]
        joint = np.log(params["weights"]) - 0.5 * (np.log(2 * np.pi * variances) + errors**2 / variances)
        likelihoods = logsumexp(joint, axis=1)
        shares = np.exp(joint - likelihoods[:, None]) * block.weights[:, None]
        return np.array([(z.T * share) @ z for share in shares.T]), block.weights @ likelihoods

    def m_step(self, params, moments):
        counts, xx, xy, yy = moments[:, 0, 0], moments[:, :-1, :-1], moments[:, :-1, -1], moments[:, -1, -1]
        lines = np.linalg.solve(xx, xy[..., None])[..., 0]
        variances = (yy - (lines * xy).sum(axis=1)) / counts
        if min(counts.min(), variances.min()) <= 0:  # acceleration has overshot, and will take a shorter step
            raise daskem.InvalidParameters("A line has no rows or no spread.")
        return {"weights": counts / counts.sum(), "lines": lines, "variances": variances}


def main(n_rows=200_000):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, n_rows)
    y = np.where(rng.random(n_rows) < 0.3, 1 + 2 * x, -1 - 0.5 * x) + rng.normal(0, 0.5, n_rows)
    fitted = daskem.fit(Regressions(2), np.column_stack([x, y]), random_state=0)
    print(fitted.params_)
    return fitted


if __name__ == "__main__":
    main()
