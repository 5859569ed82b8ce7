"""Read-outs in whole runs, and in the commands that use a finished one."""

import json
import shutil

import numpy as np
import pytest
import toy
from PIL import Image

from drsjax import api, cli
from drsjax.errors import UserError
from drsjax.readouts import statistics

pytestmark = pytest.mark.slow

NAMES = np.array(["ant", "=bee", "cat", "dog", "eel", "fox", "gnu", "hen"])
WHOLE = toy.arrays((60,) * 8)
BY_CLASS = toy.settings(data__scenario="class", data__class_order="sorted", seeds=0)


def part(classes, split="train", count=None):
    """Some classes' examples, with their names for labels."""
    x, y = WHOLE[f"x_{split}"], WHOLE[f"y_{split}"]
    chosen = np.concatenate([np.flatnonzero(y == label)[:count] for label in classes])
    return {"x": x[chosen], "y": NAMES[y[chosen]]}


def six_classes():
    splits = {split: part(range(6), split) for split in ("train", "test")}
    arrays = {f"{key}_{split}": splits[split][key] for split in splits for key in "xy"}
    arrays["y_test"][::7] = "cat"  # Some wrong labels make an accuracy pin the answers down.
    return arrays


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    settings = BY_CLASS | {"readout.random_features": 128}
    results = api.run(f"{toy.CONFIG}:finetune", settings, arrays=six_classes(), workdir=root)
    return root, results["finetune"]


def test_the_readout_keeps_what_the_head_forgets(finished):
    results = finished[1]
    (by_readout,) = results["by_readout"]
    last = {kind: scores["last_accuracy"] for kind, scores in by_readout.items()}
    assert last.pop("head") < 0.5 < 0.6 < min(last.values()) < 0.8 < last["gaussian"]
    assert (results["readout"], last.keys()) == ("gaussian", {"mean", "gaussian", "ridge"})
    assert results["accuracy"] == [by_readout["gaussian"]["accuracy"]]
    sizes = np.array(results["task_sizes"][0])[:, 2]
    assert len(set(sizes)) > 1
    rows = enumerate(results["accuracy"][0], 1)
    by_stage = [np.average(row[:seen], weights=sizes[:seen]) for seen, row in rows]
    assert results["last_accuracy"] == [pytest.approx(by_stage[-1])]
    assert results["average_accuracy"] == [pytest.approx(np.mean(by_stage))]
    assert results["novelty_auroc"][0] > 0.8


def test_it_never_affects_training_and_a_workdir_keeps_its_head(finished, tmp_path):
    spec, arrays = f"{toy.CONFIG}:finetune", six_classes()
    api.run(spec, BY_CLASS | {"readout.kind": "head"}, arrays=arrays, workdir=tmp_path)
    np.testing.assert_equal(
        *(toy.checkpoint(root / "finetune") for root in (tmp_path, finished[0]))
    )
    again = api.run(spec, BY_CLASS, arrays=arrays, workdir=tmp_path)["finetune"]
    assert again["accuracy"] == [finished[1]["by_readout"][0]["head"]["accuracy"]]
    with pytest.raises(UserError, match="only a read-out can answer"):
        api.load(tmp_path).predict(arrays["x_test"], reject=True)


def test_it_resumes_within_a_task(finished, tmp_path, interrupt_save):
    settings = BY_CLASS | {"readout.random_features": 128, "run.checkpoint_seconds": 0}
    interrupt_save(8)
    with pytest.raises(KeyboardInterrupt):
        api.run(f"{toy.CONFIG}:finetune", settings, arrays=six_classes(), workdir=tmp_path)
    resumed = api.resume(tmp_path, arrays=six_classes()).results["finetune"]
    assert resumed["by_readout"] == finished[1]["by_readout"]
    assert resumed["calibration_error"] == pytest.approx(finished[1]["calibration_error"], 1e-3)


def test_a_report_has_the_three_accuracies_and_each_readout(finished, tmp_path):
    page = api.report(finished[0], tmp_path)
    assert page.with_name("scores.csv").read_text().startswith("Method,Last,Last ci95,Average,")
    assert "Nearest mean" in page.with_name("readouts.md").read_text()


