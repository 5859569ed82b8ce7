"""The interface between a method and the driver, and the parts that methods share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from drsjax import prox
from drsjax._trees import PyTree
from drsjax.batch import Batch
from drsjax.models import Model, Params, head_logits
from drsjax.settings import NON_NEGATIVE, POSITIVE, Section, TrainSettings, one_of, setting

# For a method without an inner loop, a block only sets how often the driver logs.
PLAIN_BLOCK_SIZE = 10

RATE_FACTOR = "Multiplies `train.learning_rate`."
MASK_OLD_CLASSES = "When class-incremental, leave earlier tasks' classes out of the loss."
LATENT = "Train the paper's model. If False, a head takes the encoder's features directly."

SGD_FACTOR = 50  # With the usual rate of 1e-3 for Adam, this is the usual 0.05.
MUON_FACTOR = 8

_B1, _B2, _EPSILON = 0.9, 0.999, 1e-8  # Adam's usual constants

# The share of the rate, by progress through a task.
_SCHEDULES: dict[str, Callable[[Array], Array | float]] = {
    "cosine": lambda progress: (1 + jnp.cos(jnp.pi * progress)) / 2,
    "linear": lambda progress: 1 - progress,
    "constant": lambda progress: 1.0,
}


class SumOverTask(Protocol):
    """One pass over a task's training set, unaugmented."""

    def __call__(self, function: Callable[[Batch], PyTree]) -> PyTree:
        """Adds `function(batch)` over the pass."""

    def examples(self) -> Batch:
        """The whole pass as one batch. `Method.pass_size` bounds its size."""


class Task(NamedTuple):
    """The task at hand. All three are traced: its position, training-set size and key."""

    id: Array
    size: Array
    key: Array


class Info(NamedTuple):
    """What a step reports: means over its block, and |x - y| (NaN without splitting)."""

    loss: Array
    gradient_norm: Array
    residual: Array


class Method(NamedTuple):
    """A learner, as pure functions of one seed. Its state keeps its shapes from task to task.

    Attributes:
        init: `init(key)` gives the state.
        begin_task: `begin_task(state, task)` gives the state.
        step: `step(state, task, block)` takes `block_size` batches, and gives the state and `Info`.
        end_task: `end_task(state, task, sum_over_task)` gives the state. `sum_over_task(function)`
            adds `function(batch)` over the task's training set, once and unaugmented, and
            `sum_over_task.examples()` gives the examples themselves.
        predict: `predict(state, task_id, images)` gives logits. `task_id` is None unless the
            scenario is task-incremental.
        block_size: The gradient evaluations in a step.
        joint: Whether it trains on all the tasks at once.
        pass_size: If above 0, `sum_over_task` estimates its sum from at most this many examples.
        needs_task_id: Why it can't predict without the task id, or "" if it can.
        mask_old_classes: Whether the driver leaves earlier tasks' classes out of each batch's
            `class_mask`. With None, the setting of that name decides.
        widen: `widen(state)` repairs a state whose arrays were padded with zeros, because an added
            task brought more outputs to a shared head.
        stored_examples: The most examples that it keeps.
        moves_heads: Whether later tasks may change a finished task's head.
        meta_step: If given, a `step` on episodes of other classes, which runs before the first
            task. Its settings must then extend `parts.episodes.MetaSettings`.
    """

    init: Callable[[Array], PyTree]
    begin_task: Callable[[PyTree, Task], PyTree]
    step: Callable[[PyTree, Task, Batch], tuple[PyTree, Info]]
    end_task: Callable[[PyTree, Task, SumOverTask], PyTree]
    predict: Callable[[PyTree, Any, Array], Array]
    block_size: int = PLAIN_BLOCK_SIZE
    joint: bool = False
    pass_size: int = 0
    needs_task_id: str = ""
    mask_old_classes: bool | None = None
    widen: Callable[[PyTree], PyTree] = lambda state: state
    stored_examples: int = 0
    moves_heads: bool = False
    meta_step: Callable[[PyTree, Task, Batch], tuple[PyTree, Info]] | None = None

    def needs(self) -> list[str]:
        """What it takes beyond the stream of tasks, in words."""
        needs = {
            "task ids": self.needs_task_id,
            f"{self.stored_examples:,} stored examples": self.stored_examples,
            "meta-training": self.meta_step,
            "all tasks at once": self.joint,
        }
        return [text for text, needed in needs.items() if needed]


class Context(NamedTuple):
    """What a method is built for: the model, the number of tasks, the traced rate and `train`."""

    model: Model
    num_tasks: int
    learning_rate: float
    train: TrainSettings = TrainSettings()


def rate_factor(default: float, search: float = 3) -> Any:
    """That setting, with a method's own default."""
    return setting(default, RATE_FACTOR, POSITIVE, traced=True, search=search)


