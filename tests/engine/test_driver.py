import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toy

from drsjax import batch, data
from drsjax.methods import base
from drsjax.settings import TrainSettings

# Seven classes of unequal sizes: the seeds' tasks differ in size, and in their number of classes.
UNEVEN = data.from_arrays(**toy.arrays((10, 60, 25, 40, 15, 50, 20)))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("drs_kfac", {"inner_steps": 3}), ("drs_paper", {"inner_steps": 2, "prox_g_steps": 1})],
)
@pytest.mark.slow
def test_a_vmapped_seed_agrees_with_a_lone_one(name, settings):
    train = TrainSettings(epochs=2, batch_size=16, crop=1, flip=True)
    options = {"dataset": UNEVEN, "train": train, **settings}
    together = toy.driver(name, seeds=(0, 1, 2), seeds_at_once=2, **options)
    alone = toy.driver(name, seeds=(1,), **options)
    blocks = [[d.schedule.num_blocks(t) for t in range(2)] for d in (together, alone)]
    assert blocks[0] != blocks[1]
    (mapped, _), (lone, _) = toy.run(together, 2), toy.run(alone, 2)
    chex.assert_trees_all_close(
        toy.seed(mapped[-1].params, 1), toy.seed(lone[-1].params, 0), atol=2e-3
    )
    kernels = mapped[0].params["encoder"]["mean"]["kernel"]
    assert kernels.shape[0] == 3
    assert abs(np.corrcoef(kernels.reshape(3, -1))[0, 1]) < 0.2


@pytest.mark.parametrize("block_size", [1, 7, 100])
@pytest.mark.slow
def test_the_budget_does_not_depend_on_the_block_size(block_size):
    driver = toy.driver(
        "finetune",
        seeds=(0, 1),
        dataset=UNEVEN,
        wrap=lambda method: method._replace(block_size=block_size),
    )
    counts = jax.tree.leaves(toy.run(driver, 1)[0][0].optimizer_state)[0]
    assert counts.tolist() == [-(-8 * len(s.train[0]) // 16) for s in driver.schedule.streams]


def counting_method(_):
    """Counts how often it meets each example, known by its first pixel, under each label."""

    def count(batch):
        ids = jnp.round(batch.images[..., 0, 0, 0] * 64 + 127.5).astype(int)
        weights = batch.weights * (batch.progress[..., None] >= 0)
        return jnp.zeros((256, 3)).at[ids, batch.labels].add(weights)

    def step(state, task, block):
        return {**state, "trained": state["trained"] + count(block)}, base.Info(*jnp.zeros(3))

    return base.Method(
        init=lambda _: {"trained": jnp.zeros((256, 3)), "passed": jnp.zeros((256, 3))},
        begin_task=lambda state, _: jax.tree.map(jnp.zeros_like, state),
        step=step,
        end_task=lambda state, _, sum_over_task: {**state, "passed": sum_over_task(count)},
        predict=lambda state, task, images: jnp.tile(jnp.arange(3.0), (len(images), 1)),
    )


def test_the_batches_that_a_learner_receives():
    numbered = UNEVEN._replace(x_train=UNEVEN.x_train.copy())
    numbered.x_train[:, 0, 0, 0] = np.arange(220)
    train = TrainSettings(epochs=4, batch_size=4)
    driver = toy.driver("finetune", dataset=numbered, train=train, wrap=counting_method)
    history, accuracy = toy.run(driver)
    stream = driver.schedule.streams[0]
    for task, state in enumerate(history):
        expected = np.zeros((256, 3))
        for index in stream.train[task]:
            expected[index, stream.classes[task].tolist().index(numbered.y_train[index])] = 1
        np.testing.assert_array_equal(state["passed"][0], expected)
        np.testing.assert_array_equal(state["trained"][0], 4 * expected)
    # It always favours the third output, which the tasks of two classes must mask.
    np.testing.assert_allclose(accuracy[0, -1], [1 / 3, 1 / 2, 1 / 2])


def test_augmentation_gives_every_shift_and_mirror_and_nothing_else(rng):
    image = rng.integers(1, 256, (4, 5, 3), np.uint8)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    crops = [padded[i : i + 4, j : j + 5] for i, j in np.ndindex(3, 3)]
    allowed = {view.tobytes() for crop in crops for view in (crop, crop[:, ::-1])}
    images, key = jnp.tile(image[None], (400, 1, 1, 1)), jax.random.key(0)
    assert {x.tobytes() for x in np.asarray(batch.augment(images, key, 1, True))} == allowed
    np.testing.assert_array_equal(batch.augment(images, key, 0, False), images)


def test_a_sampled_pass_is_scaled_to_the_whole_task():
    numbered = UNEVEN._replace(x_train=UNEVEN.x_train.copy())
    numbered.x_train[:, 0, 0, 0] = np.arange(220)
    driver = toy.driver(
        "finetune",
        dataset=numbered,
        wrap=lambda method: counting_method(method)._replace(pass_size=20),
    )
    for task, state in zip(driver.schedule.streams[0].train, toy.run(driver)[0], strict=True):
        counts = state["passed"][0].sum(axis=1)
        assert set(np.flatnonzero(counts)) <= set(task)
        np.testing.assert_allclose(counts[counts > 0], [len(task) / 20] * 20, rtol=1e-6)


@pytest.mark.parametrize("schedule", ["cosine", "constant"])
def test_our_adam_is_optaxs_and_ignores_padding(schedule, rng):
    rate = optax.cosine_decay_schedule(0.02, 5) if schedule == "cosine" else 0.02
    ours = base.adam(base.Context(None, 1, 0.01, toy.TRAIN), base.MethodSettings(2.0, schedule))
    plain, params = optax.adam(rate), {"w": jnp.zeros(4)}
    state, plain_state = ours.init(params), plain.init(params)
    for step in range(-2, 5):
        grads = {"w": jnp.asarray(rng.normal(size=4))}
        now = batch.Batch(*[None] * 5, jnp.asarray(step / 5), None)
        updates, state = ours.update(grads, state, batch=now)
        expected = optax.tree.zeros_like(grads)
        if step >= 0:
            expected, plain_state = plain.update(grads, plain_state)
        chex.assert_trees_all_close((updates, state[0]), (expected, plain_state[0]), rtol=1e-4)
