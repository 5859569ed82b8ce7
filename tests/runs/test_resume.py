import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import toy
from orbax.checkpoint import v1 as ocp

from drsjax import api, cli
from drsjax.errors import UserError
from drsjax.store import checkpoints

MAIN = Path(__file__).parents[2] / "experiments" / "main.py"
STORED = Path(__file__).parents[1] / "stored"


def flags(data, root, method):
    extra = (
        "train.crop=1",
        "model.dropout=0.1",
        "drs_paper.inner_steps=10",
        "run.checkpoint_seconds=0",
    )
    return [*toy.flags(data, root, method), *(f"--config.{flag}" for flag in extra)]


def assert_same_run(folder, expected):
    for name in ("results.json", "steps.csv"):
        assert (folder / name).read_bytes() == (expected / name).read_bytes()
    states = [ocp.load(checkpoints.latest(run / "checkpoints")) for run in (folder, expected)]
    for state in states:
        del state["progress.seconds"]
    np.testing.assert_equal(*states)


@toy.only_on_a_cpu
def test_kill_9_changes_no_bit(toy_npz, tmp_path):
    assert cli.main(flags(toy_npz, tmp_path / "whole", "drs_kfac")) == 0
    command = [sys.executable, MAIN, *flags(toy_npz, tmp_path / "killed", "drs_kfac")[1:]]
    folder = tmp_path / "killed" / "drs_kfac"
    # In the middle of a save, and just after one.
    for pattern in ("3*", "7"):
        with subprocess.Popen(command) as process:
            while process.poll() is None and not any((folder / "checkpoints").glob(pattern)):
                time.sleep(0.002)
            process.kill()
        assert not (folder / "results.json").exists()
    last = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "Resuming drs_kfac" in last.stdout
    assert_same_run(folder, tmp_path / "whole" / "drs_kfac")
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["12"]


@pytest.mark.parametrize(
    ("method", "step", "place"),
    [
        ("drs_paper", 5, "in task 2 of 3, at step 6 of 36"),
        ("single", 5, "after task 1 of 3"),
        ("joint", 3, "at step 18 of 108"),
    ],
)
def test_resumes_and_says_from_where(
    method, step, place, toy_npz, tmp_path, interrupt_save, capsys
):
    assert (
        cli.main(
            [*flags(toy_npz, tmp_path / "whole", method), "--config.run.checkpoint_seconds=99"]
        )
        == 0
    )
    interrupt_save(step)
    assert cli.main(flags(toy_npz, tmp_path / "cut", method)) == 130
    assert cli.main(flags(toy_npz, tmp_path / "cut", method)) == 0
    assert f"Resuming {method} {place}." in capsys.readouterr().out
    assert_same_run(tmp_path / "cut" / method, tmp_path / "whole" / method)


@pytest.fixture
def format_1(tmp_path, toy_npz):
    """A workdir as format 1 wrote it. Every later release must open it: never rebuild it."""
    shutil.unpack_archive(STORED / "format_1.zip", tmp_path)
    command = json.loads((tmp_path / "command.json").read_text())
    return tmp_path / "run", [
        *command,
        "--config.drs_kfac.latent=True",  # the changelog's step for cifar100_small in 0.6.0
        "--config.drs_kfac.step_size=1",
        f"--config.data.path={toy_npz}",
        f"--workdir={tmp_path}/run",
    ]


def test_format_1_still_resumes(format_1, capsys):
    root, command = format_1
    assert api.report(root).exists()
    with pytest.raises(UserError, match="Give its `drsjax run` command once more"):
        api.load(root)
    assert cli.main(command) == 0
    output = capsys.readouterr().out
    assert "finetune is already finished" in output
    for method in ("drs_kfac", "drs_paper"):
        assert f"Resuming {method} in task 2 of 3" in output
        found = json.loads((root / method / "results.json").read_text())["accuracy"]
        expected = json.loads((root.parent / f"{method}.json").read_text())["accuracy"]
        np.testing.assert_allclose(np.array(found, float), np.array(expected, float), atol=0.051)
    assert_predicts_its_accuracy(root, "finetune")
    new = {name: array + 6 * (name[0] == "y") for name, array in toy.arrays((20, 20)).items()}
    longer = api.extend(root, new, workdir=root.parent / "longer", method="drs_kfac")["drs_kfac"]
    assert longer["accuracy"][0][3][3] >= 0.8


