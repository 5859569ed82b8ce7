"""Brings arrays of any layout and number type to one form, so that the same pixels read alike."""

from collections.abc import Iterator, Mapping

import numpy as np
from PIL import Image

from drsjax.data.dataset import Images, Pixels, check_size
from drsjax.errors import UserError

Encoding = tuple[int, int]  # The values of black and white.
Converted = tuple[list[Images], Encoding | None]  # Splits, and their pixels' encoding.

# The usual encodings. 65280 is 255 << 8.
_RANGES = ((0, 1), (0, 255), (-1, 1), (-128, 127), (0, 65535), (0, 65280), (-32768, 32767))
_MAX_ROUNDING = 0.02  # of the pixels' standard deviation
_MAX_SCALE_RATIO = 32  # between two splits' largest values
_PIECE_SIZE = 2**22
_NUM_SAMPLED, _MAX_MERGED = 1024, 0.02  # of a channel's values, to see what float32 would lose


def _pieces(x: Images) -> Iterator[slice]:
    """Slices of `x` that are small enough to copy."""
    length = max(_PIECE_SIZE // x[0].size, 1)
    return (slice(start, start + length) for start in range(0, len(x), length))


def channels_last(x: np.ndarray, name: str, layout: str) -> Images:
    """Examples in any layout as images. A vector becomes one pixel."""
    if x.ndim not in (2, 3, 4) or 0 in x.shape[1:]:
        raise UserError(
            f"{name} has shape {x.shape}; expected (count, features), (count, height, width), "
            "or images with an axis of channels"
        )
    if x.ndim < 4:
        return x[..., None] if x.ndim == 3 else x[:, None, None]
    if layout == "auto":
        first, last = (2 * (x.shape[i] in (1, 3)) + (x.shape[i] <= 4) for i in (1, 3))
        if first == last:
            raise UserError(
                f"{name} has shape {x.shape}, so its channels could come first or last; "
                "set data.layout to channels_first or channels_last"
            )
        layout = "channels_first" if first > last else "channels_last"
    return np.moveaxis(x, 1, -1) if layout == "channels_first" else x


def bounds_of(x: Images, name: str) -> tuple[float, float]:
    if x.dtype.kind not in "biuf":
        raise UserError(f"{name} holds values of type {x.dtype}, not real numbers")
    low, high = float(x.min()), float(x.max())
    if not max(-low, high) <= float(np.finfo(np.float32).max):
        finite = (np.abs(x) <= np.finfo(np.float32).max) & np.isfinite(x)
        first = np.argmin(finite.all(axis=(1, 2, 3)))
        raise UserError(f"{name} holds NaN or infinity, first in example {first}")
    return low, high


def _levels(x: Images, black: int, white: int) -> Images:
    return (x.astype(np.promote_types(x.dtype, np.float32)) - black) * (255 / (white - black))


def _encoding(x: Images, low: float, high: float) -> Encoding | None:
    """The range in which `x` rounds best to 8 bits, unless that would lose what it shows."""
    if x.dtype == np.uint8 and low >= 0 and 1 < high <= 255:  # the usual case, and exact
        return 0, 255
    sample = x[:: max(x.size // _PIECE_SIZE, 1)]

    def error(ends: Encoding) -> float:
        levels = _levels(sample, *ends)
        rounding = np.sqrt(np.mean((levels - np.rint(levels)) ** 2))
        return round(float(rounding / (levels.std() + 1e-30)), 5)

    errors = {ends: error(ends) for ends in _RANGES if ends[0] <= low and high <= ends[1]}
    best = min(errors, key=lambda ends: errors[ends], default=None)
    return best if best and errors[best] <= _MAX_ROUNDING else None


def _rounded(x: Images, ends: Encoding) -> Images:
    if x.dtype == np.uint8 and ends == (0, 255):
        return np.ascontiguousarray(x)
    result = np.empty(x.shape, np.uint8)
    for piece in _pieces(x):
        result[piece] = np.rint(_levels(x[piece], *ends)).clip(0, 255)
    return result


def as_floats(x: Images) -> Images:
    """`x`, contiguous, in the smaller of float32 and float64 that holds any value of its type."""
    dtype = np.dtype(np.float32 if np.can_cast(x.dtype, np.float32) else np.float64)
    check_size(x.size * dtype.itemsize)
    return np.ascontiguousarray(x, dtype)


def needs_float64(x: Images) -> bool:
    """Whether float32 would merge some channel's different values, as after a large offset."""
    values = x.reshape(-1, x.shape[-1])
    sample = np.sort(values[:: max(len(values) // _NUM_SAMPLED, 1)], axis=0)
    exact, rounded = ((a[1:] != a[:-1]).sum(axis=0) for a in (sample, sample.astype(np.float32)))
    return bool((rounded < (1 - _MAX_MERGED) * exact).any())


def on_one_scale(splits: Mapping[str, Images]) -> Converted:
    """The named arrays, contiguous: as uint8 if they are images that survive it, else as floats.

    The first, which is the training split, decides.
    """
    bounds = {name: bounds_of(x, name) for name, x in splits.items()}
    (first_name, first), *others = splits.items()
    ends = None
    if first.shape[1:3] != (1, 1):
        sizes = {name: max(-low, high) for name, (low, high) in bounds.items()}
        small, large = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
        if 0 < _MAX_SCALE_RATIO * sizes[small] < sizes[large]:
            raise UserError(
                f"{small} and {large} are on different scales: their pixels reach "
                f"{sizes[small]:g} and {sizes[large]:g}"
            )
        ends = _encoding(first, *bounds[first_name])
    if ends:
        return [_rounded(first, ends), *(as_encoded(x, name, ends) for name, x in others)], ends
    first = as_floats(first)
    return [first, *(np.ascontiguousarray(x, first.dtype) for _, x in others)], None


def as_encoded(x: Images, name: str, expected: Encoding) -> Images:
    """`x` as uint8, from the `expected` encoding or, if it is plainly not that, its own."""
    (low, high), (black, white) = bounds_of(x, name), expected
    if x.dtype == np.uint8:
        return _rounded(x, expected if expected == (0, 1) and high <= 1 else (0, 255))
    margin = (white - black) / 4  # Resampling overshoots.
    faint = max(-low, high) <= 1 < white and (x != np.rint(x)).any()
    fits = black - margin <= low and high <= white + margin and not faint
    ends = expected if fits else _encoding(x, low, high)
    if ends:
        return _rounded(x, ends)
    expectation = f"the training pixels ran from {black} to {white}"
    raise UserError(f"{name} has values from {low:g} to {high:g}, but {expectation}")


def num_live_channels(x: Images) -> int:
    """Without an alpha channel that never varies, or the colours of images that are all grey."""

    def same(a: np.ndarray, b: np.ndarray) -> bool:
        return all((a[piece] == b[piece]).all() for piece in _pieces(x))

    count = x.shape[-1]
    if count in (2, 4) and same(x[..., -1], np.broadcast_to(x[0, 0, 0, -1], x.shape[:-1])):
        count -= 1
    is_grey = count == 3 and same(x[..., 1], x[..., 0]) and same(x[..., 2], x[..., 0])
    return 1 if is_grey else count


def _grey(image: Pixels) -> Pixels:
    if image.dtype != np.uint8:
        return image.mean(axis=-1, keepdims=True)
    return np.asarray(Image.fromarray(image).convert("L"))[..., None]


def with_channels(x: Images, count: int) -> Images:
    """The first `count` channels. Colour becomes grey for a count of 1."""
    if count == 1 and x.shape[-1] >= 3 and num_live_channels(x[..., :3]) > 1:
        return np.stack([_grey(image) for image in x[..., :3]])
    return np.ascontiguousarray(x[..., :count])
