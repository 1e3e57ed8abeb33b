"""Independent references in plain NumPy, and data whose truth is known."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")


class Step(NamedTuple):
    scores: np.ndarray
    probabilities: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    """(K, D, D), whatever the type."""


def em_step(X, weights, means, covariances, covariance_type="full", row_weights=None):
    """One iteration from (K, D, D) covariances."""
    X = np.asarray(X, float)
    joint = np.empty((len(X), len(means)))
    for k, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
        distances = ((X - mean) * np.linalg.solve(covariance, (X - mean).T).T).sum(axis=1)
        joint[:, k] = np.log(weights[k]) - 0.5 * (distances + np.linalg.slogdet(2 * np.pi * covariance)[1])
    scores = logsumexp(joint, axis=1)
    probabilities = np.exp(joint - scores[:, None])
    shares = probabilities if row_weights is None else probabilities * row_weights[:, None]
    counts = shares.sum(axis=0)
    means = shares.T @ X / counts[:, None]
    scatters = np.array([(X - mean).T * share @ (X - mean) for mean, share in zip(means, shares.T, strict=True)])
    covariances = constrained(scatters / counts[:, None, None], counts, covariance_type)
    return Step(scores, probabilities, counts, means, covariances)


def constrained(covariances, counts, covariance_type):
    """The likeliest (K, D, D) covariances of the type."""
    identity, variances = np.eye(covariances.shape[1]), covariances.diagonal(axis1=1, axis2=2)
    return {
        "full": covariances,
        "tied": np.average(covariances, axis=0, weights=counts) + np.zeros_like(covariances),
        "diag": variances[:, None] * identity,
        "spherical": variances.mean(axis=1)[:, None, None] * identity,
    }[covariance_type]


def as_start(weights, means, covariances, covariance_type="full"):
    """Settings that start daskem or scikit-learn there."""
    precisions = np.linalg.inv(covariances)
    shaped = {
        "full": precisions,
        "tied": precisions[0],
        "diag": precisions.diagonal(axis1=1, axis2=2),
        "spherical": precisions[:, 0, 0],
    }
    return {
        "n_components": len(weights),
        "covariance_type": covariance_type,
        "weights_init": weights,
        "means_init": means,
        "precisions_init": shaped[covariance_type],
    }


def random_mixture(rng, n_components, n_features, covariance_type="full", spread=1.0):
    """Weights, means and (K, D, D) covariances. At a spread of 1 the components overlap in any dimension."""
    weights = rng.dirichlet(np.full(n_components, 10.0))
    means = rng.normal(size=(n_components, n_features)) * spread / np.sqrt(n_features)
    roots = np.eye(n_features) + rng.normal(size=(n_components, n_features, n_features)) * 0.3 / n_features
    return weights, means, constrained(roots @ roots.mT, weights, covariance_type)


def draw(rng, n_rows, weights, means, covariances):
    """Rows and their labels."""
    labels = rng.choice(len(weights), n_rows, p=weights)
    X = rng.standard_normal((n_rows, means.shape[1]))
    for k, covariance in enumerate(covariances):
        X[labels == k] = means[k] + X[labels == k] @ np.linalg.cholesky(covariance).T
    return X, labels


def blobs(n_rows, means=((0, 0), (6, 6)), seed=0):
    """Rows and their labels, from unit Gaussians of equal weight."""
    rng, means = np.random.default_rng(seed), np.asarray(means, float)
    labels = rng.integers(len(means), size=n_rows)
    return means[labels] + rng.standard_normal((n_rows, means.shape[1])), labels


def elongated(n_rows, n_components, n_features=4, seed=0):
    """Rows and their labels, from tilted clusters that are five times as long as they are wide."""
    rng = np.random.default_rng(seed)
    weights, means, _ = random_mixture(rng, n_components, n_features, spread=12)
    axes = rng.normal(size=(n_components, n_features, 1))
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    return draw(rng, n_rows, weights, means, 0.36 * (np.eye(n_features) + 24 * axes @ axes.mT))


def matching(means, reference):
    """The order of `means` that lines them up with `reference`."""
    return linear_sum_assignment(cdist(reference, means, "sqeuclidean"))[1]


def agreement(labels, truth):
    """The share of rows on which two labellings agree, however their clusters are numbered."""
    table = np.zeros((labels.max() + 1, truth.max() + 1))
    np.add.at(table, (labels, truth), 1)
    return table[linear_sum_assignment(-table)].sum() / len(labels)


def assert_same_mixture(model, reference, tolerance, shift=0.0, scale=1.0):
    """`model` is `reference` for rows that were scaled and then shifted, up to the order of components."""
    scale = np.broadcast_to(scale, reference.means_.shape[1:])
    means = (model.means_ - shift) / scale
    order = matching(means, reference.means_)
    covariances = model.covariance_matrices() / np.outer(scale, scale)
    np.testing.assert_allclose(model.weights_[order], reference.weights_, rtol=0, atol=tolerance)
    np.testing.assert_allclose(means[order], reference.means_, rtol=0, atol=tolerance)
    np.testing.assert_allclose(covariances[order], reference.covariance_matrices(), rtol=0, atol=tolerance)
