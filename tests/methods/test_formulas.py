"""The baselines' mathematics, against SciPy, Optax, quadrature and brute force."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, stats

from drsjax.methods.baselines import agem, ban, ewc, hat, ibpcl, pocl, sbmcl, sgp, spg, wsn
from drsjax.methods.parts import diagonal, gaussian, structure, subspace


def kl_by_quadrature(log_q, log_p, low, high):
    return integrate.quad(lambda x: np.exp(log_q(x)) * (log_q(x) - log_p(x)), low, high)[0]


def test_gaussian_kl():
    q, p = gaussian.Gaussian(0.3, -1.0), gaussian.Gaussian(-0.2, 0.4)
    logs = (stats.norm(mean, np.exp(log_std)).logpdf for mean, log_std in (q, p))
    assert gaussian.kl(q, p) == pytest.approx(kl_by_quadrature(*logs, -5, 5), rel=1e-5)


def test_kumaraswamy_sticks(rng):
    a, b, alpha = 4.0, 1.7, 2.5
    stick = np.log([[a], [b]])

    def log_q(x):
        return np.log(a * b) + (a - 1) * np.log(x) + (b - 1) * np.log1p(-(x**a))

    wanted = kl_by_quadrature(log_q, stats.beta(alpha, 1).logpdf, 0, 1)
    assert jax.jit(ibpcl.stick_kl)(stick, alpha) == pytest.approx(wanted, rel=1e-4)
    log_pi = jax.jit(ibpcl.log_pi)(stick.repeat(1000, axis=1), rng.uniform(size=1000))
    sticks = np.exp(np.diff(log_pi, prepend=0))
    assert sticks.max() <= 1
    assert stats.kstest(sticks, lambda x: 1 - (1 - x**a) ** b).pvalue > 0.01


def test_beta_kl():
    wanted = kl_by_quadrature(stats.beta(280, 230).logpdf, stats.beta(300, 200).logpdf, 0.3, 0.8)
    found = jax.jit(ban.stick_kl)(np.log([[280], [230]]), np.log([[300], [200]]))
    assert found == pytest.approx(wanted, rel=1e-3)

    def kl(logs):
        return kl_by_quadrature(stats.beta(*np.exp(logs)).logpdf, stats.beta(2, 3).logpdf, 0, 1)

    slopes = jax.jit(jax.grad(ban.stick_kl))(np.log([[5], [4]]), np.log([[2], [3]]))
    np.testing.assert_allclose(slopes[:, 0], optimize.approx_fprime(np.log([5, 4]), kl, 1e-4), 1e-2)


def test_relaxed_mask_kl_and_odds():
    count, shift, heat = 20_000, 1.3, 0.4
    noise = stats.logistic.ppf((np.arange(count) + 0.5) / count)
    q, p = (stats.logistic(place / heat, 1 / heat).logpdf for place in (shift - 0.5, -0.5))
    found = jax.jit(structure.mask_kl)(np.full(count, shift), noise) / count
    assert found == pytest.approx(kl_by_quadrature(q, p, -60, 60), rel=1e-3)
    odds = jax.jit(structure.log_odds)(np.log([0.2, 0.9]), np.zeros((3, 2)))
    np.testing.assert_allclose(stats.logistic.cdf(odds), [[0.2, 0.9]] * 3, rtol=1e-5)


def test_student_t_scores(rng):
    taught, tested = rng.normal(size=(9, 4)), rng.normal(size=(3, 4))
    labels, beta = np.array([0] * 5 + [1] * 4), rng.uniform(1, 2, 4)
    prior = {"log_alpha": np.log(3.0), "log_beta": np.log(beta)}
    found = jax.jit(sbmcl.scores)(prior, sbmcl.sums(taught, np.eye(3)[labels]), tested)
    for label in (0, 1):
        own = taught[labels == label]
        a, b = 3 + len(own) / 2, beta + len(own) * own.var(axis=0) / 2
        density = stats.t(2 * a, own.mean(axis=0), np.sqrt(b / a * (1 + 1 / len(own))))
        np.testing.assert_allclose(found[:, label], density.logpdf(tested).sum(axis=1), rtol=1e-4)
    assert (found[:, 2] < -1e20).all()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_shortest_combination(rng, count):
    hs = rng.normal(size=(6, 8)) + 0.5
    gram = hs[:count] @ hs[:count].T
    wanted = optimize.minimize(
        lambda w: w @ gram @ w,
        np.ones(count) / count,
        bounds=[(0, 1)] * count,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    ).x
    found = jax.jit(pocl.shortest)(hs @ hs.T, np.arange(6) < count)
    np.testing.assert_allclose(found, np.pad(wanted, (0, 6 - count)), atol=1e-3)


def test_hypergradient_goes_through_the_lookahead(rng):
    inner, outer = (m @ m.T / 8 for m in rng.normal(size=(2, 4, 4)))
    w, rate = rng.normal(size=4) / 2, 0.3

    def loss(w, hessian):
        return w @ hessian @ w / 2

    _, found = jax.jit(pocl.hypergradient, static_argnums=0)(loss, rate, w, inner, outer)
    step = np.eye(4) - rate * inner
    np.testing.assert_allclose(found, step @ outer @ step @ w, rtol=1e-4, atol=1e-6)


def test_agem_takes_the_nearest_allowed_update(rng):
    update, reference = rng.normal(size=(2, 6))
    update *= np.sign(update @ reference)
    allowed = {"type": "ineq", "fun": lambda u: -u @ reference}
    wanted = optimize.minimize(lambda u: ((u - update) ** 2).sum(), update, constraints=allowed).x
    project = jax.jit(agem.project)
    found = project(np.split(update, 2), np.split(reference, 2))
    np.testing.assert_allclose(np.concatenate(found), wanted, atol=1e-4)
    np.testing.assert_allclose(project(update, 0 * reference), update, rtol=1e-6)


@pytest.mark.parametrize("capacity", [1e-6, 0.3, 1.0])
def test_winners_are_the_largest_scores(rng, capacity):
    scores = rng.standard_cauchy((20, 30)).astype(np.float32)
    threshold = np.sort(np.abs(scores), axis=None)[-max(round(capacity * 600), 1)]
    np.testing.assert_array_equal(jax.jit(wsn.winners)(scores, capacity), abs(scores) >= threshold)
    slopes = jax.jit(jax.grad(lambda s: wsn.winners(s, capacity).sum()))(scores)
    np.testing.assert_array_equal(slopes, np.sign(scores))


def test_hat_compensates_as_its_paper_does():
    e, s, most = np.array([-3.0, -0.1, 0.5, 2.0]), 7.0, 400.0
    true = s * stats.logistic.pdf(s * e)
    wanted = true * (most / s) * (np.cosh(s * e) + 1) / (np.cosh(e) + 1)
    gates, slopes = jax.jit(jax.vmap(jax.value_and_grad(lambda e: hat.gate(e, s, most))))(e)
    np.testing.assert_allclose(slopes, wanted, rtol=1e-5)
    np.testing.assert_allclose(gates, stats.logistic.cdf(s * e), atol=1e-6)


def test_spg_importance(rng):
    gradient, importance = rng.normal(size=(3, 4)), jax.jit(spg.importance)
    wanted = np.abs(np.tanh(stats.zscore(gradient, axis=None, ddof=1)))
    np.testing.assert_allclose(importance(-5 * gradient), wanted, atol=1e-6)
    assert not importance(0 * gradient).any()


def test_the_basis_grows_as_by_svd(rng):
    basis, known = np.zeros((8, 8)), np.zeros((8, 0))
    for _ in range(3):
        inputs = rng.normal(size=(8, 8)) @ (rng.normal(size=(8, 40)) / 2 ** np.arange(8)[:, None])
        vectors, sizes, _ = np.linalg.svd(inputs - known @ known.T @ inputs)
        left = np.append(np.cumsum(sizes[::-1] ** 2)[::-1], 0) / (inputs**2).sum()
        known = np.hstack([known, vectors[:, : np.argmax(left <= 0.1)]])
        basis = np.asarray(jax.jit(subspace.extended)(basis, inputs @ inputs.T, 0.1))
        np.testing.assert_allclose(basis @ basis.T, known @ known.T, atol=1e-4)
        assert basis.any(axis=0).tolist() == [i < known.shape[1] for i in range(8)]


def test_sgp_shares():
    found = jax.jit(sgp.share)(10.0, jnp.array([4.0, 0.4, 0.0]))
    np.testing.assert_allclose(found, [1, 0.55, 0], rtol=1e-6)


def test_one_pull_stands_for_one_a_task(rng):
    def tree(values):
        return {"encoder": values, "decoder": {}}

    pulls = [diagonal.Pull(tree(rng.normal(size=5)), tree(np.arange(5.0) * n)) for n in (1, 3)]
    params, slope = tree(rng.normal(size=5)), jax.jit(jax.grad(diagonal.quadratic, 1))
    wanted = sum(p.weights["encoder"] * (params["encoder"] - p.anchor["encoder"]) for p in pulls)
    np.testing.assert_allclose(slope(ewc.added(*pulls), params)["encoder"], wanted, rtol=1e-5)
