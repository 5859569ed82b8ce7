"""Douglas-Rachford splitting, which minimises f + g given the prox of each.

x = prox_f(u)
y = prox_g(2x - u)
u = u + relaxation (y - x)
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from drsjax._trees import PyTree

Prox = Callable[[PyTree, ArrayLike], PyTree]


class Result(NamedTuple):
    """Where the iteration stands.

    Attributes:
        x: The solution: prox_f's last output.
        y: prox_g's last output. It tends to x, and has g's structure, such as exact zeros.
        u: The auxiliary variable. Pass it as `init` to continue.
        residual: |x - y|; from `solve`, one for each iteration.
    """

    x: PyTree
    y: PyTree
    u: PyTree
    residual: Array


def advance(
    x: PyTree, u: PyTree, prox_g: Prox, *, step_size: ArrayLike, relaxation: ArrayLike
) -> Result:
    """Returns the `Result` of one iteration from u, given x = prox_f(u).

    It has y = prox_g(2x - u, step_size), and the next u, which is u + relaxation (y - x).
    The caller computes x, so that prox_f may carry state, such as an optimiser's.
    """
    y = prox_g(jax.tree.map(lambda x, u: 2 * x - u, x, u), step_size)
    chex.assert_trees_all_equal_shapes(x, y, u)
    gap = optax.tree.sub(y, x)
    return Result(x, y, optax.tree.add_scale(u, relaxation, gap), optax.tree.norm(gap))


def solve(
    prox_f: Prox,
    prox_g: Prox,
    init: PyTree,
    *,
    step_size: ArrayLike,
    relaxation: ArrayLike = 1.0,
    num_steps: int,
) -> Result:
    """Returns the `Result` of `num_steps` iterations that minimise f + g, from u = `init`.

    For convex f and g whose sum has a minimiser, x converges to one for any `step_size` above 0
    and `relaxation` in (0, 2).

    Args:
        prox_f: `prox_f(v, step_size)`, applied first.
        prox_g: `prox_g(v, step_size)`.
        init: Any pytree of arrays.
        step_size: The prox parameter, gamma.
        relaxation: The share of y - x added to u.
        num_steps: At least 1.

    Raises:
        ValueError: If `num_steps` is below 1.

    Example:
        >>> from drsjax import prox
        >>> near_three = lambda v, step_size: prox.quadratic(v, step_size, center=3.0)
        >>> print(f"{solve(near_three, prox.l1, 0.0, step_size=1.0, num_steps=40).x:.4f}")
        2.0000
    """
    if num_steps < 1:
        raise ValueError(f"num_steps must be at least 1, not {num_steps}")

    def iterate(carry: tuple[PyTree, PyTree, PyTree], step: None) -> tuple[PyTree, Array]:
        _, _, u = carry
        new = advance(prox_f(u, step_size), u, prox_g, step_size=step_size, relaxation=relaxation)
        return (new.x, new.y, new.u), new.residual

    u = jax.tree.map(lambda leaf: 1.0 * jnp.asarray(leaf), init)
    (x, y, u), residuals = jax.lax.scan(iterate, (u, u, u), length=num_steps)
    return Result(x, y, u, residuals)
