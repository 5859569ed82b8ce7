"""The networks from images to features.

Each is a function called inside the Flax encoder. `drop(x, rate)` is dropout, active in training.
None keeps running statistics, which no prox could protect.
"""

import functools
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from drsjax._registry import BUILT_IN_ENCODERS, ENCODERS
from drsjax.models import layers
from drsjax.models.layers import Conv, centre, dense_relu, flatten, pool_windows, standardise

Dropout = Callable[[Array, float], Array]
Encoder = Callable[[Array, Dropout, float], Array]


def mlp(x: Array, drop: Dropout, rate: float, *, widths: tuple[int, int] = (1024, 512)) -> Array:
    """Two dense layers, by default those of the paper's ablation network."""
    return dense_relu(drop(dense_relu(flatten(x), widths[0]), rate), widths[1])


def paper_cnn(x: Array, drop: Dropout, rate: float) -> Array:
    """Appendix B.2: 8 filters, 16 at stride 2, then dense 128 and 64."""
    x = nn.relu(Conv(8)(x))
    x = nn.relu(Conv(16, stride=2)(x))
    return dense_relu(dense_relu(drop(flatten(x), rate), 128), 64)


def paper_resnet(x: Array, drop: Dropout, rate: float) -> Array:
    """Appendix B.2: two residual blocks of 16 filters, then dense 128 and 64.

    The stem and the average pooling after each block are ours: the paper names neither.
    """
    x = nn.relu(Conv(16)(x))
    for _ in range(2):
        branch = nn.relu(Conv(16)(x))
        x = pool_windows(nn.relu(x + Conv(16)(branch))).mean(axis=(2, 4))
    return dense_relu(dense_relu(drop(flatten(x), rate), 128), 64)


def _strided(x: Array, drop: Dropout, rate: float, *, filters: Sequence[int], width: int) -> Array:
    """3x3 convolutions of stride 2, then one dense layer."""
    for features in filters:
        x = nn.relu(Conv(features, stride=2)(x))
    return dense_relu(drop(flatten(x), rate), width)


def _pooled(
    x: Array, drop: Dropout, rate: float, *, filters: Sequence[int], pyramid: bool = False
) -> Array:
    """A 4x4 stem of stride 2, two pooled 3x3 layers, a third 3x3, and each channel's maximum.

    After the stem, a layer's input is centred over its channels, and from the third on scaled too.

    `pyramid` adds the maxima of each 3x3 layer's quadrants to the features, at half their scale. A
    task's head, which no penalty holds, can then learn what the shared layers would have had to.
    """
    stem, *middle, last = filters
    x, maps = centre(nn.relu(Conv(stem, size=4, stride=2)(x))), []
    for width in middle:
        x = standardise(nn.relu(pool_windows(Conv(width)(x)).max(axis=(2, 4))))
        maps.append(x)
    x = Conv(last)(x)
    features = [standardise(nn.relu(x.max(axis=(1, 2))))]
    if pyramid:
        features += [standardise(layers.quadrant_maxima(m)) / 2 for m in (*maps, nn.relu(x))]
    return drop(jnp.concatenate(features, axis=-1), rate)


def alexnet(x: Array, drop: Dropout, rate: float) -> Array:
    """The five-layer AlexNet of HAT and SPG. A `rate` of 0.5 gives their dropout of 0.2 and 0.5."""
    sizes = (4, 3, 2) if min(x.shape[1:3]) >= 32 else (3, 2, 2)
    for features, size, share in zip((64, 128, 256), sizes, (0.4, 0.4, 1.0), strict=True):
        x = drop(Conv(features, size, padding=0)(x), share * rate)
        x = nn.relu(pool_windows(x).max(axis=(2, 4)))  # ReLU commutes with both; last is cheaper.
    x = drop(dense_relu(flatten(x), 2048), rate)
    return drop(dense_relu(x, 2048), rate)


def resnet18(x: Array, drop: Dropout, rate: float) -> Array:
    """ResNet-18 for small images (a 3x3 stem, no max-pool), with group normalisation."""

    def normed(x: Array, features: int, size: int = 3, stride: int = 1) -> Array:
        x = Conv(features, size, stride, padding=size // 2)(x)
        return layers.GroupNorm()(x)

    x = nn.relu(normed(x, 64))
    for features in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = features // x.shape[-1]
        branch = normed(nn.relu(normed(x, features, stride=stride)), features)
        x = nn.relu(branch + (x if stride == 1 else normed(x, features, size=1, stride=stride)))
    return drop(x.mean(axis=(1, 2)), rate)


_NARROW, _WIDE = (32, 48, 96, 192), (64, 128, 320, 768)
mlp_2x400 = functools.partial(mlp, widths=(400, 400))
small_cnn = functools.partial(_strided, filters=(32, 64, 64), width=256)
wide_cnn = functools.partial(_strided, filters=(48, 96, 128), width=512)
pooled_narrow = functools.partial(_pooled, filters=_NARROW)
pooled_cnn = functools.partial(_pooled, filters=(64, 96, 192, 384))
pooled_wide = functools.partial(_pooled, filters=_WIDE)
pyramid_narrow = functools.partial(_pooled, filters=_NARROW, pyramid=True)
pyramid_wide = functools.partial(_pooled, filters=_WIDE, pyramid=True)
_POOLED = [name for name in BUILT_IN_ENCODERS if name.startswith(("pooled", "pyramid"))]

# The smallest side that an encoder's unpadded layers leave a pixel of.
MIN_IMAGE_SIZE = {"alexnet": 20, "paper_resnet": 4} | dict.fromkeys(_POOLED, 8)


def register_encoder(name: str, encoder: Encoder) -> None:
    """Adds your own encoder, which `model.encoder` then takes by `name`.

    `encoder(images, drop, rate)` gives features. It is called inside a compact Linen module, so it
    may make any layers or modules that keep only parameters. `drop(x, rate)` is dropout, active in
    training, and `rate` is `model.dropout`.

    Raises:
        ValueError: If `name` is "auto", or that of a built-in encoder.
    """
    if name in (*BUILT_IN_ENCODERS, "auto"):
        raise ValueError(f"the encoder name {name!r} is taken")
    ENCODERS[name] = encoder
