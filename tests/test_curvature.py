import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy
from jax.flatten_util import ravel_pytree

from drsjax import curvature, kronecker, models
from drsjax.models import encoders
from drsjax.models.layers import Conv
from drsjax.settings import ModelSettings

KEY = jax.random.key(0)


def score(output, _):
    return jnp.sin(output.hidden).sum()


def test_one_examples_dense_factors_give_its_exact_outer_product(rng):
    model = models.build(toy.MODEL, (4, 4, 3), 2)
    params, image = jax.jit(model.init)(KEY), rng.normal(size=(1, 4, 4, 3))
    sums = jax.jit(
        lambda: curvature.batch_sums(model.probe, score, params, image, jnp.ones(1), KEY)
    )
    fisher = sums()
    gradient = jax.jit(jax.grad(lambda p: score(model.apply(p, image, None), None)))(params)
    matrices, others = curvature.split(gradient, fisher.layers)
    assert not others
    chex.assert_trees_all_equal(curvature.join(params, matrices, others), gradient)
    for name in ("encoder.mean", "decoder.Dense_0"):
        flat = np.ravel(matrices[name])
        np.testing.assert_allclose(np.kron(*fisher.layers[name]), np.outer(flat, flat), atol=1e-4)


@pytest.fixture
def normed_model(monkeypatch):
    def encoder(x, drop, rate):
        return nn.GroupNorm(1)(Conv(2, size=2, padding=0)(x)).reshape(len(x), -1)

    monkeypatch.setitem(encoders.ENCODERS, "mlp", encoder)
    return models.build(ModelSettings("mlp", latent_size=3, decoder_depth=0), (3, 3, 1), 2)


def test_convolution_factors_and_the_diagonal(normed_model, rng):
    model, images = normed_model, rng.normal(size=(4, 3, 3, 1))
    params, weights = model.init(KEY), np.array([0.5, 0.25, 0.25, 0.0])
    sums = jax.jit(curvature.batch_sums, static_argnums=(0, 1))
    fisher = sums(model.probe, score, params, images, weights, KEY)

    @jax.jit
    def gradients(image):
        def probed(params, offset):
            return score(model.probe(params, image[None], {("encoder", "Conv_0"): offset})[0], None)

        return jax.grad(probed, (0, 1))(params, jnp.zeros((1, 2, 2, 2)))

    a, g, diagonal = 0, 0, 0
    for image, weight in zip(images, weights, strict=True):
        in_params, in_outputs = gradients(image)
        diagonal += weight * in_params["encoder"]["GroupNorm_0"]["scale"] ** 2
        for i, j in np.ndindex(2, 2):
            patch = np.append(image[i : i + 2, j : j + 2], 1)
            a += weight * np.outer(patch, patch) / 4
            g += weight * np.outer(in_outputs[0, i, j], in_outputs[0, i, j])
    chex.assert_trees_all_close(fisher.layers["encoder.Conv_0"], (a, g), atol=1e-5)
    np.testing.assert_allclose(fisher.others["encoder.GroupNorm_0.scale"], diagonal, atol=1e-5)


def covariance(rng, size):
    root = rng.normal(size=(size, size))
    return root @ root.T


def merged(pairs, diagonal=0.0):
    total = curvature.Fisher({"layer": (np.zeros((3, 3)), np.zeros((2, 2)))}, {"scale": 0.0})
    for pair in pairs:
        total = curvature.add_task(total, curvature.Fisher({"layer": pair}, {"scale": diagonal}))
    return curvature.merge(total)


def test_merging_keeps_both_partial_traces(float64, rng):
    pairs = [(covariance(rng, 3), covariance(rng, 2)) for _ in range(4)]
    exact = sum(np.kron(a, g) for a, g in pairs).reshape(3, 2, 3, 2)
    found = np.kron(*map(kronecker.dense, merged(pairs).layers["layer"])).reshape(3, 2, 3, 2)
    for trace in ("ikjk->ij", "kikj->ij"):
        np.testing.assert_allclose(np.einsum(trace, found), np.einsum(trace, exact))


def test_prox_of_tasks_that_share_a_factor_solves_the_summed_system(float64, rng):
    a = covariance(rng, 3)
    pairs = [(a, covariance(rng, 2)) for _ in range(2)]
    flat_v, flat_center = rng.normal(size=(2, 7))

    def tree(flat):
        return {"layer": {"kernel": flat[:4].reshape(2, 2), "bias": flat[4:6]}, "scale": flat[6]}

    system = np.zeros((7, 7))
    system[:6, :6], system[6, 6] = sum(np.kron(*pair) for pair in pairs), 2 * 1.5
    expected = flat_center + np.linalg.solve(np.eye(7) + 0.5 * 3 * system, flat_v - flat_center)
    fisher, center = merged(pairs, diagonal=1.5), tree(flat_center)
    found = curvature.fisher_prox(tree(flat_v), 0.5, fisher=fisher, weight=3.0, center=center)
    np.testing.assert_allclose(ravel_pytree(found)[0], ravel_pytree(tree(expected))[0])


def test_a_layer_without_curvature_is_left_alone():
    v = {"layer": {"kernel": jnp.full((2, 2), 0.3), "bias": jnp.ones(2)}, "scale": jnp.ones(())}
    fisher, center = merged([(np.eye(3), np.zeros((2, 2)))]), jax.tree.map(jnp.negative, v)
    found = curvature.fisher_prox(v, 1.0, fisher=fisher, weight=9.0, center=center)
    chex.assert_trees_all_equal(found, v)


def test_sampled_positions_estimate_the_same_factor(normed_model, rng):
    images = np.tile(rng.normal(size=(1, 3, 3, 1)), (4000, 1, 1, 1))
    arguments = normed_model.probe, score, normed_model.init(KEY), images, np.full(4000, 1 / 4000)
    sums = jax.jit(curvature.batch_sums, static_argnums=(0, 1, 6))
    exact, sampled = (sums(*arguments, KEY, n).layers["encoder.Conv_0"] for n in (0, 2))
    assert 0 < np.abs(sampled[0] - exact[0]).max() < 0.03 * np.abs(exact[0]).max()
    np.testing.assert_allclose(sampled[1], exact[1], rtol=1e-5)


@pytest.mark.parametrize("true_rank", [0, 5, 200])
def test_a_sketch_is_close_to_the_leading_eigenpairs(true_rank, rng):
    vectors = np.linalg.qr(rng.normal(size=(200, 200)))[0]
    values = np.where(np.arange(200) < true_rank, 1 / np.arange(1, 201), 0)
    matrix = (vectors * values) @ vectors.T
    found = jax.jit(kronecker.sketch, static_argnums=1)(matrix, 10)
    np.testing.assert_allclose(found.vectors.T @ found.vectors, np.eye(10), atol=1e-5)
    values[10:] = values[10:].mean()
    np.testing.assert_allclose(kronecker.dense(found), (vectors * values) @ vectors.T, atol=5e-4)