def test_evaluate_gives_the_runs_own_figures(finished, tmp_path, capsys):
    root, results = shutil.copytree(finished[0], tmp_path / "run"), finished[1]
    np.savez(tmp_path / "data.npz", **(arrays := six_classes()))
    assert cli.main(["evaluate", str(root), str(tmp_path / "data.npz"), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["accuracy"] == pytest.approx(results["last_accuracy"][0])
    assert scores["calibration_error"] == pytest.approx(results["calibration_error"][0], abs=1e-4)
    labels = np.array(api.load(root).predict(arrays["x_test"]).labels)
    for name in NAMES[:6]:
        assert scores["by_class"][name] == np.mean(labels[arrays["y_test"] == name] == name)
    assert np.asarray(Image.open(root / "confusion.png")).std() > 5


def test_unknown_classes_are_named_and_can_be_rejected(tmp_path, capsys):
    api.run(f"{toy.CONFIG}:frozen", BY_CLASS, arrays=six_classes(), workdir=tmp_path / "run")
    for number, (image, name) in enumerate(zip(*part([0, 1, 7], "test").values(), strict=True)):
        (tmp_path / "new" / name.upper()).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "new" / name.upper() / f"{number}.png")
    scores = api.evaluate(tmp_path / "run", tmp_path / "new")
    assert (scores["unknown_classes"], scores["by_class"]["HEN"]) == (["HEN"], 0)
    assert scores["accuracy"] == pytest.approx(scores["known_accuracy"] * 2 / 3)
    assert scores["unknown_rejected"] > 0.6 > 0.3 > scores["known_rejected"]
    command = [str(tmp_path / "run"), str(tmp_path / "new")]
    assert cli.main(["evaluate", *command, f"--picture={tmp_path}/a.png"]) == 0
    assert "The model does not know HEN" in capsys.readouterr().out
    assert cli.main(["predict", *command, "--reject"]) == 0
    rejected = 10 * scores["unknown_rejected"] + 20 * scores["known_rejected"]
    assert capsys.readouterr().out.count("none of these") == round(rejected)
    for name in ("ANT", "=BEE"):
        shutil.rmtree(tmp_path / "new" / name)
    assert "knows none of these" in toy.refusal(capsys, ["evaluate", *command])


@pytest.mark.parametrize(("label", "count"), [(6, 5), (2, 30)], ids=["a new class", "a known one"])
def test_adding_one_class_harms_no_other(label, count, finished, tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "MAX_BY_CLASS", 6 * 64**2)  # A seventh class passes it.
    api.extend(finished[0], part([label], count=count), workdir=tmp_path)
    before, after = api.load(finished[0]), api.load(tmp_path)
    np.testing.assert_equal(before.state.params["encoder"], after.state.params["encoder"])
    old, new = (api.evaluate(root, part(range(7), "test")) for root in (finished[0], tmp_path))
    assert new["by_class"][NAMES[label]] >= 0.8
    assert all(new["by_class"][name] >= old["by_class"][name] for name in NAMES[:6])


def test_a_domain_has_its_own_gaussians_and_is_the_default_there(tmp_path):
    settings = toy.settings(data__scenario="domain", data__tasks="permuted", seeds=0)
    run = api.run(f"{toy.CONFIG}:frozen", settings, arrays=toy.arrays(), workdir=tmp_path)["frozen"]
    assert run["last_accuracy"][0] > 0.9 > run["by_readout"][0]["head"]["last_accuracy"]


def test_rotations_reach_training_the_buffer_the_head_and_the_readout(tmp_path):
    changes = {"train.rotations": True, "train.distortion": 0.2, "train.flip": True}
    changes |= {"train.epochs": 40, "train.precision": "bfloat16", "data.num_tasks": 2}
    arrays = six_classes()
    results = api.run(f"{toy.CONFIG}:replay", BY_CLASS | changes, arrays=arrays, workdir=tmp_path)
    model, (scores,) = api.load(tmp_path), results["replay"]["by_readout"]
    assert model.state.params["decoder"]["output"]["bias"].shape == (24,)
    assert set(model.state.memory.labels.tolist()) == set(range(0, 24, 4))
    assert min(scored["last_accuracy"] for scored in scores.values()) > 0.8
    labels = model.predict(arrays["x_test"]).labels
    assert np.mean(arrays["y_test"] == labels) == pytest.approx(scores["gaussian"]["last_accuracy"])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"readout.kind": "mean", "data.scenario": "task"}, "needs data.scenario=class or domain"),
        ({"readout.kind": "ridge"}, "needs readout.random_features"),
        ({"readout.shrinkage": "much"}, "shrinkage must be a number"),
        (
            {"train.rotations": True, "data.tasks": "rotated", "data.class_order": "seed"},
            "can't take",
        ),
    ],
)
def test_what_is_refused(changes, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        api.run(toy.CONFIG, BY_CLASS | changes, arrays=toy.arrays(), workdir=tmp_path / "no")
    assert not (tmp_path / "no").exists()
