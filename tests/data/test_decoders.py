"""Images with more bits, bands, pages or tags than a viewer shows."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from formats import encoded, load, write
from PIL import Image, ImageOps

from drsjax.data.decoding.decoders import decode
from drsjax.errors import UserError

DEEP = np.random.default_rng(0).integers(0, 4096, (6, 10, 4), np.uint16)
RGB, GREY, BYTES = DEEP[..., :3].copy(), DEEP[..., :1], (DEEP >> 4).astype(np.uint8)
OPAQUE = np.dstack([RGB, 0 * GREY + 65535])


def tiff(*pages, **options):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for number, page in enumerate(pages):
            writer.write(page, **options, subfiletype=int(page.shape != pages[0].shape and number))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (tiff(RGB), RGB),
        (tiff(RGB, compression="lzw"), RGB),
        (tiff(np.moveaxis(RGB, 2, 0), photometric="rgb", planarconfig="separate"), RGB),
        (tiff(RGB, RGB[::2, ::2]), RGB),
        (tiff(np.rot90(RGB), extratags=[(274, "H", 1, 6)]), RGB),
        (tiff(OPAQUE, photometric="rgb", extrasamples=["unassalpha"]), RGB),
        (tiff(OPAQUE, photometric="rgb", extrasamples=["unspecified"]), RGB),
        (tiff(DEEP, photometric="rgb", extrasamples=["unspecified"]), DEEP),
        (tiff(65535 - GREY[..., 0], photometric="miniswhite"), GREY),
        (imagecodecs.png_encode(RGB), RGB),
        (imagecodecs.png_encode(OPAQUE), RGB),
        (imagecodecs.png_encode(np.dstack([RGB, 0 * GREY])), 0 * RGB + 65535),
        (imagecodecs.png_encode(OPAQUE[..., [0, 3]].copy()), GREY),
        (imagecodecs.jpeg2k_encode(RGB, level=0, bitspersample=12), RGB << 4),
    ],
    ids=lambda _: "",
)
def test_every_bit_is_kept(content, expected):
    np.testing.assert_allclose(257.0 * decode(content, "file"), expected, atol=0.01)


def test_8_bit_tiffs_with_a_fourth_band():
    infrared = tiff(BYTES, photometric="rgb", extrasamples=["unspecified"])
    np.testing.assert_array_equal(decode(infrared, "file"), BYTES, strict=True)
    cut_out = np.dstack([BYTES[..., :3], np.uint8(255) * (BYTES[..., 3] > 99)])
    np.testing.assert_array_equal(*(decode(encoded(cut_out, form), "") for form in ("TIFF", "PNG")))


def animation(form):
    first, second = (Image.fromarray(BYTES[..., i]) for i in (0, 1))
    return encoded(first, form, save_all=True, append_images=[second])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tiff(RGB, RGB), "has 2 pages"),
        (animation("TIFF"), "has 2 pages"),
        *((animation(form), "is an animation of 2 frames") for form in ("GIF", "PNG", "WEBP")),
        (tiff(BYTES, photometric="rgb", extrasamples=["unassalpha"]), "calls its last band alpha"),
        (tiff(DEEP, photometric="separated"), "is a 16-bit SEPARATED TIFF"),
        (b"P6 # 255\n1 1 65535 abcdef", "is a colour PPM of more than 8 bits"),
        (tiff(RGB)[:-9], "is not a whole image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_lost_is_refused_by_name(content, cause):
    with pytest.raises(UserError, match=f"scan {cause}"):
        decode(content, "scan")


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_pillows(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content = encoded(BYTES[..., :3].copy(), exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(decode(content, "file"), expected)


@pytest.mark.parametrize("form", ["PNG", "JPEG", "WEBP"])
@pytest.mark.parametrize("extra", [{"icc_profile": bytes(3 * 2**20)}, {"exif": b"Exif\0\0broken"}])
def test_odd_metadata_changes_nothing(form, extra):
    plain, odd = (encoded(BYTES[..., :3].copy(), form, **options) for options in ({}, extra))
    np.testing.assert_array_equal(decode(odd, "file"), decode(plain, "file"))


def test_a_folder_of_four_bands(tmp_path):
    bands = {"photometric": "rgb", "extrasamples": ["unspecified"]}
    write(tmp_path / "set", {f"{i % 2}/{i}.tif": tiff(BYTES + i, **bands) for i in range(6)})
    assert load("custom", tmp_path / "set").x_train.shape == (4, 6, 10, 4)
    with pytest.raises(UserError, match=r"holds 4 bands of whole numbers and 0/a\.png holds whole"):
        load("custom", write(tmp_path / "set", {"0/a.png": encoded(BYTES[..., 0])}))
