"""Sharding, chunks and feeding by task must each give what the plain path gives."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
import toy
from orbax.checkpoint import v1 as ocp

from drsjax import cli, data
from drsjax.batch import Examples
from drsjax.engine import capacity, feed, placement
from drsjax.settings import TrainSettings
from drsjax.store import checkpoints

pytestmark = pytest.mark.slow

# Ten tasks of unequal sizes, so that two of them are much smaller than the dataset.
MANY_TASKS = {
    "dataset": data.from_arrays(**toy.arrays(range(20, 40))),
    "num_tasks": 10,
    "train": TrainSettings(epochs=3, batch_size=16, crop=1),
    "seeds": range(5),
}


def test_every_seed_is_placed_once_with_little_filler():
    for num_seeds, num_devices, most in itertools.product(range(1, 20), range(1, 9), range(1, 6)):
        found = placement.place(num_seeds, list(range(num_devices)), most)
        members = found.chunks.ravel().tolist()
        assert members == [*range(num_seeds), *[num_seeds - 1] * (len(members) - num_seeds)]
        assert found.width <= most
        assert (len(found.chunks) - 1) * num_devices * most < num_seeds
        assert len(members) - num_seeds < found.width * len(found.chunks)


@pytest.fixture(scope="module")
def plain():
    driver = toy.driver("drs_kfac", seeds_at_once=5, device_gb=1e3, **MANY_TASKS)
    assert (driver.whole_dataset, driver.placement.chunks.shape) == (True, (1, 5))
    return toy.run(driver, 2)


def assert_same(found, expected):
    chex.assert_trees_all_close(found[0][-1].params, expected[0][-1].params, atol=2e-3)
    np.testing.assert_allclose(found[1], expected[1], atol=0.051)


def test_seeds_that_do_not_fit_run_in_chunks(plain, monkeypatch):
    sizes, measure = [], capacity.seed_bytes
    monkeypatch.setattr(capacity, "seed_bytes", lambda *a: sizes.append(measure(*a)) or sizes[-1])
    toy.driver("drs_kfac", seeds_at_once=5, device_gb=1e3, **MANY_TASKS)
    running, waiting = sizes[0]
    assert running > waiting > 0

    dataset = sum(array.nbytes for array in MANY_TASKS["dataset"][:4])
    monkeypatch.setattr(capacity, "seed_bytes", lambda *_: (running, waiting))
    for spare, parked in ((4.5 * waiting, False), (waiting, True)):
        gigabytes = (dataset + 2 * running + spare) / 0.8e9
        driver = toy.driver(
            "drs_kfac", seeds_at_once=2 + 3 * parked, device_gb=gigabytes, **MANY_TASKS
        )
        assert (driver.placement.chunks.shape, driver.placement.parked) == ((3, 2), parked)
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(driver.init()))
    assert_same(toy.run(driver, 2), plain)


def test_an_accelerator_takes_all_seeds_in_one_vmap(monkeypatch):
    options = MANY_TASKS | {"train": TrainSettings(epochs=1, batch_size=16)}
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    in_turn = toy.driver("finetune", **options)
    expected = toy.run(in_turn, 1)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    together = toy.driver("finetune", **options)
    assert (in_turn.placement.width, together.placement.width) == (1, 5)
    assert_same(toy.run(together, 1), expected)


def test_a_dataset_that_does_not_fit_is_fed_by_task(plain, monkeypatch):
    monkeypatch.setattr(capacity, "seed_bytes", lambda *_: (1, 1))
    driver = toy.driver("drs_kfac", seeds_at_once=2, device_gb=6e-5, **MANY_TASKS)
    assert (driver.whole_dataset, driver.placement.width) == (False, 2)
    assert_same(toy.run(driver, 2), plain)


def test_the_next_task_is_loaded_ahead_and_no_more_are_held(monkeypatch):
    driver = toy.driver("finetune", **MANY_TASKS | {"seeds": [3]})
    dataset, loads, load = MANY_TASKS["dataset"], [], feed.TaskFeed._load
    monkeypatch.setattr(feed.TaskFeed, "_load", lambda *a: loads.append(a[2]) or load(*a))
    source = feed.TaskFeed(Examples(*dataset[:2]), driver.placement, driver.schedule, "train")
    for task, indices in enumerate(driver.schedule.streams[0].train):
        images = np.asarray(source.examples(0, task).images)[0]
        places = source.indices(0, task, np.arange(len(indices))[::-1])
        np.testing.assert_array_equal(images[places], dataset.x_train[indices[::-1]])
        assert list(source._held) == [(0, t) for t in (task, task + 1) if t < 10]
    assert loads == list(range(10))


def test_running_out_of_memory_is_one_line(toy_npz, tmp_path, monkeypatch, capsys):
    def too_large(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory\nwhile allocating")

    monkeypatch.setattr(capacity, "plan", too_large)
    assert cli.main(toy.flags(toy_npz, tmp_path, "finetune")) == 1
    assert capsys.readouterr().err.count("\n") == 1


# Stops before saving the step given first, and prints where the seeds' weights were.
ON_DEVICES = """
import sys, jax
from drsjax import cli
from drsjax.engine import driver
from drsjax.store import checkpoints
save, train, stop = checkpoints.save, driver.Driver.train, int(sys.argv[1])
def interrupted(folder, step, tree):
    if step == stop:
        raise KeyboardInterrupt
    save(folder, step, tree)
