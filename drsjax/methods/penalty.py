"""A stability term g, and the two learners that minimise f + g: by splitting, or as one loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import optax
from jaxtyping import Scalar, ScalarLike

from drsjax._trees import PyTree
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Loss, Method, Optimizer, SumOverTask, Task
from drsjax.methods.learner import State
from drsjax.models import Params
from drsjax.settings import POSITIVE, RELAXATION, Section, setting


class Penalty(NamedTuple):
    """g, with its weight included, as pure functions of what it remembers of earlier tasks.

    Attributes:
        init: `init(params)` gives the memory before any task.
        remember: `remember(state, task, sum_over_task)` gives the memory after a task.
        prox: `prox(memory, task, v, step_size)` gives the prox of g at `v`. `split` needs it. It
            may leave out the parts that g does not depend on, such as "head".
        value: `value(memory, task, params)` gives g. `summed` needs it.
        pass_size: If above 0, `sum_over_task` estimates its sum from at most this many examples.
        widen: `widen(memory)` repairs a memory that was padded with zeros for a wider shared head.
        for_value: `for_value(memory)` gives the form that `value` reads, which `summed` stores.
    """

    init: Callable[[Params], PyTree]
    remember: Callable[[State, Task, SumOverTask], PyTree]
    prox: Callable[[PyTree, Task, Params, ScalarLike], Params] | None = None
    value: Callable[[PyTree, Task, Params], Scalar] | None = None
    pass_size: int = 0
    widen: Callable[[PyTree], PyTree] = lambda memory: memory
    for_value: Callable[[PyTree], PyTree] = lambda memory: memory


@dataclass(frozen=True)
class SplitSettings(Section):
    """The settings of DRS, to mix in: `class Settings(SplitSettings, MethodSettings)`."""

    step_size: float = setting(1.0, "gamma, the prox parameter.", POSITIVE, traced=True)
    relaxation: float = setting(1.0, "The share of y - x added to u.", RELAXATION, traced=True)
    inner_steps: int = setting(10, "K, the updates in prox_f.", POSITIVE)


def split(
    penalty: Penalty,
    context: Context,
    optimizer: optax.GradientTransformation,
    settings: SplitSettings,
    *,
    loss: Callable[[State], Loss] | None = None,
    end_at_y: bool = True,
) -> Method:
    """The learner that minimises f + g by Douglas-Rachford splitting, one iteration a step.

    Args:
        penalty: g.
        context: What the method is built for.
        optimizer: It solves prox_f. Its extra arguments include `batch`, `memory` and `task`.
        settings: Those of the iteration.
        loss: `loss(state)` gives f. By default f is `base.task_loss`.
        end_at_y: Whether a task ends at y, which obeys g, or stays at x.

    Raises:
        ValueError: If the penalty has no `prox`.
    """
    if (prox := penalty.prox) is None:
        raise ValueError("split needs a penalty that has a prox")
    plain = _remembering(penalty, context, optimizer)

    def prox_g(memory: PyTree, task: Task, v: Params, step_size: ScalarLike) -> Params:
        return v | prox(memory, task, v, step_size)

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        f = loss(state) if loss else base.task_loss(context.model)
        g, inner = partial(prox_g, state.memory, task), _informed(optimizer, state, task)
        return learner.iterate(f, inner, state, block, g, settings.step_size, settings.relaxation)

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        if end_at_y:
            state = learner.at_y(state, partial(prox_g, state.memory, task), settings.step_size)
        return plain.end_task(state, task, sum_over_task)

    return learner.with_u(plain)._replace(
        step=step, end_task=end_task, block_size=settings.inner_steps
    )


def summed(
    penalty: Penalty,
    context: Context,
    optimizer: optax.GradientTransformation,
    *,
    loss: Callable[[State], Loss] | None = None,
) -> Method:
    """The learner that descends f + g as one loss. It takes its arguments as `split` does.

    Raises:
        ValueError: If the penalty has no `value`.
    """
    if (g := penalty.value) is None:
        raise ValueError("summed needs a penalty that has a value")

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        f = loss(state) if loss else base.task_loss(context.model)

        def total(params: Params, batch: Batch) -> Scalar:
            return f(params, batch) + g(state.memory, task, params)

        return learner.descend(total, _informed(optimizer, state, task), state, block)

    return _remembering(penalty, context, optimizer, penalty.for_value)._replace(step=step)


def _remembering(
    penalty: Penalty,
    context: Context,
    optimizer: optax.GradientTransformation,
    stored: Callable[[PyTree], PyTree] = lambda memory: memory,
) -> Method:
    """Plain training that keeps the penalty's memory, in the form that `stored` gives it."""

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        memory = stored(penalty.remember(state, task, sum_over_task))
        return learner.keep_head(state, task)._replace(memory=memory)

    def widen(state: State) -> State:
        return state._replace(memory=stored(penalty.widen(state.memory)))

    plain = learner.plain(context, optimizer, lambda params: stored(penalty.init(params)))
    return plain._replace(end_task=end_task, widen=widen, pass_size=penalty.pass_size)


def _informed(optimizer: optax.GradientTransformation, state: State, task: Task) -> Optimizer:
    update = optax.with_extra_args_support(optimizer).update
    return Optimizer(optimizer.init, partial(update, memory=state.memory, task=task))
