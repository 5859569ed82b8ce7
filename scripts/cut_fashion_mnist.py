"""Cuts the quickstart's sample: the first 500 training and 100 test images of each class.

    python scripts/cut_fashion_mnist.py FOLDER

FOLDER holds Fashion-MNIST's four official .gz files, as Debian's dataset-fashion-mnist installs.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

TARGET = Path(__file__).parents[1] / "drsjax" / "data" / "fashion_mnist_sample.npz"
CLASS_NAMES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"


def cut(folder: Path, prefix: str, per_class: int) -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    images, labels = read("images-idx3", 16).reshape(-1, 28, 28, 1), read("labels-idx1", 8)
    chosen = np.concatenate([np.flatnonzero(labels == label)[:per_class] for label in range(10)])
    return images[chosen], labels[chosen]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    source = parser.parse_args().folder
    (x_train, y_train), (x_test, y_test) = cut(source, "train", 500), cut(source, "t10k", 100)
    names = np.array(CLASS_NAMES.split(","))
    np.savez_compressed(
        TARGET, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, class_names=names
    )
