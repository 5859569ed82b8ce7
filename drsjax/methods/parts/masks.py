"""A binary mask for each task over each layer's kernel, stored at one bit a weight."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from drsjax import _trees
from drsjax.methods.parts import units
from drsjax.methods.parts.units import ByLayer
from drsjax.models import Params

NEEDS_TASK_ID = "it keeps a mask for each task, and only the task id can choose among them"


def _packed(masks: ByLayer) -> ByLayer:
    return jax.tree.map(lambda mask: jnp.packbits(mask.ravel() > 0), masks)


def _unpacked(bits: ByLayer, params: Params) -> ByLayer:
    def unpack(row: Array, kernel: Array) -> Array:
        flat = jnp.unpackbits(row, count=math.prod(kernel.shape))
        return flat.reshape(kernel.shape).astype(kernel.dtype)

    return jax.tree.map(unpack, bits, units.kernels(params, bits))


def empty(kernels: ByLayer, num_tasks: int) -> ByLayer:
    return _trees.zeros_stack(_packed(kernels), num_tasks)


def put(stored: ByLayer, task_id: Array, masks: ByLayer) -> ByLayer:
    return _trees.put(stored, task_id, _packed(masks))


def take(stored: ByLayer, task_id: Array | int, params: Params) -> ByLayer:
    """One task's masks, as 0 and 1 in the kernels' shapes."""
    return _unpacked(_trees.take(stored, task_id), params)


def union(stored: ByLayer, params: Params) -> ByLayer:
    """The weights that any finished task uses, as 0 and 1 in the kernels' shapes."""
    return _unpacked(jax.tree.map(lambda rows: jnp.bitwise_or.reduce(rows, axis=0), stored), params)


def applied(params: Params, masks: ByLayer) -> Params:
    return units.replaced(params, jax.tree.map(jnp.multiply, units.kernels(params, masks), masks))