def watched(self, states, *arguments):
    shards = jax.tree.leaves(states[0])[0].addressable_shards
    print("shards", len({s.device for s in shards}), len(shards[0].data), len(states))
    return train(self, states, *arguments)
checkpoints.save, driver.Driver.train = interrupted, watched
sys.exit(cli.main(sys.argv[2:]))
"""


def test_seeds_shard_unevenly_and_resume_on_other_device_counts(toy_npz, tmp_path):
    def flags(name, at_once):
        extra = "seeds=0,1,2,3,4", "run.checkpoint_seconds=0", f"run.seeds_at_once={at_once}"
        extra += ("train.epochs=4",)
        return [*toy.flags(toy_npz, tmp_path / name, "finetune"), *(f"--config.{e}" for e in extra)]

    for count, at_once, stop, status, shards in ((2, 8, 4, 130, "2 3 1"), (4, 1, -1, 0, "3 1 2")):
        command = [sys.executable, "-c", ON_DEVICES, str(stop), *flags("sharded", at_once)]
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert f"shards {shards}" in done.stdout
    assert "Resuming finetune in task 2 of 3" in done.stdout

    assert cli.main(flags("plain", 1)) == 0
    folders = [tmp_path / name / "finetune" for name in ("sharded", "plain")]
    found, expected = (ocp.load(checkpoints.newest_first(f / "checkpoints")[0]) for f in folders)
    for name in (name for name in expected if name.startswith(("state.params", "state.heads"))):
        np.testing.assert_allclose(found[name], expected[name], atol=5e-3)
    found, expected = (json.loads((f / "results.json").read_text())["acc"] for f in folders)
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_a_second_start_compiles_no_large_program(toy_npz, tmp_path):
    environment = {key: value for key, value in os.environ.items() if "_CACHE_" not in key}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    main = Path(__file__).parents[2] / "experiments" / "main.py"
    command = [sys.executable, main, *toy.flags(toy_npz, tmp_path / "run", "finetune")[1:]]
    environment |= {"JAX_LOG_COMPILES": "1", "JAX_PLATFORMS": "cpu"}  # A GPU's plan compiles too.
    hits = []
    for _ in range(2):
        done = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
        hits.append(done.stderr.count("cache hit for 'jit_step'"))
        shutil.rmtree(tmp_path / "run")
    assert hits == [0, 1]
    assert any((tmp_path / "drsjax" / "compiled").glob("jit_step*"))
