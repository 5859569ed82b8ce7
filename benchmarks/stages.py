"""drsjax's contestants that time parts of a run, through the real driver.

They need JAX, Flax, Optax, Chex, jaxtyping, Pillow, psutil and tqdm, and no data.
"""

import itertools
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax

from benchmarks import images, race
from drsjax import data
from drsjax.engine import loop, problems
from drsjax.engine.driver import Driver
from drsjax.methods import METHODS
from drsjax.settings import DataSettings, ModelSettings, RunSettings, TrainSettings

_COMPILED = "/jax/core/compile/backend_compile_duration"


def _driver(
    method: str,
    encoder: str,
    dataset: data.Dataset,
    num_tasks: int,
    epochs: int,
    num_seeds: int = 1,
    validation_fraction: float = 0.1,
    seeds_at_once: int = 0,
    optimizer: str = "adam",
) -> Driver:
    settings = DataSettings(num_tasks=num_tasks, validation_fraction=validation_fraction)
    shared = settings, ModelSettings(encoder), TrainSettings(epochs)
    problem = problems.build(dataset, *shared, range(num_seeds))
    chosen = METHODS[method].Settings(optimizer=optimizer)
    return problem.driver(method, chosen, RunSettings(seeds_at_once))


def _dataset(*sizes: int) -> data.Dataset:
    arrays: Any = images.arrays(*sizes)
    return data.from_arrays(**arrays)


def steps(
    encoder: str,
    num_steps: int,
    num_seeds: int = 1,
    optimizer: str = "adam",
    method: str = "finetune",
) -> Iterator[race.Sample]:
    """`num_steps` (a multiple of 10) in each round, with all seeds in one `vmap`."""
    dataset = _dataset(10, 64, 1)  # 10 steps an epoch
    start = time.perf_counter()
    driver = _driver(
        method, encoder, dataset, 1, num_steps // 10, num_seeds, 0, num_seeds, optimizer
    )
    states = driver.init()
    driver.begin_task(states, 0)
    list(driver.train(states, 0, seconds=0))
    first = time.perf_counter() - start
    while True:
        step = race.seconds(lambda: list(driver.train(states, 0))) / num_steps
        sample = {"step_ms": 1e3 * step / num_seeds, "start_s": first - 10 * step}
        if stats := jax.local_devices()[0].memory_stats():
            sample["device_mb"] = stats["peak_bytes_in_use"] / 1e6
        yield sample


def late_task(number: int, num_tasks: int) -> Iterator[race.Sample]:
    """Learns the tasks before task `number` with `drs_kfac`, then that one in each round."""
    driver = _driver("drs_kfac", "small_cnn", _dataset(2 * num_tasks, 100, 10), num_tasks, 10)
    states, events = driver.init(), []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        events.append(event)

    def learn(task: int) -> None:
        list(loop.learn(driver, states, task))
        jax.block_until_ready(states)

    for task in itertools.chain(range(number - 1), itertools.repeat(number - 1)):
        seconds = race.seconds(partial(learn, task))
        driver.accuracy(states, task + 1 if task == number - 1 else 1)
        if task == 0:
            jax.monitoring.register_event_duration_secs_listener(listen)
        if task == number - 1:
            yield {"task_s": seconds, "compilations": events.count(_COMPILED)}
