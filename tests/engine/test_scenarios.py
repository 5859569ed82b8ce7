"""What a learner really receives, in every scenario and for every way of making tasks."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy

from drsjax import data
from drsjax._trees import take
from drsjax.errors import UserError
from drsjax.methods import base
from drsjax.settings import TrainSettings

# Every example is known by its number: it fills the first channel. The second holds each pixel's
# place. Seven classes of unequal sizes, in three tasks of unequal sizes.
Y = np.arange(7).repeat((10, 40, 25, 30, 15, 35, 20))
TASK = np.array([0, 0, 0, 1, 1, 2, 2])[Y]
X = np.zeros((len(Y), 3, 3, 3), np.uint8)
X[..., 0], X[..., 1] = np.arange(len(Y))[:, None, None], np.arange(1, 10).reshape(3, 3)
NUMBERED = data.from_arrays("channels_last", x=X, y=Y, task=TASK)


def numbers(x):
    return x[:, 1, 1, 0].astype(int)


def recording(log):
    """A method that hands all it is given to the host, and always picks the last output."""

    def record(kind, images, *others):
        pixels = jnp.round(images * 64 + 127.5).astype(int)
        jax.debug.callback(lambda *a: log.append((kind, *jax.device_get(a))), pixels, *others)

    def wrap(method):
        def step(state, task, block):
            for batch in (take(block, i) for i in range(2)):
                record(
                    "train",
                    batch.images,
                    batch.labels,
                    batch.tasks,
                    batch.class_mask,
                    batch.progress,
                )
            return state, base.Info(*jnp.zeros(3))

        def predict(state, task_id, images):
            record("predict", images, task_id)
            size = jax.eval_shape(
                method.predict, jax.eval_shape(method.init, jax.random.key(0)), 0, images
            ).shape[1]
            return jnp.tile(jnp.arange(float(size)), (len(images), 1))

        return method._replace(
            init=lambda _: jnp.zeros(()),
            begin_task=lambda state, _: state,
            step=step,
            end_task=lambda state, *_: state,
            predict=predict,
            block_size=2,
        )

    return wrap


def expected_outputs(stream, kind, scenario, task, classes):
    """Written out apart from the package's own rule."""
    if kind in ("classes", "given"):
        order = np.concatenate(stream.classes) if scenario == "class" else stream.classes[task]
        return [order.tolist().index(c) for c in classes]
    return [c + 7 * task * (scenario == "class") for c in classes]


CASES = [
    *((name, "classes", s) for name in ("finetune", "joint") for s in ("task", "domain", "class")),
    ("finetune", "given", "class"),
    ("joint", "shards", "task"),
    ("finetune", "people", "domain"),
    ("finetune", "permuted", "class"),
    ("joint", "permuted", "domain"),
]


@pytest.mark.parametrize(("name", "kind", "scenario"), CASES)
def test_the_batches_that_a_learner_receives(name, kind, scenario):
    log, dealing = [], {"tasks": kind, "scenario": scenario}
    train = TrainSettings(epochs=4, batch_size=4)
    masked = kind == "given"
    options = {"dealing": dealing, "train": train, "mask_old_classes": masked}
    driver = toy.driver(name, dataset=NUMBERED, wrap=recording(log), **options)
    _, accuracy = toy.run(driver)
    jax.effects_barrier()
    stream, trained = driver.schedule.streams[0], np.zeros((3, len(Y)), int)
    outputs = [expected_outputs(stream, kind, scenario, t, stream.classes[t]) for t in range(3)]
    for _, images, labels, tasks, masks, progress in (row for row in log if row[0] == "train"):
        for image, label, task, mask in zip(images, labels, tasks, masks, strict=True):
            number = image[0, 0, 0]
            trained[task, number] += progress >= 0
            assert [label] == expected_outputs(stream, kind, scenario, task, [Y[number]])
            seen = outputs if name == "joint" else outputs[: task + 1]
            competing = outputs[task] if scenario == "task" or masked else np.concatenate(seen)
            assert set(np.flatnonzero(mask)) == set(competing)
            places = stream.pixels[task] if kind == "permuted" else np.arange(9)
            np.testing.assert_array_equal(image[..., 1].ravel(), places + 1)

    # Each training example comes once an epoch, and no other ever does.
    held_out = set(numbers(NUMBERED.x_test))
    for task in range(3):
        own = numbers(NUMBERED.x_train[stream.train[task]])
        np.testing.assert_array_equal(trained[task], 4 * np.isin(np.arange(len(Y)), own))
        held_out |= set(numbers(NUMBERED.x_train[stream.validation[task]]))
    assert held_out == set(np.flatnonzero(trained.sum(axis=0) == 0))

    predictions = [row for row in log if row[0] == "predict"]
    assert {task_id is None for *_, task_id in predictions} == {scenario != "task"}
    assert held_out <= {number for _, images, _ in predictions for number in numbers(images)}
    if kind == "permuted":
        met = {tuple(images[0, ..., 1].ravel() - 1) for _, images, _ in predictions}
        assert met == set(map(tuple, stream.pixels))
    # The last output that competes wins. Without task ids it is the same whichever task is tested.
    for after, task in np.argwhere(~np.isnan(accuracy[0])):
        winner = max(outputs[task] if scenario == "task" else np.concatenate(outputs[: after + 1]))
        labels = expected_outputs(stream, kind, scenario, task, NUMBERED.y_test[stream.test[task]])
        assert accuracy[0, after, task] == pytest.approx(np.mean(np.equal(labels, winner)))


@pytest.mark.parametrize("name", ["drs_kfac", "drs_paper", "joint"])
@pytest.mark.slow
def test_each_kind_of_method_learns_on_a_shared_head(name):
    train = TrainSettings(epochs=16, batch_size=16, learning_rate=3e-3)
    driver = toy.driver(
        name, num_tasks=2, dealing={"scenario": "class"}, train=train, rate_factor=1.0
    )
    history, accuracy = toy.run(driver)
    chex.assert_tree_all_finite(history)
    assert history[-1].params["decoder"]["output"]["bias"].shape == (1, 6)
    learned = accuracy[0, -1] if name == "joint" else accuracy[0, 0, :1]
    assert learned.min() >= 0.9


@pytest.mark.parametrize("scenario", ["domain", "class"])
def test_single_refuses_with_its_reason(scenario):
    with pytest.raises(
        UserError, match=f"single can't be {scenario}-incr.*a network for each task"
    ):
        toy.driver("single", dealing={"scenario": scenario})
