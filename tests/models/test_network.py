import dataclasses

import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
import toy

from drsjax import data, models
from drsjax.errors import UserError
from drsjax.models.encoders import ENCODERS, MIN_IMAGE_SIZE
from drsjax.models.layers import GroupNorm, quadrant_maxima
from drsjax.settings import ModelSettings, TrainSettings

KEY = jax.random.key(0)
# Between them, these have every kind of layer but group normalisation, which has its own test.
QUICK = "pyramid_narrow", "paper_resnet", "small_cnn"


@pytest.mark.parametrize(
    ("encoder", "count"),
    [
        ("alexnet", 6_503_872),  # SPG's trunk
        ("resnet18", 11_168_832 + 4_800),  # the usual CIFAR trunk, and a bias for each filter
        ("mlp", 3073 * 1024 + 1025 * 512),
        ("paper_cnn", 28 * 8 + 73 * 16 + 4097 * 128 + 129 * 64),
        ("small_cnn", 28 * 32 + 289 * 64 + 577 * 64 + 1025 * 256),
    ],
)
def test_parameter_counts(encoder, count):
    params = jax.eval_shape(models.build(ModelSettings(encoder), (32, 32, 3), 10).init, KEY)
    trunk = {k: v for k, v in params["encoder"].items() if k not in ("mean", "log_std")}
    assert sum(leaf.size for leaf in jax.tree.leaves(trunk)) == count
    assert sum(leaf.size for leaf in jax.tree.leaves(params["decoder"])) == 33 * 512 + 513 * 512


@pytest.mark.parametrize(
    ("encoder", "method"),
    # drs_paper treats all encoders alike, so it takes only the paper's.
    [
        pytest.param(e, "drs_kfac", marks=() if e in QUICK else pytest.mark.exhaustive)
        for e in ENCODERS
    ]
    + [("paper_resnet", "drs_paper")],
)
@pytest.mark.slow
def test_every_encoder_takes_drs_steps(encoder, method):
    dataset = data.from_arrays(**toy.arrays((2,) * 4, side=MIN_IMAGE_SIZE.get(encoder, 4)))
    driver = toy.driver(
        method,
        dataset=dataset,
        num_tasks=2,
        model=dataclasses.replace(toy.MODEL, encoder=encoder, dropout=0.1),
        train=TrainSettings(epochs=3, batch_size=2, learning_rate=1e-4),
        inner_steps=1,
        **({"prox_g_steps": 1} if method == "drs_paper" else {}),
    )
    states = driver.init()
    before = driver.to_host([state.params for state in states])
    assert np.isfinite([report.info.loss for report in driver.train(states, 0)]).all()
    change = optax.tree.sub(driver.to_host([state.params for state in states]), before)
    assert all(np.any(layer["bias"]) for layer in change["encoder"].values())
    driver.end_task(states, 0)
    memory = states[0].memory
    chex.assert_tree_all_finite(memory)
    assert optax.tree.norm(memory.total if method == "drs_kfac" else memory) > 0


def test_quadrants_share_an_odd_middle(rng):
    x = rng.normal(size=(2, 4, 3, 5)).astype(np.float32)
    parts = [x[:, i : i + 2, j : j + 2].max(axis=(1, 2)) for i in (0, 2) for j in (0, 1)]
    np.testing.assert_array_equal(quadrant_maxima(x), np.concatenate(parts, axis=1))


def test_a_pyramid_widens_only_the_head():
    pooled, pyramid = (
        models.build(ModelSettings(name), (32, 32, 3), 10, latent=False)
        for name in ("pooled_wide", "pyramid_wide")
    )
    chex.assert_trees_all_equal_shapes(*(jax.eval_shape(m.init, KEY) for m in (pooled, pyramid)))
    assert [len(m.init_head()["kernel"]) for m in (pooled, pyramid)] == [768, 5632]


def test_group_norm_is_flaxs(float64, rng):
    x = 3 + rng.normal(size=(2, 3, 4, 6))
    params = {"params": {"scale": rng.normal(size=6), "bias": rng.normal(size=6)}}

    def results(layer):
        def loss(params, x):
            return jax.numpy.sin(layer.apply(params, x)).sum()

        return jax.jit(jax.value_and_grad(loss, (0, 1)))(params, x)

    chex.assert_trees_all_close(results(GroupNorm(3)), results(nn.GroupNorm(3)), atol=1e-9)


@pytest.mark.parametrize(
    ("changes", "random"),
    [
        ({}, True),
        ({"sample_latent": False}, False),
        ({"sample_latent": False, "dropout": 0.5}, True),
    ],
)
def test_only_a_key_brings_randomness(changes, random, rng):
    model = models.build(dataclasses.replace(toy.MODEL, **changes), (4, 4, 3), 2)
    params, images = jax.jit(model.init)(KEY), rng.normal(size=(3, 4, 4, 3))
    plain, keyed = (jax.jit(model.apply)(params, images, key).hidden for key in (None, KEY))
    assert np.allclose(plain, keyed) != random


def test_heads_can_sit_on_z_and_the_features():
    settings = dataclasses.replace(toy.MODEL, decoder_depth=0, decoder_features=True)
    head = jax.eval_shape(models.build(settings, (4, 4, 3), 5).init_head)
    chex.assert_shape(head["kernel"], (8 + 64, 5))


def test_images_too_small_for_the_encoder_are_refused():
    with pytest.raises(UserError, match="alexnet needs images of at least 20x20, not 19x19"):
        models.build(ModelSettings("alexnet"), (19, 19, 3), 2)