def assert_predicts_its_accuracy(root, method):
    found, arrays = json.loads((root / method / "results.json").read_text()), toy.arrays()
    own = np.isin(arrays["y_test"], found["task_classes"][0][1])
    labels = api.load(root, method).predict(arrays["x_test"][own], 2).labels
    assert np.mean(arrays["y_test"][own].astype(str) == labels) == found["accuracy"][0][-1][1]


def test_format_1_keeps_its_defaults_through_several_resumes(format_1, interrupt_save, capsys):
    root, command = format_1
    assert cli.main([*command, "--config.drs_kfac.examples=50"]) == 1
    assert "drs_kfac.examples is 0 there and 50 here" in capsys.readouterr().err
    assert cli.main([*command, "--config.data.train_size=9"]) == 1
    assert "data.train_size is 0 there and 9 here" in capsys.readouterr().err
    interrupt_save(12)
    assert [cli.main(command) for _ in range(3)] == [130, 0, 0]
    assert "drs_kfac keeps the defaults that it began with" in capsys.readouterr().out
    used = json.loads((root / "drs_kfac" / "results.json").read_text())["config"]["drs_kfac"]
    stored = json.loads((root / "drs_kfac" / "run.json").read_text())["config"]["drs_kfac"]
    implied = {"examples": 0, "positions": 0, "end_at": "x", "distillation": 0.0}
    implied["decay_to"] = "zero"
    assert used == stored | implied | {
        "mask_old_classes": True,
        "latent": True,
        "optimizer": "adam",
    }


def test_a_failed_background_save_fails_the_run(toy_npz, tmp_path, monkeypatch, capsys):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(ocp, "save", full_disk)
    assert cli.main(flags(toy_npz, tmp_path, "joint")) == 1
    assert "No space left" in capsys.readouterr().err
    assert not (tmp_path / "joint" / "results.json").exists()


def test_a_damaged_checkpoint_is_named_and_kept(format_1, capsys):
    root, command = format_1
    latest = checkpoints.latest(root / "drs_kfac/checkpoints")
    largest = max((p for p in latest.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    largest.write_bytes(b"cut")
    assert cli.main(command) == 1
    assert f"{latest} is damaged" in capsys.readouterr().err
    assert largest.exists()


def test_a_run_from_0_2_0_goes_on_ending_its_tasks_at_x(toy_npz, tmp_path, interrupt_save, capsys):
    command, path = flags(toy_npz, tmp_path / "old", "drs_kfac"), tmp_path / "old/drs_kfac/run.json"
    assert (
        cli.main([*flags(toy_npz, tmp_path / "whole", "drs_kfac"), "--config.drs_kfac.end_at=x"])
        == 0
    )
    interrupt_save(6)
    assert cli.main([*command, "--config.drs_kfac.end_at=x"]) == 130
    stored = json.loads(path.read_text())
    del stored["config"]["drs_kfac"]["end_at"], stored["config"]["data"]["scenario"]
    path.write_text(json.dumps(stored))
    assert cli.main(command) == 0
    assert "that it began with: end_at=x." in capsys.readouterr().out
    assert_same_run(path.parent, tmp_path / "whole" / "drs_kfac")


def test_a_shared_head_on_permuted_tasks_resumes_in_a_vmap(toy_npz, tmp_path, interrupt_save):
    extra = "data.scenario=class", "data.tasks=permuted", "data.standardize=True"
    extra += "data.train_size=48", "run.seeds_at_once=2"
    whole, cut = (
        [*flags(toy_npz, tmp_path / name, "drs_kfac"), *(f"--config.{flag}" for flag in extra)]
        for name in ("whole", "cut")
    )
    assert cli.main(whole) == 0
    interrupt_save(5)
    assert [cli.main(cut), cli.main(cut)] == [130, 0]
    assert_same_run(tmp_path / "cut" / "drs_kfac", tmp_path / "whole" / "drs_kfac")
    found = json.loads((tmp_path / "cut/drs_kfac/results.json").read_text())
    assert (found["scenario"], found["chance"]) == ("class-incremental", pytest.approx(1 / 18))
