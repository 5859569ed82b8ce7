import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy

from drsjax import curvature, data, divergence, kronecker
from drsjax.methods.drs import fisher
from drsjax.models import Output
from drsjax.settings import DataSettings, TrainSettings
from drsjax.store import metrics

pytestmark = pytest.mark.slow

KEYS = jax.random.split(jax.random.key(0), 40_000)


def second_moment(score, point):
    gradients = np.asarray(jax.jit(jax.vmap(jax.grad(score), (None, 0)))(point, KEYS))
    return gradients.T @ gradients / len(KEYS)


def test_output_fisher_is_the_curvature_of_the_renyi_divergence():
    head, mask = {"kernel": jnp.eye(4), "bias": jnp.zeros(4)}, jnp.array([True, True, True, False])
    point = jnp.array([1.0, -0.5, 2.0, 7.0])

    def score(logits, key):
        return fisher.output_score(head, mask, 2.0, Output(None, None, logits[None]), key)

    def renyi_of_order_3(logits):
        new, old = jax.nn.softmax(logits[:3] / 2), jax.nn.softmax(point[:3] / 2)
        return jnp.log((new**3 / old**2).sum()) / 2

    expected = jax.hessian(renyi_of_order_3)(point)
    np.testing.assert_allclose(3 * second_moment(score, point), expected, atol=3e-3)


def test_latent_fisher_is_the_curvature_of_the_papers_g():
    point = jnp.array([0.3, -1.0, -0.5, 0.2])
    weights = divergence.variance_weights(point[2:])

    def score(v, key):
        return fisher.latent_score(weights, Output(v[None, :2], v[None, 2:], None), key)

    def g(v):
        return divergence.weighted_renyi((v[:2], v[2:]), (point[:2], point[2:]), 2.0)

    np.testing.assert_allclose(2 * second_moment(score, point), jax.hessian(g)(point), atol=0.04)


def test_the_prox_is_stationary_for_the_summed_penalty(float64, rng):
    def tree():
        shared = {"kernel": rng.normal(size=(2, 2)), "bias": rng.normal(size=2)}
        return {"layer": shared, "scale": rng.normal(size=3)}

    pair = tuple(
        kronecker.factorize(root @ root.T) for root in (rng.normal(size=(n, n)) for n in (3, 2))
    )
    merged = curvature.Fisher({"layer": pair}, {"scale": rng.uniform(size=3)})
    anchor, v = tree(), tree()
    x = curvature.fisher_prox(v, 0.5, fisher=merged, weight=1.0, center=anchor)
    memory = fisher.densify(curvature.Memory(anchor, None, merged))
    value, gradient = jax.value_and_grad(fisher.quadratic, 1)(memory, x)
    x, v, anchor, gradient = (jax.flatten_util.ravel_pytree(t)[0] for t in (x, v, anchor, gradient))
    np.testing.assert_allclose(0.5 * gradient, v - x)
    assert value == pytest.approx(gradient @ (x - anchor) / 2)


@functools.cache
def on_fashion(name, **settings):
    dataset = data.load(DataSettings(name="fashion_mnist_sample", image_size=6))
    train = TrainSettings(epochs=3, batch_size=32, learning_rate=3e-3)
    return toy.run(toy.driver(name, dataset=dataset, num_tasks=2, train=train, **settings))[1]


@pytest.mark.parametrize(("name", "rank"), [("drs_kfac", 0), ("drs_kfac", 20), ("kfac_summed", 0)])
def test_curvature_keeps_what_finetuning_forgets(name, rank):
    plain, protected = on_fashion("finetune"), on_fashion(name, rank=rank, stability=30.0)
    assert metrics.bwt(plain) < -0.15
    assert metrics.bwt(protected) > -0.05
    assert metrics.acc(protected) > metrics.acc(plain) + 0.03


@pytest.mark.parametrize("name", ["drs_kfac", "kfac_summed"])
def test_distillation_alone_keeps_some_of_it(name):
    plain, taught = on_fashion("finetune"), on_fashion(name, stability=0.0, distillation=3.0)
    assert metrics.bwt(taught) > metrics.bwt(plain) + 0.1


def test_latent_fisher_covers_the_encoder_alone():
    history, _ = toy.run(toy.driver("drs_kfac", fisher="latent"), num_stages=1)
    for name, (_, g) in history[0].memory.total.layers.items():
        assert g.any() == name.startswith("encoder")


def test_curvature_protects_a_shared_head():
    dealing = ("scenario", "domain"), ("tasks", "permuted")
    plain = on_fashion("finetune", dealing=dealing)
    protected = on_fashion("drs_kfac", dealing=dealing, stability=30.0)
    assert metrics.bwt(plain) < -0.3
    assert metrics.bwt(protected) > -0.1
    assert metrics.acc(protected) > metrics.acc(plain) + 0.1


def test_old_classes_survive_without_task_ids():
    dealing = (("scenario", "class"),)
    plain = on_fashion("finetune", dealing=dealing)
    protected = on_fashion("drs_kfac", dealing=dealing, stability=30.0)
    assert plain[0, 1, 0] < 0.05
    assert protected[0, 1].min() > 0.25


def test_a_task_too_short_to_converge_still_obeys_a_stiff_penalty():
    """Such a penalty allows no change, yet x moves until u has caught up with it."""
    train, moves = TrainSettings(epochs=4, batch_size=16, learning_rate=3e-3), []
    for settings in ({}, {"end_at": "x"}):
        history, _ = toy.run(toy.driver("drs_kfac", train=train, stability=1e9, **settings), 2)
        first, second = (state.params["decoder"]["Dense_0"]["kernel"] for state in history)
        moves.append(np.abs(second - first).max())
    assert moves[0] < 1e-3 < 1e-2 < moves[1]


def test_a_free_head_keeps_the_earlier_outputs_as_they_were():
    options = {"free_head": True, "distillation": 1.0, "dealing": {"scenario": "class"}}
    first, second = toy.run(toy.driver("drs_kfac", **options), 2)[0]
    before, after = (state.params["decoder"]["output"]["kernel"][0] for state in (first, second))
    np.testing.assert_array_equal(after[:, :2], before[:, :2])
    assert after[:, 2:4].any() and not after[:, 4:].any()
    assert "decoder.output" not in second.memory.merged.layers
