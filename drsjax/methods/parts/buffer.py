"""A store of examples of fixed size, which the finished tasks share equally."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from drsjax import batch as batches
from drsjax._trees import take
from drsjax.batch import Batch
from drsjax.methods import base
from drsjax.methods.base import Context, Method, Optimizer, Step, SumOverTask, Task
from drsjax.methods.contract import Trial
from drsjax.methods.learner import State
from drsjax.methods.parts import all_heads
from drsjax.settings import NON_NEGATIVE, POSITIVE, setting

# Keeps the draws apart from the model's use of a batch's key.
_REPLAY = 1


@dataclass(frozen=True)
class BufferSettings(base.BaselineSettings):
    buffer_size: int = setting(1000, "The most examples that it stores.", POSITIVE)
    replay_size: int = setting(
        0, "Stored examples drawn for each update; 0 is `train.batch_size`.", NON_NEGATIVE
    )


class Buffer(NamedTuple):
    """Examples as in a `Batch`. Half precision holds scaled 8-bit pixels exactly.

    Attributes:
        ranks: Each example's place in a random order of its task, from 1. An empty slot has 0.
    """

    images: Float[Array, "slots height width channels"]
    labels: Int[Array, " slots"]
    tasks: Int[Array, " slots"]
    class_mask: Bool[Array, "slots classes"]
    ranks: Int[Array, " slots"]


def empty(context: Context, size: int) -> Buffer:
    images = jnp.zeros((size, *context.model.image_shape), jnp.float16)
    zeros = jnp.zeros(size, jnp.int32)
    return Buffer(images, zeros, zeros, jnp.zeros((size, context.model.head_size), bool), zeros)


def add(buffer: Buffer, new: Batch) -> Buffer:
    """Keeps the lowest ranks of all tasks, in order. A small task leaves its room to the others."""
    order = jnp.where(new.weights > 0, jax.random.uniform(new.key, new.weights.shape), 2)
    ranks = jnp.where(new.weights > 0, order.argsort().argsort() + 1, 0)
    offered = Buffer(new.images, new.labels, new.tasks, new.class_mask, ranks)
    both = jax.tree.map(lambda a, b: jnp.concatenate([a, b.astype(a.dtype)]), buffer, offered)
    best = jnp.where(both.ranks > 0, both.ranks, jnp.inf).argsort()
    return take(both, best[: len(buffer.ranks)])


def draw(
    context: Context, buffer: Buffer, beside: Batch, size: int = 0, task: Array | None = None
) -> Batch:
    """Stored examples, of any task or of one, with replacement, to go with the batch `beside`.

    They are augmented afresh. Where there are none to draw, the batch's weights are 0.
    """
    key = jax.random.fold_in(beside.key, _REPLAY if task is None else _REPLAY + 1 + task)
    pick_key, augment_key, key = jax.random.split(key, 3)
    size = size or len(beside.labels)
    eligible = (buffer.ranks > 0) & (True if task is None else buffer.tasks == task)
    numbers = jax.random.randint(pick_key, (size,), 0, eligible.sum())
    places = (eligible.cumsum()[None] <= numbers[:, None]).sum(axis=1) % len(eligible)
    drawn, train = take(buffer, places), context.train
    images = batches.augment(drawn.images.astype(jnp.float32), augment_key, train.crop, train.flip)
    class_mask = drawn.class_mask
    if context.model.shared_head:  # In a shared head, the newest classes compete too.
        class_mask |= beside.class_mask[:1]
    weights = jnp.full(size, eligible.any(), jnp.float32)
    plain = Batch(images, drawn.labels, drawn.tasks, class_mask, weights, beside.progress, key)
    return batches.varied(plain, train)


def replaying(
    context: Context, settings: BufferSettings, optimizer: Optimizer, step: Step
) -> Method:
    """A method that takes `step`, and whose memory is a buffer."""

    def end_task(state: State, _: Task, sum_over_task: SumOverTask) -> State:
        stored = add(state.memory, sum_over_task.examples())
        return all_heads.keep_heads(state)._replace(memory=stored)

    size = settings.buffer_size
    plain = all_heads.plain(context, optimizer, lambda _: empty(context, size))
    return plain._replace(step=step, end_task=end_task, pass_size=size, stored_examples=size)


def is_shared_equally(trial: Trial) -> bool:
    """After each task the buffer is full, and the tasks so far have equal shares."""
    counts = (np.bincount(s.memory.tasks[s.memory.ranks > 0]) for s in trial.states[1:])
    size = trial.settings.buffer_size
    return all(shares.tolist() == [size // n] * n for n, shares in enumerate(counts, 1))
