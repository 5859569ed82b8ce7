import formats
import numpy as np
import pytest
from formats import CIFAR, NAMES, encoded, image_folder, pack, parse, write
from PIL import Image

from drsjax import data
from drsjax.data.decoding import decoders
from drsjax.errors import UserError
from drsjax.settings import DataSettings

LITTER = dict.fromkeys(
    (
        ".DS_Store",
        "train/Thumbs.db",
        "train/bear/._a3.png",
        "__MACOSX/train/bear/a3.png",
        "train/.ipynb_checkpoints/a.png",
        "test/bear/desktop.ini",
    ),
    b"litter",
)
ARRAYS = CIFAR | {"class_names": np.array(NAMES)}


@pytest.mark.parametrize("form", ["folder", "zip", "gztar"])
@pytest.mark.parametrize(
    "layout",
    [
        "{split}/{name}",
        "seg_{split}/seg_{split}/{name}/images",
        "{name}/{split}",
        "all/{split}ing/{name}",
    ],
)
def test_a_folder_equals_its_arrays(layout, form, tmp_path):
    folder = image_folder(tmp_path, layout)
    if layout == "{split}/{name}":
        write(folder, LITTER)
    np.testing.assert_equal(parse("custom", pack(folder, form)), data.from_arrays(**ARRAYS))


@pytest.mark.parametrize(
    "layout", ["{task}/{split}/{name}", "{split}/{task}/{name}", "{task}/{name}"]
)
def test_a_folder_for_each_task_in_natural_order(layout, tmp_path):
    dataset = parse("custom", image_folder(tmp_path, layout))
    assert (dataset.class_names, dataset.groups.names) == (NAMES, ("task2", "task10"))
    np.testing.assert_equal(dataset.groups[2:], (dataset.y_train // 2, dataset.y_test // 2))
    assert len(dataset.x_train) + len(dataset.x_test) == 52


def test_a_class_may_be_called_train_and_strays_are_counted(tmp_path):
    folder = image_folder(tmp_path, "{name}")
    (folder / "bear").rename(folder / "train")
    (folder / "cloud").rename(folder / "云 <b>")
    (folder / "apple/a0.png").rename(folder / "apple/A0.PNG")
    dataset = parse("custom", write(folder, {"cover.jpg": b"unread", "apple/list.csv": b""}))
    assert dataset.class_names == ("apple", "dolphin", "train", "云 <b>")
    assert (np.bincount(dataset.y_train).tolist(), len(dataset.y_test)) == ([10] * 4, 12)
    assert "left out: 2, such as apple/list.csv" in dataset.notes[0]


PICTURE = np.random.default_rng(0).integers(0, 6, (6, 10, 3), np.uint8) * np.uint8(51)
RGB, GREY = Image.fromarray(PICTURE), PICTURE[..., 0]


def with_orientation(turn, tag, form="PNG"):
    exif = Image.Exif()
    exif[0x0112] = tag
    return encoded(np.rot90(PICTURE, turn), form, exif=exif)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (encoded(RGB.convert("P", dither=Image.Dither.NONE)), PICTURE),
        (encoded(RGB.convert("RGBA")), PICTURE),
        (encoded(np.dstack([PICTURE, 0 * GREY])), 0 * PICTURE + 255),
        (encoded(RGB.convert("CMYK"), "TIFF"), PICTURE),
        (encoded(RGB, "BMP"), PICTURE),
        (encoded(RGB, "WEBP", lossless=True), PICTURE),
        (with_orientation(1, 6), PICTURE),
        (with_orientation(2, 3), PICTURE),
        (with_orientation(3, 8), PICTURE),
        (with_orientation(1, 6, "TIFF"), PICTURE),
        (encoded(GREY), GREY[..., None]),
        (encoded(GREY > 99), 255 * (GREY[..., None] > 99)),
        (encoded(Image.fromarray(GREY).convert("LA")), np.dstack([GREY] * 3)),
        (encoded(GREY.astype("u2") * 257), GREY[..., None]),
        (encoded((GREY.astype("u2") << 8).astype(">u2"), "TIFF"), GREY[..., None]),
    ],
    ids=lambda _: "",
)
def test_an_image_reads_as_a_viewer_shows_it(content, expected):
    np.testing.assert_array_equal(
        decoders.decode(content, "file"), expected.astype("u1"), strict=True
    )


@pytest.mark.parametrize(
    ("sizes", "side", "expected"),
    [
        ([(20, 50), (20, 50)], 0, (20, 50)),
        ([(20, 50), (28, 28)], 0, (32, 32)),
        ([(20, 50), (300, 200)], 0, (64, 64)),
        ([(300, 200), (300, 200)], 0, (64, 64)),
        ([(20, 50), (300, 200)], 100, (100, 100)),
    ],
)
def test_sizes_and_colours_are_brought_together(sizes, side, expected, tmp_path):
    grey, red = np.full(sizes[0], 90 * 257 + 3, "u2"), np.full((*sizes[1], 3), (200, 0, 0), "u1")
    contents = {
        f"{split}/{n}/0.png": encoded(x)
        for n, x in (("grey", grey), ("red", red))
        for split in ("train", "test")
    }
    x = parse("custom", write(tmp_path, contents), side).x_train
    colours = np.array([[90] * 3, [200, 0, 0]], "u1")[:, None, None]
    np.testing.assert_array_equal(x, np.broadcast_to(colours, (2, *expected, 3)), strict=True)


def test_large_arrays_shrink_as_large_files_do(tmp_path, rng):
    x, y = rng.integers(0, 256, (6, 70, 90, 3), np.uint8), np.arange(6) // 3
    folder = write(tmp_path / "photos", {f"{y[i]}/{i}.png": encoded(x[i]) for i in range(6)})
    from_arrays = data.load(DataSettings("custom"), {"x": x, "y": y})
    np.testing.assert_equal(formats.load("custom", folder), from_arrays._replace(from_files=True))
    assert from_arrays.x_train.shape == (4, 64, 64, 3)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("train/bear/cut.png", encoded(PICTURE)[:90], "train/bear/cut.png is not a whole image"),
        ("train/bear/empty.JPG", b"", "train/bear/empty.JPG is not a whole image"),
        ("train/bear/phone.HEIC", b"ftypheic", "phone.HEIC .* format that Pillow reads"),
        (
            "train/bear/nan.tif",
            encoded(np.full((32, 32), np.nan, "f4"), "TIFF"),
            "nan.tif holds NaN",
        ),
        ("train/bear/unit.tif", encoded(np.ones((32, 32), "f4"), "TIFF"), "unit.tif holds floats"),
        ("train/bear/huge.pgm", b"P5 20000 20000 255 ", "huge.pgm is too large"),
        ("train/emu/.DS_Store", b"", "train/emu is an empty class"),
        ("val/notes.txt", b"", "val is an empty split"),
        ("test/emu/0.png", encoded(PICTURE), "class emu has test examples but no training"),
        ("test/0.png", encoded(PICTURE), "test/0.png is not as deep as"),
        ("extra/bear/0.png", encoded(PICTURE), "a folder extra beside its split"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_folder_is_named(name, content, cause, tmp_path):
    with pytest.raises(UserError, match=f"photos: .*{cause}"):
        formats.load("custom", write(image_folder(tmp_path), {name: content}))


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        (".", "all its images in one folder"),
        ("{split}", "fewer than two class folders"),
        ("{task}/{name}/{name}", "nested too deeply"),
    ],
)
def test_another_layout_is_refused(layout, cause, tmp_path):
    with pytest.raises(UserError, match=f"{cause}.*expected CLASS"):
        parse("custom", image_folder(tmp_path, layout))
