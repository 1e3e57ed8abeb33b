"""A sensor that fails on hot days: dropping those rows biases the fit, and marginalising over the holes does not."""

import numpy as np

import daskem


def main(n_rows=100_000):
    rng = np.random.default_rng(0)
    complete = rng.multivariate_normal([20, 50], [[25, -30], [-30, 100]], n_rows)  # temperature and humidity
    X = complete.copy()
    X[X[:, 0] > 22, 1] = np.nan

    model = daskem.GaussianMixture().fit(X)
    dropped = daskem.GaussianMixture(missing="drop").fit(X)
    print("true means:  ", complete.mean(axis=0))
    print("marginalised:", model.means_[0])
    print("dropped:     ", dropped.means_[0])
    print("imputed:     ", model.impute([[30, np.nan]])[0])
    print("humidity at 30 degrees has the variance", model.condition({0: 30}).covariances_.item())
    return model


if __name__ == "__main__":
    main()
