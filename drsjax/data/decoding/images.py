"""Reads many image files, and brings images to one size."""

import os
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing.pool import ThreadPool

import numpy as np
from PIL import Image
from tqdm import tqdm

from drsjax.data.dataset import Dataset, Images, Pixels, check_size
from drsjax.data.decoding import decoders
from drsjax.data.decoding.files import File
from drsjax.errors import UserError

# Pillow can't decode HEIF. It is listed so that such photos are refused, not passed over.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".pnm", ".ppm", ".jp2", ".avif", ".heic", ".heif"),
}

_LARGEST_SIDE = 64  # that is kept unless the user asks for more
_SMALL_SIDE = 32


def resized(image: Pixels, height: int, width: int) -> Pixels:
    """Resamples bicubically."""
    if image.shape[:2] == (height, width):
        return image
    is_rgb = image.dtype == np.uint8 and image.shape[2] == 3
    planes = [image] if is_rgb else np.moveaxis(image, -1, 0)
    size, bicubic = (width, height), Image.Resampling.BICUBIC
    return np.dstack([np.asarray(Image.fromarray(p).resize(size, bicubic)) for p in planes])


def _side_for(shape: Sequence[int], side: int) -> int:
    """`side` or, if that is 0, the side that an image too large to keep is reduced to."""
    return side or (_LARGEST_SIDE if min(shape[:2]) > _LARGEST_SIDE else 0)


def fitted(image: Pixels, side: int) -> Pixels:
    side = _side_for(image.shape, side)
    return resized(image, side, side) if side else image


def _common_size(shapes: set[tuple[int, ...]]) -> tuple[int, ...]:
    sizes = {shape[:2] for shape in shapes}
    if len(sizes) == 1:
        return sizes.pop()
    side = _SMALL_SIDE if max(map(max, sizes)) < _LARGEST_SIDE else _LARGEST_SIDE
    return side, side


def stack(images: Iterable[tuple[Pixels, bool]], count: int, side: int) -> Images:
    """One array of at most `count` `fitted` images, each given with whether it is for training.

    Those for training set the size. If theirs differ, all become square.
    """
    check_size(count * (side or _SMALL_SIDE) ** 2)
    decoded, training_shapes, num_bytes = [], set(), 0
    bar = tqdm(images, "Decoding images", count, leave=False, delay=1, mininterval=1)
    for image, trains in bar:
        decoded.append(image)
        if trains:
            training_shapes.add(image.shape)
        num_bytes += image.nbytes
        check_size(num_bytes)
    shapes = {image.shape for image in decoded}
    height, width = _common_size(training_shapes or shapes)
    channels = max(shape[2] for shape in shapes)
    dtype = np.result_type(*{image.dtype for image in decoded})
    check_size(len(decoded) * height * width * channels * dtype.itemsize)
    result = np.empty((len(decoded), height, width, channels), dtype)
    for row in reversed(result):
        row[:] = resized(decoded.pop(), height, width)
    return result


def _kind(image: Pixels) -> str:
    """Images of different kinds have no common form."""
    numbers = "floats" if image.dtype == np.float64 else "whole numbers"
    return numbers if image.shape[2] in (1, 3) else f"{image.shape[2]} bands of {numbers}"


def read(files: Sequence[File], side: int, trains: Iterable[bool] | None = None) -> Images:
    """The image files as one array, in colour if any is. `trains` marks those for training."""
    by_kind: dict[str, File] = {}

    def one(file: File) -> Pixels:
        image = decoders.decode(file.read(), file.name)
        by_kind.setdefault(_kind(image), file)
        if len(by_kind) > 1:
            first, second, *_ = (f"{by_kind[kind].name} holds {kind}" for kind in sorted(by_kind))
            raise UserError(f"{first} and {second}, so they have no common form")
        return fitted(image.astype(np.float32) if image.dtype == np.float64 else image, side)

    def each() -> Iterator[Pixels]:
        # Threads gain only on large files, where Pillow works outside the interpreter's lock.
        large = sum(file.size for file in files) > 8000 * len(files)
        with ThreadPool(min(os.cpu_count() or 1, 16) if large else 1) as pool:
            yield from pool.imap(one, files, chunksize=32)

    marks = [True] * len(files) if trains is None else trains
    return stack(zip(each(), marks, strict=True), len(files), side)


def resize(dataset: Dataset, side: int, reduce_large: bool = False) -> Dataset:
    """Makes every image `side` pixels square. With 0 they stay, unless `reduce_large` applies."""
    shape = dataset.x_train.shape[1:]
    side = _side_for(shape, side) if reduce_large else side
    if side == 0 or shape[:2] == (side, side):
        return dataset
    if dataset.holds_vectors:
        raise UserError("holds feature vectors, which data.image_size can't resize")
    x_train, x_test = dataset.x_train, dataset.x_test
    check_size((len(x_train) + len(x_test)) * side**2 * x_train[0, 0, 0].nbytes)
    x_train = stack(((fitted(image, side), True) for image in x_train), len(x_train), side)
    x_test = np.array([fitted(image, side) for image in x_test], x_train.dtype)
    x_test = x_test.reshape(-1, *x_train.shape[1:])
    return dataset._replace(x_train=x_train, x_test=x_test)
