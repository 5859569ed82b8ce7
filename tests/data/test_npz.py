import io
import zipfile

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
        both("y", lambda y: np.strings.encode(np.array(["a", "b", "c", "é"])[y])),
        both("y", lambda y: y.astype(">u8")),
        both("x", lambda x: x / 127.5 - 1),
        both("x", lambda x: (x / 127.5 - 1).astype("f2")),
        both("x", lambda x: x.astype("u2") * 257),
        both("x", lambda x: (x.astype("u2") << 8).astype(">u2")),
        both("x", lambda x: (x.astype(int) - 128).astype("i1")),
        both("x", lambda x: x.astype("i2")),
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
        ({"y_train": CLEAN["y_train"][1:]}, "x_train has 12 examples but y_train has shape"),
        ({"y_test": CLEAN["y_test"] + 1}, "class 4 has test examples but no training examples"),
        ({"y_test": CLEAN["y_test"] * np.nan}, "y_test holds NaN"),
        ({"y_test": CLEAN["y_test"].astype(str)}, "holds text and the other numbers"),
        ({"y_test": np.eye(4)[CLEAN["y_test"]]}, r"y_test has shape \(40, 4\)"),
        ({"task_train": CLEAN["y_train"]}, "only one of task_train and task_test"),
        (both("y", abs) | {"task": CLEAN["y_train"]}, "no array named x or y"),
        ({"x": CLEAN["x_train"], "y": CLEAN["y_train"]}, "unsplit and test and train data"),
        ({"X_train": CLEAN["x_train"]}, "holds both x_train and X_train"),
        ({"x_test": CLEAN["x_test"][:0], "y_test": CLEAN["y_test"][:0]}, "x_test holds no"),
        ({"x_test": CLEAN["x_test"] * 1j}, "x_test holds values of type complex"),
        ({"x_test": CLEAN["x_test"] * 1e300}, "x_test holds NaN or infinity, first in example 0"),
        ({"y_train": CLEAN["y_train"] + 0.5}, "neither whole numbers nor text"),
        ({"y_train": CLEAN["y_train"].astype(object)}, "y_train is an object array"),
        ({"x_test": CLEAN["x_test"] * np.nan}, "x_test holds NaN"),
        ({"x_test": CLEAN["x_test"] / 255}, "x_test and x_train are on different scales"),
        (both("x", lambda x: x[:, :3]), "channels could come first or last; set data.layout"),
        (both("x", lambda x: x[:, 0, 0, 0]), r"x_train has shape \(12,\)"),
        ({"x_test": CLEAN["x_test"][:, :2]}, "x_train's examples are"),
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


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.transpose(0, 3, 1, 2).astype("f8"),
        lambda x: x[..., 0],
        lambda x: x.repeat(3, axis=3),
        lambda x: np.concatenate([x, x, x, 0 * x + 255], axis=3),
        lambda x: np.concatenate([x, x, x, 0 * x + 255], axis=3).transpose(0, 3, 1, 2) / 255,
    ],
)
def test_own_greyscale_reads_alike_however_it_is_stored(change):
    grey = {k: v[..., :1] if k[0] == "x" else v for k, v in toy.arrays((3, 3), side=6).items()}
    changed = {name: change(v) if name[0] == "x" else v for name, v in grey.items()}
    found = data.load(DataSettings("custom"), changed)
    np.testing.assert_equal(found._replace(encoding=(0, 255)), data.from_arrays(**grey))


@pytest.mark.parametrize("kind", [bool, np.uint8, np.int64, np.float32])
def test_black_and_white_spans_the_whole_range(kind):
    loaded = data.from_arrays(**CLEAN | both("x", lambda x: (x > 128).astype(kind)))
    np.testing.assert_array_equal(loaded.x_train, 255 * (CLEAN["x_train"] > 128))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: (x - 120.0) / 55,
        lambda x: x.astype("u2") * 16,
        lambda x: x * 1e-6,
        lambda x: 7 * x.astype(int) - 1024,
    ],
    ids=["standardised", "12-bit", "faint", "signed"],
)
def test_pixels_that_8_bits_would_spoil_are_kept(change, tmp_path):
    loaded = load(tmp_path, both("x", change))
    np.testing.assert_array_equal(
        loaded.x_train, change(CLEAN["x_train"]).astype("f4"), strict=True
    )


