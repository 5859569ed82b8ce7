"""TFDS builders that need no TensorFlow. Only this module imports TFDS.

A builder downloads and checks the official archive, or reads a local copy, and caches the pixels.
A local copy's cache is named by a hash of its content, so changed data is never served stale.
"""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import filelock
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import checksums, downloader
from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError
from tensorflow_datasets.core.utils import gcs_utils

from drsjax.data import cifar100, files, tiny_imagenet
from drsjax.data.dataset import Dataset, resize
from drsjax.errors import UserError, naming

# TFDS needs TensorFlow for a split above 1000 MiB, so a split is stored in parts.
_PART_BYTES = 500 * 2**20


def _root() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()


class _Images(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version("1.0.0")

    READER: Any  # the module that parses the files
    SIDE: ClassVar[int]
    URL: ClassVar[str]
    SIZE: ClassVar[int]
    SHA256: ClassVar[str]

    def __init__(self, *, path: Path | None = None, image_size: int = 0) -> None:
        gcs_utils._is_gcs_disabled = True  # the only switch for the constructor's cloud look-up
        self._source, self._side = path, image_size or self.SIDE
        origin = files.digest(path, self.READER.wanted)[:24] if path else "official"
        folder = _root() / "drsjax" / f"{origin}_{self._side}px"
        # Not Parquet: through it, TFDS 4.9.10 returned only some of a larger split's examples.
        super().__init__(data_dir=folder, file_format="array_record")

    @property
    def archive_name(self) -> str:
        return self.URL.rpartition("/")[2]

    @property
    def url_infos(self) -> dict[str, checksums.UrlInfo]:
        size = tfds.core.utils.Size(self.SIZE)
        return {self.URL: checksums.UrlInfo(size, self.SHA256, self.archive_name)}

    def _info(self) -> tfds.core.DatasetInfo:
        shape = (self._side, self._side, 3)
        image = tfds.features.Tensor(shape=shape, dtype=np.uint8, encoding="bytes")
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict({"image": image, "label": np.int32}),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _download(self, manager: tfds.download.DownloadManager) -> Path:
        downloader.MAX_RETRIES = 2  # TFDS's own ten take minutes to report a missing network
        try:
            return Path(manager.download(self.URL))
        except (OSError, tfds.download.DownloadError, NonMatchingChecksumError) as error:
            cause = "wrong checksum" if isinstance(error, NonMatchingChecksumError) else error
            target = _root() / "downloads" / "manual" / self.archive_name
            raise UserError(
                f"could not get {self.archive_name} ({cause}). Download {self.URL} and put it at "
                f"{target}, or pass --config.data.path=FILE"
            ) from error

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        source = self._source or self._download(dl_manager)
        with naming(source):
            dataset = resize(self.READER.parse(files.read(source, self.READER.wanted)), self._side)
        self.info.metadata["class_names"] = dataset.class_names
        length = _PART_BYTES // dataset.x_train[0].nbytes
        return {
            f"{split}{start // length}": self._generate_examples(
                images[start : start + length], labels[start : start + length]
            )
            for split, images, labels in (("train", *dataset[:2]), ("test", *dataset[2:4]))
            for start in range(0, len(images), length)
        }

    def _generate_examples(self, images: np.ndarray, labels: np.ndarray) -> Iterator[Any]:
        for key, (image, label) in enumerate(zip(images, labels, strict=True)):
            yield key, {"image": image, "label": label}

    def as_arrays(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """The images and labels of "train" or "test", in their source's order."""
        num_parts = sum(name.startswith(split) for name in self.info.splits)
        parts = [self.as_data_source(f"{split}{part}") for part in range(num_parts)]
        count = sum(self.info.splits[f"{split}{part}"].num_examples for part in range(num_parts))
        if sum(map(len, parts)) != count:
            raise UserError(f"the cache {self.data_dir} is damaged; delete it")
        images = np.empty((count, self._side, self._side, 3), np.uint8)
        labels = np.empty(count, np.int32)
        for row, example in enumerate(part[i] for part in parts for i in range(len(part))):
            images[row], labels[row] = example["image"], example["label"]
        return images, labels


class DrsjaxCifar100(_Images):
    READER = cifar100
    SIDE = 32
    URL = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"
    SIZE = 168_513_733
    SHA256 = "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"


class DrsjaxTinyImagenet(_Images):
    READER = tiny_imagenet
    SIDE = 64
    URL = "https://cs231n.stanford.edu/tiny-imagenet-200.zip"
    SIZE = 248_100_043
    SHA256 = "6198c8ae015e2b3e007c7841da39ec069199b9aa3bfa943a462022fe5e43c821"


BUILDERS: dict[str, type[_Images]] = {
    "cifar100": DrsjaxCifar100,
    "tiny_imagenet": DrsjaxTinyImagenet,
}


def load(name: str, path: Path | None, image_size: int) -> Dataset:
    """Prepares the dataset under TFDS's data folder, if it is not there yet, and reads it."""
    with naming(path):
        builder = BUILDERS[name](path=path, image_size=image_size)
    downloads = _root() / "downloads"
    (downloads / "manual").mkdir(parents=True, exist_ok=True)
    # TFDS announces a download on stdout even for a local copy. Its progress bars use stderr.
    with (
        filelock.FileLock(downloads / f"{builder.name}.lock"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        if builder.data_path.exists():  # perhaps built by the process that held the lock
            builder.info.read_from_directory(builder.data_dir)
        else:
            config = tfds.download.DownloadConfig(
                try_download_gcs=False, manual_dir=downloads / "manual"
            )
            builder.download_and_prepare(download_dir=downloads, download_config=config)
    names = tuple(builder.info.metadata["class_names"])
    return Dataset(*builder.as_arrays("train"), *builder.as_arrays("test"), names)
