"""Brings arrays of any layout and number type to one form, so that the same pixels read alike."""

from collections.abc import Iterator, Mapping

import numpy as np

from drsjax.errors import UserError

Encoding = tuple[int, int]  # The values of black and white.

# The usual encodings. 65280 is 255 << 8.
_RANGES = ((0, 1), (0, 255), (-1, 1), (-128, 127), (0, 65535), (0, 65280), (-32768, 32767))
_MAX_ROUNDING = 0.02  # of the pixels' standard deviation
_MAX_SCALE_RATIO = 32  # between two splits' largest values
_PIECE_SIZE = 2**22


def _pieces(x: np.ndarray) -> Iterator[slice]:
    """Slices of `x` that are small enough to copy."""
    length = max(_PIECE_SIZE // x[0].size, 1)
    return (slice(start, start + length) for start in range(0, len(x), length))


def channels_last(x: np.ndarray, name: str, layout: str) -> np.ndarray:
    """`x` as (count, height, width, channels). Vectors become (count, 1, 1, features)."""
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


def bounds_of(x: np.ndarray, name: str) -> tuple[float, float]:
    if x.dtype.kind not in "biuf":
        raise UserError(f"{name} holds values of type {x.dtype}, not real numbers")
    low, high = float(x.min()), float(x.max())
    if not max(-low, high) <= float(np.finfo(np.float32).max):
        finite = (np.abs(x) <= np.finfo(np.float32).max) & np.isfinite(x)
        first = np.argmin(finite.all(axis=(1, 2, 3)))
        raise UserError(f"{name} holds NaN or infinity, first in example {first}")
    return low, high


def _levels(x: np.ndarray, black: int, white: int) -> np.ndarray:
    return (x.astype(np.promote_types(x.dtype, np.float32)) - black) * (255 / (white - black))


def _encoding(x: np.ndarray, low: float, high: float) -> Encoding | None:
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


def _rounded(x: np.ndarray, ends: Encoding) -> np.ndarray:
    if x.dtype == np.uint8 and ends == (0, 255):
        return np.ascontiguousarray(x)
    result = np.empty(x.shape, np.uint8)
    for piece in _pieces(x):
        result[piece] = np.rint(_levels(x[piece], *ends)).clip(0, 255)
    return result


def on_one_scale(splits: Mapping[str, np.ndarray]) -> tuple[list[np.ndarray], Encoding | None]:
    """The named arrays, contiguous: as uint8 if they are images that survive it, else float32.

    The second result is the encoding that the pixels had.
    """
    bounds = {name: bounds_of(x, name) for name, x in splits.items()}
    first, ends = next(iter(splits.values())), None
    if first.shape[1:3] != (1, 1):
        sizes = {name: max(-low, high) for name, (low, high) in bounds.items()}
        small, large = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
        if 0 < _MAX_SCALE_RATIO * sizes[small] < sizes[large]:
            raise UserError(
                f"{small} and {large} are on different scales: their pixels reach "
                f"{sizes[small]:g} and {sizes[large]:g}"
            )
        lows, highs = zip(*bounds.values(), strict=True)
        ends = _encoding(first, min(lows), max(highs))
    if ends:
        return [_rounded(x, ends) for x in splits.values()], ends
    return [np.ascontiguousarray(x, np.float32) for x in splits.values()], None


def as_encoded(x: np.ndarray, name: str, expected: Encoding) -> np.ndarray:
    """`x` as uint8, from the `expected` encoding or, if it is plainly not that, its own."""
    (low, high), (black, white) = bounds_of(x, name), expected
    if x.dtype == np.uint8:
        return _rounded(x, expected if expected == (0, 1) and high <= 1 else (0, 255))
    margin = (white - black) / 4  # Resampling overshoots.
    faint = max(-low, high) <= 1 < white and (x != np.rint(x)).any()
    fits = black - margin <= low and high <= white + margin and not faint
    if ends := expected if fits else _encoding(x, low, high):
        return _rounded(x, ends)
    raise UserError(
        f"{name} has values from {low:g} to {high:g}, but the model's pixels ran from {black} to "
        f"{white}"
    )


def without_idle_channels(*splits: np.ndarray) -> list[np.ndarray]:
    """Drops an alpha channel that never varies, and the colours of images that are all grey."""

    def same(channel: int, other: int | None) -> bool:
        parts = (x[piece] for x in splits for piece in _pieces(x))
        fixed = splits[0][0, 0, 0, channel]
        return all(
            (x[..., channel] == (fixed if other is None else x[..., other])).all() for x in parts
        )

    count = splits[0].shape[-1]
    if count in (2, 4) and same(count - 1, None):
        count -= 1
    if count == 3 and same(1, 0) and same(2, 0):
        count = 1
    return [np.ascontiguousarray(x[..., :count]) for x in splits]
