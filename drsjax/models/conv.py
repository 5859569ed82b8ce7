"""A channels-last convolution whose gradient stays fast inside `lax.scan` on CPU.

XLA writes a convolution's gradients as convolutions in other layouts, and on CPU it does not
optimise those inside a loop. Here the output and the kernel's gradient are matrix products with
the same patches, and the input's gradient is an ordinary channels-last convolution of stride 1.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax


def _stock(x: Array, kernel: Array, stride: int, padding: list[tuple[int, int]]) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


def stock_conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """XLA's convolution of `x` (batch, height, width, in) with `kernel` (k, k, in, out)."""
    return _stock(x, kernel, stride, [(padding, padding)] * 2)


def patches(x: Array, size: int, stride: int, padding: int) -> Array:
    """The window under each output position: `conv(x, w) = patches(x) @ w.reshape(-1, out)`."""
    x = jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    batch, height, width, channels = x.shape
    corners = jnp.mgrid[:batch, : height - size + 1 : stride, : width - size + 1 : stride]
    windows = lax.gather(
        x,
        jnp.moveaxis(corners, 0, -1).reshape(-1, 3),
        lax.GatherDimensionNumbers((1, 2, 3), (0,), (0, 1, 2)),
        (1, size, size, channels),
        mode="promise_in_bounds",
    )
    return windows.reshape(*corners.shape[1:], -1)


def _input_gradient(
    gradient: Array, kernel: Array, shape: tuple[int, ...], stride: int, padding: int
) -> Array:
    """The transposed convolution, with each of the stride^2 pixel phases as its own channels.

    This skips the zeros that a dilated gradient would hold.
    """
    batch, height, width, channels = shape
    size, outputs = kernel.shape[0], kernel.shape[-1]
    taps = -(-size // stride)
    kernel = jnp.pad(kernel, [(0, taps * stride - size)] * 2 + [(0, 0)] * 2)
    kernel = kernel.reshape(taps, stride, taps, stride, channels, outputs)[::-1, :, ::-1]
    kernel = kernel.transpose(0, 2, 5, 1, 3, 4).reshape(taps, taps, outputs, -1)

    # Compute only the cells of stride x stride pixels that overlap the unpadded input.
    first, offset = divmod(padding, stride)
    rows, columns = (-(-(offset + side) // stride) for side in (height, width))
    pads = [
        (taps - 1 - first, first + cells - have)
        for cells, have in zip((rows, columns), gradient.shape[1:3], strict=True)
    ]
    # The barrier stops XLA from folding the flip back into the convolution's layout.
    cells = _stock(gradient, lax.optimization_barrier(kernel), 1, pads)
    pixels = cells.reshape(batch, rows, columns, stride, stride, channels).swapaxes(2, 3)
    pixels = pixels.reshape(batch, rows * stride, columns * stride, channels)
    return pixels[:, offset : offset + height, offset : offset + width]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def cpu_conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """`stock_conv` with its own backward pass. It has no forward-mode derivative."""
    return stock_conv(x, kernel, stride, padding)


def _forward(x: Array, kernel: Array, stride: int, padding: int) -> tuple[Array, tuple[Array, ...]]:
    windows = patches(x, kernel.shape[0], stride, padding)
    rows = lax.optimization_barrier(windows.reshape(-1, windows.shape[-1]))
    output = rows @ kernel.reshape(-1, kernel.shape[-1])
    return output.reshape(*windows.shape[:-1], -1), (x, rows, kernel)


def _backward(
    stride: int, padding: int, saved: tuple[Array, ...], gradient: Array
) -> tuple[Array, Array]:
    x, rows, kernel = saved
    # Transposing the small operand first is faster; the barriers stop XLA from undoing that.
    columns = lax.optimization_barrier(gradient.reshape(-1, gradient.shape[-1]).T)
    kernel_gradient = lax.optimization_barrier(columns @ rows).T.reshape(kernel.shape)
    return _input_gradient(gradient, kernel, x.shape, stride, padding), kernel_gradient


cpu_conv.defvjp(_forward, _backward)


def conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """The convolution that suits the default back end."""
    chosen = cpu_conv if jax.default_backend() == "cpu" else stock_conv
    return chosen(x, kernel, stride, padding)
