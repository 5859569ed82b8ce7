"""Datasets that TFDS itself has prepared, here from a builder of the test's own."""

import importlib.util
import io
import json
import os

import formats
import numpy as np
import pytest
import tensorflow_datasets as tfds
from formats import CIFAR, NAMES, load

from drsjax.errors import UserError

HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None


class Pets(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    VERSION = tfds.core.Version("1.2.0")
    BUILDER_CONFIGS = (
        tfds.core.BuilderConfig(name="labelled"),
        tfds.core.BuilderConfig(name="withheld"),
    )

    def _info(self):
        features = {
            "photo": tfds.features.Image(shape=(None, None, 3)),
            "kind": tfds.features.ClassLabel(names=NAMES),
            "family": tfds.features.ClassLabel(num_classes=2),
            "owner": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("photo", "kind"),
            disable_shuffling=True,
        )

    def _split_generators(self, _):
        splits = {split: self._generate_examples(split) for split in ("train", "test")}
        if self.builder_config.name == "withheld":
            splits |= {"validation": splits["test"], "test": self._generate_examples("train", -1)}
        return splits

    def _generate_examples(self, split, label=None):
        for i, (x, y) in enumerate(zip(CIFAR[f"x_{split}"], CIFAR[f"y_{split}"], strict=True)):
            photo = io.BytesIO(formats.encoded(x))
            yield i, {"photo": photo, "kind": label or y, "family": 0, "owner": "me"}


def prepare(folder, config="labelled", file_format="array_record"):
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    builder = Pets(data_dir=folder, config=config, file_format=file_format)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return builder.data_path


@pytest.mark.parametrize(
    ("name", "config", "file_format"),
    [
        ("pets", "labelled", "array_record"),
        ("pets/labelled:1.2.0", "labelled", "parquet"),
        ("pets/withheld:1.*.*", "withheld", "array_record"),
        pytest.param(
            "pets",
            "labelled",
            "tfrecord",
            marks=pytest.mark.skipif(not HAS_TENSORFLOW, reason="needs the tensorflow extra"),
        ),
    ],
)
def test_by_name(name, config, file_format, tmp_path):
    prepare(tmp_path / "tfds", config, file_format)
    dataset = load(f"tfds:{name}")
    np.testing.assert_equal(dataset[:5], (*CIFAR.values(), NAMES))


def test_in_another_data_dir_and_resized(tmp_path):
    prepare(tmp_path / "mine")
    assert load("tfds:pets", tmp_path / "mine", image_size=8).x_test.shape == (40, 8, 8, 3)
    with pytest.raises(UserError, match=r"no prepared dataset pets.*set data\.path"):
        load("tfds:pets")
    with pytest.raises(UserError, match=r"it has pets/labelled:1\.2\.0"):
        load("tfds:pets:2.0.0", tmp_path / "mine")


def edit_info(folder, **changes):
    path = folder / "dataset_info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.skipif(HAS_TENSORFLOW, reason="needs TensorFlow to be missing")
@pytest.mark.parametrize("stated", ["tfrecord", ""])
def test_tfrecord_names_the_extra(stated, tmp_path):
    edit_info(prepare(tmp_path / "tfds"), fileFormat=stated)
    with pytest.raises(UserError, match=r"need TensorFlow.*drsjax\[tensorflow\]"):
        load("tfds:pets")


def test_two_labels_and_no_choice_between_them(tmp_path):
    edit_info(prepare(tmp_path / "tfds"), supervisedKeys=None)
    with pytest.raises(UserError, match="needs one ClassLabel feature"):
        load("tfds:pets")


def test_a_truncated_shard(tmp_path):
    os.truncate(next(prepare(tmp_path / "tfds").glob("*-test.*")), 1000)
    with pytest.raises(UserError, match="the test split"):
        load("tfds:pets")


@pytest.mark.parametrize("name", ["huggingface:mnist", "../pets", ""])
def test_only_a_local_name_can_be_written(name):
    with pytest.raises(UserError, match="name must be one of"):
        load(f"tfds:{name}")
