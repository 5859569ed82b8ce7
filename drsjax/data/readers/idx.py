"""Reads the IDX files of MNIST (LeCun, Cortes and Burges), Fashion-MNIST and EMNIST."""

import gzip
import io
import math
import re
import struct
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from drsjax.data.dataset import Dataset, check_size
from drsjax.data.decoding import files
from drsjax.data.decoding.files import File, Listing
from drsjax.data.decoding.splits import Split, assemble
from drsjax.errors import UserError, naming

NAME = re.compile(r"(?P<prefix>.*?)(train|t10k|test)-(images|labels)[-.]idx[13]-ubyte(\.gz)?")


def array(file: File, ndim: int) -> np.ndarray:
    """The bytes 0, 0, 8 and `ndim`, a big-endian uint32 for each axis, then the uint8 values."""
    content = io.BytesIO(file.read())
    stream = gzip.GzipFile(fileobj=content) if content.getvalue()[:2] == b"\x1f\x8b" else content
    with naming(file.name, " "), files.reading():
        header = stream.read(4 + 4 * ndim)
        if len(header) < 4 + 4 * ndim or header[:4] != bytes([0, 0, 8, ndim]):
            raise UserError(f"is not an IDX file of bytes in {ndim} dimensions")
        shape = struct.unpack(f">{ndim}I", header[4:])
        check_size(math.prod(shape), files.MAX_FILE_BYTES)
        values = stream.read(math.prod(shape))
        if len(values) < math.prod(shape) or stream.read(1):
            raise UserError(
                f"is truncated or damaged: it does not hold the {shape} that it declares"
            )
        return np.frombuffer(values, np.uint8).reshape(shape)


def _only(listing: Listing, prefix: str, split: str, kind: str) -> tuple[File, np.ndarray]:
    """A file may lie there both packed and unpacked."""
    keys = [(prefix, split, kind), (prefix, split.replace("test", "t10k"), kind)]
    matches = {file: NAME.fullmatch(file.name.name) for file in listing.files}
    copies = [file for file, match in matches.items() if match and match.group(1, 2, 3) in keys]
    if not copies:
        raise UserError(f"has no IDX file of {split} {kind}")
    first, *others = (array(file, 3 if kind == "images" else 1) for file in copies)
    for file, other in zip(copies[1:], others, strict=True):
        if not np.array_equal(first, other):
            raise UserError(f"holds both {copies[0].name} and {file.name}; give the folder of one")
    return copies[0], first


def splits(listing: Listing, prefix: str = "") -> dict[str, Split]:
    by_name = {}
    for split in ("train", "test"):
        x_file, x = _only(listing, prefix, split, "images")
        y_file, y = _only(listing, prefix, split, "labels")
        if len(x) != len(y):
            raise UserError(f"{x_file.name} has {len(x)} images but {y_file.name} {len(y)} labels")
        by_name[split] = Split(x, y)
    return by_name


class Mnist(NamedTuple):
    class_names: Sequence[str]

    def wanted(self, name: PurePosixPath) -> bool:
        return bool(NAME.fullmatch(name.name))

    def parse(self, listing: Listing, side: int) -> Dataset:
        return assemble(splits(listing), self.class_names)


MNIST = Mnist(tuple("0123456789"))
_CLOTHES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
FASHION_MNIST = Mnist(_CLOTHES.split(","))
