"""Segment a photograph by colour: `python examples/segment_image.py [PHOTO]`, by default one of scikit-learn's."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import daskem


def main(path=None, step=1):
    image = load_sample_image("china.jpg") if path is None else np.asarray(Image.open(path).convert("RGB"))
    image = image[::step, ::step]  # (y, x, colour): every pixel is a row
    model = daskem.GaussianMixture(5, random_state=0).fit(image)

    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
    left.imshow(image)
    left.set(xlabel="column", ylabel="row")
    daskem.plot.label_map(model, image, ax=right)
    daskem.plot.save(figure, "segments.png")
    print(model)
    return model


if __name__ == "__main__":
    main(*sys.argv[1:2])
