"""The proxes under a GPU's default rounding, TF32, which is emulated here on any device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Literal, jaxprs_in_params

from drsjax import _nystrom, api, kronecker, methods, prox
from drsjax.methods import finetune


@pytest.fixture(autouse=True)
def _as_a_user():
    with jax.default_matmul_precision(None):
        yield


def is_coarse(equation):
    precision = equation.params.get("precision") or (None,)
    return equation.primitive.name == "dot_general" and precision[0] != jax.lax.Precision.HIGHEST


def with_tf32(function, *arguments):
    """Runs `function`, with 10 bits of mantissa in each product that asks for no more."""
    closed = jax.make_jaxpr(function)(*arguments)
    program = closed.jaxpr
    inputs = [*closed.consts, *jax.tree.leaves(arguments)]
    values = dict(zip([*program.constvars, *program.invars], inputs, strict=True))
    for equation in program.eqns:
        operands = [v.val if isinstance(v, Literal) else values[v] for v in equation.invars]
        if is_coarse(equation):
            operands = [jax.lax.reduce_precision(jnp.asarray(a), 8, 10) for a in operands]
        result = equation.primitive.bind(*operands, **equation.params)
        results = result if equation.primitive.multiple_results else [result]
        values |= dict(zip(equation.outvars, results, strict=True))
    return values[program.outvars[0]]


def coarse_products(program):
    inner = (p for e in program.eqns for p in jaxprs_in_params(e.params))
    return sum(map(is_coarse, program.eqns)) + sum(map(coarse_products, inner))


def test_the_kronecker_prox_is_right_in_stiff_directions(rng):
    basis = np.linalg.qr(rng.normal(size=(40, 40)))[0]
    a, v = basis * np.geomspace(1, 1e3, 40) @ basis.T, rng.normal(size=(40, 3))
    factors = kronecker.factorize(jnp.asarray(a, "f4")), kronecker.factorize(jnp.eye(3))
    expected = basis[:, -5:].T @ np.linalg.solve(np.eye(40) + a, v)

    def error(function):
        stiff = basis[:, -5:].T @ np.asarray(with_tf32(function, jnp.asarray(v, "f4")))
        return np.linalg.norm(stiff - expected) / np.linalg.norm(expected)

    def plain(v):
        vectors, values, _ = factors[0]
        return v - vectors @ ((values / (1 + values))[:, None] * (vectors.T @ v))

    assert error(lambda v: prox.kronecker_quadratic(v, 1.0, factors=factors)) < 2e-3
    assert error(plain) > 5e-2


@pytest.mark.parametrize(
    "function",
    [
        lambda m: kronecker.dense(kronecker.sketch(m, 4)),
        lambda m: _nystrom.factorize(_nystrom.of_rows(m), 4),
        jax.grad(
            lambda m: prox.kronecker_quadratic(m, 1, factors=[kronecker.sketch(m, 4)] * 2)[0, 0]
        ),
    ],
)
def test_no_product_takes_the_devices_default(function):
    assert coarse_products(jax.make_jaxpr(function)(jnp.eye(600)).jaxpr) == 0


@pytest.mark.usefixtures("registry")
def test_the_contract_suite_runs_in_full_precision():
    class Built(Exception):
        pass

    def build(context, settings):
        raise Built(jax.config.jax_default_matmul_precision)

    methods.register("spy", build, finetune.Settings)
    with pytest.raises(Built, match="highest"):
        api.check("spy")
