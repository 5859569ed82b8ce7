"""TFDS builders that need no TensorFlow.

A builder downloads and checks the official files, or reads a local copy, and caches the pixels.
A local copy's cache is named by a digest of its files, so changed data is never served stale.
"""

import contextlib
import io
import os
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import filelock
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import checksums, downloader
from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError
from tensorflow_datasets.core.utils import gcs_utils

from drsjax.data import catalog, files, images, prepared
from drsjax.data.dataset import Dataset, Groups
from drsjax.errors import UserError, naming

# TFDS needs TensorFlow for a split above 1000 MiB, so a split is stored in parts.
_PART_BYTES = 500 * 2**20


def _root() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()


class _Images(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version("2.1.0")  # Raise it whenever a reader's result changes.
    SOURCE: ClassVar[catalog.Source]

    def __init__(self, *, path: Path | None = None, image_size: int = 0) -> None:
        self._copy, self._side = path, image_size or self.SOURCE.side
        self._origin = self._digest()
        folder = _root() / "drsjax" / f"{self._origin[:24]}_{self._side}px"
        try:
            # Not Parquet: through it, TFDS 4.9.10 returned only some of a larger split's examples.
            super().__init__(data_dir=folder, file_format="array_record")
        except Exception as error:  # TFDS reads what is cached there, and raises many kinds.
            if not folder.exists():
                raise
            raise UserError(f"the cache {folder} is damaged; delete it") from error

    def _digest(self) -> str:
        if self._copy is None:
            return "official"
        self._paths = files.on_disk(self._copy, self.SOURCE.reader.wanted)
        return files.digest(self._paths)

    @property
    def url_infos(self) -> dict[str, checksums.UrlInfo]:
        return {
            file.url: checksums.UrlInfo(tfds.core.utils.Size(file.size), file.sha256, file.name)
            for file in self.SOURCE.downloads
        }

    def _info(self) -> tfds.core.DatasetInfo:
        # Only reading a source tells its images' shape and type, so the metadata holds those.
        image = tfds.features.Tensor(shape=(None,), dtype=np.uint8, encoding="bytes")
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(
                {"image": image, "label": np.int32, "group": np.int32}
            ),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _download(self, manager: tfds.download.DownloadManager, file: catalog.Download) -> Path:
        downloader.MAX_RETRIES = 2  # TFDS's own ten take minutes to report a missing network
        try:
            return Path(manager.download(file.url))
        except (OSError, tfds.download.DownloadError, NonMatchingChecksumError) as error:
            cause = "wrong checksum" if isinstance(error, NonMatchingChecksumError) else error
            raise UserError(
                f"could not get {file.name} ({cause}). Download {file.url} and put it at "
                f"{self.manual_dir() / file.name}, or pass --config.data.path=FILE"
            ) from error

    def manual_dir(self) -> Path:
        """Where a file that was downloaded by hand goes. MNIST's names recur in Fashion-MNIST."""
        shared = _root() / "downloads" / "manual"
        return shared / self.name if len(self.SOURCE.downloads) > 1 else shared

    def _parse(self) -> Dataset:
        with files.listing(self._paths, self.SOURCE.reader.wanted) as found:
            return self.SOURCE.reader.parse(found, self._side)

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        if self._copy is None:
            downloads = self.SOURCE.downloads
            paths = [self._download(dl_manager, file) for file in downloads]
            self._paths = {
                PurePosixPath(file.name): path for file, path in zip(downloads, paths, strict=True)
            }
        dataset = images.resize(self._parse(), self._side)
        if self._digest() != self._origin:
            raise UserError("changed while it was being read; run the command again")
        groups = dataset.groups or Groups("", (), dataset.y_train * 0, dataset.y_test * 0)
        self.info.metadata.update(
            image_shape=dataset.x_train.shape[1:],
            image_type=dataset.x_train.dtype.name,
            class_names=dataset.class_names,
            group_kind=groups.kind,
            group_names=groups.names,
            num_validation=dataset.num_validation,
            notes=dataset.notes,
            encoding=dataset.encoding,
        )
        length = _PART_BYTES // dataset.x_train[0].nbytes
        splits = {"train": (*dataset[:2], groups.train), "test": (*dataset[2:4], groups.test)}
        return {
            f"{split}{start // length}": self._generate_examples(
                *(column[start : start + length] for column in columns)
            )
            for split, columns in splits.items()
            for start in range(0, len(columns[0]), length)
        }

    def _generate_examples(self, *columns: np.ndarray) -> Iterator[Any]:
        for key, (image, label, group) in enumerate(zip(*columns, strict=True)):
            yield key, {"image": image.ravel().view(np.uint8), "label": label, "group": group}

    def _as_arrays(self, split: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The images, labels and groups of "train" or "test", in their source's order."""
        names = [f"{split}{i}" for i in range(sum(s.startswith(split) for s in self.info.splits))]
        parts = [self.as_data_source(name) for name in names]
        count = sum(self.info.splits[name].num_examples for name in names)
        if sum(map(len, parts)) != count:
            raise EOFError("examples are missing")
        x = np.empty((count, *self.info.metadata["image_shape"]), self.info.metadata["image_type"])
        rows, (y, groups) = x.reshape(count, -1).view(np.uint8), np.empty((2, count), np.int32)
        for row, example in enumerate(part[i] for part in parts for i in range(len(part))):
            rows[row], y[row], groups[row] = example["image"], example["label"], example["group"]
        return x, y, groups

    def as_arrays(self) -> Dataset:
        x_train, y_train, train_groups = self._as_arrays("train")
        x_test, y_test, test_groups = self._as_arrays("test")
        stored = self.info.metadata
        groups = Groups(stored["group_kind"], (*stored["group_names"],), train_groups, test_groups)
        return Dataset(
            *(x_train, y_train, x_test, y_test),
            class_names=tuple(stored["class_names"]),
            groups=groups if groups.kind else None,
            num_validation=stored["num_validation"],
            notes=tuple(stored["notes"]),
            encoding=stored["encoding"] and tuple(stored["encoding"]),
            from_files=True,
        )


class DrsjaxCifar10(_Images):
    SOURCE = catalog.SOURCES["cifar10"]


class DrsjaxCifar100(_Images):
    SOURCE = catalog.SOURCES["cifar100"]


class DrsjaxTinyImagenet(_Images):
    SOURCE = catalog.SOURCES["tiny_imagenet"]


class DrsjaxImagenet(_Images):
    SOURCE = catalog.SOURCES["imagenet"]


class DrsjaxMnist(_Images):
    SOURCE = catalog.SOURCES["mnist"]


class DrsjaxFashionMnist(_Images):
    SOURCE = catalog.SOURCES["fashion_mnist"]


class DrsjaxEmnist(_Images):
    SOURCE = catalog.SOURCES["emnist"]


class DrsjaxCeleba(_Images):
    SOURCE = catalog.SOURCES["celeba"]


class DrsjaxCasia(_Images):
    SOURCE = catalog.SOURCES["casia"]


class DrsjaxOmniglot(_Images):
    SOURCE = catalog.SOURCES["omniglot"]


class DrsjaxCustom(_Images):
    SOURCE = catalog.SOURCES["custom"]


class DrsjaxPrepared(_Images):
    """The decoded images of the TFDS dataset in the folder `path`."""

    SOURCE = catalog.SOURCES["custom"]

    def _parse(self) -> Dataset:
        return prepared.parse(tfds.builder_from_directory(self._copy), self._side)


BUILDERS = {builder.name.removeprefix("drsjax_"): builder for builder in _Images.__subclasses__()}


def _builder(name: str, path: Path | None, image_size: int) -> _Images:
    gcs_utils._is_gcs_disabled = True  # the only switch for a constructor's cloud look-up
    if name.startswith("tfds:"):
        folder = prepared.find(name.removeprefix("tfds:"), path or _root()).data_dir
        return DrsjaxPrepared(path=Path(folder), image_size=image_size)
    return BUILDERS[name](path=path, image_size=image_size)


def load(name: str, path: Path | None, image_size: int) -> Dataset:
    """Prepares the dataset under TFDS's data folder, if it is not there yet, and reads it."""
    downloads = _root() / "downloads"
    # TFDS announces a download on stdout even for a local copy. Its progress bars use stderr.
    with naming(path or name), contextlib.redirect_stdout(io.StringIO()):
        builder = _builder(name, path, image_size)
        builder.manual_dir().mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(downloads / f"{builder.name}.lock"):
            # TFDS builds under another name and then renames, so a folder that exists was whole.
            for abandoned in Path(builder.data_dir).parent.glob("incomplete.*"):
                shutil.rmtree(abandoned)
            if not builder.data_path.exists():
                config = tfds.download.DownloadConfig(
                    try_download_gcs=False, manual_dir=builder.manual_dir()
                )
                builder.download_and_prepare(download_dir=downloads, download_config=config)
    try:
        builder.info.read_from_directory(builder.data_dir)  # Another process may have built it.
        return builder.as_arrays()
    except (*files.READ_ERRORS, KeyError) as error:
        raise UserError(f"the cache {builder.data_dir} is damaged; delete it") from error
