"""A small, learnable dataset, and a small network for it."""

import jax
import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

from drsjax import cli, data
from drsjax.engine import problems
from drsjax.engine.driver import Driver
from drsjax.methods import METHODS
from drsjax.settings import DataSettings, ModelSettings, RunSettings, TrainSettings
from drsjax.store import checkpoints

MODEL = ModelSettings(encoder="paper_cnn", latent_size=8, decoder_depth=1, decoder_width=16)
TRAIN = TrainSettings(epochs=8, batch_size=16, learning_rate=3e-3)

# The methods that train the paper's model by default, and the others that docs/baselines.md lists.
PAPER_METHODS, BASELINES = tuple(METHODS)[:8], tuple(METHODS)[8:]

only_on_a_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="promised for a CPU")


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


def settings(**changes):
    """What `flags` sets, for `drsjax.api`. In `changes`, __ stands for a dot."""
    found = {"data.num_tasks": 3, "seeds": (0, 1)}
    found |= {"drs_kfac.latent": True, "drs_kfac.step_size": 1.0, "kfac_summed.latent": True}
    found |= {f"model.{key}": value for key, value in vars(MODEL).items()}
    found |= {f"train.{key}": value for key, value in vars(TRAIN).items()}
    return found | {key.replace("__", "."): value for key, value in changes.items()}


def flags(path, workdir, methods, command="run"):
    return [
        command,
        f"--config=configs/cifar100_small.py:{methods}",
        f"--workdir={workdir}",
        f"--config.data.path={path}",
        *(f"--config.{key}={value}" for key, value in settings().items()),
    ]


def snapshot(root):
    return {
        p: p.read_bytes()
        for p in root.rglob("*")
        if p.is_file() and p.suffix != ".lock" and p.name != ".lock"
    }


def refusal(capsys, arguments):
    """The one line that a command fails with."""
    assert cli.main(list(map(str, arguments))) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


def checkpoint(folder):
    """The learner's arrays, by name."""
    stored = ocp.load(checkpoints.latest(folder / "checkpoints"))
    return {name: array for name, array in stored.items() if name.startswith("state.")}


def problem():
    return problems.build(
        data.from_arrays(**arrays()), DataSettings(num_tasks=3), MODEL, TRAIN, [0]
    )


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
    own = METHODS[name].Settings(**settings)
    problem.method(name, own)

    def method(traced):
        return wrap(problems.build_method(name, problem.context, own, traced))

    traced = [problems.traced(problem.train, own)] * len(seeds)
    run = RunSettings(seeds_at_once, device_gb)
    return Driver(method, dataset, problem.streams, traced, problem.train, run)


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
