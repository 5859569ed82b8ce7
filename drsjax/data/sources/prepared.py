"""Reads an image-classification dataset that the user has prepared with TFDS."""

import importlib.util
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.proto import tf_example_pb2

from drsjax.data.dataset import Dataset
from drsjax.data.decoding import decoders, images
from drsjax.data.decoding.splits import Split, assemble, divided
from drsjax.errors import UserError

_SPLITS = {"train": "train", "validation": "val", "valid": "val", "val": "val", "test": "test"}


def find(name: str, data_dir: Path) -> Any:
    """The builder of what is on disk. No dataset's code runs, and nothing is downloaded."""
    gcs_utils._is_gcs_disabled = True
    try:
        return read_only_builder.builder_from_files(name, data_dir=str(data_dir.absolute()))
    except Exception as error:  # TFDS raises many kinds, some as it tries to import TensorFlow.
        base = name.partition(":")[0].partition("/")[0]
        found = sorted((data_dir / base).glob("**/dataset_info.json"))
        there = ", ".join(
            ":".join(f.parent.relative_to(data_dir).as_posix().rsplit("/", 1)) for f in found
        )
        cause = (
            f"it has {there} ({type(error).__name__})" if found else "set data.path to its data_dir"
        )
        raise UserError(f"TFDS finds no prepared dataset {name} here; {cause}") from error


def _keys(info: Any) -> tuple[str, str]:
    """The names of the image and of the label."""
    features = (
        dict(info.features.items()) if isinstance(info.features, tfds.features.FeaturesDict) else {}
    )
    keys = []
    for kind in (tfds.features.Image, tfds.features.ClassLabel):
        found = [key for key, feature in features.items() if isinstance(feature, kind)]
        found = [key for key in found if key in (info.supervised_keys or ())] or found
        if len(found) != 1:
            raise UserError(
                f"needs one {kind.__name__} feature, or supervised_keys that name one; "
                f"its features are {', '.join(features)}"
            )
        keys += found
    if features[keys[0]].np_dtype not in (np.uint8, np.uint16):
        raise UserError(f"its {keys[0]} feature holds floats; save them in an .npz instead")
    return keys[0], keys[1]


def _records(builder: Any, split: str) -> Iterable[Any]:
    """The split's examples in order, still serialised, so that no other feature is decoded."""
    if builder.info.file_format != tfds.core.FileFormat.TFRECORD:
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        source = builder.as_data_source(split, deserialize_method=raw)
        return (source[i] for i in range(len(source)))
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")  # They are JAX's.
    paths = builder.info.splits[split].filepaths
    return tf.data.TFRecordDataset(list(map(str, paths))).as_numpy_iterator()


def _labelled(builder: Any, split: str, keys: tuple[str, str]) -> Iterator[tuple[bytes, int]]:
    count, expected = 0, builder.info.splits[split].num_examples
    try:
        for record in _records(builder, split):
            count += 1
            features = tf_example_pb2.Example.FromString(bytes(record)).features.feature
            if (label := features[keys[1]].int64_list.value[0]) >= 0:  # -1 is a withheld label.
                yield features[keys[0]].bytes_list.value[0], label
    except Exception as error:  # Each file format has its own kinds.
        raise UserError(f"the {split} split can't be read: {error}") from error
    if count != expected:
        raise UserError(
            f"the {split} split has {count} of its {expected} examples; prepare it again"
        )


def parse(builder: Any, side: int) -> Dataset:
    info, keys = builder.info, _keys(builder.info)
    if info.file_format == tfds.core.FileFormat.TFRECORD and not importlib.util.find_spec(
        "tensorflow"
    ):
        raise UserError(
            "is in TFRecord files, which need TensorFlow. Install the tensorflow extra, "
            "drsjax[tensorflow], or prepare it with file_format='array_record'"
        )
    chosen = {ours: theirs for theirs, ours in _SPLITS.items() if theirs in info.splits}
    if "train" not in chosen:
        raise UserError(f"has no train split, only {', '.join(info.splits)}")
    labels: list[tuple[str, int]] = []

    def each() -> Iterator[tuple[np.ndarray, bool]]:
        for ours, theirs in chosen.items():
            for number, (content, label) in enumerate(_labelled(builder, theirs, keys)):
                labels.append((ours, label))
                image = decoders.decode(content, f"{theirs} image {number}")
                yield images.fitted(image, side), ours == "train"
        if not labels:
            raise UserError("has no labelled examples")

    x = images.stack(each(), sum(info.splits[name].num_examples for name in chosen.values()), side)
    in_split, y = map(np.array, zip(*labels, strict=True))
    return assemble(divided(Split(x, y), in_split), info.features[keys[1]].names)
