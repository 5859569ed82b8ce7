from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize

from drsjax import optimizers, prox, splitting

RNG = np.random.RandomState(0)
A, B = RNG.normal(size=(30, 8)) / 30**0.5, RNG.normal(size=30)
L1 = partial(prox.l1, weight=0.5)


def loss(params):
    return ((A @ params["w"] - B) ** 2).sum() / 2


def lasso():
    """By SciPy, with w as the difference of two non-negative vectors."""

    def objective(z):
        return loss({"w": z[:8] - z[8:]}) + 0.5 * z.sum()

    z = optimize.minimize(objective, np.zeros(16), bounds=[(0, None)] * 16, tol=1e-14).x
    return z[:8] - z[8:]


def minimise(optimizer, num_steps, **extra):
    def step(carry, _):
        params, state = carry
        value, grad = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(
            grad, state, params, value=value, grad=grad, value_fn=loss, **extra
        )
        return (optax.apply_updates(params, updates), state), None

    params = {"w": jnp.zeros(8)}
    return jax.lax.scan(step, (params, optimizer.init(params)), length=num_steps)[0]


DRS = partial(optimizers.douglas_rachford, prox=L1, step_size=0.7, relaxation=1.2, inner_steps=4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: DRS(optax.sgd(0.2, momentum=0.3)),
        lambda: DRS(optax.adam(optax.cosine_decay_schedule(0.05, 1500), b1=0.3)),
        lambda: DRS(optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(20))),
        lambda: DRS(optax.chain(optax.sgd(1.0), optax.scale_by_zoom_linesearch(20))),
        lambda: optax.chain(optax.clip(100.0), DRS(optax.identity()), optax.scale(-0.2)),
    ],
    ids=["momentum", "adam", "backtracking", "zoom", "inside a chain"],
)
def test_solves_a_lasso_over_any_inner_optimiser(make, float64):
    params, state = minimise(make(), 1500)
    expected, y = lasso(), optimizers.solution(state, params, L1)["w"]
    np.testing.assert_allclose([params["w"], y], [expected] * 2, atol=1e-4)
    assert 0 < (y == 0).sum() == (np.abs(expected) < 1e-6).sum()


def test_follows_the_exact_iteration_when_the_inner_solver_converges(float64):
    def exact(v, step_size):
        return jnp.linalg.solve(jnp.eye(8) + step_size * A.T @ A, v + step_size * A.T @ B)

    params, state = minimise(DRS(optax.sgd(0.25), inner_steps=200), 600)
    expected = splitting.solve(exact, L1, jnp.zeros(8), step_size=0.7, relaxation=1.2, num_steps=3)
    found = params["w"], optimizers.solution(state, params, L1)["w"]
    np.testing.assert_allclose(found, expected[:2], atol=1e-9)


def test_prox_args_reach_the_prox_and_may_be_mapped():
    def solve(weight):
        return minimise(DRS(optax.sgd(0.2), prox=prox.l1), 400, prox_args={"weight": weight})[0]

    found = jax.vmap(solve)(jnp.array([0.5, 99.0]))["w"]
    np.testing.assert_allclose(found, [lasso(), np.zeros(8)], atol=1e-4)


def test_keeps_dtypes_and_allows_donation():
    optimizer = DRS(optax.sgd(0.1), inner_steps=1)

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(params, state):
        updates, state = optimizer.update(params, state, params)
        return optax.apply_updates(params, updates), state

    params = {"w": jnp.ones(3, jnp.bfloat16), "b": jnp.ones(())}
    start = params, optimizer.init(params)
    shapes = jax.eval_shape(lambda: start)
    chex.assert_trees_all_equal_shapes_and_dtypes(step(*step(*start)), shapes)


def test_misuse_is_named():
    optimizer = DRS(optax.sgd(0.1))
    with pytest.raises(ValueError, match="needs params"):
        optimizer.update(1.0, optimizer.init(1.0))
    with pytest.raises(ValueError, match="this has 0"):
        optimizers.solution(optax.adam(0.1).init(1.0), 1.0, L1)


@pytest.mark.parametrize(
    "labels", [{"a": "drs", "b": "sgd"}, {"a": {"w": "drs"}, "b": {"w": "sgd"}}]
)
def test_the_solution_within_a_partition(labels):
    target = {"a": {"w": jnp.array([3.0, 0.5])}, "b": {"w": jnp.array([0.5])}}
    params = optax.tree.zeros_like(target)
    shrink = partial(prox.l1, center=params)
    drs = optimizers.douglas_rachford(optax.sgd(0.3), shrink, inner_steps=2)
    optimizer = optax.partition({"drs": drs, "sgd": optax.sgd(0.3)}, labels)
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for _ in range(100):
        updates, state = update(optax.tree.sub(params, target), state, params)
        params = optax.apply_updates(params, updates)
    expected = target | {"a": {"w": jnp.array([2.0, 0.0])}}
    for holder in (state, state.inner_states["drs"]):
        chex.assert_trees_all_close(
            optimizers.solution(holder, params, shrink), expected, atol=1e-4
        )
    both = optax.partition({"drs": drs, "sgd": drs}, labels).init(params)
    with pytest.raises(ValueError, match="this has 2"):
        optimizers.solution(both, params, shrink)
