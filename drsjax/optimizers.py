"""Douglas-Rachford splitting as an Optax optimiser, for a training loop of your own."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from drsjax import splitting
from drsjax._trees import PyTree, is_masked


class DouglasRachfordState(NamedTuple):
    """The state of `douglas_rachford`: the count of updates, gamma, u, and `inner`'s own state."""

    updates: Array
    step_size: Array
    u: PyTree
    inner: optax.OptState


def _like(tree: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf, model: leaf.astype(model.dtype), tree, other)


def _with_pull(extra: Mapping[str, Any], u: PyTree, params: PyTree, step_size: Array) -> dict:
    """A line search's `value` and `value_fn`, with the proximal term added."""

    def pull(x: PyTree) -> Array:
        return optax.tree.norm(optax.tree.sub(x, u), squared=True) / (2 * step_size)

    whole = dict(extra)
    if "value" in extra:
        whole["value"] = extra["value"] + pull(params)
    if value_fn := extra.get("value_fn"):
        whole["value_fn"] = functools.wraps(value_fn)(lambda x, **k: value_fn(x, **k) + pull(x))
    return whole


def douglas_rachford(
    inner: optax.GradientTransformation,
    prox: Callable[..., PyTree],
    *,
    step_size: ArrayLike = 1.0,
    relaxation: ArrayLike = 1.0,
    inner_steps: int = 10,
) -> optax.GradientTransformationExtraArgs:
    """Returns an optimiser of x that minimises f + g, given f's gradients and the prox of g.

        each update:    x takes a step of `inner` on f(x) + |x - u|^2 / (2 step_size)
        every K:        u = u + relaxation (prox(2x - u, step_size) - x)

    u starts at the parameters, so call `init` again when g changes, as at a new task. `update`
    needs `params`. It passes its `prox_args` to `prox` by keyword, and all other extra arguments
    to `inner`. In `optax.chain`, what comes before it acts on the gradients of f alone. As
    for any Optax optimiser, pass the conjugate of `jax.grad` for complex parameters.

    Args:
        inner: Any optimiser.
        prox: `prox(v, step_size)`, on a pytree like the parameters.
        step_size: The prox parameter, gamma.
        relaxation: The share of y - x added to u.
        inner_steps: K, the updates between two calls of `prox`. Keep it as long as the inner
            optimiser's momentum lasts: 10 or more for Adam.

    Raises:
        ValueError: If `inner_steps` is below 1, or from `update` if it has no `params`.

    Example:
        >>> from drsjax import prox
        >>> optimizer = douglas_rachford(optax.sgd(0.3), prox.l1, inner_steps=2)
        >>> x = jnp.zeros(2)
        >>> state, update = optimizer.init(x), jax.jit(optimizer.update)
        >>> for _ in range(100):
        ...     updates, state = update(x - jnp.array([3.0, 0.5]), state, x)
        ...     x = optax.apply_updates(x, updates)
        >>> solution(state, x, prox.l1).round(4).tolist()
        [2.0, 0.0]
    """
    if inner_steps < 1:
        raise ValueError(f"inner_steps must be at least 1, not {inner_steps}")
    inner_update = optax.with_extra_args_support(inner).update

    def init(params: PyTree) -> DouglasRachfordState:
        u = jax.tree.map(jnp.array, params)  # a copy, so that both can be donated
        count, gamma = jnp.zeros((), jnp.int32), jnp.array(step_size, float)
        return DouglasRachfordState(count, gamma, u, inner.init(params))

    def update(grads: PyTree, state: PyTree, params: PyTree = None, **extra: Any) -> tuple:
        if params is None:
            raise ValueError("douglas_rachford needs params: call update(grads, state, params)")
        prox_g = functools.partial(prox, **extra.pop("prox_args", {}))

        def advanced(u: PyTree) -> PyTree:
            new = splitting.advance(params, u, prox_g, step_size=step_size, relaxation=relaxation)
            return _like(new.u, u)

        def pulled(grads: PyTree) -> PyTree:
            pull = optax.tree.sub(params, u)
            return _like(optax.tree.add_scale(grads, 1 / jnp.asarray(step_size), pull), grads)

        # u moves before the next update, since a chain may still change the last one.
        due = (state.updates > 0) & (state.updates % inner_steps == 0)
        u = jax.lax.cond(due, advanced, lambda u: u, state.u)
        extra = _with_pull(extra, u, params, state.step_size)
        if "grad" in extra:
            extra["grad"] = pulled(extra["grad"])
        updates, inner_state = inner_update(pulled(grads), state.inner, params, **extra)
        return updates, state._replace(updates=state.updates + 1, u=u, inner=inner_state)

    return optax.GradientTransformationExtraArgs(init, update)


def solution(state: optax.OptState, params: PyTree, prox: splitting.Prox) -> PyTree:
    """Returns y = prox(2x - u), the point to stop at. It tends to x, `params`, and always obeys g.

    `state` is that of `douglas_rachford`, or of a chain or partition that holds it. In
    `optax.partition` or `optax.masked`, the parameters outside its part stay as they are. If
    several parts split, call this for each, with `state.inner_states[label]` and its own prox.

    Raises:
        ValueError: Unless `state` holds exactly one `DouglasRachfordState`.
    """

    def is_ours(node: object) -> bool:
        return isinstance(node, DouglasRachfordState)

    states = list(filter(is_ours, jax.tree.leaves(state, is_ours)))
    if len(states) != 1:
        raise ValueError(f"expected the state of one douglas_rachford, but this has {len(states)}")
    u, step_size = states[0].u, states[0].step_size
    x = jax.tree.map(lambda a, b: a if is_masked(a) else b, u, params, is_leaf=is_masked)
    y = _like(splitting.advance(x, u, prox, step_size=step_size, relaxation=1.0).y, u)
    return jax.tree.map(lambda a, b: b if is_masked(a) else a, y, params, is_leaf=is_masked)
