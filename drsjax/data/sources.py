"""Finds the dataset that the settings name, and says what it holds."""

from pathlib import Path
from typing import Any

from drsjax.data import npz
from drsjax.data.dataset import Dataset, fingerprint, resize
from drsjax.errors import UserError, naming
from drsjax.settings import DataSettings

_SAMPLE = Path(__file__).with_name("fashion_mnist_sample.npz")

# Classes, training images and test images.
OFFICIAL_SIZES = {
    "cifar100": (100, 50_000, 10_000),
    "tiny_imagenet": (200, 100_000, 10_000),
    "fashion_mnist_sample": (10, 5_000, 1_000),
}


def load(settings: DataSettings) -> Dataset:
    """Reads `settings.path`, or, without one, the official data, downloading it if need be."""
    path = Path(settings.path).expanduser() if settings.path else None
    if path and not path.exists():
        raise UserError(f"data.path {path} does not exist")
    if settings.name == "fashion_mnist_sample" or (path and path.suffix.lower() == ".npz"):
        with naming(path or _SAMPLE):
            return resize(npz.read(path or _SAMPLE), settings.image_size)
    from drsjax.data import builders  # An .npz needs no TFDS.

    return builders.load(settings.name, path, settings.image_size)


def describe(dataset: Dataset, name: str) -> dict[str, Any]:
    """What a run saw, for its results. `official_size` is False for a cut-down copy."""
    sizes = len(dataset.class_names), len(dataset.x_train), len(dataset.x_test)
    return {
        "name": name,
        **dict(zip(("num_classes", "num_train", "num_test"), sizes, strict=True)),
        "image_shape": list(dataset.x_train.shape[1:]),
        "official_size": sizes == OFFICIAL_SIZES[name],
        "sha256": fingerprint(dataset),
    }
