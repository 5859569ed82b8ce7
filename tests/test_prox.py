from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.test_util import check_grads
from scipy import optimize

from drsjax import divergence, kronecker, prox

# alpha, m0, l0, mp, lp, c, then the minimiser m, l.
VECTORS = np.array(
    [
        [1, 1, 0.5, 0, 0, 0.35, 0.740740740741, 0.260592402761],
        [2, 1, -0.5, 0, 0, 0.35, 0.681093328158, -0.341597975628],
        [2, 1, 2, 0, 0, 0.35, 0.381787509266, 0.224805822035],
        [2.5, -3, 1, 0.5, -1, 0.01, -2.487182745891, -1.026011448988],
        [0.5, 6, -5, 0, -1, 1, 0.716792565678, -3.995542039583],
        [0.3, 6, -4, 0, -1, 1, 5.024270326224, 0.382458982895],
    ]
)


def renyi_prox(alpha, m0, l0, mp, lp, c):
    return prox.renyi_gaussian((m0, l0), 0.5, prior=(mp, lp), alpha=alpha, weight=2 * c)


def renyi_objective(m, log_std, alpha, m0, l0, mp, lp, c):
    """The textbook form, for alpha other than 1."""
    vq, vp = np.exp(2 * log_std), np.exp(2 * lp)
    s = alpha * vp + (1 - alpha) * vq
    with np.errstate(invalid="ignore", divide="ignore"):
        logs = np.log(s) - (1 - alpha) * np.log(vq) - alpha * np.log(vp)
        value = alpha * (m - mp) ** 2 / (2 * s) - logs / (2 * (alpha - 1))
    return np.where(s > 0, c * value + ((m - m0) ** 2 + (log_std - l0) ** 2) / 2, np.inf)


def random_problems(rng, count, alphas):
    means, log_stds = rng.normal(0, 4, (2, count)), rng.normal(0, [[3], [1]], (2, count))
    strength = 10 ** rng.uniform(-3, 2, count)
    return rng.choice(alphas, count), means[0], log_stds[0], means[1], log_stds[1], strength


def minimise(objective, start):
    options = {"xatol": 1e-10, "fatol": 1e-14, "maxiter": 5000, "maxfev": 5000}
    return optimize.minimize(objective, start, method="Nelder-Mead", options=options).x


@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-11), (False, 5e-6)])
def test_renyi_reference_vectors(x64, tolerance):
    with jax.enable_x64(x64):
        traced = jax.jit(jax.vmap(renyi_prox))(*VECTORS.T[:6])
        eager = renyi_prox(*VECTORS[2, :6].tolist())
    np.testing.assert_allclose(np.transpose(traced), VECTORS[:, 6:], atol=tolerance)
    np.testing.assert_allclose(eager, VECTORS[2, 6:], atol=tolerance)


def test_renyi_finds_the_global_minimum(float64, rng):
    problems = random_problems(rng, 1500, [0.05, 0.3, 0.5, 0.9, 1.1, 2.0, 5.0])
    found = renyi_objective(*map(np.asarray, jax.jit(renyi_prox)(*problems)), *problems)
    alpha, m0, _, mp, lp, c = problems
    log_std = np.linspace(-14, 14, 2801)[:, None]
    s = alpha * np.exp(2 * lp) + (1 - alpha) * np.exp(2 * log_std)
    mean = (m0 * s + c * alpha * mp) / (s + c * alpha)
    assert (found <= renyi_objective(mean, log_std, *problems).min(axis=0) + 1e-9).all()


def test_renyi_matches_a_numerical_minimiser(float64, rng):
    problems = random_problems(rng, 12, [1.5, 2.0])
    found = np.transpose(jax.jit(renyi_prox)(*problems))
    for problem, point in zip(np.transpose(problems), found, strict=True):
        expected = minimise(lambda x, p=problem: renyi_objective(*x, *p), problem[3:5])
        np.testing.assert_allclose(point, expected, atol=1e-5)


def test_renyi_float32_agrees_with_float64(rng):
    problems = [a.astype("f4") for a in random_problems(rng, 2000, [0.3, 0.9999, 1.0, 1.0001, 2.0])]
    problems[2][:20] *= 20  # log_std far beyond what exp can hold
    single = jax.jit(renyi_prox)(*problems)
    with jax.enable_x64():
        double = np.array(jax.jit(renyi_prox)(*(a.astype("f8") for a in problems)))
    assert single[0].dtype == np.float32
    np.testing.assert_allclose(single, double, atol=5e-4, rtol=1e-4)


