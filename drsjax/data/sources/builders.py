"""TFDS builders that need no TensorFlow. They cache the pixels of a download or of a local copy.

A local copy's cache is named by a digest of its files, so changed data is never served stale.
"""

import contextlib
import io
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from drsjax import _locks
from drsjax.data.dataset import Dataset, Groups, Ids, Images
from drsjax.data.decoding import files
from drsjax.data.sources import cache, reading
from drsjax.errors import UserError

_Examples = Iterator[tuple[int, dict[str, np.ndarray]]]

# TFDS needs TensorFlow for a split above 1000 MiB, so a split is stored in parts.
_PART_BYTES = 500 * 2**20


class DrsjaxImages(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """The decoded images of `origin`, in `folder`. Each dataset has a subclass, for its name."""

    VERSION = tfds.core.Version("2.1.0")  # Raise it whenever a reader's result changes.

    def __init__(self, *, origin: reading.Origin, folder: Path, digest: str) -> None:
        self._origin, self._digest = origin, digest
        try:
            # Not Parquet: through it, TFDS 4.9.10 returned only some of a larger split's examples.
            super().__init__(data_dir=folder, file_format="array_record")
        except Exception as error:  # TFDS reads what is cached there, and raises many kinds.
            if not folder.exists():
                raise
            raise UserError(f"the cache {folder} is damaged; delete it") from error

    def _info(self) -> tfds.core.DatasetInfo:
        # Only reading a source tells its images' shape and type, so the metadata holds those.
        image = tfds.features.Tensor(shape=(None,), dtype=np.uint8, encoding="bytes")
        fields = tfds.features.FeaturesDict({"image": image, "label": np.int32, "group": np.int32})
        return tfds.core.DatasetInfo(
            builder=self, features=fields, metadata=tfds.core.MetadataDict(), disable_shuffling=True
        )

    def _split_generators(self, dl_manager: object) -> dict[str, _Examples]:
        dataset = self._origin.read()
        if self._origin.digest() != self._digest:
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
        train = dataset.x_train, dataset.y_train, groups.train
        test = dataset.x_test, dataset.y_test, groups.test
        parts = {}
        for split, columns in (("train", train), ("test", test)):
            for number, start in enumerate(range(0, len(columns[0]), length)):
                part = [column[start : start + length] for column in columns]
                parts[f"{split}{number}"] = self._generate_examples(*part)
        return parts

    def _generate_examples(self, *columns: np.ndarray) -> _Examples:
        for key, (image, label, group) in enumerate(zip(*columns, strict=True)):
            yield key, {"image": image.ravel().view(np.uint8), "label": label, "group": group}

    def _as_arrays(self, split: str) -> tuple[Images, Ids, Ids]:
        """The images, labels and groups of "train" or "test", in their source's order."""
        names = [f"{split}{i}" for i in range(sum(s.startswith(split) for s in self.info.splits))]
        parts = [self.as_data_source(name) for name in names]
        count = sum(self.info.splits[name].num_examples for name in names)
        if sum(map(len, parts)) != count:
            raise EOFError("examples are missing")
        x = np.empty((count, *self.info.metadata["image_shape"]), self.info.metadata["image_type"])
        rows = x.reshape(count, math.prod(x.shape[1:])).view(np.uint8)
        y, groups = np.empty((2, count), np.int32)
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


def _builder(origin: reading.Origin, root: Path, digest: str) -> DrsjaxImages:
    gcs_utils._is_gcs_disabled = True  # the only switch for a constructor's cloud look-up
    name = f"drsjax_{'prepared' if origin.is_prepared else origin.name}"
    attributes = {"name": name, "__module__": __name__}
    builder = type(name, (DrsjaxImages,), attributes, skip_registration=True)
    return builder(origin=origin, folder=root / f"{digest[:24]}_{origin.side}px", digest=digest)


def _prepared(origin: reading.Origin) -> DrsjaxImages:
    digest = origin.digest()
    if origin.is_official:
        builder = _builder(origin, cache.tfds_root() / "drsjax", digest)
        if builder.data_path.exists():
            return builder
        root = cache.official_data() / "drsjax"
    else:
        root = cache.own_data()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
    builder = _builder(origin, root, digest)
    with _locks.hold(root / f".{builder.name}.lock", root, wait=True):
        # TFDS builds under another name and then renames, so a folder that exists was whole.
        for abandoned in Path(builder.data_dir).parent.glob("incomplete.*"):
            shutil.rmtree(abandoned)
        if not builder.data_path.exists():
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            try:
                builder.download_and_prepare(download_config=config)
            except RuntimeError as error:  # how ArrayRecord reports a full disk
                cause = str(error).partition("; writing")[0]
                raise UserError(f"can't write the cache in {root}: {cause}") from error
    return builder


def load(origin: reading.Origin) -> Dataset:
    """Reads the data from its cache, which it first builds if need be."""
    # TFDS announces a download on stdout even for a local copy. Its progress bars use stderr.
    with contextlib.redirect_stdout(io.StringIO()):
        builder = _prepared(origin)
    try:
        builder.info.read_from_directory(builder.data_dir)  # Another process may have built it.
        return builder.as_arrays()
    except (*files.READ_ERRORS, KeyError) as error:
        raise UserError(f"the cache {builder.data_dir} is damaged; delete it") from error
