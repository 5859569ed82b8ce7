"""What must be refused, or pointed out, in place of a wrong number or a crash."""

import errno
import fcntl
import os
import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np
import pytest
import toy

from drsjax import _locks, api, methods, models
from drsjax.data import dataset
from drsjax.engine import problems
from drsjax.errors import UserError
from drsjax.methods import base, finetune
from drsjax.store import results


def scores(final, chance, scenario="task"):
    return {
        "seeds": list(range(len(final))),
        "failed": [],
        "scenario": f"{scenario}-incremental",
        "accuracy": [[row] for row in final],
        "chance": None,
        "task_chance": [chance] * len(final),
        "task_names": [["a", "b"]] * len(final),
    }


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (scores([[0.95, 0.6]], [0.9, 0.5]), ""),
        (scores([[0.95, 0.6], [0.9, 0.5]], [0.9, 0.5]), "70.0% on seed 1, no better than chance"),
        (scores([[0.85, 0.9]], [0.9, 0.5]), "on task a."),
        (scores([[0.1, 0.9]], [0.5, 0], "class"), ""),
        (scores([[None, 0.4]], [None, 0.5]), "40.0% on seed 0"),
    ],
)
def test_a_score_at_chance_is_pointed_out(run, words):
    said = "".join(results.at_chance(run))
    assert words in said
    assert bool(said) == bool(words)


@pytest.mark.slow
def test_chance_allows_for_imbalance(tmp_path, rng, capsys):
    y = np.arange(400) % 10 == 0
    arrays = {"x": rng.integers(0, 256, (400, 4, 4, 3)), "y": y}
    settings = toy.settings(seeds=0, data__num_tasks=1, train__epochs=1)
    run = api.run("custom:finetune", settings, arrays=arrays, workdir=tmp_path)["finetune"]
    assert (run["chance"], run["task_chance"]) == (0.9, [[0.9]])
    output = capsys.readouterr().out
    assert "chance 90.0%" in output
    assert "Warning   finetune scores" in output
    assert "no better than chance" in api.report(tmp_path).read_text()


@pytest.mark.usefixtures("registry")
@pytest.mark.slow
def test_a_changed_plugin_is_refused(tmp_path):
    def register(activation):
        models.register_encoder("mine", lambda x, *_: activation(nn.Dense(8)(x)))

    settings, arrays = toy.settings(model__encoder="mine"), toy.arrays()
    with jax.numpy_rank_promotion("allow"):
        register(nn.relu)
        api.run("custom:finetune", settings, arrays=arrays, workdir=tmp_path / "run")
        register(lambda x: jax.numpy.maximum(x, 0))
        assert api.load(tmp_path / "run", seed=1).seed == 1
        register(nn.tanh)
        for use in (api.load, lambda run: api.extend(run, arrays, workdir=tmp_path / "more")):
            with pytest.raises(UserError, match="the code of its method or encoder has changed"):
                use(tmp_path / "run")


@pytest.mark.usefixtures("registry")
def test_a_method_may_set_mask_old_classes_itself():
    for mask in (True, False):
        methods.register("mine", lambda *a, m=mask: finetune.build(*a)._replace(mask_old_classes=m))
        assert toy.problem().method("mine", base.MethodSettings()).mask_old_classes is mask
    with pytest.raises(UserError, match="the method sets it"):
        toy.problem().method("mine", base.MethodSettings(mask_old_classes=True))


def test_a_task_of_one_class_is_refused_where_it_would_teach_nothing():
    toy.driver("replay", num_tasks=4, dealing={"scenario": "class"})
    with pytest.raises(UserError, match="task 3 has one class, from which drs_kfac would learn"):
        toy.driver("drs_kfac", num_tasks=4, dealing={"scenario": "class"})


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--config=quickstart", "--workdir=gs://bucket/run"],
        ["sweep", "--config=quickstart", "--workdir=s3://bucket/run"],
        ["run", "--config=custom", "--config.data.path=gs://bucket/set.npz"],
        ["report", ".", "--out=gs://bucket/report"],
    ],
)
def test_an_address_is_not_taken_for_a_folder(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert "is not a local path" in toy.refusal(capsys, arguments)
    assert not any(tmp_path.iterdir())


def test_what_would_not_fit_in_memory_is_refused_at_once(toy_npz, tmp_path, monkeypatch, capsys):
    command = toy.flags(toy_npz, tmp_path / "run", "drs_kfac")
    monkeypatch.setattr(problems, "host_bytes", lambda: 10**5)
    assert "use fewer seeds or a smaller network" in toy.refusal(capsys, command)
    monkeypatch.setattr(dataset, "host_bytes", lambda: 10**4)
    assert "a third of this memory" in toy.refusal(capsys, command)
    assert not (tmp_path / "run").exists()


NO_ROOM = """
import resource, signal, sys
from drsjax import cli
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
sys.exit(cli.main(sys.argv[1:]))
"""


@pytest.mark.slow
def test_a_checkpoint_without_room_gets_one_line_and_resumes(toy_npz, tmp_path):
    flags = toy.flags(toy_npz, tmp_path, "finetune")
    environment = os.environ | {"TQDM_DISABLE": "1", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-c", NO_ROOM, *flags]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    line, *others = done.stderr.splitlines()
    assert not others, done.stderr
    assert (done.returncode, "can't write a checkpoint" in line) == (1, True)
    assert toy.cli.main(flags) == 0


@pytest.mark.filterwarnings("ignore")
def test_a_soft_lock_is_named_where_there_is_no_flock(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "no flock")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    (tmp_path / ".lock").write_text("1\nanother-node\n")
    for wait in (False, True):
        with pytest.raises(UserError, match=r"locked by the file .*\.lock.*delete that file"):
            _locks.hold(tmp_path / ".lock", tmp_path, wait)
