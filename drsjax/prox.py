"""Proximal operators on pytrees.

Each returns the minimiser of `step_size * g(x) + |x - v|^2 / 2`, and works under `jit`, `vmap`
and `grad`. A `weight`, `center` or `prior` is a pytree like `v`, or a prefix of one, such as a
single number. All but `renyi_gaussian` take complex points too; weights are real.
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from drsjax import _renyi_prox, kronecker
from drsjax._trees import PyTree, is_masked, require_real
from drsjax.kronecker import Factor


def _spread(prefix: PyTree, tree: PyTree) -> PyTree:
    """`prefix`, shaped like `tree`, in which `optax.partition` may have masked whole branches."""
    if jax.tree_util.treedef_is_leaf(jax.tree.structure(prefix)) or is_masked(tree):
        return jax.tree.map(lambda _: prefix, tree)
    return jax.tree.map(_spread, prefix, tree, is_leaf=lambda node: node is not prefix)


def _map(function: Callable[..., PyTree], tree: PyTree, *prefixes: PyTree) -> PyTree:
    return jax.tree.map(function, tree, *(_spread(prefix, tree) for prefix in prefixes))


def quadratic(
    v: PyTree, step_size: ArrayLike, *, weight: PyTree = 1.0, center: PyTree = 0.0
) -> PyTree:
    """Returns the prox of g(x) = sum(weight (x - center)^2) / 2.

        x = center + (v - center) / (1 + step_size weight)

    Raises:
        TypeError: If `step_size` or `weight` is complex.

    Example:
        >>> float(quadratic(4.0, 1.0, center=2.0))
        3.0
    """
    require_real("step_size and weight", step_size, weight)
    return _map(lambda v, w, c: c + (v - c) / (1 + step_size * w), v, weight, center)


def l1(v: PyTree, step_size: ArrayLike, *, weight: PyTree = 1.0, center: PyTree = 0.0) -> PyTree:
    """Returns the prox of g(x) = sum(weight |x - center|).

        x = center + sign(v - center) max(|v - center| - step_size weight, 0)

    Raises:
        TypeError: If `step_size` or `weight` is complex.

    Example:
        >>> l1(jnp.array([3.0, -0.5]), 1.0).tolist()
        [2.0, 0.0]
    """

    def shrink(v: Array, w: Array, c: Array) -> Array:
        threshold = step_size * w
        return jnp.where(jnp.abs(v - c) < threshold, c, v - jnp.sign(v - c) * threshold)

    require_real("step_size and weight", step_size, weight)
    return _map(shrink, v, weight, center)


def kronecker_quadratic(
    v: PyTree, step_size: ArrayLike, *, factors: PyTree, weight: PyTree = 1.0, center: PyTree = 0.0
) -> PyTree:
    """Returns the prox of g(W) = weight trace(Dᵀ A D G) / 2, D = W - center, for each matrix W.

    With A = U diag(a) Uᵀ and G = Q diag(b) Qᵀ:

        W = center + U [(Uᵀ (V - center) Q) / (1 + step_size weight outer(a, b))] Qᵀ

    It is exact for factors of low rank with a floor, too.

    Args:
        v: A pytree of matrices, each shaped (in, out).
        step_size: The prox parameter.
        factors: For each matrix, the pair (A, G), as made by `kronecker.factorize`.
        weight: One number for each matrix.
        center: Where g is zero.

    Raises:
        TypeError: If `step_size` or `weight` is complex.

    Example:
        >>> factors = kronecker.factorize(3 * jnp.eye(2)), kronecker.factorize(jnp.eye(1))
        >>> kronecker_quadratic(jnp.ones((2, 1)), 1.0, factors=factors).tolist()
        [[0.25], [0.25]]
    """

    def shrink(v: Array, pair: tuple[Factor, Factor], w: Array, c: Array) -> Array:
        def share(value: Array) -> Array:
            return step_size * w * value / (1 + step_size * w * value)

        # Subtracting the shrinkage leaves v exactly as it is where there is no curvature.
        return v - kronecker.apply(share, *pair, v - c)

    require_real("step_size and weight", step_size, weight)
    return jax.tree.map(shrink, v, factors, _spread(weight, v), _spread(center, v))


def renyi_gaussian(
    v: tuple[PyTree, PyTree],
    step_size: ArrayLike,
    *,
    prior: tuple[PyTree, PyTree],
    alpha: ArrayLike,
    weight: PyTree = 1.0,
) -> tuple[PyTree, PyTree]:
    """Returns the prox, in (mean, log_std), of g = sum(weight D_alpha(N(mean, std^2) || prior)).

    The mean has a closed form given the log_std, which is found by bisection, to the precision
    of its dtype. Below alpha = 1, where there can be two minima, this is the lower. `v` may lie
    where the divergence is infinite. Derivatives are implicit. Where `step_size * weight` is 0
    the prox is the identity, and its derivative in those two is given as 0.

    Args:
        v: `(mean, log_std)`, two arrays or two like pytrees.
        step_size: The prox parameter.
        prior: `(mean, log_std)` of the divergence's second argument.
        alpha: The order, above 0. It may be traced.
        weight: Multiplies each dimension's divergence. The paper's g has
            `stability * divergence.variance_weights(prior[1])`.

    Raises:
        TypeError: If an argument is complex.

    Example:
        >>> mean, log_std = renyi_gaussian((1.0, -0.5), 0.35, prior=(0.0, 0.0), alpha=2.0)
        >>> print(f"{mean:.4f} {log_std:.4f}")
        0.6811 -0.3416
    """
    require_real("the arguments of the Rényi prox", v, step_size, prior, alpha, weight)
    convex = isinstance(alpha, int | float) and alpha >= 1

    def solve(m0: Array, l0: Array, mp: Array, lp: Array, w: Array) -> tuple[Array, Array]:
        return _renyi_prox.solve(m0, l0, mp, lp, step_size * w, alpha, convex=convex)

    pairs = _map(solve, v[0], v[1], prior[0], prior[1], weight)
    return jax.tree.transpose(jax.tree.structure(v[0]), jax.tree.structure((0, 0)), pairs)


class InexactResult(NamedTuple):
    """What `inexact` reached.

    Attributes:
        x: The last iterate.
        optimizer_state: The state to carry into the next call.
        losses: The loss before each update, without the proximal term.
        gradient_norms: The norm of the gradient behind each update, with the proximal term.
    """

    x: PyTree
    optimizer_state: optax.OptState
    losses: Float[Array, " steps"]
    gradient_norms: Float[Array, " steps"]


def inexact(
    v: PyTree,
    step_size: ArrayLike,
    *,
    loss_fn: Callable[..., Array],
    optimizer: optax.GradientTransformation,
    batches: PyTree = None,
    num_steps: int | None = None,
    start: PyTree = None,
    optimizer_state: optax.OptState | None = None,
) -> InexactResult:
    """Approximates any loss's prox by a scan of updates on loss(x) + |x - v|^2 / (2 step_size).

    Args:
        v: The point whose prox is wanted.
        step_size: The prox parameter, above 0. Infinity leaves plain training.
        loss_fn: `loss_fn(x, batch)`, or `loss_fn(x)` without `batches`.
        optimizer: Any Optax optimiser. One that takes extra arguments gets `batch`, and the
            `value`, `grad` and `value_fn` of the whole objective.
        batches: A pytree with one row per update.
        num_steps: The number of updates; needed without `batches`.
        start: The first iterate; `v` by default.
        optimizer_state: A state to continue from; a fresh one by default.

    Returns:
        The last iterate and optimiser state, with each update's loss and gradient norm.

    Example:
        >>> result = inexact(4.0, 1.0, loss_fn=jnp.square, optimizer=optax.sgd(0.2), num_steps=30)
        >>> print(f"{result.x:.4f}")
        1.3333
    """
    start = v if start is None else start
    chex.assert_trees_all_equal_shapes(*jax.tree.map(jnp.asarray, (v, start)))
    update = optax.with_extra_args_support(optimizer).update

    def loss(x: PyTree, batch: PyTree) -> Array:
        return loss_fn(x) if batches is None else loss_fn(x, batch)

    def pull(x: PyTree) -> Array:
        return optax.tree.norm(optax.tree.sub(x, v), squared=True) / (2 * step_size)

    def objective(x: PyTree, batch: PyTree) -> Array:
        return loss(x, batch) + pull(x)

    def descend(carry: tuple[PyTree, optax.OptState], batch: PyTree) -> tuple[PyTree, PyTree]:
        x, state = carry
        value, grad = jax.value_and_grad(loss)(x, batch)
        grad = jax.tree.map(jnp.conj, grad)  # JAX gives the conjugate of the steepest ascent.
        if not (isinstance(step_size, float) and step_size == jnp.inf):
            gap = optax.tree.sub(x, v)
            grad = jax.tree.map(lambda g, d: g + (d / step_size).astype(g.dtype), grad, gap)
        extra = {"batch": batch, "value": value + pull(x), "grad": grad, "value_fn": objective}
        updates, state = update(grad, state, x, **extra)
        return (optax.apply_updates(x, updates), state), (value, optax.tree.norm(grad))

    start = jax.tree.map(jnp.asarray, start)
    state = optimizer.init(start) if optimizer_state is None else optimizer_state
    (x, state), (losses, norms) = jax.lax.scan(descend, (start, state), batches, num_steps)
    return InexactResult(x, state, losses, norms)
