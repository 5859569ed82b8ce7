"""A small, learnable dataset, and a small network for it."""

import jax
import numpy as np

from drsjax import data, problems
from drsjax.methods import METHODS
from drsjax.settings import DataSettings, ModelSettings, RunSettings, TrainSettings

MODEL = ModelSettings(encoder="paper_cnn", latent_size=8, decoder_depth=1, decoder_width=16)
TRAIN = TrainSettings(epochs=8, batch_size=16, learning_rate=3e-3)


def arrays(counts=(40,) * 6, side=4):
    """Each class is one random picture plus noise."""
    rng = np.random.RandomState(0)
    pictures = rng.randint(40, 216, (len(counts), side, side, 3))

    def split(counts):
        labels = np.repeat(np.arange(len(counts)), counts)
        noise = rng.randint(-40, 41, (len(labels), side, side, 3))
        return (pictures[labels] + noise).astype(np.uint8), labels

    (x_train, y_train), (x_test, y_test) = split(counts), split([10] * len(counts))
    return {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}


def flags(path, workdir, methods):
    return [
        "run",
        f"--config=configs/cifar100_small.py:{methods}",
        f"--workdir={workdir}",
        f"--config.data.path={path}",
        "--config.data.num_tasks=3",
        "--config.seeds=(0,1)",
        *(f"--config.model.{key}={value}" for key, value in vars(MODEL).items()),
        *(f"--config.train.{key}={value}" for key, value in vars(TRAIN).items()),
    ]


def driver(
    name,
    *,
    seeds=(0,),
    dataset=None,
    num_tasks=3,
    dealing=(),
    model=MODEL,
    train=TRAIN,
    seeds_at_once=0,
    device_gb=0.0,
    wrap=lambda method: method,
    **settings,
):
    dataset = dataset or data.from_arrays(**arrays())
    dealing = DataSettings(num_tasks=num_tasks, **dict(dealing))
    problem = problems.build(dataset, dealing, model, train, seeds)
    method = problem.method(name, METHODS[name].Settings(**settings))
    return problem.driver(wrap(method), RunSettings(seeds_at_once, device_gb))


def run(driver, num_stages=None):
    """The state after each stage, and the accuracy matrices."""
    states, history, schedule = driver.init(), [], driver.schedule
    accuracy = np.full((len(schedule.streams), schedule.num_tasks, schedule.num_tasks), np.nan)
    for stage in range(num_stages or schedule.num_stages):
        driver.begin_task(states, stage)
        driver.train(states, stage)
        driver.end_task(states, stage)
        history.append(driver.to_host(states))
        seen = schedule.num_tasks_seen(stage)
        accuracy[:, seen - 1, :seen] = driver.evaluate(states, seen)[0]
    return history, accuracy


def seed(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)
