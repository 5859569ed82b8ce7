"""What a method claims of itself. `drsjax check` tests those claims, and those that all make."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from drsjax._trees import PyTree
from drsjax.batch import Batch
from drsjax.methods.base import Context, Info, Method, Task


class Trial(NamedTuple):
    """One seed of a method on three small tasks.

    Attributes:
        method, context, settings: What ran.
        states: The state before any task, and then after each, as NumPy arrays.
        batch: Some examples of the first task.
    """

    method: Method
    context: Context
    settings: Any
    states: list[PyTree]
    batch: Batch

    def drift(self) -> float:
        """How far later tasks moved the first task's logits, as a share of the largest."""
        predict = jax.jit(self.method.predict)
        first, last = (np.asarray(predict(self.states[i], 0, self.batch.images)) for i in (1, -1))
        return float(np.abs(last - first).max() / np.abs(first).max())


class Contract(NamedTuple):
    """A method's own claims.

    Attributes:
        invariant: `invariant(trial)` says whether it holds. Its docstring's first line names it.
        off: The traced settings that make its strength zero, or None if it has no base case. By
            default `stability` at 0, if it has that setting.
        base: The method that it then equals, given the settings that both have.
        first_task_only: Whether they are equal only until the first task ends.
        settings: Any that it needs on the tiny tasks of the checks.
    """

    invariant: Callable[[Trial], object] | None = None
    off: Mapping[str, float] | None = {"stability": 0.0}
    base: str = "finetune"
    first_task_only: bool = False
    settings: Mapping[str, Any] = {}


def flat(tree: PyTree) -> Float[np.ndarray, " size"]:
    """All of a pytree's numbers, in one vector."""
    return np.concatenate([np.zeros(0), *map(np.ravel, jax.tree.leaves(tree))])


def one_step(trial: Trial, state: PyTree, batch: Batch) -> tuple[PyTree, Info]:
    """The method's `step` on one batch of a later task."""
    task = Task(id=jnp.int32(1), size=jnp.int32(len(batch.labels)), key=batch.key)
    return jax.jit(trial.method.step)(state, task, jax.tree.map(lambda leaf: leaf[None], batch))


def one_update(trial: Trial, state: PyTree, batch: Batch) -> Float[np.ndarray, " size"]:
    """What `one_step` adds to `flat(state.params)`."""
    return flat(one_step(trial, state, batch)[0].params) - flat(state.params)


def cannot_forget(trial: Trial) -> bool:
    """Later tasks leave the first task's logits as they were, bit for bit."""
    return trial.drift() == 0
