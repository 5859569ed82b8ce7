"""`custom` and `inspect`, from the command line and from Python."""

import json
import os
import subprocess
import sys
from pathlib import Path

import formats
import numpy as np
import pytest
import toy
from PIL import Image

from drsjax import api, cli, config, data
from drsjax.engine import problems
from drsjax.errors import UserError
from drsjax.runs import overview
from drsjax.settings import AUTO, DataSettings, ModelSettings, TrainSettings

SMALL = {"seeds": np.arange(1), "train.epochs": np.int64(30), "model.decoder_width": 16}


@pytest.mark.slow
def test_a_folder_and_its_arrays_give_the_same_results_with_the_users_names(tmp_path):
    folder = formats.image_folder(tmp_path, "{task}/{split}/{name}")
    settings = SMALL | {"data.image_size": 12}
    flags = [f"--config.{key}={value}" for key, value in (settings | {"data.path": folder}).items()]
    assert (
        cli.main(["run", "--config=configs/custom.py:finetune", f"--workdir={tmp_path}/a", *flags])
        == 0
    )
    from_files = json.loads((tmp_path / "a/finetune/results.json").read_text())

    arrays = {}
    for split in ("train", "test"):
        x, y = formats.CIFAR[f"x_{split}"], formats.CIFAR[f"y_{split}"]
        arrays |= {
            f"x_{split}": x.transpose(0, 3, 1, 2) / 255,
            f"y_{split}": np.array(formats.NAMES)[y, None],
        }
        arrays[f"task_{split}"] = np.array(["task2", "task10"])[y // 2]
    found = api.run("custom:finetune", settings, arrays=arrays, workdir=tmp_path / "b")["finetune"]
    assert found["config"]["data"].pop("path") != from_files["config"]["data"].pop("path")
    assert found == from_files
    assert (found["class_names"], found["task_names"]) == ([*formats.NAMES], [["task2", "task10"]])
    assert (found["task_classes"], found["task_sizes"]) == ([[[0, 1], [2, 3]]], [[[6, 0, 20]] * 2])
    assert found["config"]["model"]["encoder"] == "small_cnn"
    assert min(np.diagonal(found["accuracy"][0])) >= 0.9


@pytest.mark.slow
def test_custom_learns_feature_vectors_of_any_scale(tmp_path, rng):
    y = np.arange(400) % 4
    x = (4 * np.eye(4)[y] + rng.normal(size=(400, 4))) * [1e-5, 1, 1e5, 1] + [0, 1e3, 0, 0]
    settings = SMALL | {"train.epochs": 8}
    found = api.run("custom", settings, arrays={"x": x, "y": 5.0 * y + 1}, workdir=tmp_path)
    assert list(found) == ["drs_kfac"]
    assert found["drs_kfac"]["class_names"] == ["1", "6", "11", "16"]
    assert found["drs_kfac"]["acc"][0] > 0.9


@pytest.mark.parametrize(
    ("shape", "classes", "encoder", "num_tasks"),
    [
        ((2500, 9), 50, "mlp", 10),
        ((10**4, 8, 8), 5, "mlp", 2),
        ((1000, 28, 28), 3, "small_cnn", 1),
        ((8, 128, 128), 4, "resnet18", 2),
    ],
)
def test_what_auto_decides(shape, classes, encoder, num_tasks, rng):
    x = rng.integers(0, 256, shape, np.uint8)
    dataset = data.from_arrays(x=x, y=np.arange(shape[0]) % classes)
    auto = DataSettings(tasks=AUTO, num_tasks=AUTO), ModelSettings(AUTO), TrainSettings(AUTO)
    found = problems.build(dataset, *auto, [0])
    assert (found.model.encoder, found.data.num_tasks) == (encoder, num_tasks)
    assert (found.train.epochs, found.train.min_steps) == (5, 500)


def test_inspect_lists_the_tasks_draws_them_and_trains_nothing(tmp_path, capsys):
    names = np.array(["$x^$", "猫", "\x1b[2Jred", "1e3", "e", "f"])
    np.savez(tmp_path / "mine.npz", **toy.arrays((10, 20, 30, 40, 50, 60)), class_names=names)
    flags = [
        "--config=custom",
        f"--config.data.path={tmp_path}/mine.npz",
        f"--workdir={tmp_path}/run",
    ]
    assert cli.main(["inspect", *flags, "--config.data.num_tasks=1"]) == 0
    output = capsys.readouterr().out
    row = next(line for line in output.splitlines() if "$x^$" in line)
    assert row.split()[:5] == ["1", "189", "21", "60", "6"]
    assert all(name in row for name in ("猫", r"\x1b[2Jred", "1e3"))
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["tasks.png"]
    assert Image.open(tmp_path / "run/tasks.png").info["Comment"] == "drsjax format 2"


@pytest.mark.parametrize("num_labels", [2, 4])
def test_labels_that_recur_between_tasks_are_pointed_out(num_labels, tmp_path, capsys):
    y = np.arange(20) % 4
    arrays = {"x": np.eye(20), "y": y % num_labels, "task": y // 2}
    api.inspect("custom", arrays=arrays, workdir=tmp_path)
    assert ("labels recur" in capsys.readouterr().out) == (num_labels == 2)


def test_the_sheet_shows_every_class_as_the_task_arranges_it():
    dataset = data.from_arrays(**toy.arrays((3, 90, 3)))
    settings = DataSettings(tasks="rotated", num_tasks=2)
    x, y = overview.examples(problems.build(dataset, settings, toy.MODEL, toy.TRAIN, [0]), 1)
    assert np.bincount(y).tolist() == [3, 4, 3]
    for image, label in zip(x, y, strict=True):
        assert (
            (dataset.x_train[dataset.y_train == label] == np.rot90(image, -1)).all((1, 2, 3)).any()
        )


@pytest.mark.parametrize("name", ["train/bear/a3.png", "photos.zip"])
@pytest.mark.slow
def test_a_bad_file_gets_one_line_from_the_real_command(name, tmp_path):
    path = formats.image_folder(tmp_path)
    path = formats.pack(path, "zip") if name == "photos.zip" else path
    os.truncate(path / name if path.is_dir() else path, 500)
    main = Path(__file__).parents[2] / "experiments" / "main.py"
    command = [sys.executable, main, "--config=configs/custom.py", f"--config.data.path={path}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (line,) = (done.stdout + done.stderr).splitlines()
    assert (done.returncode, name in line, (tmp_path / "runs").exists()) == (1, True, False)


def test_a_refusal_comes_before_any_method_trains(toy_npz, tmp_path):
    settings = {"data.path": toy_npz, "data.scenario": "class"}
    with pytest.raises(UserError, match="single can't be class-incremental"):
        api.run("custom:finetune,single", settings, workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


FORMATS = {
    "cifar10": formats.cifar10,
    "cifar100": formats.cifar_binary,
    "tiny_imagenet": formats.tiny_imagenet,
    "imagenet": formats.downsampled_imagenet,
    "mnist": formats.mnist,
    "fashion_mnist": formats.mnist,
    "emnist": formats.leaf,
    "celeba": formats.celeba,
    "casia": formats.casia,
    "omniglot": formats.omniglot,
    "custom": formats.image_folder,
}


@pytest.mark.parametrize("name", [name for name in config.shipped() if name != "quickstart"])
def test_each_config_opens_with_its_command_and_reads_its_format(name, tmp_path, capsys):
    opening = config.shipped()[name].read_text().splitlines()[2]
    assert opening.startswith(f"python experiments/main.py --config=configs/{name}.py")
    path = FORMATS[config.resolve(name, {})[1]["data.name"]](tmp_path)
    api.inspect(name, {"data.path": path, "data.num_tasks": 2}, workdir=tmp_path / "run")
    assert ("not the official set" in capsys.readouterr().out) == (name != "custom")
