"""Brings later examples into the form that a model was trained on."""

import io
from collections.abc import Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from drsjax.data import holdout
from drsjax.data.dataset import Dataset, Images, in_float32
from drsjax.data.decoding import decoders, files, images, npz, pixels
from drsjax.data.readers import casia, folder
from drsjax.errors import UserError, naming


class Inputs(NamedTuple):
    """The form of a dataset's examples.

    Attributes:
        shape: (height, width, channels).
        encoding, from_files: The dataset's.
        padded: Whether an image keeps its proportions, on white, as CASIA's do.
    """

    shape: tuple[int, ...]
    encoding: pixels.Encoding | None
    from_files: bool
    padded: bool

    @property
    def side(self) -> int:
        """What a reader may resize to at once, or 0."""
        return self.shape[0] if self.shape[0] == self.shape[1] > 1 else 0


def of(dataset: Dataset, name: str) -> Inputs:
    padded = name == "casia" and dataset.from_files
    return Inputs(dataset.x_train.shape[1:], dataset.encoding, dataset.from_files, padded)


def _numbers(like: Inputs, x: Images, name: str, from_files: bool) -> Images:
    same_source = from_files == like.from_files
    if like.encoding:
        return pixels.as_encoded(x, name, like.encoding if same_source else (0, 255))
    if not same_source:
        kind = "image files" if like.from_files else "arrays"
        raise UserError(f"the model was trained on {kind} that are not 8-bit pixels; give {kind}")
    pixels.bounds_of(x, name)
    return pixels.as_floats(x)


def _channels(x: Images, wanted: int, name: str) -> Images:
    given = x.shape[-1]
    if given in (2, 4) and wanted in (1, 3) and (x[..., -1] == x[0, 0, 0, -1]).all():
        x = x[..., :-1]
    if (x.shape[-1], wanted) == (1, 3):
        return x.repeat(3, axis=-1)
    if (x.shape[-1], wanted) == (3, 1):
        return pixels.with_channels(x, 1)
    if x.shape[-1] != wanted:
        raise UserError(f"{name} has {given} channels, but the model takes {wanted}")
    return x


def conform(like: Inputs, x: Images, name: str, from_files: bool) -> Images:
    """`x`, with the type, size and colours of `like`."""
    height, width, channels = like.shape
    takes_vectors = (height, width) == (1, 1)
    if takes_vectors and x.shape[1:] != like.shape:
        raise UserError(f"{name} does not hold vectors of {channels} features, as the model needs")
    if x.shape[1:3] == (1, 1) and not (takes_vectors or from_files):
        raise UserError(f"{name} holds feature vectors, but the model takes images")
    x = _numbers(like, x, name, from_files)
    if like.padded:
        return np.stack([casia.centred(image, height) for image in _channels(x, 1, name)])
    if x.shape[1:3] != (height, width):
        x = np.stack([images.resized(image, height, width) for image in x])
    return np.ascontiguousarray(_channels(x, channels, name))


def from_array(like: Inputs, values: object, layout: str) -> Images:
    x = npz.as_array(values, "the input")
    if x.ndim == 3 and min(x.shape[::2]) <= 4 and x.shape[1:] != like.shape[:2]:
        raise UserError(f"the input has shape {x.shape}, like one image; add a first axis to it")
    if not x.size:
        raise UserError("the input holds no examples")
    return conform(like, pixels.channels_last(x, "the input", layout), "the input", False)


def from_file(like: Inputs, path: Path) -> Images:
    """One image, as a batch."""
    if not path.is_file():
        raise UserError(f"{path} is not a file")
    file = files.File(PurePosixPath(path), path.stat().st_size, partial(io.FileIO, path))
    image = decoders.decode(file.read(), path)
    if image.dtype == np.float64:
        image = image.astype(np.float32)
    if like.side and not like.padded:  # before any rounding, as in training
        image = images.fitted(image, like.side)
    return conform(like, image[None], str(path), True)


def read(like: Inputs, source: Path | npz.Arrays, layout: str) -> Dataset:
    """A labelled dataset in the form `like`, from arrays, an .npz, or a folder or archive."""
    from_files = isinstance(source, Path) and source.suffix.lower() != ".npz"
    notes = []

    def convert(splits: Mapping[str, Images]) -> pixels.Converted:
        conformed = [conform(like, x, name, from_files) for name, x in splits.items()]
        if like.shape[2] == 1 and max(map(pixels.num_live_channels, splits.values())) > 1:
            notes.append("The model takes grey images, so these lose their colour.")
        return conformed, like.encoding

    if isinstance(source, Path) and not source.exists():
        raise UserError(f"{source} does not exist")
    with naming(source if isinstance(source, Path) else "arrays"):
        if isinstance(source, Path) and from_files:
            with files.listing(files.on_disk(source, folder.wanted), folder.wanted) as listing:
                dataset = folder.parse(listing, like.side, convert, lone_class=True)
        else:
            arrays: npz.Arrays = npz.load(source) if isinstance(source, Path) else source
            dataset = npz.from_arrays(layout, convert, **arrays)
            dataset = dataset._replace(label_ids=npz.label_ids(arrays))
    return dataset._replace(notes=(*dataset.notes, *notes), from_files=like.from_files)


def load(like: Inputs, source: Path | npz.Arrays, layout: str, revision: int = 2) -> Dataset:
    """`read`, with a test split."""
    dataset = read(like, source, layout)
    with naming(source if isinstance(source, Path) else "arrays"):
        # The run's scaling, not the new data, says which digits matter, so all of them stay.
        return holdout.completed(dataset if revision > 1 else in_float32(dataset), revision)
