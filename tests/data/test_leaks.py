"""Held-out examples stay out of training, and nothing about training depends on them."""

import formats
import numpy as np
import pytest
import toy
from formats import encoded, write

from drsjax import data
from drsjax.errors import UserError
from drsjax.settings import DataSettings


def folders(root, rng, *names, layout="{name}/{label}"):
    """Two classes in each, of 4, 3, 2 and 1 images."""
    contents = {
        f"{layout.format(name=name, label=label)}/{i}.png": encoded(
            rng.integers(0, 256, (4, 4), "u1")
        )
        for number, name in enumerate(names)
        for label in ("ant", "bee")
        for i in range(4 - number)
    }
    return formats.load("custom", write(root / "set", contents))


@pytest.mark.parametrize("layout", ["{name}/{label}", "{label}/{name}"])
@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        *((("train", n), (8, 0, 6)) for n in ("eval", "dev", "Hold-Out", "held_out", "TestSet")),
        (("trainset", "testset"), (8, 0, 6)),
        (("TrainingData", "evaluation_images"), (8, 0, 6)),
        (("train", "dev", "eval"), (14, 6, 4)),
        (("train", "eval", "test"), (14, 6, 4)),
    ],
)
def test_a_held_out_folder_is_a_split(names, sizes, layout, tmp_path, rng):
    dataset = folders(tmp_path, rng, *names, layout=layout)
    assert (dataset.groups, dataset.class_names) == (None, ("ant", "bee"))
    assert (len(dataset.x_train), dataset.num_validation, len(dataset.x_test)) == sizes


@pytest.mark.parametrize(
    "names",
    [
        ("train", "unseen"),
        ("trainval", "final"),
        ("train_val", "test"),
        ("learn", "test"),
        ("train", "train_holdout"),
        ("train", "trainval"),
        ("train", "val", "test", "holdout"),
    ],
)
def test_a_folder_beside_a_split_is_never_a_task(names, tmp_path, rng):
    with pytest.raises(UserError, match="beside") as error:
        folders(tmp_path, rng, *names)
    assert names[-1] in str(error.value)


def test_nor_is_it_a_class_beside_every_training_folder(tmp_path, rng):
    with pytest.raises(UserError, match="a folder unseen beside its split train"):
        folders(tmp_path, rng, "train", "unseen", layout="{label}/{name}")


def test_tasks_may_have_names_like_those_of_splits(tmp_path, rng):
    names = "devices", "latest", "strains", "trains"
    assert folders(tmp_path, rng, *names).groups.names == names


@pytest.mark.parametrize("tasks", ["classes", "given", "shards"])
@pytest.mark.parametrize("seed", range(5))
def test_copies_stay_on_one_side_even_across_classes_and_tasks(tasks, seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, 300, 700)
    y = np.where(rng.random(700) < 0.1, rng.integers(0, 4, 700), rows % 4)
    x = np.c_[rows, np.where(rng.random(700) < 0.5, 0.0, -0.0)]
    dataset = data.from_arrays(x=x, y=y, task=y // 2)
    dealt = data.deal(dataset, DataSettings(tasks=tasks, num_tasks=2), seed)
    train, validation = (
        dataset.x_train[np.concatenate(s)] for s in (dealt.train, dealt.validation)
    )
    sides = [set(x[:, 0, 0, 0]) for x in (train, validation, dataset.x_test)]
    assert sum(map(len, sides)) == len(set(rows))
    assert len(train) + len(validation) + len(dataset.x_test) == 700
    np.testing.assert_allclose(
        [len(s) / len(set(rows)) for s in sides], [0.72, 0.08, 0.2], atol=0.04
    )


def test_without_copies_the_splits_are_those_of_earlier_releases():
    arrays = toy.arrays()
    whole = {"x": arrays["x_train"], "y": arrays["y_train"]}
    made = []
    for revision in (1, 2):
        settings = DataSettings("custom", num_tasks=3, revision=revision)
        dataset = data.load(settings, whole)
        made.append((dataset.x_test, data.deal(dataset, settings, 0)))
    np.testing.assert_equal(*made)


def test_copies_across_the_users_splits_are_counted():
    arrays = toy.arrays()
    arrays["x_test"][:3] = arrays["x_train"][0]
    dataset = data.from_arrays(**arrays, x_val=arrays["x_train"][:2], y_val=arrays["y_train"][:2])
    assert [note[:30] for note in dataset.notes] == [
        "3 of the 60 test examples are ",
        "2 of the 2 validation examples",
    ]
    assert data.describe(dataset, "custom")["num_test_copies"] == 3


def test_a_class_of_one_example_is_named_as_that():
    dataset = data.from_arrays(x=[[1], [2], [3], [3]], y=["ant", "ant", "bee", "bee"])
    with pytest.raises(UserError, match="class bee has only one distinct example"):
        data.deal(dataset, DataSettings(num_tasks=1), 0)


def training_side(dataset, **settings):
    dealt = data.deal(dataset, DataSettings(standardize=True, **settings), 0)
    return dataset.x_train, dataset.encoding, dealt._replace(test=None)


@pytest.mark.parametrize("scenario", ["domain", "class"])
def test_a_test_label_changes_nothing_that_trains(scenario):
    arrays = toy.arrays((20,) * 4)
    arrays |= {"task_train": arrays["y_train"] // 2, "task_test": arrays["y_test"] // 2}
    stray = arrays | {"y_test": np.r_[3, arrays["y_test"][1:]]}
    settings = {"tasks": "given", "num_tasks": 2, "scenario": scenario}
    np.testing.assert_equal(
        *(training_side(data.from_arrays(**a), **settings) for a in (arrays, stray))
    )


@pytest.mark.slow
def test_a_test_example_of_another_tasks_class_is_scored_by_that_class():
    arrays = toy.arrays((40,) * 4)
    arrays |= {"task_train": arrays["y_train"] // 2, "task_test": arrays["y_test"] // 2}
    arrays["task_test"][-5:] = 0
    dealing = {"tasks": "given", "scenario": "class"}
    driver = toy.driver("joint", dataset=data.from_arrays(**arrays), num_tasks=2, dealing=dealing)
    assert toy.run(driver)[1][0, -1].tolist() == [1, 1]


def test_a_test_pixel_changes_nothing_that_trains():
    arrays = {
        k: v[..., :1].repeat(3, 3) / 255 if k[0] == "x" else v for k, v in toy.arrays().items()
    }
    odd = arrays | {"x_test": arrays["x_test"].copy()}
    odd["x_test"][0, 0, 0] = 1.1, -0.1, 0.5
    datasets = (data.load(DataSettings("custom"), given) for given in (arrays, odd))
    np.testing.assert_equal(*(training_side(dataset, num_tasks=2) for dataset in datasets))


def test_a_test_files_size_colour_and_depth_change_nothing_that_trains(tmp_path, rng):
    before = folders(tmp_path, rng, "train", "test")
    odd = rng.integers(0, 256, (90, 70, 3), "u1"), rng.integers(0, 2**16, (4, 4), "u2")
    write(tmp_path / "set", {f"test/ant/odd{i}.png": encoded(x) for i, x in enumerate(odd)})
    after = formats.load("custom", tmp_path / "set")
    np.testing.assert_array_equal(after.x_train, before.x_train, strict=True)
    assert after.x_test.shape == (8, 4, 4, 1)
