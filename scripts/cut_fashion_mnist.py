"""Cuts the quickstart's sample: the first 500 training and 100 test images of each class.

    python scripts/cut_fashion_mnist.py FOLDER

FOLDER holds Fashion-MNIST's four official .gz files, as Debian's dataset-fashion-mnist installs.
"""

import argparse
from pathlib import Path

import numpy as np

from drsjax import data
from drsjax.settings import DataSettings

TARGET = Path(__file__).parents[1] / "drsjax" / "data" / "fashion_mnist_sample.npz"


def cut(images: np.ndarray, labels: np.ndarray, per_class: int) -> tuple[np.ndarray, np.ndarray]:
    chosen = np.concatenate([np.flatnonzero(labels == label)[:per_class] for label in range(10)])
    return images[chosen], labels[chosen].astype(np.uint8)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    whole = data.load(DataSettings(name="fashion_mnist", path=parser.parse_args().folder))
    x_train, y_train = cut(whole.x_train, whole.y_train, 500)
    x_test, y_test = cut(whole.x_test, whole.y_test, 100)
    names = np.array(whole.class_names)
    np.savez_compressed(
        TARGET, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, class_names=names
    )
