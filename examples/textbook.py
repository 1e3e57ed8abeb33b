"""The seven points of Deisenroth, Faisal and Ong, Mathematics for Machine Learning, chapter 11, with their figures."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning

import daskem


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)  # these fits are cut short on purpose
    x = np.array([-3, -2.5, -1, 0, 2, 4, 5])
    model = daskem.GaussianMixture(
        3,
        algorithm="em",
        tol=0,
        reg_covar=0,
        weights_init=np.ones(3) / 3,
        means_init=[[-4], [0], [8]],
        precisions_init=1 / np.array([1, 0.2, 3]).reshape(3, 1, 1),
    )
    figure, axes = plt.subplots(2, 2, figsize=(11, 7), layout="constrained")
    for ax, n_iterations in zip(axes.flat, [0, 1, 5], strict=False):
        model.set_params(max_iter=n_iterations).fit(x)
        daskem.plot.density(model, x, ax=ax, limits=(-7, 13))
        ax.set(xlabel="x", title=f"iteration {n_iterations}: negative log-likelihood {-7 * model.lower_bound_:.4f}")
    daskem.plot.convergence(model, ax=axes[1, 1])
    daskem.plot.save(figure, "textbook.png")
    print(model)
    return model


if __name__ == "__main__":
    main()
