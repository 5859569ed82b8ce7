import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from drsjax import divergence


def by_quadrature(q, p, alpha):
    log_q, log_p = (stats.norm(mean, np.exp(log_std)).logpdf for mean, log_std in (q, p))
    z = np.linspace(-60, 60, 60_001)
    if alpha == 1:
        return integrate.simpson(np.exp(log_q(z)) * (log_q(z) - log_p(z)), x=z)
    blend = np.exp(alpha * log_q(z) + (1 - alpha) * log_p(z))
    return np.log(integrate.simpson(blend, x=z)) / (alpha - 1)


@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.99, 1.0, 1.01, 2.0, 2.5])
def test_matches_quadrature(alpha, rng):
    q = rng.normal(size=12), rng.uniform(-1.5, 0.1, 12)
    p = rng.normal(size=12), rng.uniform(0, 0.5, 12)
    expected = [
        by_quadrature(qi, pi, alpha)
        for qi, pi in zip(np.transpose(q), np.transpose(p), strict=True)
    ]
    mapped = jax.jit(jax.vmap(divergence.renyi_gaussian, (0, 0, None)))
    np.testing.assert_allclose(mapped(q, p, alpha), expected, rtol=2e-5, atol=1e-6)
    with jax.enable_x64():
        np.testing.assert_allclose(divergence.renyi_gaussian(q, p, alpha), expected, rtol=1e-9)


@pytest.mark.parametrize("alpha", [1 - 1e-6, 1.0, 1 + 1e-6, 1.02, 0.9])
def test_float32_derivative_in_alpha_is_accurate_near_one(alpha):
    q, p = (0.7, 0.4), (0.1, -0.1)
    slope = jax.jit(jax.grad(divergence.renyi_gaussian, 2))(q, p, alpha)
    expected = (by_quadrature(q, p, alpha + 1e-3) - by_quadrature(q, p, alpha - 1e-3)) / 2e-3
    np.testing.assert_allclose(slope, expected, rtol=1e-4)


def test_is_infinite_where_the_integral_diverges():
    values = divergence.renyi_gaussian((0.0, jnp.array([0.34, 0.35, 200.0])), (0.0, 0.0), 2.0)
    assert np.isfinite(values[0])
    assert np.isposinf(values[1:]).all()


def test_extreme_ratios_and_nan():
    assert divergence.renyi_gaussian((0.0, 100.0), (0.0, 0.0), 0.5) == pytest.approx(
        100 - np.log(2)
    )
    assert divergence.renyi_gaussian((0.0, -100.0), (0.0, 0.0), 1.0) == pytest.approx(99.5)
    assert divergence.renyi_gaussian((0.0, 30.0), (0.0, 0.0), 1.0) == pytest.approx(
        np.exp(60) / 2, 1e-5
    )
    assert np.isnan(divergence.renyi_gaussian((0.0, np.nan), (0.0, 0.0), 2.0))


def test_grows_with_alpha_from_zero(float64, rng):
    q, p = rng.normal(size=(2, 2, 200))
    values = np.array([divergence.renyi_gaussian(q, p, a) for a in (0.01, 0.3, 1.0, 1.5, 4.0)])
    assert (values[0] >= 0).all()
    assert (values[1:] >= values[:-1]).all()
    np.testing.assert_allclose(divergence.renyi_gaussian(q, q, 2.0), 0, atol=1e-15)


@pytest.mark.parametrize("alpha", [0.3, 1.0, 1.001, 2.0, 10.0])
def test_extension_agrees_inside_and_leads_back_from_outside(alpha):
    log_std = jnp.linspace(-3, 30, 331)
    exact = divergence.renyi_gaussian((0.5, log_std), (0.0, 0.0), alpha)

    def extended(log_std, alpha):
        return divergence.renyi_extended((0.5, log_std), (0.0, 0.0), alpha)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(extended), (0, None)))(log_std, alpha)
    inside = (alpha + (1 - alpha) * np.exp(2 * log_std) > 0.051) & (log_std < 9)
    np.testing.assert_allclose(values[inside], exact[inside], rtol=3e-4)
    assert np.isfinite(values).all()
    assert np.isfinite(slopes).all()
    assert (slopes[log_std > 0.5] > 0).all()


def test_weighted_divergence_follows_the_papers_formula(float64):
    q, p = (np.array([0.3, -1.0]), np.array([-0.2, 0.1])), (np.zeros(2), np.log([1.0, 2.0]))
    terms = [by_quadrature((q[0][i], q[1][i]), (0, p[1][i]), 2.0) for i in range(2)]
    assert divergence.weighted_renyi(q, p, 2.0) == pytest.approx(0.2 * terms[0] + 0.8 * terms[1])
