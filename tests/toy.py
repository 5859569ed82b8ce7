"""A small, learnable dataset, and a small network for it."""

import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

from drsjax import cli, data
from drsjax.engine import loop, problems
from drsjax.engine.driver import Driver
from drsjax.methods import METHODS, base
from drsjax.settings import DataSettings, ModelSettings, RunSettings, TrainSettings
from drsjax.store import checkpoints

CONFIG = str(Path(__file__).with_name("toy_config.py"))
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
    values = {"data.num_tasks": 3, "seeds": (0, 1)}
    values |= {f"model.{key}": value for key, value in vars(MODEL).items()}
    values |= {f"train.{key}": value for key, value in vars(TRAIN).items()}
    return values | {key.replace("__", "."): value for key, value in changes.items()}


def flags(path, workdir, methods, command="run"):
    return [
        command,
        f"--config={CONFIG}:{methods}",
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
    stored = ocp.load(checkpoints.newest_first(folder / "checkpoints")[0])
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
    chosen = METHODS[name].Settings(**settings)
    problem.method(name, chosen)

    def method(traced):
        return wrap(problems.build_method(name, problem.context, chosen, traced))

    traced = [problems.traced(problem.train, chosen)] * len(seeds)
    run = RunSettings(seeds_at_once, device_gb)
    return Driver(method, dataset, problem.streams, traced, problem.train, run)


def run(driver, num_stages=None):
    """The state after each stage, and the accuracy matrices."""
    ends = list(itertools.islice(loop.snapshots(driver), num_stages))
    return [end.state for end in ends], ends[-1].progress.test


def counter(context, settings):
    """A method for tests of bookkeeping. It has no network, and only adds up what it is shown.

    Its state depends on every batch, key and rate, and it names the class of the nearest mean.
    """
    shape = context.num_tasks, context.model.head_size
    rate = context.learning_rate * settings.rate_factor

    def init(_):
        pixels = jnp.zeros((*shape, np.prod(context.model.image_shape)))
        return {"counts": jnp.zeros(shape), "pixels": pixels, "draws": jnp.zeros(())}

    def step(state, task, block):
        weights = block.weights * block.is_real[:, None]
        images = weights[..., None] * block.images.reshape(*weights.shape, -1)
        draws = rate * jnp.vdot(block.is_real, jax.vmap(jax.random.uniform)(block.key))
        place = (0 if context.model.shared_head else task.id), block.labels
        state = {
            "counts": state["counts"].at[place].add(weights),
            "pixels": state["pixels"].at[place].add(images),
            "draws": state["draws"] + draws,
        }
        return state, base.Info(state["draws"], weights.sum(), jnp.float32(jnp.nan))

    def predict(state, task_id, images):
        head = 0 if task_id is None else task_id
        means = state["pixels"][head] / jnp.maximum(state["counts"][head], 1)[:, None]
        return -((images.reshape(len(images), 1, -1) - means[None]) ** 2).sum(axis=-1)

    return base.Method(init, lambda state, _: state, step, lambda state, *_: state, predict)


def seed(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)
