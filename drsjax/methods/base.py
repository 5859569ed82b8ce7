"""The interface between a method and the driver, and the parts that methods share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Bool, Float, Int, PRNGKeyArray, Scalar, ScalarLike
from optax import GradientTransformationExtraArgs as Optimizer

from drsjax import prox
from drsjax._trees import PyTree
from drsjax.batch import Batch
from drsjax.models import Model, Params, head_logits
from drsjax.settings import NON_NEGATIVE, POSITIVE, Section, TrainSettings, one_of, setting

type Images = Float[Array, "batch height width channels"]
type Logits = Float[Array, "batch classes"]
type Loss = Callable[[Params, Batch], Scalar]
type Updated = tuple[Params, PyTree]  # An optimiser's updates, and its next state.

# For a method without an inner loop, a block only sets how often the driver logs.
PLAIN_BLOCK_SIZE = 10

RATE_FACTOR = "Multiplies `train.learning_rate`."
MASK_OLD_CLASSES = "When class-incremental, leave earlier tasks' classes out of the loss."
LATENT = "Train the paper's model. If False, a head takes the encoder's features directly."

SGD_FACTOR = 50  # With the usual rate of 1e-3 for Adam, this is the usual 0.05.
MUON_FACTOR = 8

_B1, _B2, _EPSILON = 0.9, 0.999, 1e-8  # Adam's usual constants

# The share of the rate, by progress through a task.
_SCHEDULES: dict[str, Callable[[Scalar], ScalarLike]] = {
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

    id: Int[Array, ""]
    size: Int[Array, ""]
    key: PRNGKeyArray


class Info(NamedTuple):
    """What a step reports: means over its block, and |x - y| (NaN without splitting)."""

    loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]
    residual: Float[Array, ""]


type Step = Callable[[PyTree, Task, Batch], tuple[PyTree, Info]]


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

    init: Callable[[PRNGKeyArray], PyTree]
    begin_task: Callable[[PyTree, Task], PyTree]
    step: Step
    end_task: Callable[[PyTree, Task, SumOverTask], PyTree]
    predict: Callable[[PyTree, Any, Images], Logits]
    block_size: int = PLAIN_BLOCK_SIZE
    joint: bool = False
    pass_size: int = 0
    needs_task_id: str = ""
    mask_old_classes: bool | None = None
    widen: Callable[[PyTree], PyTree] = lambda state: state
    stored_examples: int = 0
    moves_heads: bool = False
    meta_step: Step | None = None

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
    train: TrainSettings


def rate_factor(default: float, search: float = 3) -> Any:
    """The setting `rate_factor`, with a method's own default."""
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
    """`MethodSettings` for a method whose authors have no latent: `latent` is False by default."""

    rate_factor: float = rate_factor(1.0)
    latent: bool = setting(False, LATENT)


def unless_padding(inner: optax.GradientTransformation) -> Optimizer:
    """Wraps any Optax optimiser so that it ignores the batches that only pad a block."""
    update_inner = optax.with_extra_args_support(inner).update

    def update(grads: Params, state: PyTree, params: PyTree = None, **extra: Any) -> Updated:
        stepped = update_inner(grads, state, params, **extra)
        skipped = optax.tree.zeros_like(grads), state
        return optax.tree.where(extra["batch"].is_real, stepped, skipped)

    return Optimizer(inner.init, update)


def scheduled_rate(context: Context, settings: MethodSettings, batch: Batch) -> Scalar:
    """The rate at a batch's progress through its task. It is 0 for padding."""
    rate = batch.is_real.astype(jnp.float32) * context.learning_rate * settings.rate_factor
    return rate * _SCHEDULES[settings.schedule](batch.progress)


def adam(context: Context, settings: MethodSettings) -> Optimizer:
    """Adam, with a schedule that reads each batch's progress through its task.

    It equals `unless_padding(optax.adam(...))`. But a padding batch only sets its scalars to values
    that change nothing, where choosing between two states would copy both at every update.
    """

    def update(grads: Params, state: PyTree, params: PyTree = None, **extra: Any) -> Updated:
        moments, rate_state = state
        real = extra["batch"].is_real.astype(jnp.float32)
        count = moments.count + real.astype(moments.count.dtype)
        a, b = real * (1 - _B1), real * (1 - _B2)
        mu = jax.tree.map(lambda m, g: (1 - a) * m + a * g, moments.mu, grads)
        nu = jax.tree.map(lambda n, g: (1 - b) * n + b * g * g, moments.nu, grads)
        rate = scheduled_rate(context, settings, extra["batch"])
        # Waiting for the whole backward pass lets XLA overwrite the weights without copying them.
        rate = jnp.where(optax.tree.norm(grads) >= 0, rate, jnp.nan)
        first, second = (1 / (1 - decay ** jnp.maximum(count, 1)) for decay in (_B1, _B2))
        updates = jax.tree.map(
            lambda m, n: -rate * first * m / (jnp.sqrt(second * n) + _EPSILON), mu, nu
        )
        return updates, (optax.ScaleByAdamState(count, mu, nu), rate_state)

    return Optimizer(optax.adam(1.0).init, update)


def mask_logits(
    logits: Float[Array, "*batch classes"], class_mask: Bool[Array, "*#batch classes"]
) -> Float[Array, "*batch classes"]:
    """Rules out the outputs that do not compete."""
    return jnp.where(class_mask, logits, -1e30)


def cross_entropies(logits: Logits, batch: Batch) -> Float[Array, " batch"]:
    """Each example's negative log-likelihood."""
    targets = jax.nn.one_hot(batch.labels, logits.shape[-1])
    return optax.softmax_cross_entropy(mask_logits(logits, batch.class_mask), targets)


def cross_entropy(logits: Logits, batch: Batch) -> Scalar:
    """The mean negative log-likelihood of a training batch."""
    return cross_entropies(logits, batch).mean()


def task_loss(model: Model) -> Loss:
    """Gives f: `f(params, batch)` is the mean cross-entropy, through `params["head"]`."""

    def loss(params: Params, batch: Batch) -> Scalar:
        hidden = model.apply(params, batch.images, batch.key).hidden
        return cross_entropy(head_logits(params["head"], hidden), batch)

    return loss


def summarise(result: prox.InexactResult, block: Batch, residual: ScalarLike = jnp.nan) -> Info:
    """The `Info` of a block, over the batches that are not padding."""
    count = jnp.maximum(block.is_real.sum(), 1)
    loss = jnp.where(block.is_real, result.losses, 0).sum() / count
    norm = jnp.where(block.is_real, result.gradient_norms, 0).sum() / count
    return Info(loss, norm, jnp.asarray(residual, jnp.float32))
