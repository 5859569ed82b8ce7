"""Workdirs as earlier releases wrote them. Every later release must open them: never rebuild one.

Each archive holds a workdir `run`, its data, and in expected.json the command that made it and
what that release gave. The `cut` ones were interrupted within a task.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy

from drsjax import _nystrom, api, cli, curvature, kronecker
from drsjax.errors import UserError

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "stored"
FINISHED = [f"0.9.0/{name}" for name in ("sweep", "tuning", "extended", "shared_head", "muon")]
FINISHED.append("0.10.0/extended")
INDEXES = "sweep.json", "summary.json", "tuning.json"  # Every command writes these anew.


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
    assert cli.main(command) == cli.main(["resume", "run"]) == 0
    after = toy.snapshot(Path("run"))
    assert after.keys() == before.keys()
    assert all(after[path] == before[path] for path in before if path.name not in INDEXES)
    for folder, expected in folders.items():
        assert_predicts(folder, expected, 1e-4)


@pytest.mark.parametrize("name", ["0.9.0/cut_run", "0.9.0/cut_sweep", "0.10.0/cut_run"])
@pytest.mark.parametrize("by_its_command", [False, True])
def test_a_cut_workdir_ends_as_its_release_would_have(name, by_its_command, unpack, capsys):
    command, folders = unpack(name)
    assert cli.main(command if by_its_command else ["resume", "run"]) == 0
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


@pytest.mark.parametrize("name", ["0.9.0/extended", "0.9.0/muon"])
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
    folder, expected = next(iter(unpack("0.9.0/sweep")[1].items()))
    arrays = toy.arrays((8, 8), side=2)
    new = {"x": arrays["x_train"], "y": arrays["y_train"] + 4}
    settings = {"data.layout": "channels_last"}
    longer = api.extend(folder, new, workdir="longer", settings=settings)["drs_kfac"]
    assert longer["gradient_evaluations"][0] - expected["gradient_evaluations"][0] == 500


def test_the_first_release_resumes_under_its_own_defaults(
    tmp_path, toy_npz, interrupt_save, capsys
):
    shutil.unpack_archive(STORED / "format_1.zip", tmp_path)
    root, arrays = tmp_path / "run", toy.arrays()
    assert api.report(root).exists()
    with pytest.raises(UserError, match=r"has no model\.json\. `drsjax resume`"):
        api.load(root)
    command = ["resume", str(root), f"--config.data.path={toy_npz}"]
    interrupt_save(12)
    assert [cli.main(command), cli.main(command)] == [130, 0]
    output, results = capsys.readouterr().out, api.resume(root).results
    for method in ("drs_kfac", "drs_paper"):
        assert f"Resuming {method} in task 2 of 3" in output
        expected = json.loads((tmp_path / f"{method}.json").read_text())
        accuracies = (np.array(run["accuracy"], float) for run in (results[method], expected))
        np.testing.assert_allclose(*accuracies, atol=0.051)
    used = results["drs_kfac"]["config"]["drs_kfac"]
    assert (used["examples"], used["positions"], used["end_at"]) == (0, 0, "x")

    in_task = np.isin(arrays["y_test"], results["finetune"]["task_classes"][0][1])
    labels = api.load(root, "finetune").predict(arrays["x_test"][in_task], 2).labels
    right = arrays["y_test"][in_task].astype(str) == labels
    assert right.mean() == results["finetune"]["accuracy"][0][-1][1]
    new = {name: array + 6 * (name[0] == "y") for name, array in toy.arrays((20, 20)).items()}
    longer = api.extend(root, new, workdir=tmp_path / "longer", method="drs_kfac")["drs_kfac"]
    assert longer["accuracy"][0][3][3] >= 0.8


def test_whole_matrices_of_a_wide_layer_become_sketches(unpack, monkeypatch):
    ((folder, expected),) = unpack("0.9.0/extended")[1].items()
    matrix = api.load(folder).state.memory.total.layers["encoder.Dense_1"][0]
    monkeypatch.setattr(curvature, "MAX_WIDTH", 100)
    monkeypatch.setattr(_nystrom, "NUM_COLUMNS", 64)
    sketch = api.load(folder).state.memory.total.layers["encoder.Dense_1"][0]
    product = matrix @ kronecker.random_signs(129, 64)
    np.testing.assert_allclose(sketch.product, product, atol=1e-5 * np.abs(product).max())
    assert_predicts(folder, expected, 1e-4)
