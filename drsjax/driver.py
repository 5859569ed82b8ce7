"""Runs one method on many seeds. Only this module applies `jit` and the `vmap` over seeds.

Each of its programs compiles once: the task id is traced, and index arrays are padded to one size.
Keys derive from (seed, task, step), so a seed depends neither on its neighbours nor on a resume.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from drsjax import batch
from drsjax.batch import Batch, ClassTable, Examples
from drsjax.data import Dataset, Stream, stream
from drsjax.methods.base import Info, Method, PyTree, Task
from drsjax.settings import TrainSettings

States = list[PyTree]  # One entry for each group of seeds that runs together.

_PASS_BATCH_SIZE = 128  # for the passes that take no training step
_TASK, _STEP, _PASS = range(3)


class _Seed(NamedTuple):
    """What a program knows of one seed and the task at hand."""

    seed: Any
    table: ClassTable
    task_id: Any
    task_size: Any

    def key(self, purpose: int, number: Array | int = 0) -> Array:
        key = jax.random.key(self.seed)
        for part in (self.task_id + 1, purpose, number):
            key = jax.random.fold_in(key, part)
        return key

    def task(self) -> Task:
        return Task(self.task_id, self.task_size, self.key(_TASK))


def _class_table(classes: list[np.ndarray]) -> ClassTable:
    tasks, labels = np.empty((2, sum(map(len, classes))), np.int32)
    for task, members in enumerate(classes):
        tasks[members], labels[members] = task, np.arange(len(members))
    counts = np.array([len(members) for members in classes])
    table: Any = tasks, labels, np.arange(counts.max()) < counts[:, None]
    return ClassTable(*table)


def _in_batches(indices: np.ndarray, longest: int) -> np.ndarray:
    """Pads with -1 to the number of whole batches that `longest` needs."""
    size = max(-(-longest // _PASS_BATCH_SIZE), 1) * _PASS_BATCH_SIZE
    padded = np.pad(indices, (0, size - len(indices)), constant_values=-1)
    return padded.reshape(-1, _PASS_BATCH_SIZE)


def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


class _Programs:
    """The functions to compile, for one seed. All take (examples, state, seed, ...)."""

    def __init__(self, method: Method, train: TrainSettings) -> None:
        self.method, self.train = method, train

    def init(self, _: None, __: None, seed: _Seed) -> tuple[PyTree, None]:
        return self.method.init(jax.random.fold_in(jax.random.key(seed.seed), 0)), None

    def begin_task(self, _: None, state: PyTree, seed: _Seed) -> tuple[PyTree, None]:
        return self.method.begin_task(state, seed.task()), None

    def step(
        self, examples: Examples, state: PyTree, seed: _Seed, plan: tuple[Array, Array, Array]
    ) -> tuple[PyTree, Info]:
        def gather(indices: Array, step: Array, progress: Array) -> Batch:
            key, crop, flip = seed.key(_STEP, step), self.train.crop, self.train.flip
            return batch.gather(examples, seed.table, indices, key, progress, crop, flip)

        block = jax.vmap(gather)(*plan)
        new, info = self.method.step(state, seed.task(), block)
        # A seed whose task is smaller than its neighbours' sits out the first blocks.
        started = block.progress[-1] >= 0
        return jax.tree.map(
            lambda a, b: a if a is b else jnp.where(started, a, b), new, state
        ), info

    def end_task(
        self, examples: Examples, state: PyTree, seed: _Seed, indices: Array
    ) -> tuple[PyTree, None]:
        def sum_over_task(function: Callable[[Batch], PyTree]) -> PyTree:
            def term(i: Array | int) -> PyTree:
                return function(batch.gather(examples, seed.table, indices[i], seed.key(_PASS, i)))

            zero = optax.tree.zeros_like(jax.eval_shape(term, 0))
            return jax.lax.fori_loop(0, len(indices), lambda i, s: optax.tree.add(s, term(i)), zero)

        return self.method.end_task(state, seed.task(), sum_over_task), None

    def evaluate(
        self, examples: Examples, state: PyTree, seed: _Seed, indices: Array
    ) -> tuple[None, Array]:
        def count_correct(indices: Array) -> Array:
            data = batch.gather(examples, seed.table, indices, seed.key(_PASS))
            logits = self.method.predict(state, seed.task_id, data.images)
            guesses = jnp.where(data.class_mask, logits, -jnp.inf).argmax(axis=-1)
            correct = (data.weights * (guesses == data.labels)).sum()
            return jnp.where(jnp.isfinite(logits).all(), correct, jnp.nan)

        return None, jax.lax.map(count_correct, indices).sum()


def _over_seeds(program: Callable[..., Any], group_size: int, **options: Any) -> Callable[..., Any]:
    def mapped(examples: Examples | None, *per_seed: PyTree) -> PyTree:
        if group_size > 1:
            return jax.vmap(lambda *one: program(examples, *one))(*per_seed)
        # A vmap of one would still turn every matrix product into a slower, batched one.
        result = program(examples, *jax.tree.map(lambda leaf: leaf[0], per_seed))
        return jax.tree.map(lambda leaf: leaf[None], result)

    return jax.jit(mapped, **options)


class Driver:
    """Takes all seeds through the stages of training in step.

    A stage is one task, or all of them for a joint method. It is a row of blocks, each one call of
    the method's `step`. Methods that return states consume the states that they were given.
    """

    def __init__(
        self,
        method: Method,
        dataset: Dataset,
        streams: Sequence[Stream],
        train: TrainSettings,
        seeds_at_once: int = 0,
    ) -> None:
        self.streams, self.block_size, self._train = streams, method.block_size, train
        self.num_tasks = len(streams[0].classes)
        self._stages = [[np.concatenate(s.train)] if method.joint else s.train for s in streams]
        self.num_stages = len(self._stages[0])
        self._tables = [_class_table(s.classes) for s in streams]
        self._train_examples = Examples(jnp.asarray(dataset.x_train), jnp.asarray(dataset.y_train))
        self._test_examples = Examples(jnp.asarray(dataset.x_test), jnp.asarray(dataset.y_test))

        on_cpu = jax.default_backend() == "cpu"
        size = min(seeds_at_once or (1 if on_cpu else len(streams)), len(streams))
        # The last group is filled up with copies of the last seed, so that all have one shape.
        members = np.minimum(np.arange(-(-len(streams) // size) * size), len(streams) - 1)
        self._groups = members.reshape(-1, size)

        programs = _Programs(method, train)
        # These two run so seldom that optimising them takes longer than it saves.
        plain = {"compiler_options": {"xla_backend_optimization_level": 0}} if on_cpu else {}
        self._init = _over_seeds(programs.init, size, **plain)
        self._begin_task = _over_seeds(programs.begin_task, size, donate_argnums=1, **plain)
        self._step = _over_seeds(programs.step, size, donate_argnums=1)
        self._end_task = _over_seeds(programs.end_task, size, donate_argnums=1)
        self._evaluate = _over_seeds(programs.evaluate, size)

    def _call(
        self,
        program: Callable[..., Any],
        examples: Examples | None,
        states: States,
        task: int,
        *per_seed: Sequence[PyTree],
    ) -> tuple[States, PyTree]:
        """Runs a program on each group. Gives the new states, and its other output by seed."""
        seeds = [
            _Seed(np.uint32(s.seed), table, task, len(stages[min(task, self.num_stages - 1)]))
            for s, table, stages in zip(self.streams, self._tables, self._stages, strict=True)
        ]
        results = [
            program(examples, state, *(_stack([a[i] for i in group]) for a in (seeds, *per_seed)))
            for group, state in zip(self._groups, states, strict=True)
        ]
        return [state for state, _ in results], self.to_host([output for _, output in results])

    def to_host(self, groups: Sequence[PyTree]) -> PyTree:
        """Joins the groups into NumPy arrays whose first axis is the seed."""
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(self.streams)], *groups)

    def to_device(self, state: PyTree) -> States:
        """Undoes `to_host`."""
        return [jax.tree.map(lambda a, g=group: jnp.array(a[g]), state) for group in self._groups]

    def num_steps(self, stage: int) -> list[int]:
        """Each seed's budget of gradient evaluations. It is the same for every method."""
        epochs, batch_size = self._train.epochs, self._train.batch_size
        return [stream.num_steps(len(s[stage]), epochs, batch_size) for s in self._stages]

    def num_blocks(self, stage: int) -> int:
        return -(-max(self.num_steps(stage)) // self.block_size)

    def steps_done(self, stage: int, num_blocks: int) -> np.ndarray:
        """Each seed's steps after `num_blocks`. Padding comes first, so the last block is whole."""
        blocks_left = self.num_blocks(stage) - num_blocks
        return np.array(self.num_steps(stage)) - blocks_left * self.block_size

    def num_tasks_seen(self, stage: int) -> int:
        return self.num_tasks - (self.num_stages - 1 - stage)

    def init(self) -> States:
        return self._call(self._init, None, [None] * len(self._groups), 0)[0]

    def begin_task(self, states: States, stage: int) -> States:
        return self._call(self._begin_task, None, states, stage)[0]

    def step(self, states: States, stage: int, block: int) -> tuple[States, Info]:
        plans = []
        starts, budgets = self.steps_done(stage, block), self.num_steps(stage)
        for s, stages, start, budget in zip(
            self.streams, self._stages, starts, budgets, strict=True
        ):
            steps = start + np.arange(self.block_size)
            real = np.maximum(steps, 0)
            indices = stream.minibatches(stages[stage], s.seed, stage, real, self._train.batch_size)
            plans.append((indices, real, (steps / budget).astype(np.float32)))
        return self._call(self._step, self._train_examples, states, stage, plans)

    def end_task(self, states: States, stage: int) -> States:
        longest = max(len(indices) for stages in self._stages for indices in stages)
        indices = [_in_batches(stages[stage], longest) for stages in self._stages]
        return self._call(self._end_task, self._train_examples, states, stage, indices)[0]

    def evaluate(self, states: States, task: int, split: str) -> np.ndarray:
        """Each seed's accuracy on "test" or "validation". NaN: no examples, or broken weights."""
        splits = [getattr(s, split) for s in self.streams]
        longest = max(len(indices) for tasks in splits for indices in tasks)
        indices = [_in_batches(tasks[task], longest) for tasks in splits]
        examples = self._test_examples if split == "test" else self._train_examples
        correct = self._call(self._evaluate, examples, states, task, indices)[1]
        return correct.astype(float) / np.array([len(tasks[task]) or np.nan for tasks in splits])
