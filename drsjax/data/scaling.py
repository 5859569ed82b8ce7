"""The statistics by which inputs are standardised.

A scaling has three rows, by channel: the mean, the deviation, and a blank value that enters the
network as 0. A channel that has only ever held its blank value has a deviation of 0. It takes its
statistics from the first task in which it differs, which changes no earlier task's inputs.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from drsjax.data.dataset import Ids, Images

Scaling = Float[np.ndarray, "3 channels"]

_FAR = 4  # A blank this many deviations from the later values only stood in for a missing one.
_LARGE_OFFSET = 256  # in deviations
_PIECE_SIZE = 2**24


def of_sample(x: Images, revision: int = 2) -> Scaling:
    """The scaling of some of the first task's examples."""
    mean, deviation = x.mean((0, 1, 2), np.float64), x.std((0, 1, 2), np.float64)
    varies = np.ptp(x, axis=(0, 1, 2)) > 0
    if revision == 1:  # A constant channel borrowed the others' deviation.
        usual = np.median(deviation[varies]) if varies.any() else 1.0
        return np.array([mean, np.where(varies, deviation, usual), mean])
    mean = np.where(varies, mean, x[0, 0, 0])
    return np.array([mean, varies * deviation, mean])


def completed(scaling: Scaling, x: Images, tasks: Sequence[Ids]) -> Scaling:
    """`scaling`, with the channels that first leave their blank in these tasks' examples of `x`."""
    mean, deviation, blank = scaling.copy()
    rows, columns = np.arange(x.shape[1]), np.arange(x.shape[2])
    for examples in tasks:
        unknown = np.flatnonzero(deviation == 0)
        if not len(unknown):
            break
        num_pieces = -(-len(examples) * x[0, ..., 0].size * len(unknown) // _PIECE_SIZE)
        for channels in np.array_split(unknown, min(num_pieces, len(unknown))):
            values = x[np.ix_(examples, rows, columns, channels)] - blank[channels]
            shift, spread = values.mean((0, 1, 2)), values.std((0, 1, 2))
            was_missing = (np.ptp(values, axis=(0, 1, 2)) > 0) & (np.abs(shift) > _FAR * spread)
            mean[channels] += np.where(was_missing, shift, 0)
            deviation[channels] = np.where(was_missing, spread, np.hypot(shift, spread))
    return np.array([mean, deviation, blank])


def for_device(
    splits: Sequence[Images], scalings: Sequence[Scaling | None]
) -> tuple[list[Images], list[Scaling | None]]:
    """Both in float32. Large offsets are taken off float64 examples first, and off their means."""
    given = np.array([scaling for scaling in scalings if scaling is not None])
    if not len(given):
        return list(splits), list(scalings)
    if splits[0].dtype == np.float64:
        means, deviations = given[:, 0], given[:, 1]
        offsets = np.abs(means) / np.where(deviations > 0, deviations, np.inf)
        origin = means[offsets.argmax(axis=0), np.arange(means.shape[1])].astype(np.float32)
        origin[offsets.max(axis=0) < _LARGE_OFFSET] = 0
        splits = [np.subtract(x, origin, out=np.empty(x.shape, np.float32)) for x in splits]
        given[:, [0, 2]] -= origin
    return list(splits), list(given.astype(np.float32))
