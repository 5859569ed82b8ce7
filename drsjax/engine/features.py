"""Computes the features that read-outs classify by."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drsjax import augmentation, batch
from drsjax.data import scaling
from drsjax.data.dataset import Ids, Images
from drsjax.data.scaling import Scaling
from drsjax.models import Model, Params
from drsjax.readouts.fitting import Views
from drsjax.settings import TrainSettings

_BATCH_SIZE = 64

Extractor = Callable[..., Views]


def width(model: Model) -> int:
    def features() -> Array:
        return model.features(model.init(jax.random.key(0)), jnp.zeros((1, *model.image_shape)))

    return jax.eval_shape(features).shape[1]


def extractor(model: Model, train: TrainSettings) -> Extractor:
    """Gives `extract(encoder, x, statistics, pixels=None)`, which is one compiled program.

    An image has a view for each turn that training has. If training mirrors images, a view's
    features are the mean of the image's and its mirror image's.
    """

    @jax.jit
    def program(encoder: Params, x: Array, statistics: Array | None, pixels: Array | None) -> Array:
        x = jnp.concatenate([x, x[:, :, ::-1]]) if train.flip else x
        if pixels is not None:
            x = batch.rearrange(x, jnp.tile(pixels[None], (len(x), 1)))
        images = batch.scale(x, statistics)
        views = augmentation.all_turns(images) if train.rotations else images[None]
        features = jax.lax.map(lambda view: model.features({"encoder": encoder}, view), views)
        features = features.reshape(len(views), 1 + train.flip, _BATCH_SIZE, -1).mean(axis=1)
        return features.swapaxes(0, 1).astype(jnp.float32)

    def extract(
        encoder: Params, x: Images, statistics: Scaling | None, pixels: Ids | None = None
    ) -> Views:
        (x,), (statistics,) = scaling.for_device([x], [statistics])
        encoder, parts = jax.device_put(encoder), []
        for start in range(0, len(x), _BATCH_SIZE):
            some = x.take(start + np.arange(_BATCH_SIZE), axis=0, mode="wrap")
            parts.append(program(encoder, some, statistics, pixels))
        return np.concatenate(parts)[: len(x)]

    return extract
