"""Finds the dataset that the settings name, and says what it holds."""

import importlib.util
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from drsjax._registry import DATASETS
from drsjax.data import holdout
from drsjax.data.dataset import Dataset, fingerprint, in_float32
from drsjax.data.decoding import images, npz, pixels
from drsjax.data.sources import reading
from drsjax.errors import UserError, local_path, naming
from drsjax.settings import DataSettings

_SAMPLE = Path(__file__).parents[1] / "fashion_mnist_sample.npz"


def _narrowed(dataset: Dataset, revision: int = 2) -> Dataset:
    """float64 stays only where it matters."""
    x = dataset.x_train
    stays = revision > 1 and x.dtype == "float64" and pixels.needs_float64(x)
    return dataset if stays else in_float32(dataset)


def from_arrays(layout: str = "auto", /, **arrays: ArrayLike) -> Dataset:
    """The dataset of `x` and `y`, or of `x_train`, `y_train`, `x_test` and `y_test`."""
    return holdout.completed(_narrowed(npz.from_arrays(layout, **arrays)))


def _from_named_arrays(settings: DataSettings, arrays: npz.Arrays) -> Dataset:
    dataset = _narrowed(npz.from_arrays(settings.layout, **arrays), settings.revision)
    return images.resize(dataset, settings.image_size, reduce_large=settings.name == "custom")


def _from_files(origin: reading.Origin, cached: bool) -> Dataset:
    # The cache's file format has no package for Windows.
    if (cached or origin.is_official) and importlib.util.find_spec("array_record"):
        from drsjax.data.sources import builders  # Only the cache needs TFDS.

        return builders.load(origin)
    return origin.read()


def load(settings: DataSettings, arrays: npz.Arrays | None = None, cached: bool = False) -> Dataset:
    """Reads `arrays` or `settings.path` or, with neither, the official data, downloading it.

    Nothing of the user's own data is written anywhere, unless `cached` asks for that.

    Raises:
        UserError: If the data is missing, damaged or too large.
    """
    name, path = settings.name, local_path(settings.path) if settings.path else None
    if path and arrays is not None:
        raise UserError("give data.path or arrays, not both")
    if path and not path.exists():
        raise UserError(f"data.path {path} does not exist")
    if arrays is None and not path and name in DATASETS and DATASETS[name].by_hand:
        raise UserError(f"{name} needs --config.data.path: {DATASETS[name].by_hand}")
    if name == "fashion_mnist_sample" and arrays is None:
        path = path or _SAMPLE
    with naming(path or (name if arrays is None else "arrays")):
        if arrays is not None:
            dataset = _from_named_arrays(settings, arrays)
        elif path and (path.suffix.lower() == ".npz" or name == "fashion_mnist_sample"):
            dataset = _from_named_arrays(settings, npz.load(path))
        else:
            dataset = _from_files(reading.Origin(name, path, settings.image_size), cached)
        dataset = holdout.completed(dataset, settings.revision)
    if name != "custom" or dataset.holds_vectors:
        return dataset
    count = pixels.num_live_channels(dataset.x_train)
    if settings.revision == 1:
        count = max(count, pixels.num_live_channels(dataset.x_test))
    x_train, x_test = (pixels.with_channels(x, count) for x in (dataset.x_train, dataset.x_test))
    return dataset._replace(x_train=x_train, x_test=x_test)


def describe(dataset: Dataset, name: str) -> dict[str, Any]:
    """What a run saw, for its results. `official_size` is None where there is no official set."""
    entry, official = DATASETS.get(name), None
    if entry and entry.num_classes:
        is_whole = entry.num_examples in (0, len(dataset.x_train) + len(dataset.x_test))
        official = is_whole and entry.num_classes == len(dataset.class_names)
    return {
        "name": name,
        "num_classes": len(dataset.class_names),
        "num_train": len(dataset.x_train),
        "num_test": len(dataset.x_test),
        "image_shape": list(dataset.x_train.shape[1:]),
        "official_size": official,
        "num_test_copies": dataset.num_test_copies,
        "sha256": fingerprint(dataset),
    }
