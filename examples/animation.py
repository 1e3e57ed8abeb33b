"""Three overlapping clusters: EM's iterations as em.gif, and the fit as clusters.png."""

import matplotlib.pyplot as plt
import numpy as np

import daskem

MEANS = [[0, 0], [3, 2.5], [4.5, -1]]
COVARIANCES = [[[1, 0.6], [0.6, 1]], [[1.6, -0.5], [-0.5, 0.6]], [[0.5, 0.2], [0.2, 1.5]]]


def main(n_rows=6000, n_iterations=40):
    rng = np.random.default_rng(0)
    X = np.vstack([rng.multivariate_normal(*shape, n_rows // 3) for shape in zip(MEANS, COVARIANCES, strict=True)])

    poor_start = daskem.GaussianMixture(3, means_init=[[-2, -2], [-1, 1], [1, -1]], tol=1e-4)
    daskem.plot.animate(poor_start, X, "em.gif", n_iterations=n_iterations)

    model = daskem.GaussianMixture(3, random_state=0).fit(X)
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    daskem.plot.ellipses(model, X, ax=left).get_legend().remove()
    daskem.plot.density(model, X, ax=right)
    daskem.plot.save(figure, "clusters.png", dpi=90)
    print(model)
    return model


if __name__ == "__main__":
    main()
