"""Follow the regimes of a series as it arrives, and forecast them."""

import numpy as np

import daskem


def main(n_steps=100_000, n_live=500):
    truth = daskem.GaussianHMM(2)
    truth.startprob_, truth.transmat_ = np.array([0.5, 0.5]), np.array([[0.99, 0.01], [0.03, 0.97]])
    truth.means_, truth.covars_ = np.array([[0.1], [-0.5]]), np.array([[0.3], [6.0]])  # calm, and stormy
    series, states = truth.sample(n_steps + n_live, random_state=0)
    past, feed = series[:n_steps], series[n_steps:]

    model = daskem.GaussianHMM(2, random_state=0).fit(past)
    stormy, now, warnings = model.covars_.ravel().argmax(), model.filter(past)[-1], []
    for step in feed:
        now = model.filter(step[None], start=now)[-1]
        warnings.append(now[stormy] > 0.5)
    agreement = np.mean(np.array(warnings) == states[n_steps:])
    print(f"Without looking ahead, the regime was right at {agreement:.0%} of the steps")

    ahead = model.forecast(series, 30)
    for step in 1, 10, 30:
        storm, deviation = ahead["probabilities"][step - 1, stormy], ahead["variances"][step - 1, 0] ** 0.5
        print(f"In {step:2} steps: a storm with probability {storm:.2f}, and a deviation of {deviation:.2f}")
    return agreement


if __name__ == "__main__":
    main()
