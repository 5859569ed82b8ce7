import runpy
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
import toy

from drsjax import api, cli, methods, models
from drsjax.errors import UserError
from drsjax.methods import finetune

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(autouse=True)
def _as_a_user(registry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with jax.numpy_rank_promotion("allow"):
        yield


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_the_lasso_meets_its_optimality_conditions():
    names = run("lasso")
    a, b, w, weight = names["a"], names["b"], np.array(names["result"].y), names["weight"]
    assert np.flatnonzero(w).tolist() == [3, 41, 77]
    gradient = a.T @ (a @ w - b)
    np.testing.assert_allclose(gradient[w != 0], -weight * np.sign(w[w != 0]), atol=1e-4)
    assert np.abs(gradient[w == 0]).max() <= weight


def test_the_flax_loop_stops_forgetting():
    scores = run("flax_loop")["scores"]
    assert np.mean(scores["DRS"]) > max(0.88, np.mean(scores["Adam"]) + 0.05)


def test_the_new_method_trains_and_needs_its_file_to_predict(capsys):
    run("new_method")
    (root,) = Path("runs").iterdir()
    found = api.run(str(EXAMPLES / "new_method.py"))
    assert np.mean(found["drs_sparse"]["bwt"]) > np.mean(found["finetune"]["bwt"]) + 0.02
    del methods.METHODS["drs_sparse"], models.ENCODERS["normed_mlp"]
    Path("a.pgm").write_bytes(b"P5 2 2 255 abcd")
    command = ["predict", str(root), "a.pgm", "--method=drs_sparse"]
    capsys.readouterr()
    assert "drs_sparse is not part of drsjax" in toy.refusal(capsys, command)
    assert cli.main([*command, f"--plugin={EXAMPLES / 'new_method.py'}"]) == 0
    assert capsys.readouterr().out.count("a.pgm") == 10


def test_a_users_encoder_gets_kronecker_factors():
    def encoder(x, drop, rate):
        return nn.LayerNorm()(nn.Conv(4, (2, 2), use_bias=False)(x))

    models.register_encoder("mine", encoder)
    model = toy.ModelSettings("mine", latent_size=4, decoder_depth=0)
    (state,), accuracy = toy.run(toy.driver("drs_kfac", model=model), 1)
    assert accuracy[0, 0, 0] > 0.9
    assert state.memory.total.layers["encoder.Conv_0"][0].shape == (1, 12, 12)
    assert (state.memory.total.others["encoder.LayerNorm_0.scale"] > 0).all()


def test_what_cannot_be_plugged_in():
    for name in ("finetune", "train", "../up"):
        with pytest.raises(ValueError, match="is taken, or"):
            methods.register(name, finetune.build)
    models.register_encoder("normed", lambda x, *_: nn.BatchNorm(use_running_average=True)(x))
    with pytest.raises(UserError, match="keeps batch_stats"):
        toy.run(toy.driver("finetune", model=toy.ModelSettings("normed")))


def test_the_new_method_ends_a_task_at_y():
    runpy.run_path(str(EXAMPLES / "new_method.py"))
    first, second = toy.run(toy.driver("drs_sparse", stability=1e3), 2)[0]
    np.testing.assert_equal(*(jax.tree.leaves(state.memory) for state in (first, second)))
