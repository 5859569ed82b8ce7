"""Adding a task gives the weights of a run that had it from the start."""

import json
import shutil

import numpy as np
import pytest
import toy
from PIL import Image

from drsjax import api, cli
from drsjax.errors import UserError

pytestmark = pytest.mark.slow

SETTINGS = toy.settings(data__num_tasks="auto", train__crop=1, model__dropout=0.1)


def arrays(counts, sizes, tasks):
    """Some of the tasks, unsplit. Later classes are brighter, and sort before the earlier."""
    whole = toy.arrays(counts)
    x, y = whole["x_train"] // 2 + 15 * whole["y_train"][:, None, None, None], whole["y_train"]
    task = np.repeat(np.arange(len(sizes)), sizes)[y]
    own = np.isin(task, tasks)
    return {"x": x[own].astype(np.uint8), "y": 20 - y[own], "task": task[own]}


def write_task(root, task):
    for number, (image, label) in enumerate(zip(task["x"], task["y"], strict=True)):
        (root / f"c{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / f"c{label}" / f"{number}.png")


def test_from_folders_with_the_old_files_gone(tmp_path, interrupt_save, capsys):
    """The last task is larger, which must change neither "auto" epochs nor the input scaling."""
    for number, name in enumerate("abc"):
        write_task(tmp_path / "data" / name, arrays((150,) * 4 + (260,) * 2, (2, 2, 2), [number]))
    settings = SETTINGS | {"data.path": tmp_path / "data", "train.epochs": "auto"}
    settings |= {"train.batch_size": 4, "seeds": 1}
    whole = api.run("custom", settings, workdir=tmp_path / "whole")["drs_kfac"]
    shutil.move(tmp_path / "data" / "c", tmp_path / "c")
    api.run("custom", settings, workdir=tmp_path / "old")
    shutil.rmtree(tmp_path / "data")
    before = toy.snapshot(tmp_path / "old")

    command = ["extend", str(tmp_path / "old"), str(tmp_path / "c"), f"--workdir={tmp_path}/new"]
    interrupt_save(5)
    assert cli.main([*command, "--config.run.checkpoint_seconds=0"]) == 130
    assert cli.main(command) == cli.main(command) == 0
    assert "Resuming drs_kfac in task 3 of 3" in capsys.readouterr().out
    assert toy.snapshot(tmp_path / "old") == before
    new, expected = (tmp_path / name / "drs_kfac" for name in ("new", "whole"))
    np.testing.assert_equal(toy.checkpoint(new), toy.checkpoint(expected))
    assert (new / "steps.csv").read_bytes() == (expected / "steps.csv").read_bytes()

    found = api.extend(tmp_path / "old", tmp_path / "c", workdir=tmp_path / "new")["drs_kfac"]
    for key in ("task_names", "task_sizes", "gradient_evaluations", "bytes_kept"):
        assert found[key] == whole[key]
    assert found["accuracy"][0] == [
        *whole["accuracy"][0][:2],
        [None, None, whole["accuracy"][0][2][2]],
    ]
    for task in "ac":
        a, b = (api.load(folder).predict(tmp_path / "c", task) for folder in (new, expected))
        np.testing.assert_equal(tuple(a), tuple(b))
    assert "ACC and BWT are unknown" in api.report(tmp_path / "new").read_text()


@pytest.mark.parametrize(
    ("method", "scenario", "sizes", "multiple"),
    [
        pytest.param("single", "task", (2, 2, 3), 1, marks=pytest.mark.exhaustive),
        ("drs_kfac", "class", (2, 2, 3), 4),
        pytest.param("drs_paper", "class", (2, 2, 3), 64, marks=pytest.mark.exhaustive),
        ("replay", "class", (2, 2, 3), 8),
    ],
)
def test_one_task_at_a_time(method, scenario, sizes, multiple, tmp_path):
    """Programs for other sizes may round differently, and a head that must widen does."""
    counts = (30,) * sum(sizes)
    settings = SETTINGS | {"data.scenario": scenario, "data.tasks": "given", "train.epochs": 3}
    settings |= {
        "data.train_size": 40,
        "drs_paper.inner_steps": 2,
        "data.output_multiple": multiple,
    }
    first = arrays(counts, sizes, [0])
    del first["task"]
    for name, data in (("whole", arrays(counts, sizes, [0, 1, 2])), ("0", first)):
        api.run(f"custom:{method}", settings, arrays=data, workdir=tmp_path / name)
    for task in (1, 2):
        new = arrays(counts, sizes, [task])
        api.extend(tmp_path / str(task - 1), new, workdir=tmp_path / str(task), name=f"t{task}")
    found, expected = (toy.checkpoint(tmp_path / name / method) for name in ("2", "whole"))
    for name in expected:
        if ".merged." not in name:  # Eigenvectors of equal eigenvalues are not unique.
            tolerance = 2e-5 if multiple < sum(sizes) else 3e-7
            np.testing.assert_allclose(
                found[name], expected[name], 50 * tolerance, tolerance, err_msg=name
            )


def test_after_dealt_classes_and_what_is_refused(tmp_path, capsys):
    old, new = tmp_path / "old", arrays((30,) * 4, (2, 2), [0, 1])
    api.run(f"{toy.CONFIG}:finetune,joint", toy.settings(), arrays=toy.arrays(), workdir=old)
    with pytest.raises(UserError, match="already has a task called 1"):
        api.extend(old, new, workdir=tmp_path / "no")
    new["task"] = np.array(["x", "y"])[new["task"]]
    for options, cause in (
        ({"method": "joint"}, "needs all tasks' data"),
        ({"name": "z"}, "names its own tasks"),
        ({"settings": {"model.latent_size": 1}}, "stays as the finished run has it"),
        ({"workdir": old / "inner"}, "must lie outside"),
    ):
        with pytest.raises(UserError, match=cause):
            api.extend(old, new, **{"workdir": tmp_path / "no", **options})
    assert not (tmp_path / "no").exists()

    # With a size for the device, memory is planned as it is on a GPU.
    found = api.extend(old, new, workdir=tmp_path / "new", settings={"run.device_gb": 8.0})
    assert "joint is left out" in capsys.readouterr().out
    assert found["finetune"]["task_names"] == [["1", "2", "3", "x", "y"]] * 2
    assert api.load(tmp_path / "new", seed=1).predict(new["x"][-3:], "y").labels == ["17"] * 3
    with pytest.raises(UserError, match="the data differs"):
        api.extend(old, new | {"x": 255 - new["x"]}, workdir=tmp_path / "new")


@pytest.mark.usefixtures("counter")
def test_outputs_that_stand_for_places_keep_their_meaning(tmp_path):
    data, old = arrays((30,) * 4, (2, 2), [0, 1]), tmp_path / "old"
    api.run("custom:counter", SETTINGS | {"data.scenario": "domain"}, arrays=data, workdir=old)
    with pytest.raises(UserError, match="would change what the domain-incremental run's outputs"):
        api.extend(old, {key: data[key][:60] for key in "xy"}, workdir=tmp_path / "new")


def named(counts, *names):
    whole = toy.arrays(counts)
    return {"x": whole["x_train"], "y": np.array(names)[whole["y_train"]]}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A class-incremental run on one large task, with "auto" epochs."""
    root = tmp_path_factory.mktemp("shop")
    settings = toy.settings(seeds=0, data__num_tasks=1, data__scenario="class")
    settings |= {"data.tasks": "given", "train.epochs": "auto"}
    api.run("custom", settings, arrays=named((1200, 1200), "café", "tea"), workdir=root)
    return root


def steps_of_the_last_task(results, before):
    earlier = json.loads((before / "drs_kfac/results.json").read_text())
    return results["gradient_evaluations"][0] - earlier["gradient_evaluations"][0]


def test_a_small_task_gets_a_budget_of_its_own_and_known_classes_match(shop, tmp_path, capsys):
    new = named((10, 10, 10), "cafe\u0301", "TEA", "milk")
    results = api.extend(shop, new, workdir=tmp_path)["drs_kfac"]
    assert 500 <= steps_of_the_last_task(results, shop) <= 502
    assert results["class_names"] == ["café", "tea", "milk"]
    assert "tea (here TEA)" in capsys.readouterr().out


def test_an_added_task_takes_training_settings(shop, tmp_path):
    settings = {"train.epochs": 8, "drs_kfac.stability": "3"}
    new = named((10, 10), "milk", "soda")
    results = api.extend(shop, new, workdir=tmp_path, settings=settings)["drs_kfac"]
    assert steps_of_the_last_task(results, shop) == 8 * 14 // 16
    assert results["config"]["drs_kfac"]["stability"] == 3
    earlier = {"train.epochs": 5, "train.min_steps": 500, "drs_kfac.stability": 30}
    assert results["data"]["earlier_settings"] == [{"num_tasks": 1, "settings": earlier}]


@pytest.mark.usefixtures("counter")
def test_a_head_alone_refuses_a_single_class(tmp_path):
    settings = toy.settings(seeds=0, data__scenario="class", readout__kind="head")
    api.run("custom:counter", settings, arrays=toy.arrays(), workdir=tmp_path / "old")
    lone = named((10,), "milk")
    write_task(tmp_path / "lone", lone)
    for new in (lone, tmp_path / "lone", tmp_path / "lone" / "cmilk"):
        with pytest.raises(UserError, match="a single class"):
            api.extend(tmp_path / "old", new, workdir=tmp_path / "no")
    assert not (tmp_path / "no").exists()


def test_what_would_be_learned_wrongly(shop, tmp_path):
    for new, settings, cause in (
        (named((10, 10), 1, 2), {}, "the label 1 has no name"),
        (named((10, 10), "milk", "soda"), {"ewc.stability": 1}, "not among drs_kfac"),
    ):
        with pytest.raises(UserError, match=cause):
            api.extend(shop, new, workdir=tmp_path / "no", settings=settings)
    assert not (tmp_path / "no").exists()
