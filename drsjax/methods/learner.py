"""A shared network with one head per task: the state that most methods build on.

Only the current head is among the trained parameters, so a finished one cannot move, and a step
costs the same at any number of tasks.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Int, PRNGKeyArray

from drsjax import prox, splitting
from drsjax._trees import PyTree, put, take, zeros_stack
from drsjax.batch import Batch
from drsjax.methods import base
from drsjax.methods.base import Context, Images, Info, Logits, Loss, Method, Task
from drsjax.models import Model, Params, head_logits

# The settings at which DRS is plain training. Without g, prox_f's own pull would remain.
NO_SPLITTING = {"stability": 0.0, "step_size": 1e12}


class State(NamedTuple):
    """One seed's learner.

    Attributes:
        params: The encoder, the decoder and the current head; DRS's x.
        heads: The finished heads, stacked by task.
        optimizer_state: Fresh at each task.
        memory: What the method keeps of earlier tasks.
        u: DRS's auxiliary variable, for the methods that split.
    """

    params: Params
    heads: Params
    optimizer_state: optax.OptState
    memory: PyTree = ()
    u: PyTree = ()


def shared(params: Params) -> Params:
    """The parameters that every task uses."""
    return {part: value for part, value in params.items() if part != "head"}


def network(params: Params) -> Params:
    """The encoder and the decoder, without a head or a method's own gates or deviations."""
    return {part: params[part] for part in ("encoder", "decoder")}


def kept(state: PyTree) -> PyTree:
    """What a method carries from task to task. Of any other kind of state, that is all of it."""
    return (shared(state.params), state.heads, state.memory) if isinstance(state, State) else state


def init(context: Context, optimizer: optax.GradientTransformation, key: PRNGKeyArray) -> State:
    """A new network, with zeros for all its heads."""
    params = {**context.model.init(key), "head": context.model.init_head()}
    heads = zeros_stack(params["head"], context.num_tasks)
    return State(params, heads, optimizer.init(params))


def begin_task(
    model: Model, optimizer: optax.GradientTransformation, state: State, _: Task
) -> State:
    """Starts a new head, a fresh optimiser and, if there is one, u at the current weights."""
    params = {**state.params, "head": model.init_head()}
    u = params if state.u else ()
    return state._replace(params=params, optimizer_state=optimizer.init(params), u=u)


def descend(
    loss_fn: Loss, optimizer: optax.GradientTransformation, state: State, block: Batch
) -> tuple[State, Info]:
    """Plain training on a block: one update on `loss_fn(params, batch)` for each batch.

    Returns:
        The new state and the block's `Info`, as a method's `step` does.
    """
    result = prox.inexact(
        state.params,
        jnp.inf,
        loss_fn=loss_fn,
        optimizer=optimizer,
        batches=block,
        optimizer_state=state.optimizer_state,
    )
    state = state._replace(params=result.x, optimizer_state=result.optimizer_state)
    return state, base.summarise(result, block)


def iterate(
    loss_fn: Loss,
    optimizer: optax.GradientTransformation,
    state: State,
    block: Batch,
    prox_g: splitting.Prox,
    step_size: float = 1.0,
    relaxation: float = 1.0,
) -> tuple[State, Info]:
    """One DRS iteration on a block. The state's `u` must have begun as its `params`.

    prox_f continues from x, which makes the fixed points stationary for f + g at any block size.

    Returns:
        The state with the new x and u, and the block's `Info`, as a method's `step` does.
    """
    fit = prox.inexact(
        state.u,
        step_size,
        loss_fn=loss_fn,
        optimizer=optimizer,
        batches=block,
        start=state.params,
        optimizer_state=state.optimizer_state,
    )
    new = splitting.advance(fit.x, state.u, prox_g, step_size=step_size, relaxation=relaxation)
    state = state._replace(params=new.x, u=new.u, optimizer_state=fit.optimizer_state)
    return state, base.summarise(fit, block, new.residual)


def at_y(state: State, prox_g: splitting.Prox, step_size: float) -> State:
    """Moves to y = prox_g(2x - u), where a task of `iterate` should end.

    Short of convergence x has not obeyed g, and what that costs compounds.
    """
    last = splitting.advance(state.params, state.u, prox_g, step_size=step_size, relaxation=1.0)
    return state._replace(params=last.y)


def with_u(method: Method) -> Method:
    """Makes a method's first state carry u, at its weights, as `iterate` needs."""

    def start(key: PRNGKeyArray) -> State:
        state = method.init(key)
        return state._replace(u=state.params)

    return method._replace(init=start)


def keep_head(state: State, task: Task) -> State:
    """Stores the current head as the task's own."""
    return state._replace(heads=put(state.heads, task.id, state.params["head"]))


def predict(model: Model, state: State, task_id: Int[Array, ""] | None, images: Images) -> Logits:
    """The logits of a finished task's head."""
    hidden = model.apply(state.params, images, None).hidden
    return head_logits(take(state.heads, task_id), hidden)


def plain(
    context: Context,
    optimizer: optax.GradientTransformation,
    memory: Callable[[Params], PyTree] = lambda params: (),
    extend: Callable[[Params, PRNGKeyArray], Params] = lambda params, key: params,
) -> Method:
    """Plain training, for another method to `_replace` parts of.

    Args:
        context, optimizer: What it trains, and with what.
        memory: `memory(params)` gives the memory before any task.
        extend: `extend(params, key)` adds any parameters of the method's own.
    """

    def start(key: PRNGKeyArray) -> State:
        state = init(context, optax.identity(), key)
        params = extend(state.params, jax.random.fold_in(key, 1))
        return State(params, state.heads, optimizer.init(params), memory(params))

    f = base.task_loss(context.model)
    return Method(
        init=start,
        begin_task=partial(begin_task, context.model, optimizer),
        step=lambda state, _, block: descend(f, optimizer, state, block),
        end_task=lambda state, task, _: keep_head(state, task),
        predict=partial(predict, context.model),
    )
