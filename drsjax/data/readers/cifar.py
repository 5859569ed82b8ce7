"""Reads CIFAR-10 and CIFAR-100 (Krizhevsky 2009), in their official binary or Python form."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from drsjax.data.dataset import Dataset
from drsjax.data.decoding.files import File, Listing
from drsjax.data.decoding.splits import assemble, text
from drsjax.data.readers import batches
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

    def _rows(self, file: File) -> list[np.ndarray]:
        if file.name.suffix != ".bin":
            return batches.unpickled(file, "data", f"{self.prefix}labels")
        content, size = file.read(), self.label_bytes + 3 * 32 * 32
        if len(content) % size:
            raise UserError(f"{file.name} is truncated: it is not made of {size}-byte records")
        records = np.frombuffer(content, np.uint8).reshape(-1, size)
        return [records[:, self.label_bytes :], records[:, self.label_bytes - 1]]

    def _names(self, listing: Listing) -> list[str] | None:
        if table := listing.only(self.binary_meta):
            return " ".join(table.lines()).split()
        if meta := listing.only(self.meta):
            return text(batches.unpickled(meta, f"{self.prefix}label_names")[0].ravel()).tolist()
        return None

    def parse(self, listing: Listing, side: int) -> Dataset:
        for suffix in (r"\.bin", ""):
            train = batches.matching(listing, self.train + suffix)
            test = batches.matching(listing, self.test + suffix)
            if train and test:
                return assemble(batches.splits(train, test, self._rows), self._names(listing))
        expected = f"{self.train} and {self.test}, with or without .bin"
        raise UserError(f"not {self.title}: expected {expected}")


CIFAR10 = Cifar(
    "CIFAR-10", "data_batch_[1-5]", "test_batch", "batches.meta", "batches.meta.txt", "", 1
)
CIFAR100 = Cifar("CIFAR-100", "train", "test", "meta", "fine_label_names.txt", "fine_", 2)
