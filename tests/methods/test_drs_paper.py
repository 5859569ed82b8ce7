import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toy

from drsjax import divergence, models, prox
from drsjax.batch import Batch
from drsjax.methods import base
from drsjax.methods.drs import drs_paper, latent
from drsjax.models import Output
from drsjax.settings import TrainSettings

KEY = jax.random.key(0)
MODEL = models.build(toy.MODEL, (4, 4, 3), 2)
PRIOR = np.linspace(-1, 1, 8, dtype="f4"), np.linspace(-2, 0, 8, dtype="f4")


def make_block(count):
    rng = np.random.default_rng(0)
    return Batch(
        images=rng.normal(size=(count, 6, 4, 4, 3)).astype("f4"),
        labels=rng.integers(0, 2, (count, 6)),
        tasks=np.zeros((count, 6), int),
        class_mask=np.ones((count, 6, 2), bool),
        weights=np.ones((count, 6), "f4"),
        progress=np.zeros(count, "f4"),
        key=jax.random.split(KEY, count),
    )


def aggregate(params, batch):
    output = MODEL.apply(params, batch.images.reshape(-1, 4, 4, 3), None)
    return latent.aggregate("product", output, batch.weights.ravel())


@pytest.mark.parametrize("kind", ["product", "moments"])
def test_aggregates_match_numerical_densities(kind):
    mean, std = np.array([0.5, -1.0, 2.0]), np.array([0.5, 1.0, 0.8])
    z = np.linspace(-10, 10, 4001)[:, None]
    densities = np.exp(-(((z - mean) / std) ** 2) / 2) / std
    density = densities.prod(1) ** (1 / 3) if kind == "product" else densities.mean(1)
    center = np.average(z[:, 0], weights=density)
    variance = np.average((z[:, 0] - center) ** 2, weights=density)
    output = Output(np.append(mean, 9)[:, None], np.log(np.append(std, 1))[:, None], None)
    found = latent.aggregate(kind, output, jnp.array([1.0, 1, 1, 0]))
    np.testing.assert_allclose(np.ravel(found), [center, np.log(variance) / 2], atol=1e-5)


@pytest.mark.parametrize(
    "changes",
    [{}, {"loss_scale": "sum"}, {"warm_start": True, "reflect_decoder": True}],
    ids=["as written", "sum", "textbook"],
)
@pytest.mark.slow
def test_steps_follow_algorithm_1(changes):
    settings = drs_paper.Settings(
        **{"loss_scale": "mean", **changes}, inner_steps=3, rate_factor=1, prox_g="exact"
    )
    method = drs_paper.build(base.Context(MODEL, 2, 1e-2, TrainSettings()), settings)
    task, block = base.Task(0, 40, KEY), make_block(3)
    state = jax.jit(lambda: method.begin_task(method.init(KEY), task)._replace(memory=PRIOR))()
    scale = 40 if settings.loss_scale == "sum" else 1
    optimizer = optax.adam(1e-2, eps=1e-8 * scale)

    @jax.jit
    def update(x, u, moments, batch):
        def objective(w):
            distance = optax.tree.norm(optax.tree.sub(w, u), squared=True)
            return scale * base.task_loss(MODEL)(w, batch) + distance / (2 * 0.5)

        updates, moments = optimizer.update(jax.grad(objective)(x), moments)
        return optax.apply_updates(x, updates), moments

    @jax.jit
    def reflect(x, u, batch):
        y = jax.tree.map(lambda x, u: 2 * x - u, x, u)
        before, weight = aggregate(y, batch), 0.7 * divergence.variance_weights(PRIOR[1])
        after = prox.renyi_gaussian(before, 0.5, prior=PRIOR, alpha=2.0, weight=weight)
        y["encoder"]["mean"]["bias"] += after[0] - before[0]
        y["encoder"]["log_std"]["bias"] += after[1] - before[1]
        y = y if settings.reflect_decoder else {**x, "encoder": y["encoder"]}
        return jax.tree.map(lambda u, x, y: u + 0.7 * (y - x), u, x, y)

    start = x = u = state.params
    moments, step = optimizer.init(x), jax.jit(method.step)
    for _ in range(2):
        x = x if settings.warm_start else u
        for k in range(3):
            x, moments = update(x, u, moments, toy.seed(block, k))
        u = reflect(x, u, block)
        state, _ = step(state, task, block)
    chex.assert_trees_all_close((state.params, state.u), (x, u), atol=2e-4)
    if not settings.reflect_decoder:
        chex.assert_trees_all_equal(state.u["decoder"], start["decoder"])


@pytest.mark.slow
def test_the_biases_carry_the_exact_prox():
    params, batch, settings = jax.jit(MODEL.init)(KEY), make_block(2), drs_paper.Settings()
    params["encoder"]["log_std"]["kernel"] = 0.1 * params["encoder"]["mean"]["kernel"]
    encoder = drs_paper.exact_prox(MODEL, settings, PRIOR, batch, params, 0.5)
    weight = 0.7 * divergence.variance_weights(PRIOR[1])
    expected = prox.renyi_gaussian(
        aggregate(params, batch), 0.5, prior=PRIOR, alpha=2.0, weight=weight
    )
    chex.assert_trees_all_close(
        aggregate({**params, "encoder": encoder}, batch), expected, atol=1e-5
    )


@pytest.mark.slow
def test_gradient_prox_descends_from_an_infinite_divergence():
    params, block = jax.jit(MODEL.init)(KEY), toy.seed(make_block(1), np.zeros(30, int))
    settings = drs_paper.Settings(prox_g_rate=0.1)
    encoder = drs_paper.gradient_prox(MODEL, settings, PRIOR, block, params, 50.0)
    before, after = (
        divergence.weighted_renyi(aggregate(p, toy.seed(block, 0)), PRIOR, 2.0)
        for p in (params, {**params, "encoder": encoder})
    )
    assert np.isposinf(before)
    assert np.isfinite(after)


@pytest.mark.slow
def test_the_other_readings_train_and_the_prior_is_the_last_tasks_aggregate():
    options = {"aggregate": "moments", "prox_g": "gradient", "inner_steps": 16, "prox_g_steps": 2}
    driver = toy.driver("drs_paper", rate_factor=2.0, **options)
    assert driver.schedule.block_size == 18
    history, accuracy = toy.run(driver, num_stages=2)
    assert accuracy[0, 1, 1] >= 0.9
    state = toy.seed(history[-1], 0)
    images = (toy.arrays()["x_train"][driver.schedule.streams[0].train[1]] - 127.5) / 64
    mean, log_std, _ = map(np.asarray, MODEL.apply(state.params, images, None))
    expected = mean.mean(0), np.log(mean.var(0) + np.exp(2 * log_std).mean(0)) / 2
    chex.assert_trees_all_close(state.memory, expected, atol=1e-3)
