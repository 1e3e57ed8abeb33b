"""Chains to test with, and two oracles: enumeration of every path, and hmmlearn."""

import itertools

import numpy as np
from hmmlearn import hmm as hmmlearn
from scipy.special import logsumexp

import daskem

MIXING = [0.5, 0.3, 0.2], [[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.25, 0.05, 0.7]], 2.0
CHAINS = {  # the start, the transitions, and how far apart the means are
    "mixing": MIXING,
    "left-to-right": ([1, 0, 0], [[0.99, 0.01, 0], [0, 0.99, 0.01], [0, 0, 1]], 1.0),
    "sticky and weak": ([0.2, 0.3, 0.5], np.eye(3) * (1 - 3e-9) + 1e-9, 0.05),
    "periodic": ([0.6, 0.4, 0], [[0, 1, 0], [0, 0, 1], [1, 0, 0]], 0.3),
    "underflowing": ([0.9, 0.1, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0.1, 0, 0.9]], 45.0),
}


def with_attributes(model, **attributes):
    for name, value in attributes.items():
        setattr(model, name, np.array(value, float))
    return model


def gaussian_pair(chain, covariance_type="diag", **settings):
    """Our model and hmmlearn's, at one start and with no priors."""
    startprob, transmat, spacing = CHAINS[chain]
    matrix = np.array([[1, 0.3], [0.3, 1.5]])
    covars = {
        "diag": [[1, 1.5], [0.8, 1], [1.2, 0.9]],
        "spherical": [1, 0.8, 1.2],
        "tied": matrix,
        "full": [matrix, 0.8 * matrix, np.eye(2)],
    }[covariance_type]
    settings = {"covariance_type": covariance_type, "init_params": "", "n_iter": 3} | settings
    ours = daskem.GaussianHMM(3, algorithm="em", reg_covar=0.0, tol=0, **settings)
    theirs = hmmlearn.GaussianHMM(3, covars_prior=0, covars_weight=0, tol=-np.inf, **settings)
    theirs.n_features = 2
    means = spacing * np.array([[0, 0], [1, 0.5], [2, -0.5]])
    start = {"startprob_": startprob, "transmat_": transmat, "means_": means, "covars_": covars}
    return with_attributes(ours, **start), with_attributes(theirs, **start)


def steps_for(chain, lengths, seed=0):
    """The underflowing chain gets rows in an order that it all but rules out."""
    model, rng = gaussian_pair(chain)[0], np.random.default_rng(seed)
    if chain == "underflowing":
        model.transmat_ = np.full((3, 3), 1 / 3)
    return np.concatenate([model.sample(n, rng)[0] for n in lengths])


def enumerate_paths(model, log_densities):
    """The log-likelihood, posteriors, expected transitions, best path and its log-probability."""
    n_steps, n_states = log_densities.shape
    paths = np.array(list(itertools.product(range(n_states), repeat=n_steps)))
    with np.errstate(divide="ignore"):
        logs = np.log(model.startprob_)[paths[:, 0]] + np.log(model.transmat_)[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    logs += log_densities[np.arange(n_steps), paths].sum(axis=1)
    shares, visits = np.exp(logs - logsumexp(logs)), np.eye(n_states)[paths]
    transitions = np.einsum("p,pti,ptj->ij", shares, visits[:, :-1], visits[:, 1:])
    return logsumexp(logs), np.tensordot(shares, visits, 1), transitions, paths[logs.argmax()], logs.max()


def assert_same_inference(ours, data, theirs, X, lengths=None):
    np.testing.assert_allclose(ours.score(data, lengths), theirs.score(X, lengths), rtol=1e-11)
    np.testing.assert_allclose(ours.predict_proba(data, lengths), theirs.predict_proba(X, lengths), atol=1e-8)
    (score, path), (their_score, their_path) = ours.decode(data, lengths), theirs.decode(X, lengths)
    np.testing.assert_allclose(score, their_score, rtol=1e-11)
    np.testing.assert_array_equal(path, their_path)


def assert_same_parameters(ours, theirs, names=("means_", "covars_")):
    for name in ("startprob_", "transmat_", *names):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, atol=1e-8, err_msg=name)


def sticky_steps(n_steps=2000, seed=0):
    """Two states with the means 0 and 6."""
    rng = np.random.default_rng(seed)
    states = np.cumsum(rng.random(n_steps) < 0.03) % 2
    return (6 * states + rng.standard_normal(n_steps))[:, None], states
