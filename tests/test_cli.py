import csv
import json
import shutil

import filelock
import jax.numpy as jnp
import numpy as np
import pytest
import toy
from PIL import Image
from toy import refusal, snapshot

from drsjax import cli, config
from drsjax.engine import programs
from drsjax.engine.schedule import Slot
from drsjax.methods import finetune
from drsjax.store import metrics


def results(root, method):
    return json.loads((root / method / "results.json").read_text())


@pytest.fixture(scope="module")
def original(toy_npz, tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    assert cli.main(toy.flags(toy_npz, root, "finetune,single,joint")) == 0
    return root


@pytest.fixture
def finished(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.mark.slow
def test_what_a_run_stores(finished):
    found = results(finished, "finetune")
    assert (found["format"], found["method"], found["seeds"]) == (2, "finetune", [0, 1])
    assert found["config"]["train"]["epochs"] == 8
    assert (found["data"]["num_classes"], found["data"]["official_size"]) == (6, False)
    accuracy = np.array(found["accuracy"], float)
    np.testing.assert_array_equal(~np.isnan(accuracy), [np.tri(3)] * 2)
    np.testing.assert_allclose(
        [found["acc"], found["bwt"]], [metrics.acc(accuracy), metrics.bwt(accuracy)]
    )
    assert found["task_classes"][0] != found["task_classes"][1]

    joint, single = results(finished, "joint"), results(finished, "single")
    assert joint["bwt"] == [None, None]
    assert joint["gradient_evaluations"] == found["gradient_evaluations"] == [108, 108]
    summary = json.loads((finished / "summary.json").read_text())["methods"]
    expected = metrics.fwt(accuracy, np.array(single["accuracy"], float))
    np.testing.assert_allclose(summary["finetune"]["fwt"], expected)

    rows = list(csv.DictReader((finished / "finetune/steps.csv").read_text().splitlines()))
    first = [row for row in rows if (row["seed"], row["task"]) == ("0", "1")]
    assert [row["step"] for row in first] == ["6", "16", "26", "36"]
    assert float(first[-1]["loss"]) < float(first[0]["loss"])
    assert np.asarray(Image.open(finished / "finetune/accuracy.png")).std() > 5


def test_a_finished_run_prints_its_results_even_if_the_data_moved(
    finished, toy_npz, tmp_path, capsys
):
    before, moved = snapshot(finished), shutil.copy(toy_npz, tmp_path)
    assert cli.main(toy.flags(moved, finished, "finetune")) == 0
    output, acc = capsys.readouterr().out, 100 * np.array(results(finished, "finetune")["acc"])
    assert f"{acc.mean():.1f} ± {acc.std(ddof=1):.1f}" in output
    for text in ("task-incremental", "chance 50.0%", "Device", "not the official set", "FWT"):
        assert text in output
    assert snapshot(finished) == before


@pytest.mark.parametrize(
    ("method", "flag", "difference"),
    [
        ("finetune", "train.epochs=9", "train.epochs is 8 there and 9 here"),
        ("finetune", "seeds=0", "seeds is [0, 1] there and [0] here"),
        ("finetune", "finetune.rate_factor=7", "finetune.rate_factor is "),
        ("drs_kfac", "train.flip=true", "train.flip is False there and True here"),
    ],
)
def test_another_config_is_refused(method, flag, difference, finished, toy_npz, capsys):
    before = snapshot(finished)
    assert difference in refusal(
        capsys, [*toy.flags(toy_npz, finished, method), f"--config.{flag}"]
    )
    assert snapshot(finished) == before


def test_other_data_is_refused(finished, tmp_path, capsys):
    arrays = toy.arrays()
    arrays["x_test"][3, 0, 0, 0] ^= 1
    np.savez(tmp_path / "other.npz", **arrays)
    assert "the data differs" in refusal(
        capsys, toy.flags(tmp_path / "other.npz", finished, "single")
    )


def test_a_workdir_in_use_is_refused(finished, toy_npz, capsys):
    with filelock.FileLock(finished / ".lock"):
        assert "in use" in refusal(capsys, toy.flags(toy_npz, finished, "single"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("drs_kfac/steps.csv", "mine", "holds files but no run.json"),
        ("summary.json", "[1]", "not a drsjax file"),
        ("single/run.json", '{"format": 99}', "has format 99; upgrade"),
        ("single/run.json", '{"format": 1}', "not a drsjax file"),
        ("single/results.json", '{"form', "is damaged"),
    ],
)
def test_foreign_files_are_left_alone(name, content, cause, finished, toy_npz, capsys):
    (finished / name).parent.mkdir(exist_ok=True)
    (finished / name).write_text(content)
    before = snapshot(finished)
    assert cause in refusal(capsys, toy.flags(toy_npz, finished, "drs_kfac"))
    assert snapshot(finished) == before


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--config.train.epoch=3", "did you mean train.epochs?"),
        ("--config.alpha=3", "drs_kfac.alpha or drs_paper.alpha"),
        ("--config=configs/cifar100.py:drs", "unknown method 'drs'; choose from drs_kfac"),
        ("--config=configs/cifar1000.py", "no config file configs/cifar1000.py"),
        ("--config.drs_paper.alpha=0", "drs_paper.alpha must be above 0, not 0.0"),
        ("--config.drs_kfac.relaxation=2", "relaxation must be in (0, 2)"),
        ("--config.train.learning_rate=nan", "learning_rate must be a number"),
        ("--config.train.epochs=0.5", "epochs must be a whole number"),
        ("--config.train.flip=maybe", "flip must be True or False"),
        ("--config.model.encoder=vgg", "encoder must be one of mlp"),
        ("--config.seeds=(1,1)", "seeds must be different"),
        ("--config.seeds=()", "seeds must be different"),
        ("--config.data.num_tasks=7", "num_tasks is 7, but the data has 6 classes"),
        ("--config.data.path=nowhere.npz", "nowhere.npz does not exist"),
        ("--epochs=3", "unknown argument --epochs"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(flag, cause, toy_npz, tmp_path, capsys):
    assert cause in refusal(capsys, [*toy.flags(toy_npz, tmp_path / "run", "drs_kfac"), flag])
    assert not (tmp_path / "run").exists()


def test_a_misspelt_key_in_a_config_file(tmp_path, capsys):
    text = config.shipped()["cifar100_small"].read_text().replace("train.epochs", "train.epohcs")
    (tmp_path / "mine.py").write_text(text)
    assert "epohcs" in refusal(capsys, ["run", f"--config={tmp_path}/mine.py"])


@pytest.mark.parametrize("seeds_at_once", [1, 2])
@pytest.mark.slow
def test_a_diverged_seed_is_left_out_and_harms_no_other(
    seeds_at_once, original, toy_npz, tmp_path, monkeypatch, capsys
):
    healthy, build = results(original, "finetune"), finetune.build
    doomed_key = programs.task_of(Slot(1, None, 1, 0, {})).key  # seed 1's second task

    def sabotaged(context, settings):
        method = build(context, settings)

        def step(state, task, block):
            doom = task.key == doomed_key
            return method.step(
                state, task, block._replace(images=jnp.where(doom, jnp.nan, block.images))
            )

        return method._replace(step=step)

    monkeypatch.setattr(finetune, "build", sabotaged)
    flags = [
        *toy.flags(toy_npz, tmp_path, "finetune"),
        f"--config.run.seeds_at_once={seeds_at_once}",
    ]
    assert cli.main(flags) == 0
    found = results(tmp_path, "finetune")
    assert found["failed"] == [{"seed": 1, "task": 2}]
    assert found["acc"] == [healthy["acc"][0], None]
    assert found["accuracy"][1][1:] == [[None] * 3] * 2
    row = capsys.readouterr().out.splitlines()[-1]
    assert row.split()[1] == f"{100 * healthy['acc'][0]:.1f}"
    assert "1 (failed: seed 1)" in row


@pytest.mark.slow
def test_the_command_fails_when_every_seed_diverges(toy_npz, tmp_path, capsys):
    assert (
        cli.main([*toy.flags(toy_npz, tmp_path, "drs_kfac"), "--config.train.learning_rate=1e4"])
        == 1
    )
    assert "every seed of drs_kfac diverged" in capsys.readouterr().err
    assert results(tmp_path, "drs_kfac")["acc"] == [None, None]
