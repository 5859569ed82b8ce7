"""Reads CASIA's offline handwritten characters (Liu et al. 2011): one .gnt file a writer."""

import struct
from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np
from tqdm import tqdm

from drsjax.data.dataset import Dataset, check_size
from drsjax.data.decoding import files, images
from drsjax.data.decoding.files import File, Listing
from drsjax.data.decoding.splits import Split, assemble, joined, split_named
from drsjax.errors import UserError

_HEADER = struct.Struct("<I2sHH")  # the record's size, a GBK code, the width and the height
_UNREAD = ".alz", ".egg", ".rar", ".7z"  # An official training zip holds only an .alz archive.


def wanted(name: PurePosixPath) -> bool:
    is_packed = files.is_archive(name) or name.suffix.lower() in _UNREAD
    is_part = is_packed and "gnt" in name.name.lower()
    return is_part or name.suffix.lower() == ".gnt"


def records(file: File) -> Iterator[tuple[str, np.ndarray]]:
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


def centred(bitmap: np.ndarray, side: int) -> np.ndarray:
    """Scales the longer side to `side`, and pads the other with white."""
    height, width = (max(round(side * n / max(bitmap.shape)), 1) for n in bitmap.shape[:2])
    top, left = (side - height) // 2, (side - width) // 2
    canvas = np.full((side, side, 1), 255, np.uint8)
    canvas[top : top + height, left : left + width] = images.resized(bitmap, height, width)
    return canvas


def _is_test(file: File) -> bool:
    return "test" in map(split_named, file.name.parts)


def parse(found: Listing, side: int) -> Dataset:
    gnt = (file for file in found.files if file.name.suffix.lower() == ".gnt")
    writers = files.by_key(gnt, lambda name: name.name)
    packed = [file for file in found.files if file.name.suffix.lower() != ".gnt"]
    for archive in packed:
        if _is_test(archive) not in map(_is_test, writers.values()):
            raise UserError(
                f"{archive.name} is an archive that drsjax can't open; unpack its .gnt files into "
                f"a folder called {'test' if _is_test(archive) else 'train'}, as with unar"
            )
    if writers and all(map(_is_test, writers.values())):
        raise UserError("has only CASIA's test writers; add the training writers' .gnt files")
    parts: dict[bool, list[Split]] = {}
    num_bytes = 0
    for name in tqdm(sorted(writers), "Decoding writers", leave=False, delay=1, mininterval=1):
        if own := list(records(writers[name])):
            check_size(num_bytes := num_bytes + len(own) * side**2)
            x = np.stack([centred(bitmap, side) for _, bitmap in own])
            is_test = _is_test(writers[name])
            parts.setdefault(is_test, []).append(Split(x, [character for character, _ in own]))
    if not parts:
        raise UserError("not CASIA: expected .gnt files, or zips of them named Gnt*.zip")
    splits = {"test" if is_test else "train": joined(own) for is_test, own in parts.items()}
    notes = [f"{archive.name} was not opened. Unpack it, if you have not." for archive in packed]
    return assemble(splits, notes=notes)
