"""Reads CIFAR-10 and CIFAR-100 (Krizhevsky 2009), in their official binary or Python form."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from drsjax.data.dataset import Dataset
from drsjax.data.decoding.files import File, Listing
from drsjax.data.decoding.splits import assemble, text
from drsjax.data.readers import batches, pickles
from drsjax.errors import UserError


class Cifar(NamedTuple):
    """One set's names. A binary batch is named as the pickled one, with .bin."""

    title: str
    train: str  # a pattern
    test: str
    meta: str
    binary_meta: str
    prefix: str  # of the pickles' keys
    label_bytes: int  # The last is the label. CIFAR-100 puts a coarse one before it.

    def wanted(self, name: PurePosixPath) -> bool:
        is_batch = re.fullmatch(rf"({self.train}|{self.test})(\.bin)?", name.name)
        return bool(is_batch) or name.name in (self.meta, self.binary_meta)

    def _rows(self, file: File) -> batches.Rows:
        if file.name.suffix != ".bin":
            rows, labels = pickles.arrays(file, "data", f"{self.prefix}labels")
            return rows, labels
        content, size = file.read(), self.label_bytes + 3 * 32 * 32
        if len(content) % size:
            raise UserError(f"{file.name} is truncated: it is not made of {size}-byte records")
        records = np.frombuffer(content, np.uint8).reshape(-1, size)
        return records[:, self.label_bytes :], records[:, self.label_bytes - 1]

    def _names(self, found: Listing) -> list[str] | None:
        if listing := found.only(self.binary_meta):
            return " ".join(listing.lines()).split()
        if meta := found.only(self.meta):
            return text(pickles.arrays(meta, f"{self.prefix}label_names")[0].ravel()).tolist()
        return None

    def parse(self, found: Listing, side: int) -> Dataset:
        for suffix in (r"\.bin", ""):
            train, test = (
                batches.matching(found, name + suffix) for name in (self.train, self.test)
            )
            if train and test:
                splits = batches.join(train, self._rows), batches.join(test, self._rows)
                return assemble({"train": splits[0], "test": splits[1]}, self._names(found))
        expected = f"{self.train} and {self.test}, with or without .bin"
        raise UserError(f"not {self.title}: expected {expected}")


CIFAR10 = Cifar(
    "CIFAR-10", "data_batch_[1-5]", "test_batch", "batches.meta", "batches.meta.txt", "", 1
)
CIFAR100 = Cifar("CIFAR-100", "train", "test", "meta", "fine_label_names.txt", "fine_", 2)
