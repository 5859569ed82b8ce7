"""Decodes one image file, with all its bits and bands.

Pillow reads the usual files. It cuts deeper colour to 8 bits and misreads scientific TIFFs, so
those go to imagecodecs and tifffile.
"""

import contextlib
import io
import logging
import re
import warnings

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, PngImagePlugin
from PIL.ExifTags import Base as Tag
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from drsjax.data.dataset import Pixels, check_size
from drsjax.data.decoding.files import MAX_FILE_BYTES
from drsjax.errors import UserError, naming

MAX_PIXELS = 2 * 89_478_485  # Pillow's limit
_FORMATS = "JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF"
_TIFF_OPENINGS = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_NUM_COLOURS = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
_MIN_CLEAR_OR_OPAQUE = 0.1  # of an alpha band's pixels

# By EXIF orientation: whether to mirror, and then the quarter turns anticlockwise.
_ORIENTATIONS = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}

# Pillow's own megabyte is less than a printer's colour profile.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 64 * 2**20)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")
logging.getLogger("tifffile").addHandler(logging.NullHandler())  # It remarks on every odd tag.


def _upright(pixels: Pixels, orientation: object) -> Pixels:
    mirror, turns = _ORIENTATIONS.get(orientation, (0, 0))  # type: ignore[call-overload]
    return np.rot90(pixels[:, ::-1] if mirror else pixels, turns)


def _from_16_bits(values: np.ndarray) -> np.ndarray:
    """With white at 255: uint8 if they are 8-bit values widened, else float32."""
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() < 2**16:
        high, low = (values >> 8).astype(np.uint8), values.astype(np.uint8)
        if ((low == high) | (low == 0)).all():
            return high
    return np.divide(values, 257, out=np.empty(values.shape, np.float32))


def _over_white(bands: Pixels, white: float, premultiplied: bool = False) -> np.ndarray:
    """Applies the last band as alpha."""
    colours, alpha = bands[..., :-1], bands[..., -1:]
    if (alpha == white).all():
        return colours
    opacity = alpha / np.float32(white)
    return (colours if premultiplied else colours * opacity) + white * (1 - opacity)


def _has_alpha(page: tifffile.TiffPage, bands: Pixels, white: float) -> bool:
    """Many programs call any fourth band alpha, or leave it unnamed, so its values must agree."""
    last = bands[..., -1]
    if page.extrasamples in ((), (EXTRASAMPLE.UNSPECIFIED,)):
        return bool((last == white).all())  # mere padding
    if np.ptp(last) > 0 and np.isin(last, (0, white)).mean() < _MIN_CLEAR_OR_OPAQUE:
        raise UserError(
            "calls its last band alpha, but that looks like a measurement, such as infrared; mark "
            "the band as unspecified, or give the images as arrays"
        )
    return True


def _scientific_tiff(content: bytes) -> Pixels | None:
    """A TIFF of more than 8 bits or with extra bands. It is None for one that Pillow reads."""
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        # Thumbnails, the levels of a pyramid and masks are not pages of their own.
        pages = [page.aspage() for page in tiff.pages]
        page, *others = [page for page in pages if not page.is_reduced and not page.is_mask]
        count = max(1 + len(others), (tiff.imagej_metadata or {}).get("images", 1))
        if count > 1:
            raise UserError(f"has {count} pages; save them apart, or as the channels of an array")
        if (size := page.size // page.samplesperpixel) > MAX_PIXELS:
            raise Image.DecompressionBombError(f"it has {size:,} pixels, over {MAX_PIXELS:,}")
        num_colours = _NUM_COLOURS.get(page.photometric)  # type: ignore[call-overload]
        num_extra = page.samplesperpixel - (num_colours or page.samplesperpixel)
        if page.bitspersample <= 8 and not num_extra and page is pages[0]:
            return None
        if num_colours is None:
            space = PHOTOMETRIC(page.photometric).name
            raise UserError(f"is a {page.bitspersample}-bit {space} TIFF; save it as RGB or grey")
        check_size(page.nbytes, MAX_FILE_BYTES)
        bands, axis = page.asarray(), page.axes.find("S")
        bands = np.moveaxis(bands, axis, -1) if axis >= 0 else bands[..., None]
        orientation = page.tags.valueof(Tag.Orientation)
    if bands.ndim != 3:
        raise UserError("is a volume of several slices; save them apart")
    is_float = bands.dtype.kind == "f"
    white = 1.0 if is_float else 2**page.bitspersample - 1
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        bands = np.dstack([white - bands[..., :1], bands[..., 1:]])
    if num_extra == 1 and _has_alpha(page, bands, white):
        bands = _over_white(bands, white, page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,))
    if is_float:
        bands = bands.astype(np.float64)
    elif page.bitspersample > 8:
        bands = _from_16_bits(bands)
    elif bands.dtype != np.uint8:
        bands = np.rint(bands * (255 / white)).clip(0, 255).astype(np.uint8)
    return _upright(bands, orientation)


def _deep_colour(image: Image.Image, content: bytes) -> Pixels | None:
    """The 16-bit bands of a colour file that has more than 8 bits in each, or else None."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return None
    if image.format == "PNG" and content[24] == 16:  # the bit depth in the header
        return imagecodecs.png_decode(content)
    if image.format == "JPEG2000":
        bits = 1 + content[content.index(b"\xff\x4f\xff\x51") + 42] % 128  # in the size marker
        return imagecodecs.jpeg2k_decode(content) << (16 - bits) if bits > 8 else None
    if image.format == "PPM" and int(re.sub(rb"#.*", b" ", content[:1024]).split()[3]) > 255:
        raise UserError("is a colour PPM of more than 8 bits; save it as PNG or TIFF")
    return None


def _pillow_pixels(image: Image.Image) -> np.ndarray:
    if image.mode == "F":
        return np.asarray(image, np.float64)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        return _from_16_bits(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))


def _ordinary(content: bytes) -> Pixels:
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    # A JPEG's further frames are previews, depth or gain maps.
    if image.format not in ("MPO", "TIFF") and (count := getattr(image, "n_frames", 1)) > 1:
        raise UserError(f"is an animation of {count} frames; save the one that you mean")
    if (bands := _deep_colour(image, content)) is None:
        pixels = np.atleast_3d(_pillow_pixels(image))
    else:
        pixels = _from_16_bits(bands if bands.shape[-1] == 3 else _over_white(bands, 2**16 - 1))
    orientation = None
    with contextlib.suppress(Exception):  # A viewer ignores tags that it can't read.
        orientation = image.getexif().get(Tag.Orientation)
    return _upright(pixels, orientation)


def decode(content: bytes, name: object) -> Pixels:
    """The image as a viewer shows it: upright, and over white where it is transparent.

    It is grey or RGB, with any further bands of a TIFF. White is 255: in uint8 or, for more than 8
    bits of information, in float32. A file of floats has no fixed white, and gives float64.
    """
    with naming(name, " "):
        try:
            pixels = _scientific_tiff(content) if content.startswith(_TIFF_OPENINGS) else None
            pixels = _ordinary(content) if pixels is None else pixels
        except Image.DecompressionBombError as error:
            raise UserError(f"is too large: {error}") from error
        except UserError, MemoryError:
            raise
        except Exception as error:  # The decoders raise many kinds.
            raise UserError("is not a whole image file, in a format that Pillow reads") from error
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise UserError("holds NaN or infinity")
    return np.ascontiguousarray(pixels)
