"""Workdirs as release 0.9.0 wrote them. Every later release must open them: never rebuild one.

Each archive holds a workdir `run`, its data, and in expected.json the command that made it and
what that release gave. The `cut` ones were interrupted within a task.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy

from drsjax import api, cli

STORED = Path(__file__).parents[1] / "stored" / "0.9.0"
FINISHED = "sweep", "tuning", "extended", "shared_head", "muon"


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def unpacked(name):
        shutil.unpack_archive(STORED / f"{name}.zip")
        expected = json.loads(Path("expected.json").read_text())
        return expected["command"], expected["folders"]

    return unpacked


def assert_predicts(folder, expected, tolerance):
    answer = api.load(folder).predict(np.load("examples.npy"), expected["task"])
    assert answer.class_names == expected["class_names"]
    np.testing.assert_allclose(answer.probabilities, expected["probabilities"], atol=tolerance)


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_workdir_predicts_and_its_command_trains_nothing(name, unpack):
    command, folders = unpack(name)
    before = toy.snapshot(Path("run"))
    assert cli.main(command) == 0
    assert toy.snapshot(Path("run")) == before
    for folder, expected in folders.items():
        assert_predicts(folder, expected, 1e-4)


@pytest.mark.parametrize("name", ["cut_run", "cut_sweep"])
def test_a_cut_workdir_ends_as_its_release_would_have(name, unpack, capsys):
    command, folders = unpack(name)
    assert cli.main(command) == 0
    assert "Resuming" in capsys.readouterr().out
    for folder, expected in folders.items():
        results = json.loads(Path(folder, "results.json").read_text())
        for key in ("task_sizes", "task_classes", "gradient_evaluations"):
            assert results[key] == expected[key]
        accuracies = (np.array(run["accuracy"], float) for run in (results, expected))
        np.testing.assert_allclose(*accuracies, atol=0.11)


def test_all_go_into_one_report(tmp_path):
    for name in FINISHED:
        shutil.unpack_archive(STORED / f"{name}.zip", tmp_path / name)
    page = api.report([tmp_path / name / "run" for name in FINISHED], tmp_path / "out").read_text()
    assert all(text in page for text in ("stability=30", "chosen", "kfac_summed", "muon"))


@pytest.mark.parametrize("name", ["extended", "muon"])
def test_a_finished_workdir_takes_another_task(name, unpack):
    ((folder, expected),) = unpack(name)[1].items()
    arrays = toy.arrays((30, 30), side=2)
    new = {"x": arrays["x_train"], "y": np.array(["new a", "new b"])[arrays["y_train"]]}
    settings = {"data.layout": "channels_last"}
    longer = api.extend(folder, new, workdir="longer", name="new", settings=settings)["drs_kfac"]
    before = np.array(expected["accuracy"], float)
    np.testing.assert_equal(np.array(longer["accuracy"], float)[:, :-1, :-1], before)
    assert api.load("longer").predict(new["x"], "new").class_names == ["new a", "new b"]


def test_a_task_added_to_a_run_with_auto_epochs_gets_a_budget_of_its_own(unpack):
    folder, expected = next(iter(unpack("sweep")[1].items()))
    arrays = toy.arrays((8, 8), side=2)
    new = {"x": arrays["x_train"], "y": arrays["y_train"] + 4}
    settings = {"data.layout": "channels_last"}
    longer = api.extend(folder, new, workdir="longer", settings=settings)["drs_kfac"]
    assert longer["gradient_evaluations"][0] - expected["gradient_evaluations"][0] == 500
