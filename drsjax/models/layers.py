"""The layers that the networks are made of."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from flax.linen.module import InterceptorContext
from jax import Array, lax

from drsjax._trees import PyTree
from drsjax.models import conv, products

he_normal = nn.initializers.he_normal()


class Conv(nn.Module):
    """A square convolution with a bias."""

    features: int
    size: int = 3
    stride: int = 1
    padding: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", he_normal, (self.size, self.size, x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return conv.conv(x, kernel, self.stride, self.padding) + bias[None, None, None]


def reroute(call: Callable, args: tuple, kwargs: dict, context: InterceptorContext) -> PyTree:
    """An interceptor that gives `nn.Conv` our faster paths, and `nn.Dense` bfloat16 products."""
    layer = context.module
    if type(layer) is nn.Conv and layer.conv_general_dilated is None:
        object.__setattr__(layer, "conv_general_dilated", conv.general_conv)
    if type(layer) is nn.Dense and layer.dot_general is None and products.in_bfloat16():
        object.__setattr__(layer, "dot_general", lambda x, w, *_, **__: products.matmul(x, w))
    return call(*args, **kwargs)


class GroupNorm(nn.Module):
    """Flax's `GroupNorm`, from each channel's moments: sums along whole rows are the fast ones."""

    num_groups: int = 32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        batch, channels = len(x), x.shape[-1]
        scale = self.param("scale", nn.initializers.ones, (channels,))
        bias = self.param("bias", nn.initializers.zeros, (channels,))

        def group_mean(values: Array) -> Array:
            groups = values.mean(axis=(1, 2)).reshape(batch, self.num_groups, -1)
            return groups.mean(axis=-1).repeat(groups.shape[-1], axis=-1)

        mean = group_mean(x)
        gain = scale[None] * lax.rsqrt(jnp.maximum(group_mean(x * x) - mean**2, 0) + 1e-6)
        return x * gain[:, None, None] + (bias[None] - mean * gain)[:, None, None]


def centre(x: Array) -> Array:
    return x - x.mean(axis=-1, keepdims=True)


def standardise(x: Array) -> Array:
    """Layer normalisation over the channels, with no parameters."""
    x = centre(x)
    return x * lax.rsqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5)


def dense_relu(x: Array, features: int) -> Array:
    return nn.relu(nn.Dense(features, kernel_init=he_normal)(x))


def flatten(x: Array) -> Array:
    return x.reshape(len(x), -1)


def pool_windows(x: Array) -> Array:
    """Puts each 2x2 window on axes 2 and 4. Reducing them puts no scatter in the gradient."""
    batch, height, width, channels = x.shape
    x = x[:, : height - height % 2, : width - width % 2]
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels)


def quadrant_maxima(x: Array) -> Array:
    """Each channel's maximum in each quadrant, flattened. Both halves share an odd middle."""

    def halves(x: Array, axis: int) -> Array:
        half = -(-x.shape[axis] // 2)
        ends = lax.slice_in_dim(x, 0, half, axis=axis), lax.slice_in_dim(x, -half, None, axis=axis)
        return jnp.stack([end.max(axis=axis) for end in ends], axis=axis)

    return flatten(halves(halves(x, 1), 2))
