"""Decodes image files, and brings images to one size."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing.pool import ThreadPool

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from drsjax.data.dataset import Dataset, check_size
from drsjax.data.files import File
from drsjax.errors import UserError

# Pillow can't decode HEIF. It is listed so that such photos are refused, not passed over.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".pnm", ".ppm", ".jp2", ".avif", ".heic", ".heif"),
}
_FORMATS = "JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF"

_LARGEST_SIDE = 64  # that is kept unless the user asks for more
_SMALL_SIDE = 32


def _as_array(image: Image.Image) -> np.ndarray:
    if image.mode == "F":
        return np.asarray(image, np.float64)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        values = np.asarray(image).astype(np.int64)
        high = values >> 8
        if ((values == 257 * high) | (values == 256 * high)).all() and not (high >> 8).any():
            return high.astype(np.uint8)
        return (values / 257).astype(np.float32)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))


def decode(content: bytes, name: object) -> np.ndarray:
    """The image as a viewer shows it: upright, grey or RGB, over white where it is transparent.

    White is 255: in uint8 or, for more than 8 bits of information, in float32. A file of floats
    has no fixed white, and gives float64.
    """
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        pixels = np.atleast_3d(_as_array(ImageOps.exif_transpose(image)))
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} is too large: {error}") from error
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise UserError(
            f"{name} is not a whole image file, in a format that Pillow reads"
        ) from error
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise UserError(f"{name} holds NaN or infinity")
    return pixels


def resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """A (height, width, channels) image, resampled bicubically."""
    if image.shape[:2] == (height, width):
        return image
    is_rgb = image.dtype == np.uint8 and image.shape[2] == 3
    planes = [image] if is_rgb else np.moveaxis(image, -1, 0)
    size, bicubic = (width, height), Image.Resampling.BICUBIC
    return np.dstack([np.asarray(Image.fromarray(p).resize(size, bicubic)) for p in planes])


def _side_for(shape: Sequence[int], side: int) -> int:
    """`side` or, if that is 0, the side that an image too large to keep is reduced to."""
    return side or (_LARGEST_SIDE if min(shape[:2]) > _LARGEST_SIDE else 0)


def fitted(image: np.ndarray, side: int) -> np.ndarray:
    side = _side_for(image.shape, side)
    return resized(image, side, side) if side else image


def stack(images: Iterable[np.ndarray], count: int, side: int) -> np.ndarray:
    """One array of at most `count` `fitted` images. If their sizes differ, all become square."""
    check_size(count * (side or _SMALL_SIDE) ** 2)
    found, num_bytes = [], 0
    for image in tqdm(images, "Decoding images", count, leave=False, delay=1, mininterval=1):
        found.append(image)
        check_size(num_bytes := num_bytes + image.nbytes)
    heights, widths, channels = zip(*{image.shape for image in found}, strict=True)
    size = heights[0], widths[0]
    if len({*heights}) + len({*widths}) > 2:
        size = (_SMALL_SIDE if max(*heights, *widths) < _LARGEST_SIDE else _LARGEST_SIDE,) * 2
    dtype = np.result_type(*{image.dtype for image in found})
    check_size(len(found) * size[0] * size[1] * max(channels) * dtype.itemsize)
    result = np.empty((len(found), *size, max(channels)), dtype)
    for row in reversed(result):
        row[:] = resized(found.pop(), *size)
    return result


def read(found: Sequence[File], side: int) -> np.ndarray:
    """The image files as one array. It is in colour if any of them is."""

    by_scale: dict[bool, File] = {}

    def one(file: File) -> np.ndarray:
        image = decode(file.read(), file.name)
        by_scale.setdefault(unscaled := image.dtype == np.float64, file)
        if len(by_scale) > 1:
            raise UserError(
                f"{by_scale[True].name} holds floats and {by_scale[False].name} whole numbers, "
                "so they have no common scale"
            )
        return fitted(image.astype(np.float32) if unscaled else image, side)

    def each() -> Iterator[np.ndarray]:
        # Threads gain only on large files, where Pillow works outside the interpreter's lock.
        large = sum(file.size for file in found) > 8000 * len(found)
        with ThreadPool(min(os.cpu_count() or 1, 16) if large else 1) as pool:
            yield from pool.imap(one, found, chunksize=32)

    return stack(each(), len(found), side)


def resize(dataset: Dataset, side: int, reduce_large: bool = False) -> Dataset:
    """Makes every image `side` pixels square. With 0 they stay, unless `reduce_large` applies."""
    shape = dataset.x_train.shape[1:]
    side = _side_for(shape, side) if reduce_large else side
    if side == 0 or shape[:2] == (side, side):
        return dataset
    if dataset.holds_vectors:
        raise UserError("holds feature vectors, which data.image_size can't resize")
    splits = dataset.x_train, dataset.x_test
    check_size(sum(map(len, splits)) * side**2 * splits[0][0, 0, 0].nbytes)
    x_train, x_test = (stack((fitted(i, side) for i in x), len(x), side) for x in splits)
    return dataset._replace(x_train=x_train, x_test=x_test)