@pytest.mark.slow
def test_renyi_derivatives_match_finite_differences(float64):
    check_grads(jax.jit(renyi_prox), tuple(VECTORS.T[:6]), order=2, eps=1e-6, atol=1e-4, rtol=1e-4)


def test_renyi_float32_gradient():
    def gradient():
        total = jax.grad(lambda row: sum(renyi_prox(*row)))
        return np.array(jax.jit(jax.vmap(total))(VECTORS[:, :6]))

    with jax.enable_x64():
        expected = gradient()
    np.testing.assert_allclose(gradient(), expected, rtol=2e-3, atol=1e-5)


@pytest.mark.slow
def test_renyi_is_the_identity_without_weight():
    def apply(v):
        return prox.renyi_gaussian(v, 1.0, prior=(0.3, 0.1), alpha=2.0, weight=0.0)

    v = jnp.array([1.0, -2.0]), jnp.array([5.0, -0.7])
    chex.assert_trees_all_equal(apply(v), v)
    np.testing.assert_array_equal(jax.grad(lambda v: optax.tree.sum(apply(v)))(v), np.ones((2, 2)))


def test_renyi_on_pytrees():
    mean, log_std = {"a": jnp.ones(2), "b": (1.0, 1.0)}, {"a": jnp.full(2, 2.0), "b": (-0.5, 2.0)}
    weight = {"a": jnp.array([0.35, 0.0]), "b": 0.35}
    mean, log_std = prox.renyi_gaussian((mean, log_std), 1.0, prior=(0, 0), alpha=2, weight=weight)
    np.testing.assert_allclose(mean["a"], [VECTORS[2, 6], 1.0], rtol=1e-5)
    np.testing.assert_allclose(log_std["b"], VECTORS[1:3, 7], rtol=1e-5)


@pytest.mark.parametrize(
    ("operator", "g"), [(prox.quadratic, lambda d: d**2 / 2), (prox.l1, np.abs)], ids=["l2", "l1"]
)
def test_separable_proxes(operator, g, rng):
    v, center = rng.normal(size=(2, 20))
    weight = np.append(rng.uniform(0, 2, 19), 0)
    expected = [
        minimise(lambda x, v=v, w=w, c=c: 0.7 * w * g(x[0] - c) + (x[0] - v) ** 2 / 2, [v])[0]
        for v, w, c in zip(v, weight, center, strict=True)
    ]

    def apply(v, weight, center):
        return operator({"p": v}, 0.7, weight={"p": weight}, center={"p": center})["p"]

    np.testing.assert_allclose(jax.jit(jax.vmap(apply))(v, weight, center), expected, atol=1e-6)
    with jax.enable_x64():
        check_grads(apply, (v, weight, center), order=1)


def random_covariance(rng, size):
    root = rng.normal(size=(size, size))
    return root @ root.T / size


def with_floor(matrix, rank):
    values, vectors = np.linalg.eigh(matrix)
    if rank < len(values):
        values[:-rank] = values[:-rank].mean()
    return vectors * values @ vectors.T


@pytest.mark.parametrize("ranks", [(5, 4), (2, 4), (5, 1), (3, 2)])
def test_kronecker_solves_the_dense_system(ranks, rng):
    a, g = random_covariance(rng, 5), random_covariance(rng, 4)
    vs, center = rng.normal(size=(3, 5, 4)), rng.normal(size=(5, 4))
    system = np.eye(20) + 0.7 * 3 * np.kron(with_floor(a, ranks[0]), with_floor(g, ranks[1]))
    expected = [center + np.linalg.solve(system, (v - center).ravel()).reshape(5, 4) for v in vs]

    def apply(v, step_size):
        factors = {"w": (kronecker.factorize(a, ranks[0]), kronecker.factorize(g, ranks[1]))}
        tree = {"w": v}
        return prox.kronecker_quadratic(tree, step_size, factors=factors, weight=3, center=center)

    found = jax.jit(jax.vmap(apply, (0, None)))(vs, 0.7)["w"]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with jax.enable_x64():
        check_grads(jax.jit(apply), (vs[0], 0.7), order=1)
        matrix = kronecker.dense(kronecker.factorize(a, ranks[0]))
        np.testing.assert_allclose(matrix, with_floor(a, ranks[0]), atol=1e-12)


