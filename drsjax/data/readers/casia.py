"""Reads CASIA's offline handwritten characters (Liu et al. 2011): one .gnt file a writer."""

import struct
from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np
from tqdm import tqdm

from drsjax.data.dataset import Dataset, Pixels, check_size
from drsjax.data.decoding import files, images
from drsjax.data.decoding.files import File, Listing
from drsjax.data.decoding.splits import Split, assemble, joined, split_named
from drsjax.errors import UserError

_HEADER = struct.Struct("<I2sHH")  # the record's size, a GBK code, the width and the height
_UNREAD = ".alz", ".egg", ".rar", ".7z"  # An official training zip holds only an .alz archive.


def _is_gnt(name: PurePosixPath) -> bool:
    return name.suffix.lower() == ".gnt"


def wanted(name: PurePosixPath) -> bool:
    is_packed = files.is_archive(name) or name.suffix.lower() in _UNREAD
    return _is_gnt(name) or (is_packed and "gnt" in name.name.lower())


def records(file: File) -> Iterator[tuple[str, Pixels]]:
    """Each character and its grey bitmap, on a background of 255. Empty bitmaps are left out."""
    content, start = file.read(), 0
    if not content:
        raise UserError(f"{file.name} is empty")
    while start < len(content):
        size, code, width, height = _HEADER.unpack(content[start : start + 10].ljust(10, b"\0"))
        if size != _HEADER.size + width * height or start + size > len(content):
            raise UserError(f"{file.name} is truncated or damaged, in the record at byte {start}")
        if width * height:
            bitmap = np.frombuffer(content, np.uint8, width * height, start + _HEADER.size)
            character = code.strip(b"\0").decode("gb18030", "backslashreplace")
            yield character, bitmap.reshape(height, width, 1)
        start += size


def centred(bitmap: Pixels, side: int) -> Pixels:
    """Scales the longer side to `side`, and pads the other with white."""
    height, width = (max(round(side * n / max(bitmap.shape)), 1) for n in bitmap.shape[:2])
    top, left = (side - height) // 2, (side - width) // 2
    canvas = np.full((side, side, 1), 255, np.uint8)
    canvas[top : top + height, left : left + width] = images.resized(bitmap, height, width)
    return canvas


def _split(file: File) -> str:
    return "test" if "test" in map(split_named, file.name.parts) else "train"


def parse(listing: Listing, side: int) -> Dataset:
    writers = listing.by_key(_is_gnt, lambda name: name.name).values()
    present = {_split(file) for file in writers}
    packed = [file for file in listing.files if not _is_gnt(file.name)]
    for archive in packed:
        if _split(archive) not in present:
            raise UserError(
                f"{archive.name} is an archive that drsjax can't open; unpack its .gnt files into "
                f"a folder called {_split(archive)}, as with unar"
            )
    if present == {"test"}:
        raise UserError("has only CASIA's test writers; add the training writers' .gnt files")
    parts: dict[str, list[Split]] = {}
    num_bytes = 0
    for file in tqdm(writers, "Decoding writers", leave=False, delay=1, mininterval=1):
        if samples := list(records(file)):
            num_bytes += len(samples) * side**2
            check_size(num_bytes)
            x = np.stack([centred(bitmap, side) for _, bitmap in samples])
            y = np.array([character for character, _ in samples])
            parts.setdefault(_split(file), []).append(Split(x, y))
    if not parts:
        raise UserError("not CASIA: expected .gnt files, or zips of them named Gnt*.zip")
    notes = [f"{archive.name} was not opened. Unpack it, if you have not." for archive in packed]
    return assemble({split: joined(parts[split]) for split in parts}, notes=notes)
