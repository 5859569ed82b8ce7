import numpy as np
import pytest
import toy

from drsjax import data
from drsjax.data import dataset
from drsjax.errors import UserError
from drsjax.settings import DataSettings

CLEAN = toy.arrays((3,) * 4)


def both(prefix, change):
    return {name: change(CLEAN[name]) for name in (f"{prefix}_train", f"{prefix}_test")}


def load(tmp_path, changes, **settings):
    arrays = {name: value for name, value in (CLEAN | changes).items() if value is not None}
    np.savez(tmp_path / "set.npz", **arrays)
    return data.load(DataSettings(path=str(tmp_path / "set.npz"), **settings))


@pytest.mark.parametrize(
    "changes",
    [
        both("y", lambda y: y[:, None]),
        both("y", lambda y: 3 * y + 1),
        both("y", lambda y: y.astype("f4")),
        both("y", lambda y: np.array(["a", "b", "c", "é"])[y]),
        both("x", lambda x: x.astype(int)),
        both("x", lambda x: x.astype("f4")),
        both("x", lambda x: (x / 255).astype("f4")),
        both("x", lambda x: (x / 255).astype("f2")),
        both("x", lambda x: x.transpose(0, 3, 1, 2)),
        both("x", np.asfortranarray),
    ],
)
def test_the_same_content_gives_the_same_dataset(changes, tmp_path):
    loaded = load(tmp_path, changes)
    for name, expected in CLEAN.items():
        np.testing.assert_array_equal(getattr(loaded, name), expected)
    assert dataset.fingerprint(loaded) == dataset.fingerprint(data.from_arrays(**CLEAN))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y_test": None}, "no array named y_test"),
        ({"y_train": CLEAN["y_train"][1:]}, "x_train has 12 images but y_train has shape"),
        ({"y_test": CLEAN["y_test"] + 1}, "class 4 has test images but no training images"),
        ({"y_test": CLEAN["y_test"] // 2}, "class 2 has training images but no test images"),
        ({"y_train": CLEAN["y_train"] + 0.5}, "neither whole numbers nor text"),
        ({"y_train": CLEAN["y_train"].astype(object)}, "can't read y_train: Object arrays"),
        ({"x_test": CLEAN["x_test"] * np.nan}, "x_test holds NaN"),
        ({"x_test": CLEAN["x_test"] / 255}, "one of x_train and x_test runs from 0 to 1"),
        (both("x", lambda x: x / 64 - 2), "pixels run from -"),
        (both("x", lambda x: x[:, :3]), "exactly one axis of 1 or 3 channels"),
        (both("x", lambda x: x.reshape(len(x), -1)), r"x_train has shape \(12, 48\)"),
        ({"x_test": CLEAN["x_test"][:, :2]}, "x_train's images are"),
        ({"class_names": np.array(["a", "b"])}, "2 class names don't cover"),
    ],
)
def test_bad_content_is_named(changes, cause, tmp_path):
    with pytest.raises(UserError, match=f"set.npz: .*{cause}"):
        load(tmp_path, changes)


def test_a_truncated_file_is_named(toy_npz, tmp_path):
    (tmp_path / "cut.npz").write_bytes(toy_npz.read_bytes()[:2000])
    with pytest.raises(UserError, match=r"cut\.npz: .*truncated"):
        data.load(DataSettings(path=str(tmp_path / "cut.npz")))


def test_a_cut_down_copy_keeps_its_classes_names(tmp_path):
    loaded = load(
        tmp_path, both("y", lambda y: 2 * y) | {"class_names": np.array(list("abcdefgh"))}
    )
    assert loaded.class_names == tuple("aceg")
    assert not data.describe(loaded, "cifar100")["official_size"]


def test_greyscale_images_are_resized(tmp_path):
    loaded = load(tmp_path, both("x", lambda x: np.full(x.shape[:3], 77)), image_size=6)
    np.testing.assert_array_equal(loaded.x_train, np.full((12, 6, 6, 1), 77))


def test_the_shipped_sample():
    sample = data.load(DataSettings(name="fashion_mnist_sample"))
    assert data.describe(sample, "fashion_mnist_sample")["official_size"]
    assert np.bincount(sample.y_train).tolist() == [500] * 10
    assert sample.x_train.mean() / 255 == pytest.approx(0.286, abs=0.005)  # the whole set's mean