def stability(default: float, description: str, search: float = 10) -> Any:
    """The setting for the strength of whatever protects the earlier tasks."""
    return setting(default, description, NON_NEGATIVE, traced=True, search=search)


@dataclass(frozen=True)
class MethodSettings(Section):
    """The settings that every method has. A method's own are a frozen dataclass that extends it."""

    rate_factor: float = rate_factor(1.0, search=8)
    schedule: str = setting("cosine", "The rate within each task.", one_of(*_SCHEDULES))
    mask_old_classes: bool = setting(False, MASK_OLD_CLASSES)
    latent: bool = setting(True, LATENT)
    optimizer: str = setting(
        "adam",
        f"muon trains the hidden layers at {MUON_FACTOR} times the rate, and the rest by Adam. "
        f"sgd takes {SGD_FACTOR} times the rate.",
        one_of("adam", "muon", "sgd"),
    )


@dataclass(frozen=True)
class BaselineSettings(MethodSettings):
    """The same for a method whose authors have no latent."""

    rate_factor: float = rate_factor(1.0)
    latent: bool = setting(False, LATENT)


def unless_padding(inner: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Makes an optimiser ignore the batches that only pad a block."""
    update_inner = optax.with_extra_args_support(inner).update

    def update(grads: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        stepped = update_inner(grads, state, params, **extra)
        skipped = optax.tree.zeros_like(grads), state
        return optax.tree.where(extra["batch"].progress >= 0, stepped, skipped)

    return optax.GradientTransformationExtraArgs(inner.init, update)


def scheduled_rate(context: Context, settings: MethodSettings, progress: Array) -> Array:
    """The rate at a batch's progress through its task. It is 0 for padding."""
    rate = (progress >= 0).astype(jnp.float32) * context.learning_rate * settings.rate_factor
    return rate * _SCHEDULES[settings.schedule](progress)


def adam(context: Context, settings: MethodSettings) -> optax.GradientTransformationExtraArgs:
    """Adam, with a schedule that reads each batch's progress through its task.

    It equals `unless_padding(optax.adam(...))`. But a padding batch only sets its scalars to values
    that change nothing, where choosing between two states would copy both at every update.
    """

    def update(grads: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        (count, mu, nu), progress = state[0], extra["batch"].progress
        real = (progress >= 0).astype(jnp.float32)
        count += real.astype(count.dtype)
        a, b = real * (1 - _B1), real * (1 - _B2)
        mu = jax.tree.map(lambda m, g: (1 - a) * m + a * g, mu, grads)
        nu = jax.tree.map(lambda n, g: (1 - b) * n + b * g * g, nu, grads)
        rate = scheduled_rate(context, settings, progress)
        # Waiting for the whole backward pass lets XLA overwrite the weights without copying them.
        rate = jnp.where(optax.tree.norm(grads) >= 0, rate, jnp.nan)
        first, second = (1 / (1 - b ** jnp.maximum(count, 1)) for b in (_B1, _B2))
        updates = jax.tree.map(
            lambda m, n: -rate * first * m / (jnp.sqrt(second * n) + _EPSILON), mu, nu
        )
        return updates, (optax.ScaleByAdamState(count, mu, nu), *state[1:])

    return optax.GradientTransformationExtraArgs(optax.adam(1.0).init, update)


def mask_logits(logits: Array, class_mask: Array) -> Array:
    """Rules out the outputs that do not compete."""
    return jnp.where(class_mask, logits, -1e30)


def cross_entropies(logits: Array, batch: Batch) -> Array:
    """Each example's negative log-likelihood."""
    targets = jax.nn.one_hot(batch.labels, logits.shape[-1])
    return optax.softmax_cross_entropy(mask_logits(logits, batch.class_mask), targets)


def cross_entropy(logits: Array, batch: Batch) -> Array:
    """Their mean, for a training batch."""
    return cross_entropies(logits, batch).mean()


def task_loss(model: Model) -> Callable[[Params, Batch], Array]:
    """f, as a mean over a batch, for parameters that include the current head."""

    def loss(params: Params, batch: Batch) -> Array:
        hidden = model.apply(params, batch.images, batch.key).hidden
        return cross_entropy(head_logits(params["head"], hidden), batch)

    return loss


def summarise(result: prox.InexactResult, block: Batch, residual: Array | float = jnp.nan) -> Info:
    """The `Info` of a block, over the batches that are not padding."""
    real = block.progress >= 0
    loss, norm = (
        jnp.where(real, values, 0).sum() / jnp.maximum(real.sum(), 1)
        for values in (result.losses, result.gradient_norms)
    )
    return Info(loss, norm, jnp.asarray(residual, jnp.float32))
