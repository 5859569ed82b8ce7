"""The one-dimensional problem behind `prox.renyi_gaussian`.

With d = m0 - mp, t = l - lp, r = exp(2t), S = alpha + (1 - alpha) r and E = vp S + c alpha, the
best mean is m = m0 - d c alpha / E, which leaves

    phi(t) = c alpha d^2 / (2E) + c (log S / (2 (1 - alpha)) - t) + (t - t0)^2 / 2.

phi is strongly convex for alpha >= 1. Below 1 it can have two minima.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from drsjax import divergence

_NUM_CELLS = 16


class _Problem(NamedTuple):
    """In the symbols of the formula above."""

    d: Array
    t0: Array
    vp: Array
    c: Array
    alpha: Array


def _terms(p: _Problem, t: Array) -> tuple[Array, Array, Array]:
    """r, S and E."""
    ratio = jnp.exp(2 * jnp.minimum(t, divergence.max_log_ratio(t.dtype) / 2))
    blend = p.alpha + (1 - p.alpha) * ratio
    return ratio, blend, p.vp * blend + p.c * p.alpha


def _objective(p: _Problem, t: Array) -> Array:
    spread = divergence.renyi_gaussian((0.0, t), (0.0, 0.0), p.alpha)
    return p.c * p.alpha * p.d**2 / (2 * _terms(p, t)[2]) + p.c * spread + (t - p.t0) ** 2 / 2


def _slope(p: _Problem, t: Array) -> Array:
    """phi'(t), infinite past the edge S = 0."""
    r, s, e = _terms(p, t)
    of_mean = p.c * p.alpha * (p.alpha - 1) * (p.d / e) ** 2 * p.vp * r
    return jnp.where(s > 0, of_mean + p.c * (r / s - 1) + t - p.t0, jnp.inf)


def _bracket(p: _Problem) -> tuple[Array, Array]:
    """Bounds on every root of phi': beyond them its first term is under 1 and t - t0 is not."""
    pull = p.c * p.alpha * p.d**2
    low = -0.5 * jnp.log(pull * jnp.maximum(p.alpha - 1, 0) * p.vp / (p.vp + p.c * p.alpha) ** 2)
    high = 0.5 * jnp.log(jnp.where(p.alpha < 1, pull / (p.vp * (1 - p.alpha)), 1))
    return jnp.minimum(jnp.minimum(p.t0, low), 0) - 1, jnp.maximum(jnp.maximum(p.t0, high), 0) + 1


def _minimise(problem: _Problem, num_cells: int) -> Array:
    """Bisects phi' in each cell of the bracket, and keeps the root with the lowest phi."""
    low, high = _bracket(problem)
    edges = jnp.linspace(low, high, num_cells + 1)
    cells = _Problem(*(field[None] for field in problem))

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        rising = _slope(cells, middle) > 0
        return jnp.where(rising, bounds[0], middle), jnp.where(rising, middle, bounds[1])

    num_halvings = jnp.finfo(edges.dtype).nmant + 10
    low, high = lax.fori_loop(0, num_halvings, halve, (edges[:-1], edges[1:]))
    # A bound that left its cell's edge has the right sign by construction.
    falls = (low > edges[:-1]) | (_slope(cells, edges[:-1]) <= 0)
    rises = (high < edges[1:]) | (_slope(cells, edges[1:]) > 0)
    values = jnp.minimum(_objective(cells, low), jnp.finfo(edges.dtype).max)
    best = jnp.argmin(jnp.where(falls & rises, values, jnp.inf), axis=0)
    return jnp.take_along_axis(low, best[None], axis=0)[0]


def solve(*arguments: ArrayLike, convex: bool) -> tuple[Array, Array]:
    """The prox from (m0, l0, mp, lp, c, alpha). `convex` promises that alpha >= 1."""
    dtype = jnp.result_type(float, *arguments)
    m0, l0, mp, lp, c, alpha = jnp.broadcast_arrays(*(jnp.asarray(a, dtype) for a in arguments))
    idle = c == 0
    problem = _Problem(m0 - mp, l0 - lp, jnp.exp(2 * lp), jnp.where(idle, 1, c), alpha)
    t = lax.custom_root(
        lambda t: _slope(problem, t),
        problem.t0,
        solve=lambda _, __: _minimise(lax.stop_gradient(problem), 1 if convex else _NUM_CELLS),
        tangent_solve=lambda curvature, y: y / curvature(jnp.ones_like(y)),
    )
    _, blend, total = _terms(problem, t)
    mean = mp + problem.d * problem.vp * blend / total
    # Bisection would turn a NaN input into some finite number.
    log_std = jnp.where(jnp.isnan(m0 + l0 + mp + c + alpha), jnp.nan, lp + t)
    return jnp.where(idle, m0, mean), jnp.where(idle, l0, log_std)
