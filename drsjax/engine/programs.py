"""What the driver compiles, written for one seed.

No task causes a compilation: the task id is traced, and index arrays are padded to one size.
Continuous settings are traced too, so a sweep maps over them as over seeds.
Keys derive from (seed, task, step), so a seed depends neither on its neighbours nor on a resume.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from drsjax import batch
from drsjax._trees import PyTree, take
from drsjax.batch import Batch, Examples, Picks, TaskTable
from drsjax.methods.base import Info, Method, Task
from drsjax.settings import TrainSettings

_PASS_BATCH_SIZE = 128  # for the passes that take no training step
_TASK, _STEP, _PASS = range(3)

Traced = Mapping[str, Any]  # The continuous settings, by name.


class Seed(NamedTuple):
    """What a program knows of one seed and the task at hand."""

    seed: Any
    table: TaskTable
    task_id: Any
    task_size: Any
    traced: Any = None

    def key(self, purpose: int, number: Array | int = 0) -> Array:
        key = jax.random.key(self.seed)
        for part in (self.task_id + 1, purpose, number):
            key = jax.random.fold_in(key, part)
        return key

    def task(self) -> Task:
        return Task(self.task_id, self.task_size, self.key(_TASK))


def in_batches(indices: np.ndarray, longest: int) -> np.ndarray:
    """Pads with -1 to the number of whole batches that `longest` needs."""
    size = max(-(-longest // _PASS_BATCH_SIZE), 1) * _PASS_BATCH_SIZE
    padded = np.pad(indices, (0, size - len(indices)), constant_values=-1)
    return padded.reshape(-1, _PASS_BATCH_SIZE)


class _Pass(NamedTuple):
    """A method's `sum_over_task`."""

    split: Examples
    seed: Seed
    picks: Picks

    def __call__(self, function: Callable[[Batch], PyTree]) -> PyTree:
        split, seed, picks = self

        @jax.jit  # so that it is traced once
        def term(picks: Picks, key: Array) -> PyTree:
            return function(batch.gather(split, seed.table, picks, key))

        def add(i: Array, total: PyTree) -> PyTree:
            return optax.tree.add(total, term(take(picks, i), seed.key(_PASS, i)))

        zero = optax.tree.zeros_like(term.eval_shape(take(picks, 0), seed.key(_PASS)))
        total = jax.lax.fori_loop(0, len(picks.indices), add, zero)
        return optax.tree.scale(seed.task_size / (picks.indices >= 0).sum(), total)

    def examples(self) -> Batch:
        picks = jax.tree.map(jnp.ravel, self.picks)
        return batch.gather(self.split, self.seed.table, picks, self.seed.key(_PASS))


class Programs(NamedTuple):
    """Each takes (examples, state, seed, ...), and gives the new state and one other output.

    Attributes:
        build: Makes the method from a seed's traced settings.
        ragged: Whether the seeds differ in their number of blocks for some task.
        task_known: Whether evaluation tells the method the task.
    """

    build: Callable[[Traced], Method]
    train: TrainSettings
    ragged: bool
    task_known: bool

    def init(self, _: None, __: None, seed: Seed) -> tuple[PyTree, None]:
        return self.build(seed.traced).init(jax.random.fold_in(jax.random.key(seed.seed), 0)), None

    def widen(self, _: None, state: PyTree, seed: Seed) -> tuple[PyTree, None]:
        return self.build(seed.traced).widen(state), None

    def begin_task(self, _: None, state: PyTree, seed: Seed) -> tuple[PyTree, None]:
        return self.build(seed.traced).begin_task(state, seed.task()), None

    def step(
        self, examples: Examples, state: PyTree, seed: Seed, plan: tuple[Picks, Array, Array]
    ) -> tuple[PyTree, Info]:
        def gather(picks: Picks, step: Array, progress: Array) -> Batch:
            key, crop, flip = seed.key(_STEP, step), self.train.crop, self.train.flip
            return batch.gather(examples, seed.table, picks, key, progress, crop, flip)

        block = jax.vmap(gather)(*plan)
        new, info = self.build(seed.traced).step(state, seed.task(), block)
        if self.ragged:  # A seed whose task is smaller than the others' sits out the first blocks.
            started = block.progress[-1] >= 0
            new = jax.tree.map(lambda a, b: a if a is b else jnp.where(started, a, b), new, state)
        return new, info

    def end_task(
        self, examples: Examples, state: PyTree, seed: Seed, picks: Picks
    ) -> tuple[PyTree, None]:
        sum_over_task = _Pass(examples, seed, picks)
        return self.build(seed.traced).end_task(state, seed.task(), sum_over_task), None

    def evaluate(
        self, examples: Examples, state: PyTree, seed: Seed, picks: Picks
    ) -> tuple[None, Array]:
        """Unless the task is known, `seed` is at the last task learned, whichever is tested."""
        task_id, mask = (
            seed.task_id if self.task_known else None,
            seed.table.test_mask[seed.task_id],
        )

        def count_correct(picks: Picks) -> Array:
            data = batch.gather(examples, seed.table, picks, seed.key(_PASS))
            logits = self.build(seed.traced).predict(state, task_id, data.images)
            guesses = jnp.where(mask[None], logits, -jnp.inf).argmax(axis=-1)
            labels = batch.right_outputs(examples, seed.table, picks, data.labels)
            correct = (data.weights * (guesses == labels)).sum()
            return jnp.where(jnp.isfinite(logits).all(), correct, jnp.nan)

        return None, jax.lax.map(count_correct, picks).sum()
