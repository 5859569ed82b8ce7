import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drsjax import curvature, linen
from drsjax.models import probes

KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def _flax_broadcasts():
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Dense(3), (2, 5, 4)),
        (nn.Dense(3, use_bias=False), (2, 4)),
        (nn.Conv(3, (3, 2), strides=2), (2, 7, 6, 2)),
        (nn.Conv(3, (3, 3), padding="CIRCULAR", kernel_dilation=2, use_bias=False), (2, 7, 6, 2)),
        (nn.Conv(3, 3, padding="CAUSAL"), (2, 9, 4)),
        (nn.Conv(3, (2, 2, 2), padding="VALID"), (2, 4, 3, 3, 2)),
    ],
)
def test_a_layer_is_its_patches_times_its_matrix(layer, shape, rng):
    model, x = nn.Sequential([layer]), rng.normal(size=shape).astype("f4")
    params = jax.tree.map(lambda a: rng.normal(size=a.shape).astype("f4"), model.init(KEY, x))
    output, inputs = probes.build(model.apply)(params, x, {})
    ((path, patches),) = inputs.items()
    (matrix,) = curvature.split(params, [".".join(path)])[0].values()
    if layer.use_bias:
        patches = np.concatenate([patches, np.ones_like(patches[..., :1])], axis=-1)
    np.testing.assert_allclose(patches @ matrix, output, atol=1e-5)
    chex.assert_trees_all_equal(curvature.join(params, {".".join(path): matrix}, {}), params)


class Mixed(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(4, 2, name="plain")(nn.Conv(4, 2, feature_group_count=2, name="grouped")(x))
        x = nn.RNN(nn.SimpleCell(4, name="cell"))(x)[:, -1]
        twice = nn.Dense(4, name="twice")
        x = nn.LayerNorm(name="norm")(twice(nn.tanh(twice(x))))
        return nn.Dense(3, use_bias=False, name="out")(inputs=x)


def test_one_examples_fisher_is_exact_and_other_layers_fall_to_the_diagonal(rng):
    x = rng.normal(size=(1, 3, 2)).astype("f4")
    params = jax.jit(Mixed().init)(KEY, x)["params"]

    def apply(params, x):
        return Mixed().apply({"params": params}, x)

    def score(logits, _):
        return jax.nn.log_softmax(logits)[0, 1]

    found = linen.fisher(apply, params, x, KEY, score=score)
    assert set(found.layers) == {"plain", "out"}
    assert {name.split(".")[0] for name in found.others} == {"grouped", "cell", "twice", "norm"}
    gradient = jax.jit(jax.grad(lambda params: score(apply(params, x), None)))(params)
    matrices, others = curvature.split(gradient, found.layers)
    chex.assert_trees_all_close(found.others, jax.tree.map(jnp.square, others), atol=1e-5)
    flat = matrices["out"].ravel()
    np.testing.assert_allclose(np.kron(*found.layers["out"]), np.outer(flat, flat), atol=1e-5)


def test_factors_of_softmax_regression_match_their_closed_form(rng):
    model, x = nn.Dense(3), np.tile(rng.normal(size=(7, 2)).astype("f4"), (1500, 1))
    params = model.init(KEY, x)["params"]
    found = linen.fisher(
        lambda p, x: model.apply({"params": p}, x), params, x, KEY, batch_size=4000
    )
    inputs, p = np.c_[x, np.ones(len(x))], jax.nn.softmax(x @ params["kernel"] / 8)
    a, g = found.layers[""]
    np.testing.assert_allclose(a, inputs.T @ inputs / len(x), atol=1e-4)
    np.testing.assert_allclose(64 * g, np.diag(p.mean(0)) - p.T @ p / len(x), atol=0.01)


@pytest.mark.slow
def test_each_task_may_bring_its_own_head(rng):
    body, head, x = nn.Dense(4), nn.Dense(2), rng.normal(size=(20, 3)).astype("f4")
    params, memory = {"body": body.init(KEY, x)}, None
    assert linen.prox(memory)(params, 1.0) is params
    for task in "ab":
        params |= {task: head.init(KEY, jnp.ones((1, 4)))}

        def apply(params, x, task=task):
            return head.apply(params[task], body.apply(params["body"], x))

        memory = linen.remember(memory, apply, params, x, KEY)
    assert set(memory.merged.layers) == {"body.params", "a.params", "b.params"}
    moved = jax.tree.map(lambda leaf: leaf + 1, params | {"c": params["a"]})
    found = linen.prox(memory, 1e9)(moved, 1.0)
    chex.assert_trees_all_equal(found.pop("c"), moved["c"])
    chex.assert_trees_all_close(apply(found, x, "a"), apply(params, x, "a"), atol=1e-2)


@pytest.mark.parametrize("squeeze", [False, True])
def test_one_logit_has_the_fisher_of_logistic_regression(squeeze, rng):
    model, x = nn.Dense(1), np.tile(4 * rng.normal(size=(7, 2)).astype("f4"), (1000, 1))
    params = model.init(KEY, x)["params"]

    def apply(params, x):
        logits = model.apply({"params": params}, x)
        return logits.squeeze() if squeeze else logits

    (g,) = linen.fisher(apply, params, x, KEY, batch_size=4000).layers[""][1]
    p = jax.nn.sigmoid(x @ params["kernel"] / 8)
    np.testing.assert_allclose(64 * g, np.mean(p * (1 - p)), atol=0.01)


def test_a_memory_that_would_protect_nothing_is_refused(rng):
    model, x = nn.Dense(2), rng.normal(size=(8, 3)).astype("f4")
    params = model.init(KEY, x)
    with pytest.raises(ValueError, match="protect nothing"):
        linen.remember(None, lambda p, x: 0 * model.apply(p, x), params, x, KEY)
    with pytest.raises(TypeError, match="complex"):
        linen.remember(None, model.apply, params, 1j * x, KEY)


def test_the_prox_of_some_layers_is_their_part_of_the_whole(rng):
    model, x = nn.Sequential([nn.Dense(4), nn.LayerNorm(), nn.Dense(3)]), rng.normal(size=(8, 3))
    params = model.init(KEY, x)
    shrink = linen.prox(linen.remember(None, model.apply, params, x, KEY))
    moved = jax.tree.map(lambda leaf: leaf + 1, params)
    first = moved["params"]["layers_0"]
    part = shrink({"params": {"layers_0": first}}, 1.0)["params"]["layers_0"]
    chex.assert_trees_all_close(part, shrink(moved, 1.0)["params"]["layers_0"])
    with pytest.raises(ValueError, match="both its kernel and its bias"):
        shrink({"params": {"layers_0": {"kernel": first["kernel"]}}}, 1.0)
    with pytest.raises(ValueError, match="none of these parameters"):
        shrink(moved["params"], 1.0)
