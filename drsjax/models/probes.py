"""Opens up a Linen model's linear layers, for `curvature.batch_sums`."""

import collections
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.module import InterceptorContext
from jax import Array
from jax.extend.core import get_opaque_trace_state

from drsjax._trees import PyTree
from drsjax.curvature import Path, Probe, Probed
from drsjax.models.conv import windows
from drsjax.models.layers import Conv


def _is_linear(layer: nn.Module) -> bool:
    """Whether all of the kernel multiplies every patch. A subclass may compute anything."""
    if type(layer) is nn.Conv:
        return layer.feature_group_count == 1 and layer.mask is None
    return type(layer) in (nn.Dense, Conv)


def _patches(layer: nn.Module, x: Array, kernel: Array) -> Array:
    """The rows that the layer multiplies its flattened kernel by."""
    if type(layer) is nn.Dense:
        return x
    if type(layer) is Conv:
        return windows.patches(x, layer.size, layer.stride, layer.padding)
    # An identity kernel on each channel alone finds them under any padding, stride and dilation.
    window = kernel.shape[:-2]
    size = math.prod(window)
    copier = layer.clone(features=size, use_bias=False, precision="highest", dtype=None, name=None)
    identity = {"params": {"kernel": jnp.eye(size).reshape(*window, 1, size)}}
    copies: PyTree = copier.apply(identity, jnp.moveaxis(x, -1, 0)[..., None])
    return jax.lax.collapse(jnp.moveaxis(copies, 0, -1), -2)


def build(apply: Callable[[PyTree, Array], PyTree]) -> Probe:
    """Makes `probe(params, inputs, offsets)` from `apply(params, inputs)`.

    A probe adds `offsets[path]`, if given, to the output of the linear layer at that path in
    `params`. It gives the model's output and those layers' inputs, as patches for a convolution.
    It leaves out a layer that is called twice, or inside a transformation such as `nn.scan`.
    """

    def probe(params: PyTree, inputs: Array, offsets: dict[Path, Array]) -> Probed:
        paths = {
            id(leaf): tuple(jax.tree_util.keystr((key,), simple=True) for key in path[:-1])
            for path, leaf in jax.tree.leaves_with_path(params)
        }
        calls: dict[Path, list[Array | None]] = collections.defaultdict(list)
        trace = get_opaque_trace_state()

        def tap(call: Callable, args: tuple, kwargs: dict, context: InterceptorContext) -> PyTree:
            layer, output = context.module, call(*args, **kwargs)
            if context.method_name != "__call__" or not _is_linear(layer):
                return output
            kernel = nn.unbox(layer.get_variable("params", "kernel"))
            path = paths.get(id(kernel))
            if path is None or path[-1:] == ("kernel",):
                return output
            if get_opaque_trace_state() != trace:
                calls[path].append(None)
                return output
            calls[path].append(_patches(layer, args[0] if args else kwargs["inputs"], kernel))
            return (output + offsets.get(path, 0)).astype(output.dtype)

        with nn.intercept_methods(tap):
            output = apply(params, inputs)
        return output, {p: xs[0] for p, xs in calls.items() if len(xs) == 1 and xs[0] is not None}

    return probe