@pytest.mark.parametrize(
    "operator",
    [
        partial(prox.l1, weight=0.5),
        partial(prox.quadratic, weight=2.0, center=1.0),
        lambda v, s: jnp.stack(prox.renyi_gaussian(tuple(v), s, prior=(1.0, -0.5), alpha=2.0)),
    ],
)
@pytest.mark.slow
def test_convex_proxes_are_firmly_nonexpansive(operator, float64, rng):
    a, b = rng.normal(0, 2, (2, 2, 500))
    change = operator(a, 0.7) - operator(b, 0.7)
    assert ((change**2).sum(0) <= (change * (a - b)).sum(0) + 1e-12).all()


def softplus_loss(x):
    return jax.nn.softplus(3 * x["w"] - 1).sum()


@pytest.mark.parametrize("optimizer", [optax.sgd(0.2), optax.lbfgs()], ids=["sgd", "lbfgs"])
def test_inexact_converges_to_the_prox(optimizer):
    def apply(v):
        options = {"loss_fn": softplus_loss, "optimizer": optimizer, "num_steps": 60}
        return prox.inexact({"w": v}, 0.5, **options).x["w"]

    vs = np.array([-1.0, 0.5, 2.0])
    expected = [
        minimise(lambda x, v=v: 0.5 * np.logaddexp(0, 3 * x[0] - 1) + (x[0] - v) ** 2 / 2, [v])[0]
        for v in vs
    ]
    np.testing.assert_allclose(jax.jit(jax.vmap(apply))(vs), expected, atol=1e-3)


def test_inexact_derivative():
    def apply(v):
        return prox.inexact(v, 0.5, loss_fn=jnp.square, optimizer=optax.sgd(0.2), num_steps=30).x

    assert jax.grad(apply)(3.0) == pytest.approx(1 / (1 + 2 * 0.5), 1e-5)


def test_inexact_continues_where_it_stopped(rng):
    batches = rng.normal(size=(6, 3))
    run = partial(
        prox.inexact,
        jnp.zeros(3),
        1.0,
        loss_fn=lambda x, batch: ((x - batch) ** 2).sum(),
        optimizer=optax.adam(0.1),
    )
    whole, first = run(batches=batches), run(batches=batches[:3])
    second = run(batches=batches[3:], start=first.x, optimizer_state=first.optimizer_state)
    np.testing.assert_allclose(second.x, whole.x, rtol=1e-6)
    assert whole.losses[0] == pytest.approx((batches[0] ** 2).sum(), 1e-5)
    assert whole.gradient_norms[0] == pytest.approx(2 * np.linalg.norm(batches[0]), 1e-5)


def complex_normal(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("rank", [None, 2])
def test_the_kronecker_prox_of_hermitian_factors_solves_its_system(rank, rng):
    roots, v = (complex_normal(rng, 80, 2), complex_normal(rng, 3, 2)), complex_normal(rng, 80, 3)
    a, g = (root @ root.conj().T + np.eye(len(root)) for root in roots)
    factors = kronecker.sketch(jnp.asarray(a), rank), kronecker.factorize(g, rank)
    np.testing.assert_allclose(kronecker.dense(factors[0]), a, atol=1e-3)
    x = prox.kronecker_quadratic(v, 0.5, factors=factors)
    np.testing.assert_allclose(x + 0.5 * a @ x @ g, v, atol=1e-3)


def test_the_inexact_prox_of_a_complex_least_squares(rng):
    a, b, v = complex_normal(rng, 4, 3) / 3, complex_normal(rng, 4), complex_normal(rng, 3)

    def loss(x):
        return jnp.sum(jnp.abs(a @ x - b) ** 2) / 2

    x = prox.inexact(v, 1.0, loss_fn=loss, optimizer=optax.sgd(0.2), num_steps=100).x
    expected = np.linalg.solve(np.eye(3) + a.conj().T @ a, v + a.conj().T @ b)
    np.testing.assert_allclose(x, expected, atol=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda z: prox.renyi_gaussian((z, 0.0), 1.0, prior=(0.0, 0.0), alpha=2.0),
        lambda z: prox.quadratic(1.0, 1.0, weight=z),
        lambda z: prox.l1(1.0, z),
        lambda z: divergence.weighted_renyi((z[None], jnp.zeros(1)), (jnp.zeros(1),) * 2, 2.0),
    ],
)
def test_what_has_no_complex_meaning_is_refused(call):
    with pytest.raises(TypeError, match="complex"):
        call(jnp.array(1 + 1j))
