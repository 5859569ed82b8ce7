import subprocess
import sys
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pylops
import pyproximal
import pytest

from drsjax import prox, splitting


@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-12), (False, 1e-5)])
@pytest.mark.parametrize("relaxation", [0.7, 1.6])
def test_matches_pyproximal_iterate_by_iterate(relaxation, x64, tolerance, rng):
    matrix, target = rng.normal(size=(12, 6)), rng.normal(size=12)
    weight, (center, init) = rng.uniform(0, 2, 6), rng.normal(size=(2, 6))
    their_f = pyproximal.L2(Op=pylops.MatrixMult(matrix), b=target, densesolver="numpy")
    their_g = pyproximal.L1(sigma=weight, g=center)

    def prox_f(v, step_size):
        system = np.eye(6) + step_size * matrix.T @ matrix
        return jnp.linalg.solve(system, v + step_size * matrix.T @ target)

    prox_g = partial(prox.l1, weight=weight, center=center)
    with jax.enable_x64(x64):
        solve = partial(splitting.solve, prox_f, prox_g, step_size=0.25, relaxation=relaxation)
        one_step, u = jax.jit(partial(solve, num_steps=1)), init
        for count in range(1, 26):
            their_x, their_u = pyproximal.optimization.primal.DouglasRachfordSplitting(
                their_f, their_g, init.copy(), tau=0.25, eta=relaxation, niter=count, gfirst=False
            )
            x, _, u, _ = one_step(u)
            np.testing.assert_allclose([x, u], [their_x, their_u], atol=tolerance)
        np.testing.assert_allclose(solve(init, num_steps=25).x, their_x, atol=tolerance)


def soft_threshold_by_splitting(center, step_size):
    """argmin |x - center|^2 / 2 + |x|, on a pytree."""
    prox_f = partial(prox.quadratic, center={"a": center, "b": (3.0,)})
    init = {"a": jnp.zeros(3), "b": (0,)}
    return splitting.solve(prox_f, prox.l1, init, step_size=step_size, relaxation=1.0, num_steps=80)


def test_solution_does_not_depend_on_the_step_size():
    solve = jax.jit(jax.vmap(chex.assert_max_traces(soft_threshold_by_splitting, n=1), (None, 0)))
    for sign in (1, -1):
        result = solve(sign * np.array([2.5, 0.4, -3.0]), np.array([0.3, 1.0, 4.0]))
        np.testing.assert_allclose(result.x["a"], [sign * np.array([1.5, 0, -2])] * 3, atol=1e-5)
        np.testing.assert_allclose(result.x["b"][0], 2, atol=1e-5)
        assert (result.y["a"][:, 1] == 0).all()
        chex.assert_shape(result.residual, (3, 80))
        assert (np.diff(result.residual) <= 1e-5).all()


def test_derivative_of_the_solution():
    total = jax.grad(lambda center: soft_threshold_by_splitting(center, 1.0).x["a"].sum())
    np.testing.assert_allclose(total(jnp.array([2.5, 0.4, -3.0])), [1, 0, 1], atol=1e-5)


def test_a_warm_inexact_prox_of_one_step_still_reaches_the_minimiser():
    def iterate(_, carry):
        x, u = carry
        options = {"loss_fn": lambda x: (x - 3) ** 2 / 2, "optimizer": optax.sgd(0.1)}
        x = prox.inexact(u, 1.0, start=x, num_steps=1, **options).x
        return x, splitting.advance(x, u, prox.l1, step_size=1.0, relaxation=1.0).u

    assert jax.lax.fori_loop(0, 300, iterate, (0.0, 0.0))[0] == pytest.approx(2, 1e-4)


def test_refuses_no_steps():
    with pytest.raises(ValueError, match="at least 1"):
        splitting.solve(prox.l1, prox.l1, 1.0, step_size=1.0, num_steps=0)


@pytest.mark.slow
def test_importing_the_package_loads_only_the_core():
    check = """
import sys, drsjax, jax._src.xla_bridge as bridge
assert not {"flax", "tensorflow_datasets", "orbax.checkpoint", "ml_collections"} & set(sys.modules)
assert not bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", check], check=True)
