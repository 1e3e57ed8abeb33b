"""The textbook's ECM for a Student-t mixture with 4 degrees of freedom, in whole-array NumPy. No peer has it."""

import numpy as np
from scipy.special import gammaln, logsumexp

DOF = 4.0


class StudentT:
    """It stops as scikit-learn's mixtures do."""

    def __init__(self, n_components, random_state, max_iter=100, tol=1e-3):
        self.n_components, self.max_iter, self.tol = n_components, max_iter, tol
        self.rng = np.random.default_rng(random_state)

    def _joint(self, X):
        roots, d = np.linalg.inv(np.linalg.cholesky(self.scales)), X.shape[1]
        distances = np.column_stack(
            [np.square((X - m) @ root.T).sum(1) for m, root in zip(self.means, roots, strict=True)]
        )
        constant = gammaln((DOF + d) / 2) - gammaln(DOF / 2) - d / 2 * np.log(DOF * np.pi)
        constants = np.log(self.weights) + np.log(roots.diagonal(axis1=1, axis2=2)).sum(1) + constant
        return constants - (DOF + d) / 2 * np.log1p(distances / DOF), (DOF + d) / (DOF + distances)

    def fit(self, X):
        k, before = self.n_components, -np.inf
        self.weights, self.means = np.full(k, 1 / k), self.rng.choice(X, k, replace=False)
        self.scales = np.tile(np.diag(X.var(axis=0)), (k, 1, 1))
        for _ in range(self.max_iter):
            joint, precisions = self._joint(X)
            scores = logsumexp(joint, axis=1, keepdims=True)
            shares = np.exp(joint - scores)
            pulls, counts = shares * precisions, shares.sum(0)
            self.weights, self.means = counts / len(X), pulls.T @ X / pulls.sum(0)[:, None]
            scatters = [((X - m).T * pull) @ (X - m) for m, pull in zip(self.means, pulls.T, strict=True)]
            self.scales = np.array(scatters) / counts[:, None, None]
            if scores.mean() - before < self.tol:
                break
            before = scores.mean()
        return self

    def predict(self, X):
        return self._joint(X)[0].argmax(axis=1)

    def score(self, X):
        return logsumexp(self._joint(X)[0], axis=1).mean()

    def sample(self, n_rows):
        """Sorted by component, as scikit-learn's are."""
        groups = zip(self.rng.multinomial(n_rows, self.weights), self.means, self.scales, strict=True)
        return np.vstack(
            [
                mean + self.rng.multivariate_normal(0 * mean, scale, n) / np.sqrt(self.rng.chisquare(DOF, (n, 1)) / DOF)
                for n, mean, scale in groups
            ]
        )
