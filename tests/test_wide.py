"""Layers with very many inputs keep a sketch of A, in memory that grows with their width."""

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
import toy

from drsjax import _nystrom, api, curvature, data, kronecker, linen
from drsjax.engine import problems
from drsjax.errors import UserError
from drsjax.methods import METHODS
from drsjax.settings import DataSettings, ModelSettings

KEY = jax.random.key(0)


@pytest.fixture
def lower_the_limit(monkeypatch):
    def lower():
        monkeypatch.setattr(curvature, "MAX_WIDTH", 100)
        monkeypatch.setattr(_nystrom, "NUM_COLUMNS", 64)

    return lower


@pytest.mark.parametrize("count", [5, 700])
@pytest.mark.slow
def test_a_sketch_gives_the_leading_eigenpairs_and_the_trace(count, rng):
    rows = (rng.normal(size=(count, 900)) / np.arange(1, 901)).astype("f4")
    halves = map(_nystrom.of_rows, np.array_split(rows, 2))
    factor = jax.jit(_nystrom.factorize, static_argnums=1)(jax.tree.map(np.add, *halves), 16)
    moment = rows.T.astype(float) @ rows
    values = np.linalg.eigvalsh(moment)[-16:]
    np.testing.assert_allclose(factor.values, values, rtol=0.01, atol=1e-5 * values[-1])
    np.testing.assert_allclose(factor.vectors.T @ factor.vectors, np.eye(16), atol=1e-5)
    rebuilt = np.asarray(kronecker.dense(factor))
    assert np.trace(rebuilt) == pytest.approx(np.trace(moment), rel=1e-4)
    assert np.linalg.norm(rebuilt - moment, 2) < 1.1 * values[0] + 1e-4 * values[-1]


def state_bytes(name, width):
    dataset = data.from_arrays(x=np.eye(8, width), y=np.arange(8) % 2)
    problem = problems.build(
        dataset, DataSettings(num_tasks=1), ModelSettings("mlp"), toy.TRAIN, [0]
    )
    return problems.state_bytes(problem.method(name, METHODS[name].Settings()))


@pytest.mark.parametrize("name", ["drs_kfac", "kfac_summed"])
def test_the_state_grows_with_the_width(name):
    assert state_bytes(name, 20_000) < 4 * state_bytes(name, 5_000)


def test_a_method_that_needs_the_square_refuses_at_once(tmp_path):
    arrays = {"x": np.eye(8, 50_000), "y": np.arange(8) % 2}
    with pytest.raises(UserError, match=r"50,000 inputs.*limit is 8,192"):
        api.run("custom:finetune,gpm", arrays=arrays, workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["drs_kfac", "kfac_summed"])
@pytest.mark.slow
def test_a_run_learns_with_sketches(name, tmp_path, lower_the_limit):
    arrays = toy.arrays()
    x, y = arrays["x_train"], arrays["y_train"]
    settings = toy.settings(seeds=0, data__num_tasks=1) | {f"{name}.rank": 8}
    lower_the_limit()
    api.run(f"custom:{name}", settings, arrays={"x": x[:80], "y": y[:80]}, workdir=tmp_path / "a")
    api.extend(tmp_path / "a", {"x": x[80:160], "y": y[80:160]}, workdir=tmp_path / "b")
    for task, part in ((1, slice(80)), (2, slice(80, 160))):
        labels = api.load(tmp_path / "b").predict(x[part], task).labels
        assert np.mean(y[part].astype(str) == labels) > 0.9


@pytest.mark.slow
def test_a_users_memory_with_a_whole_matrix_takes_another_task(rng, lower_the_limit):
    model, x = nn.Dense(3), rng.normal(size=(2, 10, 150)).astype("f4")
    with jax.numpy_rank_promotion("allow"):
        params = model.init(KEY, x[0])
        first = linen.remember(None, model.apply, params, x[0], KEY)
        exact = linen.remember(first, model.apply, params, x[1], KEY)
        lower_the_limit()
        sketched = linen.remember(first, model.apply, params, x[1], KEY)
    assert sketched.total.layers["params"][0].product.shape == (151, 64)
    moved = jax.tree.map(lambda leaf: leaf + 1, params)
    chex.assert_trees_all_close(*(linen.prox(m)(moved, 1.0) for m in (exact, sketched)), atol=1e-3)
