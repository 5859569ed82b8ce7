"""A channels-last convolution, computed in the way that suits the back end and the layer.

XLA writes a convolution's gradients as convolutions in other layouts, and on CPU it does not
optimise those inside a loop. So on CPU the output and both gradients are matrix products. Those
paths have no forward-mode derivative.

On a GPU, a `vmap` over seeds makes a grouped convolution, which is slow, where a matrix product
only gains a batch axis. So a layer is a product there too, unless its patches would be too large.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from drsjax.models.conv import windows, winograd
from drsjax.models.products import matmul

_MIN_WINOGRAD_CHANNELS = 32  # The fewer the channels, the larger its transforms' share of the work.
_MAX_SLICED_ENTRIES = 2**25  # The backward pass keeps a layer's patches: up to 128 MiB a seed.


def stock_conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """XLA's convolution of `x` (batch, height, width, in) with `kernel` (k, k, in, out)."""
    pads, layout = [(padding, padding)] * 2, ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), pads, dimension_numbers=layout)


def sliced_conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """`stock_conv` as one product, whose patches are shifted slices side by side."""
    x = jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    height, width = (side - len(kernel) + 1 for side in x.shape[1:3])
    strides = 1, stride, stride, 1
    slices = [
        lax.slice(x, (0, i, j, 0), (len(x), i + height, j + width, x.shape[3]), strides)
        for i, j in itertools.product(range(len(kernel)), repeat=2)
    ]
    return matmul(jnp.concatenate(slices, axis=-1), kernel.reshape(-1, kernel.shape[-1]))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def patch_conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """`stock_conv` as one product of the patches with the kernel."""
    return _forward(x, kernel, stride, padding)[0]


def _forward(x: Array, kernel: Array, stride: int, padding: int) -> tuple[Array, tuple[Array, ...]]:
    patches = windows.patches(x, len(kernel), stride, padding)
    rows = patches.reshape(-1, patches.shape[-1])
    output = matmul(rows, kernel.reshape(-1, kernel.shape[-1]))
    return output.reshape(*patches.shape[:-1], -1), (x, rows, kernel)


def _backward(stride: int, padding: int, saved: tuple, gradient: Array) -> tuple[Array, Array]:
    x, rows, kernel = saved
    gradient = gradient.reshape(-1, gradient.shape[-1])
    # The transposed product is the faster one, and XLA would transpose it back.
    transposed = windows.unfused(lambda a, b: matmul(a.T, b), gradient, rows)
    rows = matmul(gradient, kernel.reshape(-1, kernel.shape[-1]).T)
    x = windows.add_patches(rows, x.shape, len(kernel), stride, padding)
    return x, transposed.T.reshape(kernel.shape)


patch_conv.defvjp(_forward, _backward)


def conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    backend, num_entries = jax.default_backend(), x.size * (len(kernel) / stride) ** 2
    if backend == "gpu" and num_entries <= _MAX_SLICED_ENTRIES:
        return sliced_conv(x, kernel, stride, padding)
    if backend != "cpu":
        return stock_conv(x, kernel, stride, padding)
    wide = min(kernel.shape[2:]) >= _MIN_WINOGRAD_CHANNELS
    if wide and (len(kernel), stride) == (3, 1) and min(x.shape[1:3]) >= winograd.TILE:
        return winograd.conv(x, kernel, padding)
    return patch_conv(x, kernel, stride, padding)


def general_conv(
    x: Array, kernel: Array, strides: Sequence[int], padding: Any, **options: Any
) -> Array:
    """`lax.conv_general_dilated` as Flax calls it, by way of `conv` where that can stand in."""
    factors = *options["lhs_dilation"], *options["rhs_dilation"], options["feature_group_count"]
    square = x.ndim == 4 and len(set(kernel.shape[:2])) == len(set(strides)) == 1
    if jax.default_backend() != "cpu" or not square or set(factors) != {1}:
        return lax.conv_general_dilated(x, kernel, strides, padding, **options)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    pads = [(0, 0, 0), *((low, high, 0) for low, high in padding), (0, 0, 0)]
    return conv(lax.pad(x, x.dtype.type(0), pads), kernel, strides[0], 0)
