"""A 3x3 convolution of stride 1 with a quarter of the multiplications (Lavin and Gray 2016).

Each 6x6 tile d of the input gives a 4x4 tile of the output, Aᵀ [(G w Gᵀ) * (Bᵀ d B)] A. Over all
tiles and channels the product in the brackets is 36 matrix products. The matrices evaluate and
interpolate polynomials at six points, so the result is exact but for rounding: about 1e-5 of the
largest output in float32. The transforms magnify rounding too much for any coarser products.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drsjax.models.conv import windows

TILE = 4
_POINTS = 0.0, 1.0, -1.0, 2.0, -0.5  # and infinity


def _evaluation(coefficients: int) -> np.ndarray:
    """Evaluates a polynomial in two variables at each pair of the points."""
    matrix = np.vstack([np.vander(_POINTS, coefficients, True), np.eye(coefficients)[-1]])
    return np.kron(matrix, matrix)


_INPUT = np.linalg.inv(_evaluation(TILE + 2)).T
_KERNEL = _evaluation(3)
_OUTPUT = _evaluation(TILE).T


def _transform(matrix: np.ndarray, values: Array, *shape: int) -> Array:
    """Mixes the pixels of a tile, which lead `values`. The result's other axes have `shape`."""
    mixed = jnp.asarray(matrix, values.dtype) @ values.reshape(matrix.shape[1], -1)
    return mixed.reshape(len(matrix), *shape)


def _tiles(ids: np.ndarray, size: int) -> np.ndarray:
    return windows.slide(ids, size, TILE).transpose(3, 4, 0, 1, 2)


def _grids(shape: tuple[int, ...], padding: int) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """The pixels of the input and of the output, padded to whole tiles, and the output's shape."""
    sides = [side + 2 * padding - 2 for side in shape[1:3]]
    height, width = (side + -side % TILE for side in sides)
    inputs = windows.pixel_ids(shape[0], height + 2, width + 2)
    return inputs, windows.pixel_ids(shape[0], height, width), (shape[0], *sides)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def conv(x: Array, kernel: Array, padding: int) -> Array:
    return _forward(x, kernel, padding)[0]


@jax.default_matmul_precision("highest")
def _forward(x: Array, kernel: Array, padding: int) -> tuple[Array, tuple[Array, ...]]:
    inputs, outputs, shape = _grids(x.shape, padding)
    pixels = windows.take(windows.pad(x, padding, *inputs.shape[1:]), _tiles(inputs, TILE + 2))
    tiles = _transform(_INPUT, pixels, -1, x.shape[3])
    weights = _transform(_KERNEL, kernel, *kernel.shape[2:])
    pixels = _transform(_OUTPUT, tiles @ weights, -1)
    y = windows.add_up(pixels, _tiles(outputs, TILE), windows.crop(outputs, 0, shape))
    return y, (x, tiles, weights)


@jax.default_matmul_precision("highest")
def _backward(padding: int, saved: tuple[Array, ...], gradient: Array) -> tuple[Array, Array]:
    x, tiles, weights = saved
    inputs, outputs, shape = _grids(x.shape, padding)
    if shape != outputs.shape:
        gradient = windows.pad(gradient, 0, *outputs.shape[1:])
    pixels = windows.take(gradient, _tiles(outputs, TILE))
    products = _transform(_OUTPUT.T, pixels, -1, gradient.shape[3])
    kernel = _transform(_KERNEL.T, jnp.einsum("tpi,tpo->tio", tiles, products), -1)
    pixels = _transform(_INPUT.T, jnp.einsum("tpo,tio->tpi", products, weights), -1)
    x = windows.add_up(pixels, _tiles(inputs, TILE + 2), windows.crop(inputs, padding, x.shape))
    return x, kernel.reshape(3, 3, *weights.shape[1:])


conv.defvjp(_forward, _backward)
