"""Finds the dataset that the settings name, and says what it holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drsjax.data import images, npz, pixels
from drsjax.data.catalog import SOURCES
from drsjax.data.dataset import Dataset, fingerprint
from drsjax.errors import UserError, naming
from drsjax.settings import DataSettings

_SAMPLE = Path(__file__).with_name("fashion_mnist_sample.npz")


def _read(settings: DataSettings, arrays: Mapping[str, Any] | None) -> Dataset:
    path = Path(settings.path).expanduser() if settings.path else None
    if path and arrays is not None:
        raise UserError("give data.path or arrays, not both")
    if path and not path.exists():
        raise UserError(f"data.path {path} does not exist")
    if settings.name == "fashion_mnist_sample" and arrays is None:
        path = path or _SAMPLE
    elif arrays is None and not (path and path.suffix.lower() == ".npz"):
        if not path and settings.name in SOURCES and (needed := SOURCES[settings.name].by_hand):
            raise UserError(f"{settings.name} needs --config.data.path: {needed}")
        from drsjax.data import builders  # Arrays need no TFDS.

        return builders.load(settings.name, path, settings.image_size)
    with naming(path or "arrays"):
        dataset = npz.from_arrays(settings.layout, **(npz.load(path) if path else arrays or {}))
        return images.resize(dataset, settings.image_size, reduce_large=settings.name == "custom")


def load(settings: DataSettings, arrays: Mapping[str, Any] | None = None) -> Dataset:
    """Reads `arrays` or `settings.path` or, with neither, the official data, downloading it."""
    dataset = _read(settings, arrays)
    if settings.name != "custom" or dataset.holds_vectors:
        return dataset
    x_train, x_test = pixels.without_idle_channels(dataset.x_train, dataset.x_test)
    return dataset._replace(x_train=x_train, x_test=x_test)


def describe(dataset: Dataset, name: str) -> dict[str, Any]:
    """What a run saw, for its results. `official_size` is None where there is no official set."""
    sizes = len(dataset.class_names), len(dataset.x_train), len(dataset.x_test)
    official = None
    if (source := SOURCES.get(name)) and source.num_classes:
        official = source.num_classes == sizes[0] and source.num_examples in (0, sum(sizes[1:]))
    return {
        "name": name,
        **dict(zip(("num_classes", "num_train", "num_test"), sizes, strict=True)),
        "image_shape": list(dataset.x_train.shape[1:]),
        "official_size": official,
        "sha256": fingerprint(dataset),
    }
