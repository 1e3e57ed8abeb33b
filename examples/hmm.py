"""Recover the regimes of a noisy series with a hidden Markov model."""

import numpy as np

import daskem


def main(n_steps=1_000_000):
    truth = daskem.GaussianHMM(3)
    truth.startprob_ = np.ones(3) / 3
    truth.transmat_ = 0.985 * np.eye(3) + 0.005
    truth.means_, truth.covars_ = np.array([[0.0], [2.0], [5.0]]), np.array([[0.5], [1.0], [2.0]])
    series, _ = truth.sample(n_steps, random_state=0)

    model = daskem.GaussianHMM(3, random_state=0).fit(series)
    print(model)
    print("first runs (sequence, start, end, state):", model.segments(series)[:4])
    daskem.plot.save(daskem.plot.states(model, series, stop=1000), "states.png")
    return model


if __name__ == "__main__":
    main()