def test_an_ambiguous_layout_can_be_named(tmp_path):
    changes = both("x", lambda x: x[:, :3])
    last = load(tmp_path, changes, layout="channels_last").x_train
    first = load(tmp_path, changes, layout="channels_first").x_train
    np.testing.assert_array_equal(last, changes["x_train"])
    np.testing.assert_array_equal(first, last.transpose(0, 2, 3, 1))


def test_feature_vectors_keep_their_values(tmp_path):
    changes = both("x", lambda x: x.reshape(len(x), -1) / 255)
    loaded = load(tmp_path, changes)
    assert loaded.holds_vectors
    np.testing.assert_array_equal(loaded.x_train[:, 0, 0], changes["x_train"].astype("f4"))
    with pytest.raises(UserError, match="feature vectors"):
        load(tmp_path, changes, image_size=8)


def test_other_usual_names_a_validation_split_and_unused_arrays():
    x, y = CLEAN["x_train"], CLEAN["y_train"]
    arrays = {"train_images": x, "Y_train": y, "val_images": x[:5], "val_labels": y[:5]}
    loaded = data.from_arrays(**arrays, X_test=x[::2], test_labels=y[::2], labels=["a"])
    np.testing.assert_array_equal(loaded.x_train, np.concatenate([x, x[:5]]))
    assert (loaded.num_validation, loaded.notes[0]) == (5, "These arrays are not used: labels.")
    without_test = data.from_arrays(**arrays)
    np.testing.assert_array_equal(without_test.x_test, x[:5])
    assert without_test.num_validation == 0


@pytest.mark.parametrize("seed", range(20))
def test_an_unsplit_set_loses_no_example_and_tests_every_class_of_every_task(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(2, 30, (3, 4))
    task, y = rng.permutation(np.array(list(np.ndindex(3, 4))).repeat(counts.ravel(), axis=0)).T
    loaded = data.from_arrays(x=np.arange(len(y))[:, None], y=y, task=10 * task)
    train, test = (x.ravel().astype(int) for x in (loaded.x_train, loaded.x_test))
    assert sorted([*train, *test]) == list(range(len(y)))
    np.testing.assert_equal((loaded.y_test, loaded.groups.test), (y[test], task[test]))
    np.testing.assert_equal((loaded.y_train, loaded.groups.train), (y[train], task[train]))
    tested = np.bincount(4 * task[test] + y[test]).reshape(3, 4)
    np.testing.assert_array_equal(tested, np.maximum(np.rint(counts / 5), 1))
    assert loaded.groups.names == ("0", "10", "20")


def test_in_memory_lists_and_text_objects():
    loaded = data.from_arrays(
        x=[[1, 2], [3, 4], [5, 6], [7, 8]], y=np.array(["b", "a"] * 2, object)
    )
    assert loaded.class_names == ("a", "b")
    with pytest.raises(UserError, match="x is not one array"):
        data.from_arrays(x=[[1, 2], [3]], y=[0, 1])
    with pytest.raises(UserError, match="y is an object array"):
        data.from_arrays(x=[[1], [2]], y=[None, "a"])


def test_a_huge_array_is_refused_from_its_header(tmp_path):
    header = io.BytesIO()
    shape = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 32, 32, 3)}
    np.lib.format.write_array_header_1_0(header, shape)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(UserError, match=r"huge\.npz: needs 2,861.0 GiB; the limit is 32 GiB"):
        data.load(DataSettings(path=str(tmp_path / "huge.npz")))
