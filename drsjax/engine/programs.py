"""What the driver compiles, written for one seed.

No task causes a compilation: the task id is traced, and index arrays are padded to one size.
Continuous settings are traced too, so a sweep maps over them as over seeds.
Keys derive from (seed, task, step), so a seed depends neither on its neighbours nor on a resume.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from drsjax import batch
from drsjax._trees import PyTree, take
from drsjax.batch import Batch, Examples, Picks
from drsjax.engine.schedule import Block, Slot, Traced
from drsjax.methods.base import Info, Method, Task
from drsjax.settings import TrainSettings

_TASK, _STEP, _PASS = range(3)  # These keep a task's keys apart. Stored runs depend on them.


def _key(slot: Slot, purpose: int, number: PyTree = 0) -> Array:
    key = jax.random.key(slot.seed)
    for part in (slot.task_id + 1, purpose, number):
        key = jax.random.fold_in(key, part)
    return key


def task_of(slot: Slot) -> Task:
    return Task(jnp.asarray(slot.task_id), jnp.asarray(slot.task_size), _key(slot, _TASK))


class _Pass(NamedTuple):
    """A method's `sum_over_task`."""

    split: Examples
    slot: Slot
    picks: Picks
    train: TrainSettings

    def _gather(self, picks: Picks, key: Array) -> Batch:
        return batch.upright(batch.gather(self.split, self.slot.table, picks, key), self.train)

    def __call__(self, function: Callable[[Batch], PyTree]) -> PyTree:
        slot, picks = self.slot, self.picks

        @jax.jit  # so that it is traced once
        def term(picks: Picks, key: Array) -> PyTree:
            return function(batch.varied(self._gather(picks, key), self.train, distort=False))

        def add(i: Array, total: PyTree) -> PyTree:
            return optax.tree.add(total, term(take(picks, i), _key(slot, _PASS, i)))

        zero = optax.tree.zeros_like(term.eval_shape(take(picks, 0), _key(slot, _PASS)))
        total = jax.lax.fori_loop(0, len(picks.indices), add, zero)
        return optax.tree.scale(slot.task_size / (picks.indices >= 0).sum(), total)

    def examples(self) -> Batch:
        return self._gather(jax.tree.map(jnp.ravel, self.picks), _key(self.slot, _PASS))


class Programs(NamedTuple):
    """Each takes (examples, state, slot, ...), and gives the new state and one other output.

    Attributes:
        build: Makes the method from a slot's traced settings.
        ragged: Whether the seeds differ in their number of blocks for some task.
        task_known: Whether evaluation tells the method the task.
    """

    build: Callable[[Traced], Method]
    train: TrainSettings
    ragged: bool
    task_known: bool

    def init(self, _: None, __: None, slot: Slot) -> tuple[PyTree, None]:
        return self.build(slot.traced).init(jax.random.fold_in(jax.random.key(slot.seed), 0)), None

    def begin_task(self, _: None, state: PyTree, slot: Slot) -> tuple[PyTree, None]:
        return self.build(slot.traced).begin_task(state, task_of(slot)), None

    def step(
        self, examples: Examples, state: PyTree, slot: Slot, block: Block
    ) -> tuple[PyTree, Info]:
        def gather(picks: Picks, step: PyTree, progress: PyTree) -> Batch:
            key, crop, flip = _key(slot, _STEP, step), self.train.crop, self.train.flip
            plain = batch.gather(examples, slot.table, picks, key, progress, crop, flip)
            return batch.varied(batch.upright(plain, self.train), self.train)

        batches = jax.vmap(gather)(block.picks, block.steps, block.progress)
        in_bfloat16 = self.train.precision == "bfloat16"
        with jax.default_matmul_precision("bfloat16") if in_bfloat16 else nullcontext():
            new, info = self.build(slot.traced).step(state, task_of(slot), batches)
        if self.ragged:  # A seed whose task is smaller than the others' sits out the first blocks.
            started = batches.is_real[-1]
            new = jax.tree.map(lambda a, b: a if a is b else jnp.where(started, a, b), new, state)
        return new, info

    def end_task(
        self, examples: Examples, state: PyTree, slot: Slot, picks: Picks
    ) -> tuple[PyTree, None]:
        sum_over_task = _Pass(examples, slot, picks, self.train)
        return self.build(slot.traced).end_task(state, task_of(slot), sum_over_task), None

    def evaluate(
        self, examples: Examples, state: PyTree, slot: Slot, picks: Picks
    ) -> tuple[None, Array]:
        """Unless the task is known, `slot` is at the last task learned, whichever is tested."""
        task_id = jnp.asarray(slot.task_id) if self.task_known else None
        mask = slot.table.test_mask[slot.task_id]

        def count_correct(picks: Picks) -> Array:
            tested = batch.gather(examples, slot.table, picks, _key(slot, _PASS))
            logits = self.build(slot.traced).predict(state, task_id, tested.images)
            guesses = jnp.where(mask[None], logits, -jnp.inf).argmax(axis=-1)
            labels = batch.right_outputs(examples, slot.table, picks, tested.labels)
            correct = (tested.weights * (guesses == labels)).sum()
            return jnp.where(jnp.isfinite(logits).all(), correct, jnp.nan)

        return None, jax.lax.map(count_correct, picks).sum()
