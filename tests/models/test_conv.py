import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy import signal

from drsjax.errors import UserError
from drsjax.models import conv, layers, products
from drsjax.models.conv import winograd


def results(function, x, kernel, *options):
    def loss(x, kernel):
        return jax.numpy.sin(function(x, kernel, *options)).sum()

    return jax.jit(jax.vmap(jax.value_and_grad(loss, (0, 1))))(x, kernel)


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
def test_products_match_xla_under_vmap(size, stride, padding, height, width, float64, rng):
    x, kernel = rng.normal(size=(2, 3, height, width, 2)), rng.normal(size=(2, size, size, 2, 4))
    expected = results(conv.stock_conv, x, kernel, stride, padding)
    for own in (conv.patch_conv, conv.sliced_conv):
        chex.assert_trees_all_close(results(own, x, kernel, stride, padding), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("padding", "height", "width"), [(1, 8, 4), (0, 14, 6), (1, 5, 7), (0, 4, 9), (2, 4, 4)]
)
def test_winograd_matches_xla_under_vmap(padding, height, width, float64, rng):
    x, kernel = rng.normal(size=(2, 3, height, width, 2)), rng.normal(size=(2, 3, 3, 2, 4))
    found = results(winograd.conv, x, kernel, padding)
    chex.assert_trees_all_close(found, results(conv.stock_conv, x, kernel, 1, padding), atol=1e-9)


def test_a_wide_layer_rounds_little_in_float32(rng):
    x, kernel = rng.normal(size=(1, 2, 8, 8, 64)), rng.normal(size=(1, 3, 3, 64, 32)) / 24
    found, expected = (results(f, x, kernel, 1, 1)[1] for f in (conv.conv, conv.stock_conv))
    for ours, exact in zip(found, expected, strict=True):
        assert 0 < np.abs(ours - exact).max() < 5e-5 * np.abs(exact).max()


def test_matches_scipy(rng):
    x, kernel = rng.normal(size=(1, 6, 6, 1)), rng.normal(size=(3, 3, 1, 1))
    expected = signal.correlate2d(x[0, ..., 0], kernel[..., 0, 0], "same")[::2, ::2]
    np.testing.assert_allclose(conv.conv(x, kernel, 2, 1)[0, ..., 0], expected, atol=1e-5)


@pytest.mark.parametrize(("stride", "channels"), [(2, 3), (1, 32)])
def test_a_small_layers_gradient_holds_no_convolution(stride, channels, monkeypatch):
    """XLA's are the ones that are slow inside a scan on a CPU, and under a vmap on a GPU."""

    def program(backend, side=8):
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
        gradient = jax.grad(lambda x, kernel: (conv.conv(x, kernel, stride, 1) ** 2).sum(), (0, 1))
        x = jax.ShapeDtypeStruct((2, side, side, channels), np.float32)
        return str(jax.make_jaxpr(gradient)(x, np.ones((3, 3, channels, 32))))

    assert "conv_general_dilated" not in program("cpu") + program("gpu")
    assert "conv_general_dilated" in program("gpu", side=2048)
    assert "conv_general_dilated" in program("tpu")


def test_a_layer_past_32_bit_indices_is_refused():
    x = jax.ShapeDtypeStruct((64, 256, 256, 512), np.float32)
    with pytest.raises(UserError, match="too large to index"):
        jax.eval_shape(lambda x: conv.patch_conv(x, np.ones((1, 1, 512, 1)), 1, 0), x)


@pytest.mark.parametrize(
    ("options", "rerouted"),
    [
        ({"kernel_size": (3, 3), "strides": 2}, True),
        ({"kernel_size": (2, 2), "strides": 3, "padding": "VALID"}, True),
        ({"kernel_size": (3, 3), "padding": ((0, 2), (1, 0))}, True),
        ({"kernel_size": (3, 2)}, False),
        ({"kernel_size": (3, 3), "kernel_dilation": 2}, False),
    ],
)
def test_a_rerouted_flax_convolution_is_the_same(options, rerouted, rng, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    x = rng.normal(size=(2, 8, 7, 2)).astype("f4")
    params = nn.Conv(3, **options).init(jax.random.key(0), x)
    stock = jax.value_and_grad(lambda p, x: (nn.Conv(3, **options).apply(p, x) ** 2).sum(), (0, 1))
    ours = nn.intercept_methods(layers.reroute)(stock)
    assert ("conv_general_dilated" not in str(jax.make_jaxpr(ours)(params, x))) == rerouted
    chex.assert_trees_all_close(jax.jit(ours)(params, x), stock(params, x), rtol=1e-4, atol=1e-4)


def test_bfloat16_products_round_their_inputs_and_nothing_else(rng):
    a, b, weights = (rng.normal(size=shape).astype("f4") for shape in ((5, 300), (300, 4), (5, 4)))
    with jax.default_matmul_precision("bfloat16"):
        product, pull_back = jax.vjp(products.matmul, a, b)
    a, b, rounded = (x.astype(jax.numpy.bfloat16).astype(float) for x in (a, b, weights))
    np.testing.assert_allclose(product, a @ b, atol=1e-4)
    for ours, expected in zip(pull_back(weights), (rounded @ b.T, a.T @ rounded), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)
