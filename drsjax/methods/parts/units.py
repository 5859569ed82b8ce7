"""A network as layers of units, for any encoder: what feeds each layer, and values by unit.

A layer is a dense or convolutional one that `Model.probe` sees, and a unit is one of its outputs.
"""

from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ScalarLike

from drsjax import curvature
from drsjax._trees import by_name
from drsjax.methods import learner
from drsjax.models import Model, Params

ByLayer = dict[str, Array]

_LOUD = 1024.0  # At this size GELU and its kin are the identity too.


def _inputs(model: Model, params: Params) -> dict[curvature.Path, jax.ShapeDtypeStruct]:
    images = jnp.zeros((1, *model.image_shape))
    return jax.eval_shape(model.probe, learner.network(params), images, {})[1]


def layers(model: Model) -> list[str]:
    """Their names, such as "encoder.Conv_0"."""
    shapes = jax.eval_shape(model.init, jax.random.key(0))
    return [".".join(path) for path in _inputs(model, shapes)]


def kernels(params: Params, names: Iterable[str]) -> ByLayer:
    named = by_name(learner.network(params))
    return {layer: named[f"{layer}.kernel"] for layer in names}


def replaced(params: Params, leaves: Mapping[str, Array], name: str = "kernel") -> Params:
    """`params` with each layer's kernel, or bias, as given."""
    return curvature.join(params, {}, {f"{layer}.{name}": leaf for layer, leaf in leaves.items()})


def multiplied(params: Params, factors: ByLayer) -> Params:
    """`params` with each layer's kernel and bias multiplied by one factor for each unit."""
    leaves = {
        name: leaf * jnp.broadcast_to(factors[layer], leaf.shape)
        for name, leaf in by_name(params).items()
        if (layer := name.rpartition(".")[0]) in factors
    }
    return curvature.join(params, {}, leaves)


def filled(params: Params, matrices: ByLayer, value: ScalarLike) -> Params:
    """Shaped like the network: each layer from its matrix, as in `curvature`, the rest `value`."""
    rest = jax.tree.map(lambda leaf: jnp.full_like(leaf, value), learner.network(params))
    return curvature.join(rest, matrices, {})


def feeding(model: Model, params: Params, values: ByLayer, elsewhere: float) -> ByLayer:
    """For each row of each layer's matrix, the value of the unit that it reads.

    The network itself does the tracing: each unit is made to emit its value, which is 0 or more,
    and each layer's inputs are read. That covers pooling, flattening and concatenation, and a
    residual connection adds its units' values. Pixels, biases and normalisations give `elsewhere`.
    """
    network = learner.network(params)
    shifts = {
        name: jnp.full_like(leaf, _LOUD * elsewhere)
        for name, leaf in by_name(network).items()
        if name.endswith(".bias") and name.removesuffix(".bias") not in values
    }
    silent = curvature.join(filled(network, {}, 0), {}, shifts)
    offsets = {
        path: jnp.expand_dims(_LOUD * values[".".join(path)], range(x.ndim - 1))
        for path, x in _inputs(model, params).items()
    }
    images = jnp.full((1, *model.image_shape), _LOUD * elsewhere)
    by_row = {}
    for path, x in model.probe(silent, images, offsets)[1].items():
        layer, read = ".".join(path), x.reshape(-1, x.shape[-1]).max(axis=0) / _LOUD
        by_row[layer] = curvature.with_bias(network, layer, read, elsewhere)
    return by_row
