import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import toy
from orbax.checkpoint import v1 as ocp

from drsjax import cli
from drsjax.store import checkpoints

pytestmark = pytest.mark.slow

MAIN = Path(__file__).parents[2] / "experiments" / "main.py"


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
    states = [
        ocp.load(checkpoints.newest_first(run / "checkpoints")[0]) for run in (folder, expected)
    ]
    for state in states:
        del state["progress.seconds"], state["sha256"]
    np.testing.assert_equal(*states)


@toy.only_on_a_cpu
def test_kill_9_changes_no_bit(toy_npz, tmp_path):
    assert cli.main(flags(toy_npz, tmp_path / "whole", "finetune")) == 0
    command = [sys.executable, MAIN, *flags(toy_npz, tmp_path / "killed", "finetune")[1:]]
    folder = tmp_path / "killed" / "finetune"
    # In the middle of a save, and just after one.
    for pattern in ("3*", "7"):
        with subprocess.Popen(command) as process:
            while process.poll() is None and not any((folder / "checkpoints").glob(pattern)):
                time.sleep(0.002)
            process.kill()
        assert not (folder / "results.json").exists()
    last = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "Resuming finetune" in last.stdout
    assert_same_run(folder, tmp_path / "whole" / "finetune")
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["12"]


@pytest.mark.parametrize(
    ("method", "step", "place"),
    [
        ("drs_paper", 5, "in task 2 of 3, at step 6 of 36"),
        ("counter", 5, "after task 1 of 3"),
        ("joint", 3, "at step 18 of 108"),
    ],
)
@pytest.mark.usefixtures("counter")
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


@pytest.mark.usefixtures("counter")
def test_a_failed_background_save_fails_the_run(toy_npz, tmp_path, monkeypatch, capsys):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(ocp, "save", full_disk)
    assert cli.main(flags(toy_npz, tmp_path, "counter")) == 1
    assert "No space left" in capsys.readouterr().err
    assert not (tmp_path / "counter" / "results.json").exists()


@pytest.mark.usefixtures("counter")
def test_a_shared_head_on_permuted_tasks_resumes_in_a_vmap(toy_npz, tmp_path, interrupt_save):
    extra = "data.scenario=class", "data.tasks=permuted", "data.standardize=True"
    extra += "data.train_size=48", "run.seeds_at_once=2"
    whole, cut = (
        [*flags(toy_npz, tmp_path / name, "counter"), *(f"--config.{flag}" for flag in extra)]
        for name in ("whole", "cut")
    )
    assert cli.main(whole) == 0
    interrupt_save(5)
    assert [cli.main(cut), cli.main(cut)] == [130, 0]
    assert_same_run(tmp_path / "cut" / "counter", tmp_path / "whole" / "counter")
    found = json.loads((tmp_path / "cut/counter/results.json").read_text())
    assert (found["scenario"], found["chance"]) == ("class-incremental", pytest.approx(1 / 18))
