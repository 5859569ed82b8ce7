"""Reads an image-classification dataset that the user has prepared with TFDS."""

import importlib.util
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import DatasetBuilder, read_only_builder
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.proto import tf_example_pb2

from drsjax.data.dataset import Dataset, Pixels
from drsjax.data.decoding import decoders, images
from drsjax.data.decoding.splits import Split, assemble, divided
from drsjax.data.sources import cache
from drsjax.errors import UserError

_SPLITS = {"train": "train", "validation": "val", "valid": "val", "val": "val", "test": "test"}


def find(name: str, path: Path | None) -> DatasetBuilder:
    """The builder of what is on disk. No dataset's code runs, and nothing is downloaded."""
    name, data_dir = name.removeprefix("tfds:"), path or cache.tfds_root()
    gcs_utils._is_gcs_disabled = True
    try:
        return read_only_builder.builder_from_files(name, data_dir=str(data_dir.absolute()))
    except Exception as error:  # TFDS raises many kinds, some as it tries to import TensorFlow.
        base = name.partition(":")[0].partition("/")[0]
        infos = sorted((data_dir / base).glob("**/dataset_info.json"))
        folders = [info.parent.relative_to(data_dir).as_posix() for info in infos]
        there = ", ".join(":".join(folder.rsplit("/", 1)) for folder in folders)
        cause = "set data.path to its data_dir"
        if there:
            cause = f"it has {there} ({type(error).__name__})"
        raise UserError(f"TFDS finds no prepared dataset {name} here; {cause}") from error


def _key(info: tfds.core.DatasetInfo, kind: type) -> str:
    """The name of the one feature of this kind."""
    is_dict = isinstance(info.features, tfds.features.FeaturesDict)
    features = dict(info.features.items()) if is_dict else {}
    keys = [key for key, feature in features.items() if isinstance(feature, kind)]
    keys = [key for key in keys if key in (info.supervised_keys or ())] or keys
    if len(keys) != 1:
        raise UserError(
            f"needs one {kind.__name__} feature, or supervised_keys that name one; "
            f"its features are {', '.join(features)}"
        )
    return keys[0]


def _records(builder: DatasetBuilder, split: str) -> Iterable[bytes]:
    """The split's examples in order, still serialised, so that no other feature is decoded."""
    if builder.info.file_format != tfds.core.FileFormat.TFRECORD:
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        source = builder.as_data_source(split, deserialize_method=raw)
        return (source[i] for i in range(len(source)))
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")  # They are JAX's.
    paths = builder.info.splits[split].filepaths
    return tf.data.TFRecordDataset(list(map(str, paths))).as_numpy_iterator()


def _labelled(
    builder: DatasetBuilder, split: str, image_key: str, label_key: str
) -> Iterator[tuple[bytes, int]]:
    count, expected = 0, builder.info.splits[split].num_examples
    try:
        for record in _records(builder, split):
            count += 1
            features = tf_example_pb2.Example.FromString(bytes(record)).features.feature
            label = features[label_key].int64_list.value[0]
            if label >= 0:  # -1 is a withheld label.
                yield features[image_key].bytes_list.value[0], label
    except Exception as error:  # Each file format has its own kinds.
        raise UserError(f"the {split} split can't be read: {error}") from error
    if count != expected:
        raise UserError(
            f"the {split} split has {count} of its {expected} examples; prepare it again"
        )


def parse(builder: DatasetBuilder, side: int) -> Dataset:
    info = builder.info
    image_key, label_key = _key(info, tfds.features.Image), _key(info, tfds.features.ClassLabel)
    if info.features[image_key].np_dtype not in (np.uint8, np.uint16):
        raise UserError(f"its {image_key} feature holds floats; save them in an .npz instead")
    needs_tensorflow = info.file_format == tfds.core.FileFormat.TFRECORD
    if needs_tensorflow and not importlib.util.find_spec("tensorflow"):
        raise UserError(
            "is in TFRecord files, which need TensorFlow. Install the tensorflow extra, "
            "drsjax[tensorflow], or prepare it with file_format='array_record'"
        )
    chosen = {ours: theirs for theirs, ours in _SPLITS.items() if theirs in info.splits}
    if "train" not in chosen:
        raise UserError(f"has no train split, only {', '.join(info.splits)}")
    labels: list[tuple[str, int]] = []

    def each() -> Iterator[tuple[Pixels, bool]]:
        for ours, theirs in chosen.items():
            examples = _labelled(builder, theirs, image_key, label_key)
            for number, (content, label) in enumerate(examples):
                labels.append((ours, label))
                image = decoders.decode(content, f"{theirs} image {number}")
                yield images.fitted(image, side), ours == "train"
        if not labels:
            raise UserError("has no labelled examples")

    x = images.stack(each(), sum(info.splits[name].num_examples for name in chosen.values()), side)
    in_split, y = map(np.array, zip(*labels, strict=True))
    return assemble(divided(Split(x, y), in_split), info.features[label_key].names)
