import csv
import io
import shutil

import numpy as np
import pytest
import toy
from PIL import Image

from drsjax import api, cli, data
from drsjax.data import inputs
from drsjax.errors import UserError
from drsjax.settings import DataSettings

NAMES = np.array(["=cat", "dog", "<eel>", "fox", "gnu", "hen"])


def write_images(root, x, folders):
    for number, (image, folder) in enumerate(zip(x, folders, strict=True)):
        (root / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / folder / f"{number}.png")


@pytest.fixture(scope="module")
def noisy():
    """Some test labels are wrong, so that an accuracy pins the answers down."""
    arrays = toy.arrays(side=6)
    arrays["y_test"][::4] = np.roll(arrays["y_test"][::4], 3)
    return arrays | {key: NAMES[arrays[key]] for key in ("y_train", "y_test")}


def train(root, arrays, **changes):
    settings = toy.settings(data__image_size=4, **changes)
    return api.run("custom:finetune", settings, arrays=arrays, workdir=root)["finetune"]


@pytest.fixture(scope="module")
def finished(noisy, tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    return root, train(root, noisy | {k: noisy[k] / 255 for k in ("x_train", "x_test")})


@pytest.mark.parametrize("scenario", ["task", "domain", "class"])
@pytest.mark.slow
def test_predictions_give_the_runs_own_accuracy(scenario, noisy, tmp_path):
    found = train(tmp_path, noisy, data__scenario=scenario)
    model = api.load(tmp_path, seed=1)
    for task, classes in enumerate(found["task_classes"][1]):
        own = np.isin(noisy["y_test"], np.array(found["class_names"])[classes])
        answer = model.predict(noisy["x_test"][own], task + 1 if scenario == "task" else None)
        pairs = zip(noisy["y_test"][own], answer.labels, strict=True)
        right = [truth in label.split(" / ") for truth, label in pairs]
        assert np.mean(right) == pytest.approx(found["accuracy"][1][-1][task])
        assert answer.probabilities.shape == (own.sum(), 6 if scenario == "class" else 2)
        np.testing.assert_allclose(answer.probabilities.sum(axis=1), 1)


@pytest.mark.slow
def test_any_form_of_the_same_pixels_gives_the_same_answer(finished, noisy, tmp_path):
    model, x = api.load(finished[0]), noisy["x_test"][::7]
    expected = model.predict(x / 255, 1).probabilities
    write_images(tmp_path, x, ["."] * len(x))
    opaque = np.concatenate([x, np.full_like(x[..., :1], 255)], axis=-1)
    for form in (x, x.astype("u2") * 257, x / 127.5 - 1, np.moveaxis(x, 3, 1), opaque, tmp_path):
        np.testing.assert_array_equal(model.predict(form, 1).probabilities, expected)
    alone = model.predict(tmp_path / "3.png", 1).probabilities
    np.testing.assert_allclose(alone, expected[3:4], atol=1e-6)
    many = model.predict(np.tile(x, (20, 1, 1, 1)), 1).probabilities
    np.testing.assert_allclose(many, np.tile(expected, (20, 1)), atol=1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng, i: rng.integers(0, 256, (70 + i, 90, 3), np.uint8),
        lambda rng, i: rng.integers(0, 256, (9 + i, 12, 3)[: 2 + i % 2], np.uint8),
        lambda rng, i: rng.integers(0, 256, (9, 12, 1), np.uint8).repeat(3, 2),
        lambda rng, i: rng.integers(0, 2, (9, 12), np.uint8),
        lambda rng, i: rng.integers(0, 300, (9 + i, 12), np.uint16),
        lambda rng, i: rng.integers(9000, 50000, (9 + i, 12), np.uint16),
    ],
    ids=["photos", "mixed", "grey as colour", "masks", "faint 16-bit", "16-bit"],
)
def test_a_file_is_read_as_training_read_it(make, tmp_path, rng):
    folders = [f"{split}/{label}" for split in ("train", "test") for label in "ab"]
    write_images(tmp_path / "d", [make(rng, i) for i in range(4)], folders)
    dataset = data.load(DataSettings("custom", str(tmp_path / "d")))
    like = inputs.of(dataset, "custom")
    found = [inputs.from_file(like, path) for path in sorted(tmp_path.glob("d/test/*/*"))]
    np.testing.assert_array_equal(np.concatenate(found), dataset.x_test, strict=True)
    np.testing.assert_array_equal(inputs.load(like, tmp_path / "d", "auto").x_test, dataset.x_test)


def test_the_command_lists_names_and_probabilities(finished, noisy, tmp_path, capsys):
    root, found = finished
    write_images(tmp_path, noisy["x_train"][:1], ["."])
    task = next(t for t, own in enumerate(found["task_classes"][0]) if 1 in own)  # "=cat"
    assert cli.main(["predict", str(root), str(tmp_path), "--csv", "--top=1"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["Task"] for row in rows] == ["1", "2", "3"]
    assert (rows[task]["File"], rows[task]["Class"]) == (str(tmp_path / "0.png"), "'=cat")
    expected = api.load(root).predict(tmp_path, task + 1).probabilities.max()
    assert float(rows[task]["Probability"]) == pytest.approx(expected)


def test_bad_input(finished, noisy, tmp_path, capsys):
    root, model = finished[0], api.load(finished[0])
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    for arguments, cause in (
        ([root, tmp_path / "cut.png"], "cut.png is not a whole image"),
        ([root, tmp_path / "none.png"], "none.png is not a file"),
        ([root, tmp_path, "--task=4"], "no task is called 4; there are 1, 2, 3"),
        ([root, tmp_path, "--seed=4"], "has no seed 4"),
        ([root, tmp_path, "--method=joint"], "has no finished joint"),
        ([tmp_path, tmp_path], "holds no drsjax run"),
    ):
        assert cause in toy.refusal(capsys, ["predict", *arguments])
    x = noisy["x_test"]
    for examples, task, cause in (
        (x, None, "name the task"),
        (x[0], 1, "like one image"),
        (x * np.nan, 1, "NaN"),
        (x * 1e6, 1, "the training pixels ran from 0 to 1"),
        (x.reshape(len(x), -1), 1, "holds feature vectors"),
    ):
        with pytest.raises(UserError, match=cause):
            model.predict(examples, task)
    for name in ("a", "b"):
        shutil.copytree(root, tmp_path / "two" / name)
    assert "several runs" in toy.refusal(capsys, ["predict", tmp_path / "two", tmp_path])


def test_evaluate_tells_the_model_each_examples_task(finished, noisy):
    root, results = finished
    scores = api.evaluate(root, noisy)
    assert scores["accuracy"] == pytest.approx(results["last_accuracy"][0])
    assert (scores["split"], scores["known_rejected"]) == ("test", None)
