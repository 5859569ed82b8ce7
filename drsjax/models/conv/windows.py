"""Cuts images into overlapping windows, and adds windows back up, at the speed of a memory copy.

On CPU, XLA vectorises a gather of contiguous runs, but only while nothing else is fused into it.
Images are shaped (batch, height, width, channels). Pixel tables are NumPy constants.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from drsjax.errors import UserError


def unfused(function: Callable[..., Array], *arguments: Array) -> Array:
    """On CPU, calls `function` as a program of its own. A mere barrier does not stop fusion."""
    if jax.default_backend() != "cpu":
        return function(*arguments)
    return set_xla_metadata(jax.jit(function)(*arguments), inlineable="false")


def _runs(values: Array, starts: np.ndarray, length: int) -> Array:
    """The `length` entries of the vector `values` from each of `starts`, one run to a row."""
    if values.size > np.iinfo(np.int32).max:
        raise UserError("a layer is too large to index; lower train.batch_size or data.image_size")
    numbers = lax.GatherDimensionNumbers((1,), (), (0,))
    starts = starts.reshape(-1, 1).astype(np.int32)
    return lax.gather(values, starts, numbers, (length,), mode="promise_in_bounds")


def take(x: Array, pixels: np.ndarray) -> Array:
    """A row of channels for each of `pixels`."""
    channels = x.shape[-1]
    return unfused(lambda x: _runs(x, pixels * channels, channels), x.ravel())


def add_up(rows: Array, pixels: np.ndarray, wanted: np.ndarray) -> Array:
    """For each pixel in `wanted`, the sum of the `rows` that `take` would have filled from it."""
    order = np.argsort(pixels, axis=None, kind="stable")
    first, last = np.searchsorted(pixels.ravel()[order], [wanted.ravel(), wanted.ravel() + 1])
    channels = rows.size // pixels.size

    def total(rows: Array) -> Array:
        terms = []
        for rank in range(max((last - first).max(), 1)):
            present = first + rank < last
            term = _runs(rows, order[np.where(present, first + rank, 0)] * channels, channels)
            terms.append(term if present.all() else term * present[:, None].astype(rows.dtype))
        return sum(terms[1:], terms[0])

    return unfused(total, rows.ravel()).reshape(*wanted.shape, channels)


def pad(x: Array, padding: int, height: int, width: int) -> Array:
    """Puts each image `padding` pixels from the corner of zeros of `height` and `width`."""
    rows = padding, height - x.shape[1] - padding
    columns = padding, width - x.shape[2] - padding
    return unfused(lambda x: jnp.pad(x, ((0, 0), rows, columns, (0, 0))), x)


def pixel_ids(batch: int, height: int, width: int) -> np.ndarray:
    return np.arange(batch * height * width).reshape(batch, height, width)


def crop(ids: np.ndarray, padding: int, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels that `pad` filled from images of `shape`."""
    return ids[:, padding : padding + shape[1], padding : padding + shape[2]]


def slide(ids: np.ndarray, size: int, stride: int) -> np.ndarray:
    """The pixels under each window, shaped (batch, rows, columns, size, size)."""
    windows = np.lib.stride_tricks.sliding_window_view(ids, (size, size), (1, 2))
    return windows[:, ::stride, ::stride]


def patches(x: Array, size: int, stride: int, padding: int) -> Array:
    """The window under each output position: `conv(x, w) = patches(x) @ w.reshape(-1, out)`."""
    x = pad(x, padding, x.shape[1] + 2 * padding, x.shape[2] + 2 * padding)
    pixels, channels = slide(pixel_ids(*x.shape[:3]), size, stride), x.shape[3]
    rows = unfused(lambda x: _runs(x, pixels[..., 0] * channels, size * channels), x.ravel())
    return rows.reshape(*pixels.shape[:3], -1)


def add_patches(rows: Array, shape: tuple[int, ...], size: int, stride: int, padding: int) -> Array:
    """The transpose of `patches`, for images of `shape`."""
    ids = pixel_ids(shape[0], shape[1] + 2 * padding, shape[2] + 2 * padding)
    return add_up(rows, slide(ids, size, stride), crop(ids, padding, shape))
