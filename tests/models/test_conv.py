import chex
import jax
import numpy as np
import pytest
from scipy import signal

from drsjax.models import conv


@pytest.mark.parametrize(
    ("size", "stride", "padding", "height", "width"),
    [
        (3, 1, 1, 6, 5),
        (3, 2, 1, 8, 7),
        (4, 1, 0, 7, 9),
        (2, 1, 0, 5, 5),
        (1, 2, 0, 6, 7),
        (3, 2, 0, 8, 6),
        (5, 3, 4, 7, 11),
        (3, 2, 1, 1, 2),
    ],
)
def test_cpu_path_matches_xla_under_vmap(size, stride, padding, height, width, float64, rng):
    x, kernel = rng.normal(size=(2, 3, height, width, 2)), rng.normal(size=(2, size, size, 2, 4))

    def results(function):
        def loss(x, kernel):
            return jax.numpy.sin(function(x, kernel, stride, padding)).sum()

        return jax.jit(jax.vmap(jax.value_and_grad(loss, (0, 1))))(x, kernel)

    chex.assert_trees_all_close(results(conv.cpu_conv), results(conv.stock_conv), atol=1e-10)


def test_matches_scipy(rng):
    x, kernel = rng.normal(size=(1, 6, 6, 1)), rng.normal(size=(3, 3, 1, 1))
    expected = signal.correlate2d(x[0, ..., 0], kernel[..., 0, 0], "same")[::2, ::2]
    np.testing.assert_allclose(conv.conv(x, kernel, 2, 1)[0, ..., 0], expected, atol=1e-5)


def test_gradient_holds_only_channels_last_convolutions():
    """The other layouts are the ones that are slow inside a scan."""

    def loss(x, kernel):
        return (conv.cpu_conv(x, kernel, 2, 1) ** 2).sum()

    lowered = jax.jit(jax.grad(loss, (0, 1))).lower(np.ones((2, 8, 8, 3)), np.ones((3, 3, 3, 4)))
    lines = [line for line in lowered.as_text().splitlines() if "stablehlo.convolution" in line]
    assert lines
    assert all("[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]" in line for line in lines)
