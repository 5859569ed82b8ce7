"""What the baselines share, and their steps, on small networks."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toy

from drsjax import models
from drsjax.batch import Batch
from drsjax.methods import METHODS, base, learner
from drsjax.methods.baselines import ban, hat
from drsjax.methods.contract import flat
from drsjax.methods.parts import buffer, diagonal, structure, units
from drsjax.models import layers
from drsjax.settings import ModelSettings, TrainSettings

KEY = jax.random.key(0)


def plain_cnn(x, *_):
    return layers.dense_relu(layers.flatten(nn.relu(layers.Conv(3, stride=2)(x))), 5)


def normed_resnet(x, *_):
    x = nn.relu(layers.Conv(4)(x))
    x = nn.relu(x + layers.Conv(4)(x))
    x = nn.gelu(layers.GroupNorm(2)(nn.Conv(4, (3, 3), use_bias=False)(x)))
    return layers.dense_relu(layers.flatten(layers.pool_windows(x).max(axis=(2, 4))), 6)


@pytest.fixture
def context(registry):
    def build(encoder=plain_cnn, shared_head=False):
        models.register_encoder("own", encoder)
        model = models.build(ModelSettings("own"), (4, 4, 1), 3, shared_head, latent=False)
        return base.Context(model, 2, 1e-2, TrainSettings())

    return build


def batch_of(rng, size=6, task=0, real=None):
    images = rng.normal(size=(size, 4, 4, 1)).astype(np.float16).astype(np.float32)
    weights = (np.arange(size) < (real or size)).astype(np.float32)
    labels, tasks = np.arange(size) % 3, np.full(size, task)
    return Batch(images, labels, tasks, np.ones((size, 3), bool), weights, np.float32(0), KEY)


def random_params(model, rng):
    shapes = jax.eval_shape(lambda: model.init(KEY) | {"head": model.init_head()})
    return jax.tree.map(lambda a: rng.normal(0, 0.5, a.shape).astype(np.float32), shapes)


def logits_of(model, params, images):
    return models.head_logits(params["head"], model.apply(params, images, None).hidden)


@pytest.mark.parametrize("labels", ["model", "likeliest"])
def test_the_fisher_squares_each_example(context, rng, labels):
    model, batch = context().model, batch_of(rng, real=5)
    params, settings = random_params(model, rng), diagonal.DiagonalSettings(labels=labels)

    @jax.jit
    def estimate(keys):
        def over_draws(function):
            each = jax.vmap(lambda key: function(batch._replace(key=key)))(keys)
            return jax.tree.map(lambda a: a.mean(axis=0), each)

        return diagonal.fisher(model, settings, params, base.Task(0, 5, KEY), over_draws)

    def log_p(network):
        return jax.nn.log_softmax(logits_of(model, params | network, batch.images[:5]))

    p = np.exp(jax.jit(log_p)(learner.network(params)))
    p = p if labels == "model" else np.eye(3)[p.argmax(axis=1)]
    slopes = jax.jit(jax.jacrev(log_p))(learner.network(params))
    wanted = jax.tree.map(lambda g: np.tensordot(p, np.square(g), 2) / 5, slopes)
    tolerance = 0.06 if labels == "model" else 1e-4
    found = estimate(jax.random.split(KEY, 2000))
    np.testing.assert_allclose(flat(found), flat(wanted), rtol=tolerance, atol=1e-8)


def test_feeding_follows_a_flattening(context, rng):
    model = context().model
    values = {"encoder.Conv_0": np.array([0.5, 0, 2]), "encoder.Dense_0": np.ones(5)}
    found = jax.jit(lambda p: units.feeding(model, p, values, 7.0))(random_params(model, rng))
    assert found["encoder.Conv_0"].tolist() == [7] * 10
    assert found["encoder.Dense_0"].tolist() == [0.5, 0, 2] * 4 + [7]


def test_what_hat_leaves_free_cannot_reach_an_old_task(context, rng):
    model, images = context(normed_resnet).model, batch_of(rng).images
    params, change = random_params(model, rng), learner.network(random_params(model, rng))
    kernels = units.kernels(params, units.layers(model))
    gates = {name: np.float32(rng.permutation(k.shape[-1]) % 2) for name, k in kernels.items()}

    @jax.jit
    def before_and_after(params):
        free = hat.freedom(model, params, gates, False)
        moved = params | optax.tree.add(learner.network(params), optax.tree.mul(free, change))
        return free, *(
            logits_of(model, units.multiplied(p, gates), images) for p in (params, moved)
        )

    free, before, after = before_and_after(params)
    assert 0.4 < flat(free).mean() < 0.8
    np.testing.assert_array_equal(before, after)


def test_an_empty_mask_removes_a_residual_layer(context, rng):
    model, images = context().model, batch_of(rng).images
    deep = ban.deepened(model, ["extra"])
    params = random_params(deep, rng)

    @jax.jit
    def added(mask):
        own = structure.gated(params, {"decoder.extra": jnp.full((5, 5), mask)})
        return logits_of(deep, own, images) - logits_of(model, params, images)

    np.testing.assert_allclose(added(0.0), 0, atol=1e-6)
    assert added(1.0).all()


def test_the_buffer_shares_its_room_and_draws_what_it_stored(context, rng):
    own = context(shared_head=True)
    stored, seen, counts = buffer.empty(own, 10), [], []
    draw = jax.jit(lambda stored, beside, task=None: buffer.draw(own, stored, beside, 200, task))
    assert not draw(stored, batch_of(rng)).weights.any()
    for task, real in enumerate((2, 12, 12)):
        seen.append(
            batch_of(rng, 12, task, real)._replace(class_mask=np.eye(3, dtype=bool)[[task] * 12])
        )
        stored = jax.device_get(jax.jit(buffer.add)(stored, seen[-1]))
        counts.append(np.bincount(stored.tasks[stored.ranks > 0]).tolist())
    assert counts == [[2], [2, 8], [2, 4, 4]]

    drawn = jax.device_get(draw(stored, seen[2], 1))
    places = [flat(seen[1].images[:, 0, 0]).tolist().index(x) for x in flat(drawn.images[:, 0, 0])]
    assert len(set(places)) == 4
    np.testing.assert_array_equal(drawn.images, seen[1].images[places])
    np.testing.assert_array_equal(drawn.labels, seen[1].labels[places])
    assert (drawn.class_mask == [False, True, True]).all()


def steps(context, rng, name, count, **settings):
    """The method's states before and after `count` steps on one batch, and that batch's loss."""
    batch, module = batch_of(rng), METHODS[name]
    method = module.build(context, module.Settings(schedule="constant", **settings))
    state = jax.jit(method.init)(KEY)._replace(params=random_params(context.model, rng))
    block = jax.tree.map(lambda a: jnp.stack([a] * count), batch)
    after, _ = jax.jit(method.step)(state, base.Task(0, 6, KEY), block)
    loss = jax.value_and_grad(lambda params: base.task_loss(context.model)(params, batch))
    return state, after, jax.jit(loss)


def test_tag_is_rmsprop_on_the_first_task(context, rng):
    before, after, loss = steps(context(), rng, "tag", 4, rate_factor=1.0)
    rmsprop, params = optax.rmsprop(1e-2, 0.99, eps_in_sqrt=False), before.params
    moments = rmsprop.init(params)
    for _ in range(4):
        update, moments = jax.jit(rmsprop.update)(loss(params)[1], moments)
        params = jax.tree.map(np.add, params, update)
    np.testing.assert_allclose(flat(after.params), flat(params), atol=1e-4)


def test_upgd_gates_by_the_largest_utility_of_all(context, rng):
    settings = {"decay": 0.0, "noise": 0.0, "weight_decay": 0.1, "rate_factor": 1.0}
    before, after, loss = steps(context(), rng, "upgd", 1, **settings)
    w, g = flat(before.params), flat(loss(before.params)[1])
    wanted = 0.95 * w - 0.5 * g / (1 + np.exp(-g * w / (-g * w).max()))
    np.testing.assert_allclose(flat(after.params), wanted, atol=1e-5)


def test_si_shares_out_the_fall_in_the_loss(context, rng):
    before, after, loss = steps(context(), rng, "si", 20, rate_factor=0.01)
    fall = loss(before.params)[0] - loss(before.params | learner.network(after.params))[0]
    assert flat(after.optimizer_state[1]).sum() == pytest.approx(float(fall), rel=0.05)


@pytest.mark.slow
def test_replay_and_distillation_keep_old_classes_in_a_shared_head():
    def first_task(name, **settings):
        own = {"num_tasks": 2, "dealing": {"scenario": "class"}, "rate_factor": 1.0, **settings}
        return toy.run(toy.driver(name, **own))[1][0, -1, 0]

    assert first_task("replay", buffer_size=30) > 0.9
    assert first_task("lwf", mask_old_classes=True) > 0.5
